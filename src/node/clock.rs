//! The time, as consensus and the replica are told it.

use std::time::{Duration, Instant, SystemTime};

use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::zab::Time;

const TICKS_IN_A_HEARTBEAT: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Clock {
    zero: Instant,
    heartbeat: Duration,
}

impl Clock {
    pub fn start(heartbeat: Duration) -> Clock {
        Clock { zero: Instant::now(), heartbeat }
    }

    pub fn now(self) -> Time {
        self.zero.elapsed()
    }

    /// When to step if there is no input.
    pub fn ticks(self) -> Interval {
        let mut ticks = interval(self.heartbeat / TICKS_IN_A_HEARTBEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    }
}

pub(super) fn wall_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
