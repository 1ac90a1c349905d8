//! The effects of a write, once its checks have passed.
//!
//! Every node is created, set or deleted here, so that the tree, the owners of ephemeral nodes, the
//! quota stats and the list of changes always move together.

use super::{
    Change, MAX_SWEPT, State,
    limits::Implied,
    node::{Node, NodeRecord, Tenure},
    quota,
    session::Sessions,
    tree::Tree,
};
use crate::model::{Acl, Data, Error, EventKind, Path, SessionId, Stat, Zxid};

/// The state, open for the one write at `zxid`.
pub(super) struct Writer<'a> {
    pub tree: &'a mut Tree,
    pub sessions: &'a mut Sessions,
    pub implied: Implied,
    zxid: Zxid,
    time_ms: i64,
    changes: &'a mut Vec<Change>,
}

impl State {
    pub(super) fn writer<'a>(
        &'a mut self,
        zxid: Zxid,
        time_ms: i64,
        changes: &'a mut Vec<Change>,
    ) -> Writer<'a> {
        Writer {
            tree: &mut self.tree,
            sessions: &mut self.sessions,
            implied: Implied::default(),
            zxid,
            time_ms,
            changes,
        }
    }
}

impl Writer<'_> {
    /// Runs `steps`, and leaves no trace of them if they fail.
    pub fn atomically<T>(&mut self, steps: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let (tree, sessions, changes) = (self.tree.clone(), self.sessions.clone(), self.changes.len());
        steps(self).inspect_err(|_| {
            (*self.tree, *self.sessions) = (tree, sessions);
            self.changes.truncate(changes);
        })
    }

    /// Creates a node whose parent exists and whose owner, if it has one, is live.
    pub fn insert(&mut self, path: Path, data: Data, acl: Acl, tenure: Tenure) -> Stat {
        let data = self.stored_data(&path, data);
        let record = NodeRecord::new(path, data, acl, tenure, self.zxid, self.time_ms);
        let node = Node::new(&record);
        let (NodeRecord { path, data, acl, .. }, stat) = (record, node.stat());
        let parent_acl = self.tree.insert(&path, node);
        if let Some(owned) = tenure.owner().and_then(|owner| self.sessions.ephemerals_mut(owner)) {
            owned.insert(path.clone());
        }
        quota::refresh(self.tree, &path);
        self.changes.push(Change {
            zxid: self.zxid,
            kind: EventKind::Created,
            path,
            data,
            stat,
            acl,
            parent_acl,
        });
        stat
    }

    /// Sets the data of a node that exists.
    pub fn set_data(&mut self, path: Path, data: Data) {
        self.set_data_if(path, data, |_, _| Ok(())).expect("the node was checked to exist");
    }

    /// Sets a node's data if it passes `check`. Finding the node is most of the cost of this, the
    /// commonest write, so it is found only once.
    pub fn set_data_if(
        &mut self,
        path: Path,
        data: Data,
        check: impl FnOnce(&Path, &Node) -> Result<(), Error>,
    ) -> Result<Stat, Error> {
        let data = self.stored_data(&path, data);
        let edited = self.tree.edit_if_found(path.as_str(), |node| {
            check(&path, node)?;
            node.replace_data(path.as_str(), data.as_deref());
            node.stamp(|stamps| {
                stamps.version = next_version(stamps.version);
                (stamps.mzxid, stamps.mtime_ms) = (self.zxid, self.time_ms);
            });
            Ok((node.stat(), node.acl().clone()))
        });
        let (stat, acl) = edited.unwrap_or_else(|| Err(Error::NoNode(path.clone())))?;
        quota::refresh(self.tree, &path);
        self.changes.push(Change {
            zxid: self.zxid,
            kind: EventKind::Changed,
            path,
            data,
            stat,
            acl,
            parent_acl: Acl::default(),
        });
        Ok(stat)
    }

    /// Sets the ACL of a node that exists. No watch reports this.
    pub fn set_acl(&mut self, path: &Path, acl: Acl) -> Stat {
        self.tree.edit(path.as_str(), |node| {
            node.replace_acl(path.as_str(), acl);
            node.stamp(|stamps| stamps.aversion = next_version(stamps.aversion));
            node.stat()
        })
    }

    /// Deletes a node that exists and has no children.
    pub fn remove(&mut self, path: Path) {
        let node = self.tree.get(path.as_str()).expect("the node was checked to exist").clone();
        self.remove_found(path, &node);
    }

    /// Like [`Writer::remove`], for a caller that has just looked the node up.
    pub fn remove_found(&mut self, path: Path, node: &Node) {
        let parent_acl = self.tree.remove(&path, node, self.zxid);
        if let Some(owned) = node.tenure().owner().and_then(|owner| self.sessions.ephemerals_mut(owner)) {
            owned.remove(&path);
        }
        quota::refresh(self.tree, &path);
        let (stat, acl) = (node.stat(), node.acl().clone());
        self.changes.push(Change {
            zxid: self.zxid,
            kind: EventKind::Deleted,
            path,
            data: None,
            stat,
            acl,
            parent_acl,
        });
    }

    /// Ends a session, and deletes the nodes that it owns at this moment.
    pub fn end_session(&mut self, id: SessionId) -> Result<(), Error> {
        let session = self.sessions.remove(id).ok_or(Error::SessionExpired)?;
        session.ephemerals().for_each(|path| self.remove(path.clone()));
        Ok(())
    }

    /// Deletes container and TTL nodes that are due. A parent that this empties waits for the next sweep.
    pub fn sweep(&mut self) {
        let due: Vec<Path> = self.tree.due(self.time_ms).take(MAX_SWEPT).cloned().collect();
        due.into_iter().for_each(|path| self.remove(path));
    }

    fn stored_data(&self, path: &Path, data: Data) -> Data {
        quota::stats_text(self.tree, path.as_str()).map(Into::into).or(data)
    }
}

/// Versions wrap, but never to -1, which on the wire would make a conditional write unconditional.
fn next_version(version: i32) -> i32 {
    match version.wrapping_add(1) {
        -1 => 0,
        next => next,
    }
}
