//! Waiting in line. A ticket is a sequential node, and the lowest in its queue has the turn.

use super::{Reach, Sort, Watcher};
use crate::{
    model::{Error, EventKind, Path},
    replica::{ConnectionId, Output, Replica, Turn},
    state::{Change, unnumbered},
};

pub(super) struct Waiter {
    pub ticket: Path,
    is_granted: bool,
}

pub(super) fn watcher(connection: ConnectionId, id: u64) -> Watcher {
    Watcher { reach: Reach::Node, connection, sort: Sort::Turn(id) }
}

fn is_ticket(path: &Path) -> bool {
    unnumbered(path.name()).is_some()
}

impl Replica {
    pub(in crate::replica) fn await_turn(
        &mut self,
        connection: ConnectionId,
        id: u64,
        ticket: Path,
    ) -> Result<(), Error> {
        if !is_ticket(&ticket) {
            return Err(Error::BadRequest(format!("{ticket} is not a sequential node")));
        }
        if self.state.peek(&ticket).is_none() {
            return Err(Error::NoNode(ticket));
        }
        self.check_readable(connection, &ticket)?;
        let waiter = Waiter { ticket: ticket.clone(), is_granted: false };
        self.room_for_stream(connection, id)?.waiters.insert(id, waiter);
        self.watches.insert(ticket, watcher(connection, id));
        Ok(())
    }

    pub(super) fn report_lost_ticket(&mut self, connection: ConnectionId, id: u64) {
        let applied = self.applied_zxid();
        if let Some(found) =
            self.connections.wake(connection).filter(|it| it.watching.waiters.contains_key(&id))
        {
            found.send(Output::Turn { id, turn: Turn::Gone }, applied);
            self.unsubscribe(connection, id);
        }
    }

    /// Wakes those who wait on the tickets that a write's deletes have brought to the front.
    pub(super) fn grant_next_turns(&mut self, changes: &[Change]) {
        if self.watches.streaming.is_empty() {
            return;
        }
        for change in changes.iter().filter(|it| it.kind == EventKind::Deleted && is_ticket(&it.path)) {
            // Another recipe's ticket stands in the lock's queue as well as in that of its own prefix.
            let holder = change.path.parent().and_then(|lock| self.state.lock_holder(&lock));
            let heads = holder.into_iter().chain(self.state.first_ticket(&change.path));
            let watchers: Vec<_> =
                heads.filter_map(|(head, _)| self.watches.by_path.get(&head)).flatten().copied().collect();
            for Watcher { connection, sort, .. } in watchers {
                if let Sort::Turn(id) = sort {
                    self.grant_if_first(connection, id);
                }
            }
        }
    }

    pub(super) fn grant_if_first(&mut self, connection: ConnectionId, id: u64) {
        let applied = self.applied_zxid();
        let Some(found) = self.connections.wake(connection) else { return };
        if let Some(waiter) = found.watching.waiters.get_mut(&id).filter(|waiter| !waiter.is_granted)
            && let Some((first, stat)) = self.state.first_ticket(&waiter.ticket)
            && first == waiter.ticket
        {
            waiter.is_granted = true;
            found.send(Output::Turn { id, turn: Turn::Granted { token: stat.czxid } }, applied);
        }
    }
}
