//! The node's counters over a period. They only ever rise, as Prometheus needs, so whoever wants the
//! figures for a period keeps a copy from its start.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use crate::node::{Latency, Metrics};

#[derive(Default)]
pub struct Counters {
    pub reads: u64,
    pub writes: u64,
    /// Requests of every kind.
    pub received: u64,
    pub sent: u64,
    pub requests: Histogram,
    pub syncs: Histogram,
}

#[derive(Default)]
pub struct Histogram {
    /// Upper bounds and counts, as [`Latency::buckets`] gives them.
    buckets: Vec<(Duration, u64)>,
    total: Duration,
}

impl Counters {
    pub fn of(metrics: &Metrics) -> Counters {
        let copy = |it: &Latency| Histogram { buckets: it.buckets().collect(), total: it.total() };
        let (reads, writes) = (metrics.reads.load(Relaxed), metrics.writes.load(Relaxed));
        let (received, sent) =
            (reads + writes + metrics.other_requests.load(Relaxed), metrics.sent.load(Relaxed));
        let (requests, syncs) = (copy(&metrics.request_latency), copy(&metrics.sync_latency));
        Counters { reads, writes, received, sent, requests, syncs }
    }

    pub fn since(&self, before: &Counters) -> Counters {
        Counters {
            reads: self.reads - before.reads,
            writes: self.writes - before.writes,
            received: self.received - before.received,
            sent: self.sent - before.sent,
            requests: self.requests.since(&before.requests),
            syncs: self.syncs.since(&before.syncs),
        }
    }
}

impl Histogram {
    fn since(&self, before: &Histogram) -> Histogram {
        let mut buckets = self.buckets.clone();
        buckets.iter_mut().zip(&before.buckets).for_each(|(now, then)| now.1 -= then.1);
        Histogram { buckets, total: self.total - before.total }
    }

    fn count(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| count).sum()
    }

    /// The least and the greatest are the edges of buckets, and so are right within a factor of two.
    pub fn min_mean_max_ms(&self) -> (u128, f64, u128) {
        let used = || self.buckets.iter().filter(|(_, count)| *count > 0).map(|&(bound, _)| bound);
        let min = used().min().map_or(0, |bound| (bound / 2).as_millis());
        let max = used().max().map_or(0, |bound| bound.as_micros().div_ceil(1000));
        (min, self.total.as_secs_f64() * 1e3 / self.count().max(1) as f64, max)
    }

    /// Like Prometheus, it takes a bucket's observations to be spread evenly over it.
    pub fn quantile_us(&self, quantile: f64) -> Option<u64> {
        let (mut rank, mut lower) = (quantile * self.count() as f64, Duration::ZERO);
        for &(upper, count) in &self.buckets {
            if count > 0 && rank <= count as f64 {
                return Some((lower + (upper - lower).mul_f64(rank / count as f64)).as_micros() as u64);
            }
            (rank, lower) = (rank - count as f64, upper);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_leaves_out_earlier_requests_and_leaves_the_counters_alone() {
        let metrics = Metrics::default();
        metrics.reads.store(7, Relaxed);
        metrics.request_latency.record(Duration::from_secs(1), 7);
        let before = Counters::of(&metrics);
        let figures = || {
            let period = Counters::of(&metrics).since(&before);
            (period.received, period.sent, period.requests.min_mean_max_ms())
        };
        assert_eq!(figures(), (0, 0, (0, 0.0, 0)));

        metrics.writes.store(2, Relaxed);
        metrics.request_latency.record(Duration::from_millis(3), 1);
        metrics.request_latency.record(Duration::from_millis(13), 1);
        assert_eq!(figures(), (2, 0, (2, 8.0, 17)));
        assert_eq!(Counters::of(&metrics).requests.count(), 9);
    }

    #[test]
    fn a_quantile_covers_only_its_own_period() {
        let metrics = Metrics::default();
        metrics.request_latency.record(Duration::from_secs(1), 1000);
        let before = Counters::of(&metrics);
        let quantile_us = |quantile| Counters::of(&metrics).since(&before).requests.quantile_us(quantile);
        assert_eq!(quantile_us(0.5), None);

        metrics.request_latency.record(Duration::from_micros(100), 80);
        metrics.request_latency.record(Duration::from_micros(3000), 20);
        assert_eq!(quantile_us(0.5), Some(64 + 64 * 50 / 80));
        assert_eq!(quantile_us(0.99), Some(2048 + 2048 * 19 / 20));
    }
}
