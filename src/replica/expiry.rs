//! The leader's own decisions: which sessions have expired, and when to sweep.
//!
//! They are proposed in the epoch that made them and never sent again, so a deposed leader's timers
//! have no effect. A new leader grants every session a whole timeout.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    model::SessionId,
    state::{Command, State, Txn},
    zab::{Payloads, Time},
};

/// A flood of expiries is spread over several rounds of chores, so that clients get their turn.
const EXPIRIES_AT_ONCE: usize = 1000;

pub(super) struct Expiry {
    /// Every session whose expiry has not been proposed.
    deadlines: BTreeMap<SessionId, Time>,
    by_deadline: BTreeSet<(Time, SessionId)>,
    sweep_interval: Duration,
    next_sweep_at: Time,
}

impl Expiry {
    pub fn new(state: &State, sweep_interval: Duration, now: Time) -> Expiry {
        let mut expiry = Expiry {
            deadlines: BTreeMap::new(),
            by_deadline: BTreeSet::new(),
            sweep_interval,
            next_sweep_at: now + sweep_interval,
        };
        for (id, session) in state.sessions() {
            expiry.start(id, session.timeout_ms, now);
        }
        expiry
    }

    pub fn start(&mut self, session: SessionId, timeout_ms: u32, now: Time) {
        let deadline = now + Duration::from_millis(timeout_ms.into());
        self.forget(session);
        self.deadlines.insert(session, deadline);
        self.by_deadline.insert((deadline, session));
    }

    /// Restarts a session's timeout, unless it was killed or its expiry has been proposed. A touch that this
    /// ignores is confirmed only after that write, which closes the session's connections.
    pub fn extend(&mut self, state: &State, id: SessionId, now: Time) {
        if let Some(session) =
            state.session(id).filter(|it| !it.details.is_killed && self.deadlines.contains_key(&id))
        {
            self.start(id, session.timeout_ms, now);
        }
    }

    /// Whether the session's expiry has been proposed, and not yet applied.
    pub fn is_proposed(&self, state: &State, id: SessionId) -> bool {
        !self.deadlines.contains_key(&id) && state.session(id).is_some()
    }

    pub fn forget(&mut self, session: SessionId) {
        if let Some(deadline) = self.deadlines.remove(&session) {
            self.by_deadline.remove(&(deadline, session));
        }
    }

    /// The last sweep deleted all that one may, so the rest need not wait for the interval.
    pub fn sweep_again(&mut self) {
        self.next_sweep_at = Time::ZERO;
    }

    /// The writes to propose now, if any. A touch that comes later is confirmed only after them.
    pub fn decide(&mut self, state: &State, now: Time, wall_ms: i64) -> Option<Payloads> {
        let expired = std::iter::from_fn(|| self.next_expired(now)).take(EXPIRIES_AT_ONCE);
        let mut commands: Vec<_> = expired.map(Command::ExpireSession).collect();
        if now >= self.next_sweep_at && state.sweep_is_due(wall_ms) {
            self.next_sweep_at = now + self.sweep_interval;
            commands.push(Command::Sweep);
        }
        let encode = |command| postcard::to_stdvec(&Txn::from(command)).expect("a write always encodes");
        let payloads: Vec<_> = commands.into_iter().map(encode).collect();
        (!payloads.is_empty()).then(|| Payloads::frame(&payloads))
    }

    fn next_expired(&mut self, now: Time) -> Option<SessionId> {
        let &(_, session) = self.by_deadline.first().filter(|(deadline, _)| *deadline < now)?;
        self.forget(session);
        Some(session)
    }
}
