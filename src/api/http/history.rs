//! The last few minutes of rates and latencies, so that a page opened after an incident shows it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use serde::Serialize;
use tokio::{sync::watch, time::sleep};

use crate::{
    api::{counters::Counters, unix_ms},
    node::Handle,
};

const PERIOD: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 300;

/// The latest samples, oldest first.
pub(super) type Samples = watch::Receiver<VecDeque<Sample>>;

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

/// Takes samples for as long as the result, or a clone of it, is held.
pub(super) fn record(node: Handle) -> Samples {
    let (samples, history) = watch::channel(VecDeque::new());
    let read = move || (Instant::now(), node.status().borrow().applied_zxid, Counters::of(node.metrics()));
    tokio::spawn(async move {
        let mut last = read();
        while !samples.is_closed() {
            sleep(PERIOD).await;
            let (start, first_zxid, before) = std::mem::replace(&mut last, read());
            let (end, last_zxid, after) = &last;
            let rate = |count: u64| (count as f64 / (*end - start).as_secs_f64()).round() as u64;
            let Counters { reads, writes, requests, syncs, .. } = after.since(&before);
            let sample = Sample {
                at_ms: unix_ms(SystemTime::now()),
                commits_per_s: rate(last_zxid.records_since(first_zxid)),
                reads_per_s: rate(reads),
                writes_per_s: rate(writes),
                request_p50_us: requests.quantile_us(0.5),
                request_p99_us: requests.quantile_us(0.99),
                sync_p99_us: syncs.quantile_us(0.99),
            };
            samples.send_modify(|samples| {
                if samples.len() == SAMPLES_KEPT {
                    samples.pop_front();
                }
                samples.push_back(sample);
            });
        }
    });
    history
}
