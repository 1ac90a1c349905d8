//! Applies the log, and answers writes.

use super::{ConnectionId, Effect, News, Replica, Reply, watches::Watches};
use crate::{
    model::{Error, SessionId, Zxid},
    snapshot::{self, Image},
    state::{Attachment, Change, Command, MAX_SWEPT, Outcome, Txn},
    zab::{Batch, Time},
};

/// The most deleted nodes that the replica frees by itself.
const FREED_IN_PLACE: usize = 1000;

impl Replica {
    pub(super) fn apply(&mut self, batch: &Batch) {
        let (mut changes, before) = (Vec::new(), self.image.state.memory_bytes());
        for (zxid, txn) in snapshot::writes_in(batch) {
            if self.image.admit(&txn) {
                self.apply_write(zxid, batch.time_ms, txn, &mut changes);
            }
        }
        self.image.finish(batch, &mut changes);
        self.watches.publish(&mut changes, &self.image, &mut self.connections);
        self.digests.push((self.image.base.zxid, self.image.state.digest()));
        self.applied_bytes += batch.bytes() as u64;
        let released = (before + batch.bytes() as u64).saturating_sub(self.image.state.memory_bytes());
        self.settings.budget.note_released(released as usize);
    }

    fn apply_write(&mut self, zxid: Zxid, time_ms: i64, txn: Txn, changes: &mut Vec<Change>) {
        let client = (txn.origin.is_some() && txn.origin == self.outbox.front()).then(|| self.outbox.pop());
        client.into_iter().for_each(|id| self.run_queue(id, true));
        let opens = matches!(txn.command, Command::OpenSession { .. });
        let sweeps = matches!(txn.command, Command::Sweep);
        if let Command::ExpireSession(id) = txn.command {
            let session = self.image.state.session(id).cloned();
            self.effects.extend(session.map(|session| Effect::News(News::Expired(id, session))));
        }
        let result = if self.reports_writes {
            let (result, applied) = self.image.state.apply_and_report(zxid, time_ms, txn, changes);
            self.effects.push(Effect::News(News::Applied(Box::new(applied))));
            result
        } else {
            self.image.state.apply(zxid, time_ms, txn, changes)
        };
        self.image.base.zxid = zxid;
        if let Some(expiry) = self.expiry.as_mut().filter(|_| sweeps && changes.len() == MAX_SWEPT) {
            expiry.sweep_again();
            self.next_chores_at = self.now;
        }
        let deleted = changes.iter().filter_map(|change| change.descendants.clone());
        self.effects
            .extend(deleted.filter(|it| it.count() > FREED_IN_PLACE).map(|it| Effect::Free(Box::new(it))));
        self.watches.publish(changes, &self.image, &mut self.connections);
        match result {
            Ok(Outcome::Session { attachment, .. }) => {
                self.session_attached(attachment, opens, client, result)
            }
            Ok(Outcome::SessionEnded(session)) => self.session_ended(session, client, result),
            Ok(Outcome::SessionKilled(session)) => {
                self.answer_write(client, result);
                self.close_the_detached(self.leases.connections_of(session));
                self.effects.push(Effect::News(News::Killed(session)));
            }
            _ => _ = self.answer_write(client, result),
        }
        client.into_iter().for_each(|id| self.run_queue(id, false));
    }

    /// Tells when the write was taken, if its client is still there.
    pub(super) fn answer_write(
        &mut self,
        client: Option<ConnectionId>,
        result: Result<Outcome, Error>,
    ) -> Option<Time> {
        Some(self.connections.wake(client?)?.answer_write(self.image.base.zxid, result.map(Reply::Written)))
    }

    fn session_attached(
        &mut self,
        attachment: Attachment,
        opens: bool,
        client: Option<ConnectionId>,
        result: Result<Outcome, Error>,
    ) {
        // A repeated request gets its first result, though the session may since have ended.
        let Some(timeout_ms) = self.image.state.session(attachment.id).map(|session| session.timeout_ms)
        else {
            self.answer_write(client, Err(Error::SessionExpired));
            return;
        };
        let is_new = opens && attachment.generation == Some(self.image.base.zxid);
        match &mut self.expiry {
            Some(expiry) if is_new => expiry.start(attachment.id, timeout_ms, self.clock.now()),
            Some(expiry) => expiry.extend(&self.image.state, attachment.id, self.clock.now()),
            None => {}
        }
        if let Some((client, taken_at)) = client.zip(self.answer_write(client, result)) {
            self.attach(client, attachment, timeout_ms);
            if is_new {
                self.leases.confirm_opening(attachment.id, taken_at);
            }
        }
        self.close_the_detached(self.leases.connections_of(attachment.id));
    }

    fn session_ended(
        &mut self,
        session: SessionId,
        client: Option<ConnectionId>,
        result: Result<Outcome, Error>,
    ) {
        self.expiry.iter_mut().for_each(|expiry| expiry.forget(session));
        if let Some((client, _)) = client.zip(self.answer_write(client, result)) {
            // Its output ends with the news that the session is over, so none of it can mislead.
            self.hang_up(client, Error::SessionExpired, true);
        }
        self.close_the_detached(self.leases.connections_of(session));
    }

    pub(super) fn attach(&mut self, id: ConnectionId, attachment: Attachment, timeout_ms: u32) {
        let Some(connection) = self.connections.wake(id) else { return };
        if let Some(before) = connection.session.replace(attachment) {
            self.leases.detach(before.id, id);
        }
        self.leases.attach(attachment.id, timeout_ms, id, self.now);
        self.effects.push(Effect::News(News::Attached(id, attachment.id)));
    }

    pub(super) fn replace_image(&mut self, image: Image) {
        let old = std::mem::replace(&mut self.image, image);
        self.settings.budget.note_released(old.state.memory_bytes() as usize);
        self.effects.push(Effect::Free(Box::new(old)));
    }

    /// Takes the leader's snapshot as the state. The results and events that it skips are lost, so
    /// the connections that were waiting for any are closed.
    pub(super) fn install(&mut self, image: Image) {
        self.effects.push(Effect::News(News::Installed(image.base.zxid)));
        self.replace_image(image);
        self.admission.note_installed();
        self.digests.clear();
        self.close_the_detached(self.leases.connections().collect());
        while let Some(front) = self.outbox.front()
            && front.number < self.image.state.next_number(front.server, front.boot)
        {
            let client = self.outbox.pop();
            self.close(client, Error::OutcomeUnknown);
        }
        let cause = Error::Unavailable("this server fell behind and caught up by snapshot".into());
        self.close_each(|watches, id| watches.paths_of(id).next().is_some(), cause);
        self.watches = Watches::new(self.image.base.zxid, self.settings.watch_history_bytes);
    }
}
