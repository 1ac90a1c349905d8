//! Takes requests, and answers those that are not writes.

use super::{Call, ConnectionId, Freshness, Output, Replica, Reply, Request, WatchKind};
use crate::{
    consensus::Quorum,
    limits::{self, Backlog, Unread},
    model::{Error, Path, Perms},
    state::{Attachment, Command, Read, RetryKey, Txn},
    zab::Time,
};

impl Replica {
    pub(super) fn submit(&mut self, id: ConnectionId, requests: Vec<Request>) {
        if let Err(doubt) = self.admission.check_state() {
            return self.close(id, doubt);
        }
        let Some(connection) = self.connections.wake(id) else { return };
        connection.reserve(requests.len());
        connection.session.inspect(|session| self.leases.hear(session.id, self.now));
        for Request { tag, call } in requests {
            let call = match call {
                Call::Write { .. } if self.outbox.bytes() >= self.settings.waiting_write_bytes => {
                    return self.overflow(id);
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
            if barrier.is_none() && connection.is_idle() {
                self.answer(id, tag, call);
            } else {
                connection.push_call(tag, call, barrier);
            }
        }
    }

    /// Answers local reads between two steps, so that many threads can at once. None of the connection's
    /// requests may be waiting for a step. `None` means that a step would do more than answer, so they need one.
    pub fn read_at_once(
        &self,
        id: ConnectionId,
        requests: &[Request],
        now: Time,
    ) -> Option<(Vec<Output>, Unread)> {
        let connection = self.connections.get(id).filter(|it| it.is_idle() && it.has_nothing_to_send())?;
        let (session, zxid) = (connection.session.map(|it| it.id), self.image.base.zxid);
        if self.is_stopping
            || self.admission.check_state().is_err()
            || session.is_some_and(|session| !self.leases.is_fresh(session, now))
            || !requests.iter().all(|it| it.call.quick_read().is_some())
        {
            return None;
        }
        let (mut outputs, mut backlog) =
            (Vec::with_capacity(requests.len()), Backlog::new(connection.allowance()));
        for Request { tag, call } in requests {
            let result =
                self.image.state.read(&connection.caller, session, call.quick_read()?).map(Reply::Read);
            if result.as_ref().is_ok_and(|reply| !backlog.add_reply(reply.footprint())) {
                return None;
            }
            outputs.push(Output::Reply { tag: *tag, zxid, result });
        }
        Some((outputs, backlog.hand_over()))
    }

    /// Refusing just one write would let the connection's later writes overtake it.
    pub(super) fn overflow(&mut self, id: ConnectionId) {
        let limit = self.settings.waiting_write_bytes;
        let cause = format!("this server is at its limit of {limit} bytes of writes in flight");
        self.close(id, Error::Unavailable(cause));
    }

    fn take_write(
        &mut self,
        id: ConnectionId,
        tag: u64,
        command: Command,
        retry: Option<RetryKey>,
    ) -> Result<(), Error> {
        let Some(connection) = self.connections.wake(id) else { return Ok(()) };
        let (caller, session) = (connection.caller.clone(), connection.session);
        let command = self.admission.admit(&self.image.state, &caller, command)?;
        let max_state_bytes = self.admission.max_state_bytes(&self.image.state);
        let waives_quotas = !self.settings.enforce_quota;
        let txn = Txn { origin: None, caller, session, retry, command, max_state_bytes, waives_quotas };
        self.outbox.push(id, txn, limits::max_write_bytes(self.settings.max_value_bytes))?;
        connection.push_write(tag, self.now);
        Ok(())
    }

    fn needs_barrier(&self, call: &Call) -> bool {
        match call {
            Call::Read { freshness, .. } => *freshness == Freshness::Linearizable,
            Call::Sync => true,
            // This server may only be behind, and must not call a thing missing on that account.
            Call::Join { id, .. } => self.image.state.session(*id).is_none(),
            Call::AwaitTurn { ticket, .. } => self.image.state.peek(ticket).is_none(),
            Call::Subscribe { subscription, .. } => subscription.after > Some(self.image.base.zxid),
            _ => false,
        }
    }

    /// Answers the calls before the connection's next write. If that write is about to be applied,
    /// it serves as their barrier, since it was proposed after they came.
    pub(super) fn run_queue(&mut self, id: ConnectionId, is_before_write: bool) {
        while let Some(connection) = self.connections.wake(id)
            && let Some((tag, call)) =
                connection.next_call(|it| is_before_write || self.barriers.is_passed(it))
        {
            self.answer(id, tag, call);
        }
    }

    pub(super) fn answer(&mut self, id: ConnectionId, tag: u64, call: Call) {
        // A stream's first outputs come after its reply.
        let stream = matches!(call, Call::Subscribe { .. } | Call::AwaitTurn { .. }).then(|| call.clone());
        let (result, zxid) = (self.perform(id, call), self.image.base.zxid);
        let started = stream.filter(|_| result.is_ok());
        if let Some(connection) = self.connections.wake(id) {
            connection.send(Output::Reply { tag, zxid, result }, zxid);
        }
        match started {
            Some(Call::Subscribe { id: stream, subscription }) => {
                self.watches.replay(id, stream, &subscription, &mut self.connections);
            }
            Some(Call::AwaitTurn { ticket, .. }) => {
                self.watches.grant_if_first(&ticket, &self.image, &mut self.connections)
            }
            _ => {}
        }
    }

    fn perform(&mut self, id: ConnectionId, call: Call) -> Result<Reply, Error> {
        match call {
            Call::Write { .. } => unreachable!("writes are answered when they are applied"),
            Call::Read { read, watch, .. } => return self.read(id, read, watch),
            Call::Join { id: session, password } => {
                let found = self.image.state.session(session).filter(|found| found.password == password);
                let found = found.ok_or(Error::SessionExpired)?;
                let timeout_ms = found.check_usable().map(|()| found.timeout_ms)?;
                self.attach(id, Attachment { id: session, generation: None }, timeout_ms);
                return Ok(Reply::Joined { timeout_ms });
            }
            Call::Sync | Call::Ping | Call::Identify(_) => {}
            Call::Refuse(error) => return Err(error),
            Call::AddWatch { path, kind } => self.watches.arm(id, path, kind, &self.connections)?,
            Call::FindWatch { path, kinds, remove } => self.watches.find(id, path, kinds, remove)?,
            Call::RestoreWatches(rearm) => {
                self.watches.restore(id, *rearm, &self.image, &mut self.connections)?
            }
            Call::Subscribe { id: stream, subscription } => {
                self.check_stream(id, &subscription.path)?;
                self.watches.subscribe(id, stream, &subscription, self.image.base.zxid, &self.connections)?;
            }
            Call::AwaitTurn { id: stream, ticket } => {
                self.check_stream(id, &ticket)?;
                self.watches.await_turn(id, stream, &ticket, &self.image, &self.connections)?;
            }
            Call::Unsubscribe { id: stream } => self.watches.unsubscribe(id, stream),
        }
        Ok(Reply::Done)
    }

    /// Reading and arming are one step, so no change can fall between them.
    fn read(&mut self, id: ConnectionId, read: Read, watch: bool) -> Result<Reply, Error> {
        let connection = self.connections.get(id).ok_or(Error::NoQuorum)?;
        let answer = self.image.state.read(&connection.caller, connection.session.map(|it| it.id), &read);
        match (read, &answer) {
            _ if !watch => {}
            (Read::Data(path), Ok(_)) | (Read::Stat(path), Ok(_) | Err(Error::NoNode(_))) => {
                self.watches.arm(id, path, WatchKind::Data, &self.connections)?;
            }
            (Read::Subtree(path), Ok(_)) => {
                self.watches.arm(id, path, WatchKind::Children, &self.connections)?
            }
            _ => {}
        }
        answer.map(Reply::Read)
    }

    fn check_stream(&self, id: ConnectionId, path: &Path) -> Result<(), Error> {
        match (self.connections.get(id), self.image.state.peek(path)) {
            (Some(it), Some((_, acl))) if !it.caller.may(Perms::READ, acl) => {
                Err(Error::NoAuth(path.clone()))
            }
            _ if self.quorum.1 == Quorum::Lost => Err(Error::NoQuorum),
            _ => Ok(()),
        }
    }
}
