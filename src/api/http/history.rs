//! The last few minutes of rates and latencies, so that a page opened after an incident shows it.

use std::{
    collections::VecDeque,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant, SystemTime},
};

use serde::Serialize;
use tokio::{sync::watch, time::sleep};

use crate::{
    api::unix_ms,
    model::Zxid,
    node::{Handle, Latency},
};

const PERIOD: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 300;

#[derive(Clone)]
pub(super) struct Samples(watch::Receiver<VecDeque<Sample>>);

/// What happened in one period. A latency is `None` if there was nothing to time.
#[derive(Clone, Serialize)]
pub(super) struct Sample {
    at_ms: u64,
    /// Records applied, whichever server's clients wrote them.
    commits_per_s: u64,
    reads_per_s: u64,
    writes_per_s: u64,
    request_p50_us: Option<u64>,
    request_p99_us: Option<u64>,
    sync_p99_us: Option<u64>,
}

/// The counters at one moment.
struct Reading {
    at: Instant,
    applied: Zxid,
    reads: u64,
    writes: u64,
    requests: Buckets,
    syncs: Buckets,
}

/// Upper bounds and counts, as [`Latency::buckets`] gives them.
struct Buckets(Vec<(Duration, u64)>);

impl Samples {
    /// Takes samples for as long as the history, or a clone, is held.
    pub fn record(node: Handle) -> Samples {
        let (samples, history) = watch::channel(VecDeque::new());
        tokio::spawn(async move {
            let mut before = Reading::of(&node);
            while !samples.is_closed() {
                sleep(PERIOD).await;
                let now = Reading::of(&node);
                samples.send_modify(|samples| {
                    if samples.len() == SAMPLES_KEPT {
                        samples.pop_front();
                    }
                    samples.push_back(now.since(&before));
                });
                before = now;
            }
        });
        Samples(history)
    }

    /// Oldest first.
    pub fn samples(&self) -> VecDeque<Sample> {
        self.0.borrow().clone()
    }
}

impl Reading {
    fn of(node: &Handle) -> Reading {
        let (metrics, buckets) = (node.metrics(), |latency: &Latency| Buckets(latency.buckets().collect()));
        Reading {
            at: Instant::now(),
            applied: node.status().borrow().applied_zxid,
            reads: metrics.reads.load(Relaxed),
            writes: metrics.writes.load(Relaxed),
            requests: buckets(&metrics.request_latency),
            syncs: buckets(&metrics.sync_latency),
        }
    }

    fn since(&self, before: &Reading) -> Sample {
        let rate = |count: u64| (count as f64 / (self.at - before.at).as_secs_f64()).round() as u64;
        let requests = self.requests.since(&before.requests);
        Sample {
            at_ms: unix_ms(SystemTime::now()),
            commits_per_s: rate(self.applied.records_since(before.applied)),
            reads_per_s: rate(self.reads - before.reads),
            writes_per_s: rate(self.writes - before.writes),
            request_p50_us: requests.quantile_us(0.5),
            request_p99_us: requests.quantile_us(0.99),
            sync_p99_us: self.syncs.since(&before.syncs).quantile_us(0.99),
        }
    }
}

impl Buckets {
    fn since(&self, before: &Buckets) -> Buckets {
        Buckets(self.0.iter().zip(&before.0).map(|(&(bound, now), (_, then))| (bound, now - then)).collect())
    }

    /// Like Prometheus, it takes a bucket's observations to be spread evenly over it.
    fn quantile_us(&self, quantile: f64) -> Option<u64> {
        let mut rank = quantile * self.0.iter().map(|(_, count)| count).sum::<u64>() as f64;
        let mut lower = Duration::ZERO;
        for &(upper, count) in &self.0 {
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
    fn a_quantile_covers_only_its_own_period() {
        let latency = Latency::default();
        let read = || Buckets(latency.buckets().collect());
        latency.record(Duration::from_secs(1), 1000);
        let before = read();
        assert_eq!(read().since(&before).quantile_us(0.5), None);

        latency.record(Duration::from_micros(100), 80);
        latency.record(Duration::from_micros(3000), 20);
        let period = read().since(&before);
        assert_eq!(period.quantile_us(0.5), Some(64 + 64 * 50 / 80));
        assert_eq!(period.quantile_us(0.99), Some(2048 + 2048 * 19 / 20));
    }
}
