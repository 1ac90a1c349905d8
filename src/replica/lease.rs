//! Keeps the sessions of this server's clients alive, and replies to them only while they are.
//!
//! Clients treat any reply as proof that their session is alive, and trust it for two thirds of the
//! timeout. So a server replies only if a quorum has confirmed the session within the last quarter
//! of its timeout. It gets that by a *touch*, which asks the leader to restart the timeout. A client
//! therefore doubts its locks before anyone else can gain them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{barrier::Barriers, call::ConnectionId, connections::Connection};
use crate::{model::SessionId, state::Attachment, zab::Time};

#[derive(Default)]
pub(super) struct Leases {
    by_session: BTreeMap<SessionId, Lease>,
    /// The sessions that were heard from since their last touch, by when the next is due.
    due: BTreeSet<(Time, SessionId)>,
}

/// It lasts while the session has a connection here, or a touch still to be made.
struct Lease {
    timeout: Duration,
    /// When the timeout last changed. The leader may have counted an earlier touch for the shorter one.
    changed_at: Option<Time>,
    connections: BTreeSet<ConnectionId>,
    heard_at: Time,
    /// When the last confirmed touch was sent.
    confirmed: Option<Time>,
    /// Whether it is in `due`.
    is_due: bool,
    /// Touches that are not yet confirmed.
    in_flight: u32,
}

impl Lease {
    fn holds_at(&self, now: Time) -> bool {
        self.confirmed.is_some_and(|touched_at| now <= touched_at + self.timeout / 4)
    }
}

impl Leases {
    pub fn attach(&mut self, session: SessionId, timeout_ms: u32, connection: ConnectionId, now: Time) {
        let timeout = Duration::from_millis(timeout_ms.into());
        let lease = self.by_session.entry(session).or_insert_with(|| Lease {
            timeout,
            changed_at: None,
            connections: BTreeSet::new(),
            heard_at: now,
            confirmed: None,
            is_due: false,
            in_flight: 0,
        });
        if lease.timeout != timeout {
            (lease.timeout, lease.changed_at, lease.confirmed) = (timeout, Some(now), None);
        }
        lease.connections.insert(connection);
        self.hear(session, now);
    }

    pub fn detach(&mut self, session: SessionId, connection: ConnectionId) {
        if let Some(lease) = self.by_session.get_mut(&session) {
            lease.connections.remove(&connection);
            self.drop_if_idle(session);
        }
    }

    /// The client sent something, so its timeout must restart. A busy one is touched every eighth
    /// of its timeout, which renews its lease before it runs out.
    pub fn hear(&mut self, session: SessionId, now: Time) {
        let Some(lease) = self.by_session.get_mut(&session) else { return };
        lease.heard_at = now;
        if !std::mem::replace(&mut lease.is_due, true) {
            let due_at = lease.confirmed.unwrap_or(now) + lease.timeout / 8;
            self.due.insert((due_at, session));
        }
    }

    /// Whether a request could be answered now, and [`Leases::hear`] would have next to nothing to note of it.
    pub fn is_fresh(&self, session: SessionId, now: Time) -> bool {
        let is_fresh = |it: &Lease| it.holds_at(now) && it.is_due && now <= it.heard_at + it.timeout / 64;
        self.by_session.get(&session).is_some_and(is_fresh)
    }

    pub fn connections_of(&self, session: SessionId) -> Vec<ConnectionId> {
        self.by_session
            .get(&session)
            .map_or_else(Vec::new, |lease| lease.connections.iter().copied().collect())
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.by_session.values().flat_map(|lease| lease.connections.iter().copied())
    }

    /// Counts the commit of the session's opening, which was asked for at `asked_at`, as a touch.
    pub fn confirm_opening(&mut self, session: SessionId, asked_at: Time) {
        if let Some(lease) = self.by_session.get_mut(&session) {
            lease.confirmed = Some(asked_at);
        }
    }

    /// Whether a connection's output may go out now. If not, it asks the leader.
    pub fn may_send(&mut self, connection: &Connection, now: Time, barriers: &mut Barriers) -> bool {
        let Some(Attachment { id: session, generation }) = connection.session else { return true };
        let Some(lease) = self.by_session.get_mut(&session) else { return false };
        if lease.holds_at(now) {
            return true;
        }
        // Sending events to a dead client must not keep its session alive. A live client pings every
        // third of its timeout, so a longer silence stops the touches. There are two exceptions: a caller
        // who only showed the password may ping elsewhere, and we may not be reading one that awaits replies.
        let may_be_alive =
            now <= lease.heard_at + lease.timeout / 2 || generation.is_none() || connection.has_reply();
        if lease.in_flight == 0 && may_be_alive {
            lease.in_flight += 1;
            barriers.touch(session);
        }
        false
    }

    pub fn touch_those_due(&mut self, now: Time, barriers: &mut Barriers) {
        while let Some(&(due_at, session)) = self.due.first()
            && due_at <= now
        {
            self.due.pop_first();
            let lease = self.by_session.get_mut(&session).expect("a lease outlasts its touches");
            lease.is_due = false;
            lease.in_flight += 1;
            barriers.touch(session);
        }
    }

    /// The leader has confirmed a touch. If it had proposed the session's expiry before, that has
    /// been applied by now, and has closed the connections.
    pub fn confirm(&mut self, session: SessionId, touched_at: Time) {
        let lease = self.by_session.get_mut(&session).expect("a lease outlasts its touches");
        lease.in_flight -= 1;
        lease.confirmed = lease.confirmed.max(Some(touched_at).filter(|&at| Some(at) > lease.changed_at));
        self.drop_if_idle(session);
    }

    fn drop_if_idle(&mut self, session: SessionId) {
        let is_idle = |lease: &Lease| lease.connections.is_empty() && !lease.is_due && lease.in_flight == 0;
        if self.by_session.get(&session).is_some_and(is_idle) {
            self.by_session.remove(&session);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: SessionId = SessionId(1);

    fn ms(millis: u64) -> Time {
        Time::from_millis(millis)
    }

    fn confirmed_at_zero() -> Leases {
        let mut leases = Leases::default();
        leases.attach(SESSION, 6400, ConnectionId(1), ms(0));
        leases.confirm_opening(SESSION, ms(0));
        leases
    }

    #[test]
    fn a_lease_is_fresh_only_while_it_holds_a_touch_is_due_and_the_client_was_just_heard() {
        let mut leases = confirmed_at_zero();
        assert!(leases.is_fresh(SESSION, ms(100)) && !leases.is_fresh(SESSION, ms(101)));

        leases.hear(SESSION, ms(800));
        assert!(leases.is_fresh(SESSION, ms(800)));
        leases.touch_those_due(ms(800), &mut Barriers::default());
        assert!(!leases.is_fresh(SESSION, ms(800)));

        leases.hear(SESSION, ms(1600));
        assert!(leases.is_fresh(SESSION, ms(1600)) && !leases.is_fresh(SESSION, ms(1601)));
    }

    #[test]
    fn a_touch_from_before_a_longer_timeout_confirms_nothing() {
        let mut leases = confirmed_at_zero();
        leases.touch_those_due(ms(800), &mut Barriers::default());
        leases.attach(SESSION, 40_000, ConnectionId(2), ms(801));
        leases.confirm(SESSION, ms(800));
        assert!(!leases.is_fresh(SESSION, ms(802)));

        leases.touch_those_due(ms(6000), &mut Barriers::default());
        leases.hear(SESSION, ms(6000));
        leases.confirm(SESSION, ms(6000));
        assert!(leases.is_fresh(SESSION, ms(6000)));
    }
}
