//! Subscriptions: every change under a path, in order, from any zxid that the history still holds.

use super::{Reach, Sort, Watcher};
use crate::{
    model::{Error, Event, EventKind, Path, Perms, Scope, Zxid},
    replica::{ConnectionId, Output, Replica, Subscription, connection::Connection},
    state::Change,
};

pub(super) struct Feed {
    subscription: Subscription,
    /// The subscriber has, or does not want, every change through this zxid.
    through: Zxid,
    /// For a one-shot, the zxid that fired it.
    fired: Option<Zxid>,
    events: Vec<Event>,
    /// Whether it is among its connection's `fed`.
    is_fed: bool,
}

impl Feed {
    pub fn path(&self) -> &Path {
        &self.subscription.path
    }

    pub fn watcher(&self, connection: ConnectionId, id: u64) -> Watcher {
        let reach = match self.subscription.scope {
            Scope::Node => Reach::Node,
            Scope::Children => Reach::Children,
            Scope::Subtree => Reach::Subtree,
        };
        Watcher { reach, connection, sort: Sort::Feed(id) }
    }

    pub fn is_over(&self) -> bool {
        self.fired.is_some()
    }

    pub fn seal(&mut self, id: u64, applied: Zxid) -> Output {
        self.through = self.fired.unwrap_or(self.through.max(applied));
        self.is_fed = false;
        Output::Events {
            id,
            events: std::mem::take(&mut self.events),
            through: self.through,
            last: self.is_over(),
        }
    }

    fn covers(&self, path: &Path) -> bool {
        let top = self.path();
        path.is_within(top)
            && self.subscription.scope.reaches(path.segments().count() - top.segments().count())
    }
}

/// Adds a change that a feed covers to its events, if the subscriber wants it and may see it.
fn offer(connection: &mut Connection, id: u64, change: &Change) {
    let Some(feed) = connection.watching.feeds.get_mut(&id) else { return };
    let is_wanted = change.zxid > feed.through && feed.fired.is_none_or(|fired| fired == change.zxid);
    if !is_wanted || !connection.caller.may(Perms::READ, &change.acl) {
        return;
    }
    let with_node = feed.subscription.with_node && change.kind != EventKind::Deleted;
    let node = with_node.then(|| (change.data.clone(), change.stat));
    feed.events.push(Event { zxid: change.zxid, kind: change.kind, path: change.path.clone(), node });
    feed.fired = feed.subscription.once.then_some(change.zxid);
    if !std::mem::replace(&mut feed.is_fed, true) {
        connection.watching.fed.push(id);
    }
    let data_bytes = change.data.as_ref().filter(|_| with_node).map_or(0, |data| data.len());
    let bytes = size_of::<Event>() + change.path.as_str().len() + data_bytes;
    connection.count_event(bytes as u64);
}

impl Replica {
    pub(in crate::replica) fn subscribe(
        &mut self,
        connection: ConnectionId,
        id: u64,
        subscription: Subscription,
    ) -> Result<(), Error> {
        self.check_readable(connection, &subscription.path)?;
        let through = subscription.after.unwrap_or(self.applied_zxid());
        if through < self.history.start() {
            return Err(Error::HistoryGone { oldest: self.history.start() });
        }
        // A zxid that was ahead of this server has waited for a quorum round, so the server is not behind.
        if !self.history.has_reached(through) {
            return Err(Error::ZxidNotReached { zxid: through, last: self.applied_zxid() });
        }
        let feed = Feed { subscription, through, fired: None, events: Vec::new(), is_fed: false };
        let (path, watcher) = (feed.path().clone(), feed.watcher(connection, id));
        self.room_for_stream(connection, id)?.feeds.insert(id, feed);
        self.watches.insert(path, watcher);
        Ok(())
    }

    pub(super) fn check_readable(&self, connection: ConnectionId, path: &Path) -> Result<(), Error> {
        match (self.connections.get(connection), self.state.peek(path)) {
            (Some(it), Some((_, acl))) if !it.caller.may(Perms::READ, acl) => {
                Err(Error::NoAuth(path.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Returns whether the feed is a one-shot that has fired.
    pub(super) fn feed(&mut self, connection: ConnectionId, id: u64, change: &Change) -> bool {
        let Some(found) = self.connections.wake(connection) else { return false };
        offer(found, id, change);
        found.watching.feeds.get(&id).is_some_and(Feed::is_over)
    }

    /// Takes a one-shot that has had all of its zxid's changes out of the index. Its connection
    /// lets go of it once the events are sealed.
    pub(super) fn retire_if_over(&mut self, connection: ConnectionId, id: u64) {
        let feed = self.connections.get(connection).and_then(|it| it.watching.feeds.get(&id));
        if let Some(feed) = feed.filter(|feed| feed.is_over()) {
            self.watches.remove(feed.path(), feed.watcher(connection, id));
        }
    }

    pub(super) fn replay_history(&mut self, connection: ConnectionId, id: u64) {
        let Some(found) = self.connections.wake(connection) else { return };
        let Some(feed) = found.watching.feeds.get(&id) else { return };
        let (through, top) = (feed.through, feed.path().clone());
        let mut replayed = 0;
        for change in self.history.after(through, top.as_str()) {
            if found.watching.feeds[&id].covers(&change.path) {
                offer(found, id, &change);
                replayed += 1;
            }
        }
        self.retire_if_over(connection, id);
        self.limit_events(replayed);
    }

    /// Tells quiet subscribers how far they have got, before that place leaves the history.
    pub(in crate::replica) fn report_progress(&mut self) {
        if !self.history.has_turned() {
            return;
        }
        for connection in self.watches.streaming_connections() {
            let Some(watching) = self.connections.wake(connection).map(|it| &mut it.watching) else {
                continue;
            };
            for (&id, feed) in &mut watching.feeds {
                if !std::mem::replace(&mut feed.is_fed, true) {
                    watching.fed.push(id);
                }
            }
        }
    }
}
