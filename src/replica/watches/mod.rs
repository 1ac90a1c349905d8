//! Watches: who is watching what, and the firing of them.
//!
//! There are three sorts, on one index. ZooKeeper's watches (`notices`) only say that something
//! changed. `subscriptions` carry every change and can start in the past. A wait for a turn
//! (`turns`) wakes one ticket in a queue, which is how a lock is handed over without a herd.

mod notices;
mod subscriptions;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use self::{subscriptions::Feed, turns::Waiter};
use super::{ConnectionId, Output, Replica, WatchKind};
use crate::{
    model::{Error, EventKind, Path, Zxid},
    state::Change,
};

/// The most watches on one connection.
pub const MAX_WATCHES: usize = 2_000_000;

/// All the watches on this server.
#[derive(Default)]
pub(super) struct Watches {
    by_path: BTreeMap<Path, BTreeSet<Watcher>>,
    count: usize,
    /// How many reach further than a node's children. While none does, ancestors are not looked up.
    deep_count: usize,
    /// The connections with subscriptions or turns, and how many each has.
    streaming: BTreeMap<ConnectionId, usize>,
}

/// Ordered by reach, so that a change far below a path skips the watchers that it cannot concern.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Watcher {
    reach: Reach,
    connection: ConnectionId,
    sort: Sort,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Node,
    Children,
    Subtree,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Notice(WatchKind),
    Feed(u64),
    Turn(u64),
}

/// One connection's watches.
#[derive(Default)]
pub(super) struct Watching {
    notices: BTreeSet<(Path, WatchKind)>,
    feeds: BTreeMap<u64, Feed>,
    waiters: BTreeMap<u64, Waiter>,
    /// The feeds that have something to send.
    fed: Vec<u64>,
}

impl Watches {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn streaming_connections(&self) -> impl Iterator<Item = ConnectionId> {
        self.streaming.keys().copied()
    }

    /// Removes all of a connection's watches.
    pub fn forget(&mut self, connection: ConnectionId, watching: &Watching) {
        for (path, watcher) in watching.watchers(connection) {
            self.remove(path, watcher);
        }
    }

    fn insert(&mut self, path: Path, watcher: Watcher) {
        if self.by_path.entry(path).or_default().insert(watcher) {
            self.count += 1;
            self.deep_count += usize::from(watcher.reach == Reach::Subtree);
            if !matches!(watcher.sort, Sort::Notice(_)) {
                *self.streaming.entry(watcher.connection).or_default() += 1;
            }
        }
    }

    fn remove(&mut self, path: &Path, watcher: Watcher) {
        let Some(watchers) = self.by_path.get_mut(path) else { return };
        if !watchers.remove(&watcher) {
            return;
        }
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
        self.count -= 1;
        self.deep_count -= usize::from(watcher.reach == Reach::Subtree);
        if !matches!(watcher.sort, Sort::Notice(_))
            && let Some(streams) = self.streaming.remove(&watcher.connection)
            && streams > 1
        {
            self.streaming.insert(watcher.connection, streams - 1);
        }
    }

    /// The watchers that reach `path`, each with how many levels above it they stand.
    fn reaching(&self, path: &Path) -> Vec<(Watcher, usize)> {
        let levels = if self.deep_count == 0 { 2 } else { usize::MAX };
        let mut found = Vec::new();
        for (depth, ancestor) in path.lineage().take(levels).enumerate() {
            let Some(watchers) = self.by_path.get(ancestor) else { continue };
            let reach = [Reach::Node, Reach::Children, Reach::Subtree][depth.min(2)];
            let least = Watcher { reach, connection: ConnectionId(0), sort: Sort::Notice(WatchKind::Data) };
            found.extend(watchers.range(least..).map(|&watcher| (watcher, depth)));
        }
        found
    }
}

impl Watching {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_streaming(&self) -> bool {
        !self.feeds.is_empty() || !self.waiters.is_empty()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.watchers(ConnectionId(0)).map(|(path, _)| path)
    }

    /// Turns the events gathered so far into output. No write may be half published.
    pub fn seal_events(&mut self, applied: Zxid, outputs: &mut Vec<Output>) {
        for id in self.fed.drain(..) {
            let Some(feed) = self.feeds.get_mut(&id) else { continue };
            outputs.push(feed.seal(id, applied));
            if feed.is_over() {
                self.feeds.remove(&id);
            }
        }
    }

    fn len(&self) -> usize {
        self.notices.len() + self.feeds.len() + self.waiters.len()
    }

    fn check_room(&self) -> Result<(), Error> {
        if self.len() >= MAX_WATCHES {
            return Err(Error::over_limit("the number of watches on this connection", MAX_WATCHES));
        }
        Ok(())
    }

    fn watchers(&self, connection: ConnectionId) -> impl Iterator<Item = (&Path, Watcher)> {
        let notices =
            self.notices.iter().map(move |(path, kind)| (path, notices::watcher(connection, *kind)));
        let feeds = self.feeds.iter().map(move |(&id, feed)| (feed.path(), feed.watcher(connection, id)));
        let waiters = self.waiters.iter().map(move |(&id, it)| (&it.ticket, turns::watcher(connection, id)));
        notices.chain(feeds).chain(waiters)
    }
}

impl Replica {
    /// Fires the watches that one write's changes concern, and moves the changes to the history.
    pub(super) fn publish(&mut self, changes: &mut Vec<Change>) {
        if self.watches.count > 0 {
            let (mut fired_once, mut lost_tickets) = (Vec::new(), Vec::new());
            for change in changes.iter() {
                let watchers = self.watches.reaching(&change.path);
                self.fire_notices(change, &watchers);
                for &(Watcher { connection, sort, .. }, _) in &watchers {
                    match sort {
                        Sort::Feed(id) if self.feed(connection, id, change) => {
                            fired_once.push((connection, id))
                        }
                        Sort::Turn(id) if change.kind == EventKind::Deleted => {
                            lost_tickets.push((connection, id))
                        }
                        _ => {}
                    }
                }
                self.limit_events(watchers.len());
            }
            fired_once.into_iter().for_each(|(connection, id)| self.retire_if_over(connection, id));
            lost_tickets.into_iter().for_each(|(connection, id)| self.report_lost_ticket(connection, id));
            self.grant_next_turns(changes);
        }
        self.history.advance(self.applied_zxid());
        changes.drain(..).for_each(|change| self.history.push(change));
    }

    /// Sends what a subscription or a wait that has just begun has already missed.
    pub(super) fn catch_up(&mut self, connection: ConnectionId, id: u64) {
        self.replay_history(connection, id);
        self.grant_if_first(connection, id);
    }

    pub(super) fn unsubscribe(&mut self, connection: ConnectionId, id: u64) {
        let Some(watching) = self.connections.wake(connection).map(|it| &mut it.watching) else { return };
        if let Some(feed) = watching.feeds.remove(&id) {
            self.watches.remove(feed.path(), feed.watcher(connection, id));
        }
        if let Some(waiter) = watching.waiters.remove(&id) {
            self.watches.remove(&waiter.ticket, turns::watcher(connection, id));
        }
    }

    /// The connection's watches, if it may start a subscription or a wait under `id`.
    fn room_for_stream(&mut self, connection: ConnectionId, id: u64) -> Result<&mut Watching, Error> {
        if self.has_no_quorum() {
            return Err(Error::NoQuorum);
        }
        let watching = &mut self.connections.wake(connection).ok_or(Error::NoQuorum)?.watching;
        if watching.feeds.contains_key(&id) || watching.waiters.contains_key(&id) {
            return Err(Error::BadRequest(format!("watch id {id} is in use")));
        }
        watching.check_room()?;
        Ok(watching)
    }
}
