//! Each client connection's queue of requests, and its outputs in the order in which they are sent.
//!
//! Writes are proposed as they come, so a pipeline never stalls. Everything else waits in the queue
//! behind the connection's earlier writes, and is answered just before its next write is applied
//! at the latest. A read between two writes thus sees the first and not the second.

use std::collections::{BTreeMap, VecDeque};

use super::{
    barrier::BarrierId,
    call::{Call, ConnectionId, Output, Reply},
};
use crate::{
    limits::{Allowance, Backlog, Footprint, Unread},
    model::{Acl, Error, Event, Perms, Zxid},
    state::{Attachment, Caller},
    zab::Time,
};

#[derive(Default)]
pub(super) struct Connections {
    by_id: BTreeMap<ConnectionId, Box<Connection>>,
    /// Those that may have output.
    awake: Vec<ConnectionId>,
}

pub(super) struct Connection {
    pub caller: Caller,
    pub session: Option<Attachment>,
    queue: VecDeque<Queued>,
    outputs: Vec<Output>,
    /// Each subscription's latest events, which gather until something else is sent.
    events: BTreeMap<u64, Vec<Event>>,
    backlog: Backlog,
    is_awake: bool,
    /// It has lost its outputs, and must be closed before it is sent anything more.
    is_too_slow: bool,
}

enum Queued {
    /// It is in the outbox.
    Write {
        tag: u64,
        taken_at: Time,
    },
    Call {
        tag: u64,
        call: Box<Call>,
        barrier: Option<BarrierId>,
    },
}

impl Connections {
    pub fn open(&mut self, id: ConnectionId, caller: Caller, allowance: &Allowance) {
        let (session, queue, outputs, events, is_awake, is_too_slow) = Default::default();
        let backlog = Backlog::new(allowance);
        let connection =
            Connection { caller, session, queue, outputs, events, backlog, is_awake, is_too_slow };
        self.by_id.insert(id, Box::new(connection));
    }

    /// Gives the session that it had, and the outputs that it had yet to be sent.
    pub fn remove(&mut self, id: ConnectionId) -> Option<(Option<Attachment>, Vec<Output>)> {
        self.by_id.remove(&id).map(|connection| (connection.session, connection.outputs))
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        self.by_id.iter().map(|(&id, connection)| (id, &**connection))
    }

    /// The connection, which the end of the step will look at for output.
    pub fn wake(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.by_id.get_mut(&id).filter(|connection| !connection.is_too_slow)?;
        if !std::mem::replace(&mut connection.is_awake, true) {
            self.awake.push(id);
        }
        Some(connection)
    }

    /// Lets `add` give a connection an event about a node with this ACL, and say how much memory that
    /// holds. Returns false, and does nothing, if the client may not read the node.
    pub fn add_event(
        &mut self,
        id: ConnectionId,
        acl: Option<&Acl>,
        add: impl FnOnce(&mut Connection) -> Footprint,
    ) -> bool {
        let may_have = |it: &&mut Box<Connection>| {
            !it.is_too_slow && acl.is_none_or(|acl| it.caller.may(Perms::READ, acl))
        };
        let Some(connection) = self.by_id.get_mut(&id).filter(may_have) else { return false };
        if !std::mem::replace(&mut connection.is_awake, true) {
            self.awake.push(id);
        }
        let size = add(connection);
        if !connection.backlog.add_event(size) {
            connection.give_up();
        }
        true
    }

    pub fn too_slow(&self) -> Vec<ConnectionId> {
        self.awake.iter().copied().filter(|&id| self.get(id).is_some_and(|it| it.is_too_slow)).collect()
    }

    /// Gives `send` the outputs of each connection that has any, if `may_send` allows it.
    pub fn flush(
        &mut self,
        applied: Zxid,
        mut may_send: impl FnMut(&Connection) -> bool,
        mut send: impl FnMut(ConnectionId, Vec<Output>, Unread),
    ) {
        for id in self.awake.drain(..) {
            let Some(connection) = self.by_id.get_mut(&id) else { continue };
            connection.is_awake = false;
            connection.seal_events(applied);
            if connection.outputs.is_empty() || !may_send(connection) {
                connection.backlog.hold();
            } else {
                send(id, std::mem::take(&mut connection.outputs), connection.backlog.hand_over());
            }
        }
    }
}

/// The queue.
impl Connection {
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push_write(&mut self, tag: u64, taken_at: Time) {
        self.queue.push_back(Queued::Write { tag, taken_at });
    }

    pub fn push_call(&mut self, tag: u64, call: Call, barrier: Option<BarrierId>) {
        self.queue.push_back(Queued::Call { tag, call: Box::new(call), barrier });
    }

    /// Takes the call at the head of the queue, unless it waits for a barrier that is not passed.
    pub fn next_call(&mut self, is_passed: impl FnOnce(BarrierId) -> bool) -> Option<(u64, Call)> {
        let is_ready = |queued: &mut Queued| matches!(queued, Queued::Call { barrier, .. } if barrier.is_none_or(is_passed));
        match self.queue.pop_front_if(is_ready)? {
            Queued::Call { tag, call, .. } => Some((tag, *call)),
            Queued::Write { .. } => None,
        }
    }

    /// Answers the write at the head of the queue, and tells when it was taken.
    pub fn answer_write(&mut self, zxid: Zxid, result: Result<Reply, Error>) -> Time {
        let Some(Queued::Write { tag, taken_at }) = self.queue.pop_front() else {
            unreachable!("a connection's writes are settled in order");
        };
        self.send(Output::Reply { tag, zxid, result }, zxid);
        taken_at
    }
}

/// The outputs.
impl Connection {
    pub fn reserve(&mut self, replies: usize) {
        self.outputs.reserve(replies);
    }

    pub fn has_nothing_to_send(&self) -> bool {
        self.outputs.is_empty() && self.events.is_empty() && !self.is_too_slow
    }

    pub fn has_reply(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Reply { .. }))
    }

    /// Sends a reply or a turn, after the events that it could reveal. No write may be half published.
    pub fn send(&mut self, output: Output, applied: Zxid) {
        if let Output::Reply { result: Ok(reply), .. } = &output
            && !self.backlog.add_reply(reply.footprint())
        {
            return self.give_up();
        }
        self.seal_events(applied);
        self.outputs.push(output);
    }

    pub fn allowance(&self) -> &Allowance {
        self.backlog.allowance()
    }

    fn give_up(&mut self) {
        (self.outputs, self.events, self.is_too_slow) = (Vec::new(), BTreeMap::new(), true);
        self.backlog.hand_over();
    }

    pub fn send_notice(&mut self, notice: Output) {
        self.outputs.push(notice);
    }

    /// A subscription's gathered events. Even if none is added, it is told how far it has got.
    pub fn events(&mut self, subscription: u64) -> &mut Vec<Event> {
        self.events.entry(subscription).or_default()
    }

    /// Sends a one-shot subscription's events as its last.
    pub fn end_events(&mut self, subscription: u64) {
        let events = self.events.remove(&subscription).unwrap_or_default();
        if let Some(through) = events.last().map(|event| event.zxid) {
            self.outputs.push(Output::Events { id: subscription, events, through, last: true });
        }
    }

    fn seal_events(&mut self, through: Zxid) {
        while let Some((id, events)) = self.events.pop_first() {
            self.outputs.push(Output::Events { id, events, through, last: false });
        }
    }
}
