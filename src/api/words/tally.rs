//! The request figures that `srst` resets. The node's own counters only ever rise, as Prometheus
//! needs, so a reset just notes where they stood.

use std::{
    sync::{Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::node::Metrics;

/// The counters at the last reset.
#[derive(Default)]
pub struct Baseline(Mutex<Counters>);

#[derive(Default)]
struct Counters {
    received: u64,
    sent: u64,
    latency_buckets: Vec<u64>,
    latency_total: Duration,
}

/// Requests since the last reset. The least and greatest latency are the edges of histogram buckets,
/// and so are within a factor of two.
#[derive(Debug, PartialEq)]
pub(super) struct Tally {
    pub received: u64,
    pub sent: u64,
    pub min_ms: u128,
    pub average_ms: f64,
    pub max_ms: u128,
}

impl Counters {
    fn of(metrics: &Metrics) -> Counters {
        let kinds = [&metrics.reads, &metrics.writes, &metrics.other_requests];
        Counters {
            received: kinds.iter().map(|count| count.load(Relaxed)).sum(),
            sent: metrics.sent.load(Relaxed),
            latency_buckets: metrics.request_latency.buckets().map(|(_, count)| count).collect(),
            latency_total: metrics.request_latency.total(),
        }
    }
}

impl Baseline {
    pub(super) fn reset(&self, metrics: &Metrics) {
        *self.counters() = Counters::of(metrics);
    }

    pub(super) fn tally(&self, metrics: &Metrics) -> Tally {
        let (then, now) = (self.counters(), Counters::of(metrics));
        let buckets = metrics.request_latency.buckets().enumerate();
        let used: Vec<(Duration, u64)> = buckets
            .map(|(index, (bound, count))| (bound, count - then.latency_buckets.get(index).unwrap_or(&0)))
            .filter(|&(_, count)| count > 0)
            .collect();
        let requests: u64 = used.iter().map(|(_, count)| count).sum();
        Tally {
            received: now.received - then.received,
            sent: now.sent - then.sent,
            min_ms: used.first().map_or(0, |&(bound, _)| (bound / 2).as_millis()),
            average_ms: (now.latency_total - then.latency_total).as_secs_f64() * 1e3 / requests.max(1) as f64,
            max_ms: used.last().map_or(0, |(bound, _)| bound.as_micros().div_ceil(1000)),
        }
    }

    fn counters(&self) -> MutexGuard<'_, Counters> {
        self.0.lock().expect("nothing panics while it holds this lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_forgets_earlier_requests_and_leaves_the_counters_alone() {
        let (metrics, baseline) = (Metrics::default(), Baseline::default());
        metrics.reads.store(7, Relaxed);
        metrics.request_latency.record(Duration::from_secs(1), 7);
        baseline.reset(&metrics);
        assert_eq!(
            baseline.tally(&metrics),
            Tally { received: 0, sent: 0, min_ms: 0, average_ms: 0.0, max_ms: 0 }
        );

        metrics.writes.store(2, Relaxed);
        metrics.request_latency.record(Duration::from_millis(3), 1);
        metrics.request_latency.record(Duration::from_millis(13), 1);
        assert_eq!(
            baseline.tally(&metrics),
            Tally { received: 2, sent: 0, min_ms: 2, average_ms: 8.0, max_ms: 17 }
        );
        assert_eq!(metrics.request_latency.buckets().map(|(_, count)| count).sum::<u64>(), 9);
    }
}
