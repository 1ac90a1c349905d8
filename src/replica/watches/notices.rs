//! ZooKeeper's watches.

use super::{Reach, Sort, Watcher};
use crate::{
    model::{Acl, Error, EventKind, Path, Perms, Zxid},
    replica::{ConnectionId, NoticeKind, Output, Rearm, Replica, WatchKind, connection::Connection},
    state::Change,
};

pub(super) fn watcher(connection: ConnectionId, kind: WatchKind) -> Watcher {
    let reach = match kind {
        WatchKind::Data => Reach::Node,
        WatchKind::Children | WatchKind::Persistent => Reach::Children,
        WatchKind::Recursive => Reach::Subtree,
    };
    Watcher { reach, connection, sort: Sort::Notice(kind) }
}

/// Whom a notice is about. The node's comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Node,
    Parent,
}

/// What a watch that stands `depth` levels above a change has to say about it.
fn subject(kind: WatchKind, depth: usize, event: EventKind) -> Option<Subject> {
    match (kind, depth, event) {
        (WatchKind::Recursive, ..) | (WatchKind::Data | WatchKind::Persistent, 0, _) => Some(Subject::Node),
        (WatchKind::Children, 0, EventKind::Deleted) => Some(Subject::Node),
        (WatchKind::Children | WatchKind::Persistent, 1, EventKind::Created | EventKind::Deleted) => {
            Some(Subject::Parent)
        }
        _ => None,
    }
}

/// Sends a notice, unless the client may not read the node that it is about.
fn notify(connection: &mut Connection, acl: &Acl, zxid: Zxid, kind: NoticeKind, path: Path) {
    if connection.caller.may(Perms::READ, acl) {
        let bytes = size_of::<Output>() + path.as_str().len();
        connection.send_notice(Output::Notice { zxid, kind, path }, bytes as u64);
    }
}

impl Replica {
    pub(in crate::replica) fn arm(
        &mut self,
        id: ConnectionId,
        path: Path,
        kind: WatchKind,
    ) -> Result<(), Error> {
        if let Some(connection) = self.connections.wake(id) {
            connection.watching.check_room()?;
            connection.watching.notices.insert((path.clone(), kind));
            self.watches.insert(path, watcher(id, kind));
        }
        Ok(())
    }

    fn disarm(&mut self, id: ConnectionId, path: &Path, kind: WatchKind) {
        if let Some(connection) = self.connections.wake(id) {
            connection.watching.notices.remove(&(path.clone(), kind));
            self.watches.remove(path, watcher(id, kind));
        }
    }

    pub(in crate::replica) fn find_watch(
        &mut self,
        id: ConnectionId,
        path: Path,
        kinds: &[WatchKind],
        remove: bool,
    ) -> Result<(), Error> {
        let armed = self.connections.get(id).map(|connection| &connection.watching.notices);
        if !armed.is_some_and(|armed| kinds.iter().any(|&kind| armed.contains(&(path.clone(), kind)))) {
            return Err(Error::NoWatcher(path));
        }
        if remove {
            kinds.iter().for_each(|&kind| self.disarm(id, &path, kind));
        }
        Ok(())
    }

    /// A connection gets one notice for each subject, however many of its watches fire.
    pub(super) fn fire_notices(&mut self, change: &Change, watchers: &[(Watcher, usize)]) {
        let mut parent = None;
        let mut path_of = |subject| match subject {
            Subject::Node => change.path.clone(),
            Subject::Parent => {
                parent.get_or_insert_with(|| change.path.parent().unwrap_or_else(Path::root)).clone()
            }
        };
        let mut fired = Vec::new();
        for &(Watcher { connection, sort, .. }, depth) in watchers {
            if let Sort::Notice(kind) = sort
                && let Some(subject) = subject(kind, depth, change.kind)
            {
                fired.push((connection, subject));
                if matches!(kind, WatchKind::Data | WatchKind::Children) {
                    self.disarm(connection, &path_of(subject), kind);
                }
            }
        }
        fired.sort_unstable();
        fired.dedup();
        for (id, subject) in fired {
            let (kind, acl) = match subject {
                Subject::Node => (NoticeKind::Node(change.kind), &change.acl),
                Subject::Parent => (NoticeKind::Children, &change.parent_acl),
            };
            if let Some(connection) = self.connections.wake(id) {
                notify(connection, acl, change.zxid, kind, path_of(subject));
            }
        }
    }

    pub(in crate::replica) fn restore_watches(
        &mut self,
        id: ConnectionId,
        rearm: Rearm,
    ) -> Result<(), Error> {
        let Rearm { since, data, missing, children, persistent, recursive } = rearm;
        // A zxid of another history says nothing of what the client has seen. Clients ignore an error
        // here, so their watches fire, which makes them read again.
        let is_foreign = since >= self.history.start() && !self.history.has_reached(since);
        let since = if is_foreign { Zxid::ZERO } else { since };
        let (created, changed, deleted) = (EventKind::Created, EventKind::Changed, EventKind::Deleted);
        for path in data {
            let stat = self.state.peek(&path).map(|(stat, _)| stat);
            let missed = stat.map_or(Some(deleted), |stat| (stat.mzxid > since).then_some(changed));
            self.fire_or_arm(id, path, WatchKind::Data, missed.map(NoticeKind::Node))?;
        }
        for path in missing {
            let missed = self.state.peek(&path).map(|_| NoticeKind::Node(created));
            self.fire_or_arm(id, path, WatchKind::Data, missed)?;
        }
        for path in children {
            let missed = match self.state.peek(&path) {
                Some((stat, _)) => (stat.pzxid > since).then_some(NoticeKind::Children),
                None => Some(NoticeKind::Node(deleted)),
            };
            self.fire_or_arm(id, path, WatchKind::Children, missed)?;
        }
        persistent.into_iter().try_for_each(|path| self.arm(id, path, WatchKind::Persistent))?;
        recursive.into_iter().try_for_each(|path| self.arm(id, path, WatchKind::Recursive))
    }

    fn fire_or_arm(
        &mut self,
        id: ConnectionId,
        path: Path,
        watch: WatchKind,
        missed: Option<NoticeKind>,
    ) -> Result<(), Error> {
        let Some(kind) = missed else { return self.arm(id, path, watch) };
        let zxid = self.applied_zxid();
        let acl = self.state.peek(&path).map(|(_, acl)| acl.clone()).unwrap_or_default();
        if let Some(connection) = self.connections.wake(id) {
            notify(connection, &acl, zxid, kind, path);
        }
        Ok(())
    }
}
