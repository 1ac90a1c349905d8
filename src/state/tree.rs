//! The tree of nodes, with the totals and the index that are derived from it.
//!
//! The editing methods check no rule: they assume that the caller has found the edit possible.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdSet;

use super::{
    Caller,
    node::{Node, NodeRecord, Tenure, Usage},
};
use crate::model::{Acl, Error, Grant, Identity, Path, Perms, Zxid};

/// The parent of the other system nodes, under the name that ZooKeeper's clients expect.
pub const SYSTEM_NODE: &str = "/zookeeper";
/// Holds the roster as text.
pub const CONFIG_NODE: &str = "/zookeeper/config";
/// Mirrors the paths that have quotas.
pub const QUOTA_NODE: &str = "/zookeeper/quota";
/// The nodes that always exist.
pub(super) const PERMANENT: [&str; 4] = ["/", SYSTEM_NODE, CONFIG_NODE, QUOTA_NODE];

#[derive(Clone, PartialEq)]
pub(super) struct Tree {
    root: Arc<Node>,
    ledger: Ledger,
}

/// What is derived from all the nodes. Each is entered once, and withdrawn before it changes or goes.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Ledger {
    digest: u64,
    ephemerals: u64,
    /// The container and TTL nodes that have no children, by the time at which each is due.
    due: OrdSet<(i64, Path)>,
}

impl Ledger {
    pub fn enter(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_add(node.digest());
        self.ephemerals += u64::from(node.tenure().owner().is_some());
        if let Some(due_ms) = node.due_ms() {
            self.due.insert((due_ms, known(path)));
        }
    }

    fn withdraw(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.digest());
        self.ephemerals -= u64::from(node.tenure().owner().is_some());
        if let Some(due_ms) = node.due_ms() {
            self.due.remove(&(due_ms, known(path)));
        }
    }
}

impl Default for Tree {
    fn default() -> Tree {
        let mut ledger = Ledger::default();
        let mut make = |path: &str, perms: Perms, children: Vec<(&str, Node)>| {
            let acl = Acl::new(vec![Grant { identity: Identity::Anyone, perms }]);
            let record =
                NodeRecord::new(known(path), Some(Bytes::new()), acl, Tenure::Persistent, Zxid::ZERO, 0);
            let mut node = Node::new(&record);
            for (name, child) in children {
                node.attach(name, child);
            }
            ledger.enter(path, &node);
            node
        };
        let config = make(CONFIG_NODE, Perms::READ, vec![]);
        let quota = make(QUOTA_NODE, Perms::ALL, vec![]);
        let system = make(SYSTEM_NODE, Perms::ALL, vec![("config", config), ("quota", quota)]);
        let root = make("/", Perms::ALL, vec![("zookeeper", system)]);
        Tree::new(root, ledger)
    }
}

impl Tree {
    /// `ledger` has an entry for `root` and for every node below it.
    pub fn new(root: Node, ledger: Ledger) -> Tree {
        Tree { root: Arc::new(root), ledger }
    }

    pub fn root(&self) -> &Arc<Node> {
        &self.root
    }

    pub fn get(&self, path: &str) -> Option<&Arc<Node>> {
        segments(path).try_fold(&self.root, |node, name| node.child(name))
    }

    /// The node at `path`, if it exists and grants `caller` any of `perms`.
    pub fn permitted(&self, caller: &Caller, perms: Perms, path: &Path) -> Result<&Arc<Node>, Error> {
        let node = self.get(path.as_str()).ok_or_else(|| Error::NoNode(path.clone()))?;
        caller.require(perms, node.acl(), path.as_str())?;
        Ok(node)
    }

    /// One of the [`PERMANENT`] nodes.
    pub fn permanent(&self, path: &str) -> &Arc<Node> {
        self.get(path).expect("the system nodes always exist")
    }

    /// The parent of a node that exists; for the root, the root.
    pub fn parent(&self, path: &Path) -> &Node {
        split(path.as_str()).and_then(|(parent, _)| self.get(parent)).unwrap_or(&self.root)
    }

    pub fn digest(&self) -> u64 {
        self.ledger.digest
    }

    pub fn ephemerals(&self) -> u64 {
        self.ledger.ephemerals
    }

    /// The nodes that a sweep at this time may delete, most overdue first.
    pub fn due(&self, time_ms: i64) -> impl Iterator<Item = &Path> {
        self.ledger.due.iter().take_while(move |(due_ms, _)| *due_ms <= time_ms).map(|(_, path)| path)
    }

    /// Adds a node without children, and returns its parent.
    pub fn insert(&mut self, path: &Path, node: Node) -> &Node {
        let (parent, name) = split(path.as_str()).expect("the root is never created");
        self.ledger.enter(path.as_str(), &node);
        self.resize(parent, Usage::default(), node.usage(), |parent| parent.create_child(name, node))
    }

    /// Removes `node`, which is at `path` and has no children, and returns its parent.
    pub fn remove(&mut self, path: &Path, node: &Node, zxid: Zxid) -> &Node {
        let (parent, name) = split(path.as_str()).expect("the root is never deleted");
        self.ledger.withdraw(path.as_str(), node);
        self.resize(parent, node.usage(), Usage::default(), |parent| parent.delete_child(name, zxid))
    }

    /// Edits a node in a way that leaves the size of its subtree as it was.
    pub fn edit(&mut self, path: &str, edit: impl FnOnce(&mut Node)) -> &Node {
        self.resize(path, Usage::default(), Usage::default(), edit)
    }

    /// Edits a node in a way that takes some part of its subtree from `old` to `new`. On the way
    /// down, this copies whatever a clone of the tree still shares.
    pub fn resize(&mut self, path: &str, old: Usage, new: Usage, edit: impl FnOnce(&mut Node)) -> &Node {
        let node =
            segments(path).fold(Arc::make_mut(&mut self.root), |node, name| node.descend(name, old, new));
        self.ledger.withdraw(path, node);
        edit(node);
        self.ledger.enter(path, node);
        node
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    let mut rest = path.strip_prefix('/').unwrap_or(path);
    // A plain loop: on names this short, the searcher behind `split` costs more than it saves.
    std::iter::from_fn(move || {
        let (name, after) = rest.split_at(rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len()));
        rest = after.get(1..).unwrap_or_default();
        (!name.is_empty()).then_some(name)
    })
}

/// A valid path's parent and name, without allocating. The root has neither.
pub(super) fn split(path: &str) -> Option<(&str, &str)> {
    let slash = path.bytes().rposition(|byte| byte == b'/').filter(|&slash| slash + 1 < path.len())?;
    Some((&path[..slash.max(1)], &path[slash + 1..]))
}

/// What comes before the sequence number at the end of `text`, if there is one.
pub(super) fn unnumbered(text: &str) -> Option<&str> {
    let (prefix, digits) = text.split_at_checked(text.len().checked_sub(Path::SEQUENCE_DIGITS)?)?;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(prefix)
}

/// The path of a node in the tree, which was validated on its way in.
pub(super) fn known(path: &str) -> Path {
    Path::new(path).expect("the tree holds only valid paths")
}
