//! A client connection's queue of requests, and the order in which they are answered.
//!
//! Writes are proposed as they come, so a pipeline never stalls. Everything else waits in the queue
//! behind the connection's earlier writes, and is answered just before its next write is applied
//! at the latest. A read between two writes thus sees the first and not the second.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Call, ConnectionId, Freshness, Output, Replica, Reply, Request, barrier::BarrierId, watches::Watching,
};
use crate::{
    model::{Error, Zxid},
    state::{Attachment, Caller, Command, RetryKey, Txn},
    zab::Time,
};

#[derive(Default)]
pub(super) struct Connections {
    pub by_id: BTreeMap<ConnectionId, Box<Connection>>,
    /// Those that may have output.
    pub awake: Vec<ConnectionId>,
    /// No fewer than the events that they hold.
    pub events: usize,
}

pub(super) struct Connection {
    pub caller: Caller,
    pub session: Option<Attachment>,
    pub watching: Watching,
    queue: VecDeque<Queued>,
    pub outputs: Vec<Output>,
    pub events: usize,
    pub event_bytes: u64,
    pub is_awake: bool,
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
    pub fn open(&mut self, id: ConnectionId, caller: Caller) {
        let connection = Connection {
            caller,
            session: None,
            watching: Watching::default(),
            queue: VecDeque::new(),
            outputs: Vec::new(),
            events: 0,
            event_bytes: 0,
            is_awake: false,
        };
        self.by_id.insert(id, Box::new(connection));
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// The connection, which the next flush will look at for output.
    pub fn wake(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.by_id.get_mut(&id)?;
        if !std::mem::replace(&mut connection.is_awake, true) {
            self.awake.push(id);
        }
        Some(connection)
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<Box<Connection>> {
        self.by_id.remove(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Connection)> {
        self.by_id.iter().map(|(&id, connection)| (id, &**connection))
    }
}

impl Connection {
    pub fn is_streaming(&self) -> bool {
        self.watching.is_streaming()
    }

    pub fn has_reply(&self) -> bool {
        self.outputs.iter().any(|output| matches!(output, Output::Reply { .. }))
    }

    /// Sends a reply or a turn, after the events that it could reveal.
    pub fn send(&mut self, output: Output, applied: Zxid) {
        self.watching.seal_events(applied, &mut self.outputs);
        self.outputs.push(output);
    }

    pub fn send_notice(&mut self, notice: Output, bytes: u64) {
        self.outputs.push(notice);
        self.count_event(bytes);
    }

    pub fn count_event(&mut self, bytes: u64) {
        self.events += 1;
        self.event_bytes += bytes;
    }
}

impl Replica {
    pub fn submit(&mut self, id: ConnectionId, requests: Vec<Request>) {
        if let Some(doubt) = self.audit.doubt() {
            return self.disconnect(id, Error::Unavailable(doubt));
        }
        let Some(connection) = self.connections.wake(id) else { return };
        connection.outputs.reserve(requests.len());
        if let Some(session) = connection.session {
            self.leases.hear(session.id, self.now);
        }
        for Request { tag, call } in requests {
            let call = match call {
                // Refusing just this one would let the connection's later writes overtake it.
                Call::Write { .. } if self.outbox.bytes() >= self.settings.waiting_write_bytes => {
                    let limit = self.settings.waiting_write_bytes;
                    let cause = format!("this server is at its limit of {limit} bytes of writes in flight");
                    return self.disconnect(id, Error::Unavailable(cause));
                }
                Call::Write { command, retry } => match self.take_write(id, tag, command, retry) {
                    Ok(()) => continue,
                    Err(error) => Call::Refuse(error),
                },
                call => call,
            };
            let barrier = self.needs_barrier(&call).then(|| self.barriers.join(id));
            let Some(connection) = self.connections.wake(id) else { return };
            if let Call::Identify(caller) = &call {
                // The writes behind it are about to be stamped, and cannot wait for its turn.
                connection.caller = caller.clone();
            }
            if barrier.is_none() && connection.queue.is_empty() {
                self.answer(id, tag, call);
            } else {
                connection.queue.push_back(Queued::Call { tag, call: Box::new(call), barrier });
            }
        }
    }

    fn take_write(
        &mut self,
        id: ConnectionId,
        tag: u64,
        command: Command,
        retry: Option<RetryKey>,
    ) -> Result<(), Error> {
        let Some(connection) = self.connections.get(id) else { return Ok(()) };
        let (caller, session) = (connection.caller.clone(), connection.session);
        let command = self.admit(&caller, command)?;
        let txn = Txn { origin: None, caller, session, retry, command };
        self.outbox.push(id, txn, crate::limits::max_write_bytes(self.settings.max_value_bytes))?;
        if let Some(connection) = self.connections.wake(id) {
            connection.queue.push_back(Queued::Write { tag, taken_at: self.now });
        }
        Ok(())
    }

    fn needs_barrier(&self, call: &Call) -> bool {
        match call {
            Call::Read { freshness, .. } => *freshness == Freshness::Linearizable,
            Call::Sync => true,
            // This server may only be behind, and must not call a thing missing on that account.
            Call::Join { id, .. } => self.state.session(*id).is_none(),
            Call::AwaitTurn { ticket, .. } => self.state.peek(ticket).is_none(),
            Call::Subscribe { subscription, .. } => subscription.after > Some(self.applied_zxid()),
            _ => false,
        }
    }

    /// Answers the calls at the head of the queue that have nothing to wait for.
    pub(super) fn run_queue(&mut self, id: ConnectionId) {
        while let Some((tag, call)) = self.next_call(id, false) {
            self.answer(id, tag, call);
        }
    }

    /// Answers all that stands before the connection's next write, which is about to be applied.
    /// That write was proposed after they came, so it is as good as a barrier for them.
    pub(super) fn run_queue_until_write(&mut self, id: ConnectionId) {
        while let Some((tag, call)) = self.next_call(id, true) {
            self.answer(id, tag, call);
        }
    }

    /// Answers all that stands before the connection's next write, failing what needs a quorum.
    pub(super) fn fail_waiting_reads(&mut self, id: ConnectionId) {
        self.run_queue(id);
        while let Some((tag, _)) = self.next_call(id, true) {
            self.answer(id, tag, Call::Refuse(Error::NoQuorum));
            self.run_queue(id);
        }
    }

    fn next_call(&mut self, id: ConnectionId, ignore_barrier: bool) -> Option<(u64, Call)> {
        let is_ready = |queued: &mut Queued| match queued {
            Queued::Write { .. } => false,
            Queued::Call { barrier, .. } => {
                ignore_barrier || barrier.is_none_or(|it| self.barriers.is_passed(it))
            }
        };
        match self.connections.wake(id)?.queue.pop_front_if(is_ready)? {
            Queued::Call { tag, call, .. } => Some((tag, *call)),
            Queued::Write { .. } => None,
        }
    }

    /// Answers the write at the head of the queue, and tells when it was taken.
    pub(super) fn answer_write(&mut self, id: ConnectionId, result: Result<Reply, Error>) -> Option<Time> {
        let zxid = self.applied_zxid();
        let connection = self.connections.wake(id)?;
        let Some(Queued::Write { tag, taken_at }) = connection.queue.pop_front() else {
            unreachable!("a connection's writes are settled in order");
        };
        connection.send(Output::Reply { tag, zxid, result }, zxid);
        Some(taken_at)
    }

    pub(super) fn fail_first_write(&mut self, id: ConnectionId, error: Error) {
        self.fail_waiting_reads(id);
        self.answer_write(id, Err(error));
        self.fail_waiting_reads(id);
    }
}
