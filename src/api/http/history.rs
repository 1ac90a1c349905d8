//! The last few minutes of rates and latencies, so that a page opened after an incident shows it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use serde::Serialize;
use tokio::{sync::watch, time::sleep};

use crate::{
    api::{counters::Counters, unix_ms},
    model::Zxid,
    node::Handle,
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
    counters: Counters,
}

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
        let applied = node.status().borrow().applied_zxid;
        Reading { at: Instant::now(), applied, counters: Counters::of(node.metrics()) }
    }

    fn since(&self, before: &Reading) -> Sample {
        let rate = |count: u64| (count as f64 / (self.at - before.at).as_secs_f64()).round() as u64;
        let Counters { reads, writes, requests, syncs, .. } = self.counters.since(&before.counters);
        Sample {
            at_ms: unix_ms(SystemTime::now()),
            commits_per_s: rate(self.applied.records_since(before.applied)),
            reads_per_s: rate(reads),
            writes_per_s: rate(writes),
            request_p50_us: requests.quantile_us(0.5),
            request_p99_us: requests.quantile_us(0.99),
            sync_p99_us: syncs.quantile_us(0.99),
        }
    }
}
