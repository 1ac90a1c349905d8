//! How much memory the state takes, and when it may take no more.
//!
//! Each write names the most that the state may hold, which its server takes from the budgets of a
//! majority. `apply` compares that with an estimate. So the numbers here are rules, and cannot use
//! `size_of`, which differs between builds.

use super::{
    Command, State, TICKET_BYTES,
    node::{NodeKind, Usage},
    retry::STEP_BYTES,
    session::Sessions,
};
use crate::model::{Acl, Refusal, SessionId};

/// A node with its place in its parent's map, and what a node adds once it has had a child.
const NODE_BYTES: u64 = 160;
pub(super) const PARENT_BYTES: u64 = 640;
/// An entry in the index of a session's, a lock's or the sweep's nodes, and the change when it is deleted.
const INDEXED_BYTES: u64 = 384;
const VALUE_HEADER_BYTES: u64 = 16;
const GRANT_BYTES: u64 = 96;
/// With what the leader and the client's server keep of it.
pub(super) const SESSION_BYTES: u64 = 1024;
/// What a remembered request id takes, besides the bytes that its window counts.
pub(super) const REQUEST_ID_BYTES: usize = 192;

/// Growth that is small, and that locks and elections need, goes on a little past the limit.
#[derive(Clone, Copy)]
pub(super) enum Growth {
    Data = 0,
    /// Recipes create their parents in this way. It ranks below their tickets, since a flood may too.
    EmptyNode = 1,
    /// A session, or one of its first few ephemeral nodes.
    Session = 2,
}

impl Growth {
    /// A create of this much data, by a session that owns so many nodes if it is to be ephemeral.
    pub fn of_node(data_bytes: usize, ephemerals: Option<usize>) -> Growth {
        match (data_bytes, ephemerals) {
            (..=TICKET_BYTES, Some(..100)) => Growth::Session,
            (0, None) => Growth::EmptyNode,
            _ => Growth::Data,
        }
    }
}

/// The limit that a write names. The leader's own decisions, and the writes of release 0.1.0, have none.
#[derive(Clone, Copy, Default)]
pub(super) struct MemoryLimit(pub Option<u64>);

impl MemoryLimit {
    /// Refuses to add `bytes` to a state that holds `used`, if they do not fit.
    pub fn check(self, used: u64, bytes: u64, growth: Growth) -> Result<(), Refusal> {
        let allows = |limit: u64| used + bytes <= limit.saturating_add(limit / 32 * growth as u64);
        if bytes == 0 || self.0.is_none_or(allows) { Ok(()) } else { Err(Refusal::MemoryFull) }
    }

    /// Each kind of retry window has a sixteenth of the limit, whatever the tree holds, so that deletes go on.
    pub fn for_windows(self) -> Option<u64> {
        self.0.map(|limit| limit / 16)
    }

    /// A session's own results count twice, so the greediest is refused first.
    pub fn check_window(self, sessions: &Sessions, id: SessionId, command: &Command) -> Result<(), Refusal> {
        let own = sessions.get(id).map_or(0, |session| session.window.bytes);
        let steps = if let Command::Multi(ops) = command { ops.len() } else { 1 };
        let bytes = (own + steps * STEP_BYTES) as u64;
        MemoryLimit(self.for_windows()).check(sessions.windows_bytes, bytes, Growth::Data)
    }
}

impl State {
    /// An estimate, which takes constant time.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_counted_for(Growth::Data)
    }

    /// The retry windows, which no delete frees, cannot use up the reserve.
    pub(super) fn memory_counted_for(&self, growth: Growth) -> u64 {
        let windows = self.sessions.windows_bytes + self.requests.memory_bytes();
        let rest = self.tree.index.memory_bytes + self.sessions.count() * SESSION_BYTES;
        if let Growth::Data = growth { rest + windows } else { rest }
    }

    pub(super) fn averages(&self) -> Averages {
        let (all, index) = (self.tree.root.usage(), &self.tree.index);
        Averages {
            node_bytes: (index.memory_bytes - index.rounding_bytes - all.bytes) / all.nodes,
            // Only the tiniest values are rounded up by more than a quarter.
            rounding_per_kib: (index.rounding_bytes * 1024 / all.bytes.max(1)).min(256),
        }
    }
}

/// What the tree's nodes take besides their data. Rounding goes with the size of a value, so that large
/// values do not make small nodes seem large.
#[derive(Clone, Copy)]
pub(super) struct Averages {
    node_bytes: u64,
    rounding_per_kib: u64,
}

impl Averages {
    /// About what a subtree of this size takes, if its nodes are like the tree's others.
    pub fn memory_of(self, Usage { nodes, bytes }: Usage) -> usize {
        (bytes + bytes * self.rounding_per_kib / 1024 + nodes * self.node_bytes) as usize
    }
}

/// A node that has never had a child. Its whole path counts, as its changes and its snapshots hold that.
pub(super) fn node_bytes(path: &str, data: Option<&[u8]>, acl: &Acl, kind: NodeKind) -> u64 {
    let indexed = if kind == NodeKind::Persistent { 0 } else { INDEXED_BYTES + path.len() as u64 };
    NODE_BYTES + path.len() as u64 + data_bytes(data) + acl_bytes(acl) + indexed
}

/// What two trees need only once, of a node that they share. Each has its own name, place and indexes.
pub(super) fn shareable_bytes(path: &str, data: Option<&[u8]>, acl: &Acl) -> u64 {
    const PLACE_BYTES: u64 = 64;
    NODE_BYTES - PLACE_BYTES + path.rfind('/').unwrap_or(0) as u64 + data_bytes(data) + acl_bytes(acl)
}

/// An allocator has four sizes for each doubling, and gives a huge block in pieces of 64 KiB.
pub(super) fn data_bytes(data: Option<&[u8]>) -> u64 {
    let with_header = data.unwrap_or_default().len() as u64 + VALUE_HEADER_BYTES;
    with_header.next_multiple_of((with_header.next_power_of_two() / 8).min(64 << 10))
}

/// The part of [`data_bytes`] that holds nothing.
pub(super) fn rounding_bytes(data: Option<&[u8]>) -> u64 {
    data_bytes(data) - VALUE_HEADER_BYTES - data.unwrap_or_default().len() as u64
}

/// Nodes often share an ACL, but which do depends on how a server came by its state, so each counts.
pub fn acl_bytes(acl: &Acl) -> u64 {
    let grants = if acl.is_open() { &[] } else { acl.grants() };
    grants.iter().map(|grant| GRANT_BYTES + grant.identity.parts().1.len() as u64).sum()
}
