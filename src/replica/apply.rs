//! Applies committed batches, and tells this server's clients what came of them.

use super::{Audit, ConnectionId, Effect, Halt, History, Image, Replica, Reply, StorageTask};
use crate::{
    model::{Error, SessionId, Zxid},
    state::{Attachment, Change, Command, Outcome, Txn},
    zab::Batch,
};

impl Replica {
    pub(super) fn apply(&mut self, batch: &Batch) {
        let mut changes = Vec::new();
        for (zxid, txn) in crate::snapshot::writes_in(batch) {
            self.apply_one(zxid, batch.time_ms, txn, &mut changes);
        }
        let mut image =
            Image { base: std::mem::take(&mut self.applied), state: std::mem::take(&mut self.state) };
        image.finish(batch, &mut changes);
        (self.applied, self.state) = (image.base, image.state);
        self.publish(&mut changes);
        self.check_rules();
        self.audit.record(self.applied.zxid, self.state.digest());
        self.snapshot_if_due(batch);
    }

    fn apply_one(&mut self, zxid: Zxid, time_ms: i64, txn: Txn, changes: &mut Vec<Change>) {
        if txn.origin.is_some_and(|origin| !self.state.admit(origin)) {
            return;
        }
        let client = (txn.origin.is_some() && txn.origin == self.outbox.front()).then(|| self.outbox.pop());
        if let Some(client) = client {
            self.run_queue_until_write(client);
        }
        let opens = matches!(txn.command, Command::OpenSession { .. });
        let result = self.state.apply(zxid, time_ms, txn, changes);
        self.applied.zxid = zxid;
        self.publish(changes);
        match result {
            Ok(Outcome::Session { attachment, .. }) => {
                self.session_attached(attachment, opens, client, result)
            }
            Ok(Outcome::SessionEnded(session)) => self.session_ended(session, client, result),
            _ => {
                if let Some(client) = client {
                    self.answer_write(client, result.map(Reply::Written));
                    self.run_queue(client);
                }
            }
        }
    }

    fn session_attached(
        &mut self,
        attachment: Attachment,
        opens: bool,
        client: Option<ConnectionId>,
        result: Result<Outcome, Error>,
    ) {
        let (id, zxid) = (attachment.id, self.applied_zxid());
        // A repeated request gets its first result, though the session may since have ended.
        let Some(timeout_ms) = self.state.session(id).map(|session| session.timeout_ms) else {
            if let Some(client) = client {
                self.answer_write(client, Err(Error::SessionExpired));
                self.run_queue(client);
            }
            return;
        };
        let is_new = opens && attachment.generation == Some(zxid);
        if let Some(expiry) = &mut self.expiry {
            let now = self.zab.listening_time();
            if is_new { expiry.start(id, timeout_ms, now) } else { expiry.extend(id, timeout_ms, now) }
        }
        if let Some(client) = client
            && let Some(taken_at) = self.answer_write(client, result.map(Reply::Written))
        {
            self.attach(client, attachment, timeout_ms);
            if is_new {
                self.leases.confirm_opening(id, taken_at);
            }
            self.run_queue(client);
        }
        for connection in self.leases.connections_of(id) {
            self.disconnect_if_detached(connection);
        }
    }

    fn session_ended(
        &mut self,
        session: SessionId,
        client: Option<ConnectionId>,
        result: Result<Outcome, Error>,
    ) {
        if let Some(expiry) = &mut self.expiry {
            expiry.forget(session);
        }
        if let Some(client) = client {
            // Its output ends with the news that the session is over, so none of it can mislead.
            self.answer_write(client, result.map(Reply::Written));
            self.hang_up(client, Error::SessionExpired, true);
        }
        for connection in self.leases.connections_of(session) {
            self.hang_up(connection, Error::SessionExpired, false);
        }
    }

    pub(super) fn attach(&mut self, id: ConnectionId, attachment: Attachment, timeout_ms: u32) {
        let Some(connection) = self.connections.wake(id) else { return };
        if let Some(before) = connection.session.replace(attachment) {
            self.leases.detach(before.id, id);
        }
        self.leases.attach(attachment.id, timeout_ms, id, self.now);
    }

    /// Closes the connection if its session has ended, or has been resumed on another.
    fn disconnect_if_detached(&mut self, id: ConnectionId) {
        let Some(held) = self.connections.get(id).and_then(|connection| connection.session) else { return };
        match self.state.session(held.id) {
            None => self.hang_up(id, Error::SessionExpired, false),
            Some(session) if held.generation.is_some_and(|generation| generation != session.generation) => {
                self.hang_up(id, Error::SessionMoved, false);
            }
            Some(_) => {}
        }
    }

    /// Takes the leader's snapshot as the state. The results and events that it skips are lost, so
    /// the connections that were waiting for any are closed.
    pub(super) fn jump_to(&mut self, image: Image) {
        (self.state, self.applied) = (image.state, image.base);
        self.history = History::new(self.applied.zxid, self.settings.watch_history_bytes);
        self.bytes_since_snapshot = 0;
        self.audit = Audit::default();
        self.audit.record(self.applied.zxid, self.state.digest());
        self.check_rules();

        for id in self.leases.connections().collect::<Vec<_>>() {
            self.disconnect_if_detached(id);
        }
        while let Some(front) = self.outbox.front()
            && front.number < self.state.next_number(front.server, front.boot)
        {
            let client = self.outbox.pop();
            self.disconnect(client, Error::OutcomeUnknown);
        }
        let watching = self.connections.iter().filter(|(_, connection)| !connection.watching.is_empty());
        for id in watching.map(|(id, _)| id).collect::<Vec<_>>() {
            self.disconnect(
                id,
                Error::Unavailable("this server fell behind and caught up by snapshot".into()),
            );
        }
    }

    pub(super) fn check_rules(&mut self) {
        let rules = self.applied.membership.as_ref().map_or(0, |membership| membership.rules);
        if rules > self.settings.zab.rules {
            self.halt(Halt::UnknownRules(rules));
        }
    }

    /// Snapshots cost about as much to write as the log that they retire.
    fn snapshot_if_due(&mut self, batch: &Batch) {
        self.bytes_since_snapshot += batch.bytes() as u64;
        let least = self.settings.snapshot_log_bytes.max(self.state.snapshot_bytes() / 4 * 3);
        if self.bytes_since_snapshot >= least.saturating_add(least / 100 * self.snapshot_delay_percent) {
            self.bytes_since_snapshot = 0;
            self.effects.push(Effect::Store(None, StorageTask::Snapshot(self.image())));
        }
    }
}
