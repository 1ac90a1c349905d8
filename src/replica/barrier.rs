//! Quorum rounds, shared by all the reads and sessions that need one.
//!
//! One question is with the leader at a time, and those who come meanwhile share the next. A
//! barrier is passed once the leader has confirmed it and this server has applied as far as the
//! leader said.

use std::collections::VecDeque;

use bytes::Bytes;

use super::call::ConnectionId;
use crate::{
    model::{SessionId, Zxid},
    zab::Time,
};

/// Barriers are passed in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BarrierId(u64);

#[derive(Default)]
pub(super) struct Barriers {
    /// The last one that was asked.
    newest: BarrierId,
    passed: BarrierId,
    /// The one that has yet to be asked.
    next: Barrier,
    asked: Option<Barrier>,
    /// Whether `asked` has been sent on the present stream.
    is_sent: bool,
    confirmed: VecDeque<(Barrier, Zxid)>,
}

#[derive(Default)]
pub(super) struct Barrier {
    id: BarrierId,
    /// No later than when it was first sent.
    pub asked_at: Time,
    pub readers: Vec<ConnectionId>,
    /// The sessions whose timeouts the leader is to restart.
    pub touches: Vec<SessionId>,
}

impl Barriers {
    /// A barrier that has not been asked yet. The connection is woken when it is passed.
    pub fn join(&mut self, connection: ConnectionId) -> BarrierId {
        if self.next.readers.last() != Some(&connection) {
            self.next.readers.push(connection);
        }
        BarrierId(self.newest.0 + 1)
    }

    pub fn touch(&mut self, session: SessionId) {
        self.next.touches.push(session);
    }

    pub fn is_passed(&self, id: BarrierId) -> bool {
        id <= self.passed
    }

    pub fn has_question(&self) -> bool {
        match self.asked {
            Some(_) => !self.is_sent,
            None => !self.next.readers.is_empty() || !self.next.touches.is_empty(),
        }
    }

    pub fn next_question(&mut self, now: Time) -> Option<(u64, Bytes)> {
        if !self.has_question() {
            return None;
        }
        let barrier = self.asked.get_or_insert_with(|| {
            self.newest.0 += 1;
            Barrier { id: self.newest, asked_at: now, ..std::mem::take(&mut self.next) }
        });
        self.is_sent = true;
        let note: Vec<u8> = barrier.touches.iter().flat_map(|session| session.0.to_le_bytes()).collect();
        Some((barrier.id.0, note.into()))
    }

    pub fn ask_again(&mut self) {
        self.is_sent = false;
    }

    pub fn confirm(&mut self, id: u64, zxid: Zxid) {
        if let Some(barrier) = self.asked.take_if(|asked| asked.id.0 == id) {
            self.confirmed.push_back((barrier, zxid));
        }
    }

    /// The next barrier that is passed, now that this server has applied so far.
    pub fn next_passed(&mut self, applied: Zxid) -> Option<Barrier> {
        let (barrier, _) = self.confirmed.pop_front_if(|(_, zxid)| *zxid <= applied)?;
        self.passed = barrier.id;
        Some(barrier)
    }

    /// Takes the readers off every barrier, and returns them. The touches stay.
    pub fn abandon(&mut self) -> Vec<ConnectionId> {
        let barriers = self.confirmed.iter_mut().map(|(barrier, _)| barrier).chain(&mut self.asked);
        barriers.chain([&mut self.next]).flat_map(|barrier| std::mem::take(&mut barrier.readers)).collect()
    }
}

/// The sessions that a question's note touches.
pub(super) fn touches(note: &[u8]) -> impl Iterator<Item = SessionId> {
    note.as_chunks().0.iter().map(|&bytes| SessionId(u64::from_le_bytes(bytes)))
}
