//! The tree of nodes, with the totals and indexes that are derived from it.
//!
//! The editing methods check no rules. Their callers must first make sure that the edit is possible.

use bytes::Bytes;
use imbl::OrdSet;

use super::{
    Caller, TICKET_BYTES,
    node::{Node, NodeKind, NodeRecord},
    ticket_number,
};
use crate::model::{Acl, Grant, Identity, Path, Perms, Refusal, Zxid, segments, split};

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
    pub root: Node,
    pub index: TreeIndex,
}

/// Totals and indexes over all the nodes. A node must be removed from it before the node changes, and
/// added again afterwards.
#[derive(Clone, Default, PartialEq)]
pub(super) struct TreeIndex {
    pub digest: u64,
    pub ephemerals: u64,
    /// The sum of [`snapshot_bytes`], and the part of it for the nodes that a lock may have made.
    pub snapshot_bytes: u64,
    pub lock_bytes: u64,
    pub memory_bytes: u64,
    /// The part of that by which values are rounded up.
    pub rounding_bytes: u64,
    /// The container and TTL nodes that have no children, by the time at which each is due.
    due: OrdSet<(i64, Path)>,
    /// Every lock's tickets, by lock and then by sequence number. The tree orders children by name, so
    /// finding the holder there would take a pass over all of the lock's children.
    tickets: OrdSet<(Path, u64, Path)>,
    /// Whether the quota node has children, which every write would otherwise have to look up.
    has_quotas: bool,
}

impl TreeIndex {
    pub fn add(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_add(node.digest());
        let bytes = snapshot_bytes(path, node);
        self.snapshot_bytes += bytes;
        self.lock_bytes += if may_serve_a_lock(node) { bytes } else { 0 };
        self.memory_bytes += node.memory_bytes(path);
        self.rounding_bytes += node.rounding_bytes();
        self.ephemerals += u64::from(node.kind().owner().is_some());
        if let Some(due_ms) = node.due_ms() {
            self.due.insert((due_ms, valid_path(path)));
        }
        if let Some(place) = place_in_queue(path, node) {
            self.tickets.insert(place);
        }
        if path == QUOTA_NODE {
            self.has_quotas = node.child_count() > 0;
        }
    }

    pub fn remove(&mut self, path: &str, node: &Node) {
        self.digest = self.digest.wrapping_sub(node.digest());
        let bytes = snapshot_bytes(path, node);
        self.snapshot_bytes -= bytes;
        self.lock_bytes -= if may_serve_a_lock(node) { bytes } else { 0 };
        self.memory_bytes -= node.memory_bytes(path);
        self.rounding_bytes -= node.rounding_bytes();
        self.ephemerals -= u64::from(node.kind().owner().is_some());
        if let Some(due_ms) = node.due_ms() {
            self.due.remove(&(due_ms, valid_path(path)));
        }
        if let Some(place) = place_in_queue(path, node) {
            self.tickets.remove(&place);
        }
    }
}

fn place_in_queue(path: &str, node: &Node) -> Option<(Path, u64, Path)> {
    // This runs for every write. Most paths do not end in a number, and that is quick to see.
    unnumbered(path)?;
    let (lock, name) = split(path)?;
    let number = ticket_number(name, node.kind().owner().is_some())?;
    Some((valid_path(lock), number, valid_path(path)))
}

/// Roughly the bytes that a node takes in a snapshot, which stores its path and ACL in full.
fn snapshot_bytes(path: &str, node: &Node) -> u64 {
    const STAT_BYTES: usize = 40;
    const GRANT_BYTES: usize = 4;
    let grants = if node.acl().is_open() { &[] } else { node.acl().grants() };
    let acl_bytes: usize = grants.iter().map(|grant| GRANT_BYTES + grant.identity.parts().1.len()).sum();
    (STAT_BYTES + path.len() + value_bytes(node) + acl_bytes) as u64
}

/// Whether a lock may have made the node: as a ticket, or as a parent that its ticket lacked.
fn may_serve_a_lock(node: &Node) -> bool {
    let is_transient = matches!(node.kind(), NodeKind::Ephemeral(_) | NodeKind::Container);
    let most = if is_transient { TICKET_BYTES } else { 0 };
    value_bytes(node) <= most
}

fn value_bytes(node: &Node) -> usize {
    node.bytes().map_or(0, <[u8]>::len)
}

impl Default for Tree {
    fn default() -> Tree {
        let mut index = TreeIndex::default();
        let mut make = |path: &str, perms: Perms, children: Vec<(&str, Node)>| {
            let acl = Acl::new(vec![Grant { identity: Identity::Anyone, perms }]);
            let record = NodeRecord::new(
                valid_path(path),
                Some(Bytes::new()),
                acl,
                NodeKind::Persistent,
                Zxid::ZERO,
                0,
            );
            let mut node = Node::new(&record);
            for (name, child) in children {
                node.attach(name, child);
            }
            index.add(path, &node);
            node
        };
        let config = make(CONFIG_NODE, Perms::READ, vec![]);
        let quota = make(QUOTA_NODE, Perms::ALL, vec![]);
        let system = make(SYSTEM_NODE, Perms::ALL, vec![("config", config), ("quota", quota)]);
        let root = make("/", Perms::ALL, vec![("zookeeper", system)]);
        Tree { root, index }
    }
}

impl Tree {
    pub fn get(&self, path: &str) -> Option<&Node> {
        segments(path).try_fold(&self.root, |node, name| node.child(name))
    }

    /// The node at `path`, if it exists and grants `caller` any of `perms`.
    pub fn permitted(&self, caller: &Caller, perms: Perms, path: &Path) -> Result<&Node, Refusal> {
        let node = self.get(path.as_str()).ok_or_else(|| Refusal::NoNode(path.clone()))?;
        caller.require(perms, node.acl(), path.as_str())?;
        Ok(node)
    }

    /// One of the [`PERMANENT`] nodes.
    pub fn permanent(&self, path: &str) -> &Node {
        self.get(path).expect("the system nodes always exist")
    }

    /// The parent of a node that exists; for the root, the root.
    pub fn parent(&self, path: &Path) -> &Node {
        split(path.as_str()).and_then(|(parent, _)| self.get(parent)).unwrap_or(&self.root)
    }

    /// The quota node, unless it is childless.
    pub fn quotas(&self) -> Option<&Node> {
        self.index.has_quotas.then(|| self.permanent(QUOTA_NODE))
    }

    /// The nodes that a sweep at this time may delete, most overdue first.
    pub fn due(&self, time_ms: i64) -> impl Iterator<Item = &Path> {
        self.index.due.iter().take_while(move |(due_ms, _)| *due_ms <= time_ms).map(|(_, path)| path)
    }

    /// The ticket with the lowest number below `lock`, whichever recipe made it.
    pub fn lock_holder(&self, lock: &Path) -> Option<&Path> {
        let (found, _, ticket) = self.index.tickets.get_next(&(lock.clone(), 0, lock.clone()))?;
        (found == lock).then_some(ticket)
    }

    /// Adds a node without children, and returns its parent's ACL.
    pub fn insert(&mut self, path: &Path, node: Node) -> Acl {
        let (parent, name) = split(path.as_str()).expect("the root is never created");
        self.index.add(path.as_str(), &node);
        self.edit(parent, |parent| {
            parent.create_child(name, node);
            parent.acl().clone()
        })
    }

    /// Removes `node`, which is at `path`, and returns its parent's ACL. Any descendants must have been
    /// removed from the index.
    pub fn remove(&mut self, path: &Path, node: &Node, zxid: Zxid) -> Acl {
        let (parent, name) = split(path.as_str()).expect("the root is never deleted");
        self.index.remove(path.as_str(), node);
        self.edit(parent, |parent| {
            parent.delete_child(name, zxid);
            parent.acl().clone()
        })
    }

    pub fn edit<T>(&mut self, path: &str, edit: impl FnOnce(&mut Node) -> T) -> T {
        self.edit_if_found(path, edit).expect("the node was checked to exist")
    }

    pub fn edit_if_found<T>(&mut self, path: &str, edit: impl FnOnce(&mut Node) -> T) -> Option<T> {
        self.root.edit(segments(path), |node| {
            self.index.remove(path, node);
            let result = edit(node);
            self.index.add(path, node);
            result
        })
    }
}

/// What comes before the sequence number at the end of `text`, if there is one.
pub fn unnumbered(text: &str) -> Option<&str> {
    let (prefix, digits) = text.split_at_checked(text.len().checked_sub(Path::SEQUENCE_DIGITS)?)?;
    digits.bytes().all(|byte| byte.is_ascii_digit()).then_some(prefix)
}

/// The path of a node in the tree, which was validated on its way in.
pub(super) fn valid_path(path: &str) -> Path {
    Path::new(path).expect("the tree holds only valid paths")
}
