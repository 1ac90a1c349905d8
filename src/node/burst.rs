//! Tells when writes come one at a time and back to back, as from a client that waits for each.
//!
//! Such a write spends a quarter of its time waiting for threads and idle cores to wake up. So during a
//! burst, consensus polls for its next input instead of sleeping. The writes of many clients seldom make
//! a burst, since they soon share a batch or leave a gap.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::zab::Batch;

/// A burst is this many commits in a row, each of one write, with no longer gap between them.
const LEAST_COMMITS: u32 = 32;
const LONGEST_GAP: Duration = Duration::from_micros(1500);

pub(super) struct Burst {
    commits: u32,
    ends_at: Instant,
    /// With one core, or a CPU quota of less than two, polling would take time that the write needs.
    has_spare_core: bool,
}

impl Burst {
    pub fn new() -> Burst {
        let has_spare_core = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        Burst { commits: 0, ends_at: Instant::now(), has_spare_core }
    }

    pub fn note_commit(&mut self, batch: &Batch, now: Instant) {
        let goes_on = batch.first == batch.last() && now < self.ends_at;
        self.commits = if goes_on { self.commits.saturating_add(1) } else { 0 };
        self.ends_at = now + LONGEST_GAP;
    }

    /// Returns once there is input, or no burst. Any other task or thread that is ready runs meanwhile.
    pub async fn poll_until(&self, has_input: impl Fn() -> bool) {
        while !has_input() && self.is_on(Instant::now()) {
            tokio::task::yield_now().await;
            if !has_input() {
                thread::yield_now();
            }
        }
    }

    fn is_on(&self, now: Instant) -> bool {
        self.has_spare_core && self.commits >= LEAST_COMMITS && now < self.ends_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Zxid,
        zab::{Body, Payloads},
    };

    #[test]
    fn only_lone_writes_in_quick_succession_keep_consensus_awake_and_only_until_they_stop() {
        for (writes, gap, is_burst) in
            [(1, LONGEST_GAP / 2, true), (2, LONGEST_GAP / 2, false), (1, LONGEST_GAP, false)]
        {
            let body = Body::Writes(Payloads::frame(vec!["write"; writes]));
            let batch = Batch { prev: Zxid(1), first: Zxid(2), time_ms: 0, body };
            let (mut burst, mut now) = (Burst { has_spare_core: true, ..Burst::new() }, Instant::now());
            for commit in 0..=LEAST_COMMITS {
                now += gap;
                burst.note_commit(&batch, now);
                assert_eq!(burst.is_on(now), is_burst && commit == LEAST_COMMITS);
            }
            assert!(!burst.is_on(now + LONGEST_GAP));
        }
    }
}
