//! Time, which is always an argument.

use std::time::Duration;

/// A moment on a monotonic clock, as the time since some start.
pub type Time = Duration;

/// A clock that stops while this server is stalled. Timeouts use it, because a stalled server hears
/// nobody, and must not conclude that the others have gone silent.
pub struct ListeningClock {
    now: Time,
    real_now: Time,
    longest_gap: Duration,
}

impl ListeningClock {
    pub fn new(now: Time, heartbeat: Duration) -> ListeningClock {
        ListeningClock { now, real_now: now, longest_gap: 2 * heartbeat }
    }

    /// Call it several times in a heartbeat. A long gap between calls counts as a short one.
    pub fn advance(&mut self, real_now: Time) -> Time {
        self.now += real_now.saturating_sub(self.real_now).min(self.longest_gap);
        self.real_now = self.real_now.max(real_now);
        self.now
    }

    pub fn now(&self) -> Time {
        self.now
    }
}
