//! The leader's own decisions: which sessions have expired, and when to sweep.
//!
//! They are proposed in the epoch that made them and never sent again, so a deposed leader's timers
//! have no effect. A new leader grants every session a whole timeout.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Replica, barrier};
use crate::{
    model::SessionId,
    state::{Caller, Command, State, Txn},
    zab::{Payloads, Time},
};

/// A flood of expiries is spread over several rounds of chores, so that heartbeats get their turn.
const EXPIRIES_AT_ONCE: usize = 1000;

pub(super) struct Expiry {
    /// Every session whose expiry has not been proposed.
    deadlines: BTreeMap<SessionId, Time>,
    by_deadline: BTreeSet<(Time, SessionId)>,
    swept_at: Time,
}

impl Expiry {
    pub fn new(state: &State, now: Time) -> Expiry {
        let mut expiry = Expiry { deadlines: BTreeMap::new(), by_deadline: BTreeSet::new(), swept_at: now };
        for (id, session) in state.sessions() {
            expiry.start(id, session.timeout_ms, now);
        }
        expiry
    }

    pub fn start(&mut self, session: SessionId, timeout_ms: u32, now: Time) {
        let deadline = now + Duration::from_millis(timeout_ms.into());
        let deadline = self.forget(session).map_or(deadline, |promised| promised.max(deadline));
        self.deadlines.insert(session, deadline);
        self.by_deadline.insert((deadline, session));
    }

    /// Restarts a session's timeout, unless its expiry has been proposed.
    pub fn extend(&mut self, session: SessionId, timeout_ms: u32, now: Time) {
        if self.deadlines.contains_key(&session) {
            self.start(session, timeout_ms, now);
        }
    }

    pub fn forget(&mut self, session: SessionId) -> Option<Time> {
        let deadline = self.deadlines.remove(&session)?;
        self.by_deadline.remove(&(deadline, session));
        Some(deadline)
    }

    fn next_expired(&mut self, now: Time) -> Option<SessionId> {
        let &(_, session) = self.by_deadline.first().filter(|(deadline, _)| *deadline < now)?;
        self.forget(session);
        Some(session)
    }
}

impl Replica {
    pub(super) fn take_touches(&mut self, note: &[u8]) {
        let Some(expiry) = &mut self.expiry else { return };
        for id in barrier::touches(note) {
            if let Some(session) = self.state.session(id) {
                expiry.extend(id, session.timeout_ms, self.zab.listening_time());
            }
        }
    }

    /// Every note that `zab` has received must have been taken before this is called: a touch that
    /// came first has been promised that no expiry follows it.
    pub(super) fn propose_expiries(&mut self) {
        let Some(expiry) = &mut self.expiry else { return };
        let now = self.zab.listening_time();
        let expired = std::iter::from_fn(|| expiry.next_expired(now)).take(EXPIRIES_AT_ONCE);
        let mut commands: Vec<_> = expired.map(Command::ExpireSession).collect();
        if now >= expiry.swept_at + self.settings.sweep_interval && self.state.sweep_is_due(self.wall_ms) {
            expiry.swept_at = now;
            commands.push(Command::Sweep);
        }
        let payloads: Vec<_> = commands
            .into_iter()
            .map(|command| Txn {
                origin: None,
                caller: Caller::default(),
                session: None,
                retry: None,
                command,
            })
            .map(|txn| postcard::to_stdvec(&txn).expect("a write always encodes"))
            .collect();
        self.zab.propose(Payloads::frame(payloads.iter()));
    }
}
