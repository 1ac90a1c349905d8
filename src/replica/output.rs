//! Lets each connection's output go, holds it for its session's lease, or ends it.

use super::{ConnectionId, Effect, Output, Replica, connection::Connection};
use crate::model::Error;

/// A connection with more than this in events waiting to be sent is cut off, since none may be dropped.
pub const BACKLOG_BYTES: u64 = 64 << 20;

impl Replica {
    /// Closes a connection from this side. Output that its session's lease does not cover is lost.
    pub(super) fn disconnect(&mut self, id: ConnectionId, error: Error) {
        let is_covered = self.may_speak(id);
        self.hang_up(id, error, is_covered);
    }

    pub(super) fn hang_up(&mut self, id: ConnectionId, error: Error, keep_output: bool) {
        let Some(mut connection) = self.connections.remove(id) else { return };
        self.release(id, &connection);
        if !keep_output {
            connection.outputs = Vec::new();
        }
        connection.outputs.push(Output::Closed(error));
        self.effects.push(Effect::Output { to: id, outputs: connection.outputs, event_bytes: 0 });
    }

    /// Undoes what a connection that has been removed left elsewhere.
    pub(super) fn release(&mut self, id: ConnectionId, connection: &Connection) {
        self.watches.forget(id, &connection.watching);
        if let Some(session) = connection.session {
            self.leases.detach(session.id, id);
        }
    }

    /// Notes that up to `fired` more events are waiting. If that makes too many, cuts off the
    /// connections that hold the most, so that the rest can have all of theirs.
    pub(super) fn limit_events(&mut self, fired: usize) {
        self.connections.events += fired;
        if self.connections.events <= self.settings.waiting_events {
            return;
        }
        let mut holders: Vec<_> = self.connections.iter().map(|(id, it)| (it.events, id)).collect();
        holders.sort_unstable();
        self.connections.events = holders.iter().map(|(events, _)| events).sum();
        while self.connections.events > self.settings.waiting_events / 8 * 7
            && let Some((events, id)) = holders.pop()
        {
            self.connections.events -= events;
            self.hang_up(id, Error::TooSlow, false);
        }
    }

    pub(super) fn emit_outputs(&mut self) {
        let applied = self.applied_zxid();
        for id in std::mem::take(&mut self.connections.awake) {
            let Some(connection) = self.connections.by_id.get_mut(&id) else { continue };
            connection.is_awake = false;
            connection.watching.seal_events(applied, &mut connection.outputs);
            if connection.outputs.is_empty() {
                continue;
            }
            let event_bytes = connection.event_bytes;
            if self.may_speak(id) {
                let connection = self.connections.by_id.get_mut(&id).expect("it was just there");
                (connection.events, connection.event_bytes) = (0, 0);
                self.effects.push(Effect::Output {
                    to: id,
                    outputs: std::mem::take(&mut connection.outputs),
                    event_bytes,
                });
            } else if event_bytes > BACKLOG_BYTES {
                self.hang_up(id, Error::TooSlow, false);
            }
        }
    }
}
