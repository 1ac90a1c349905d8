//! Changes to the tree, and their results.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Acl, Path, Refusal, Stat, Zxid};

/// A node's value. ZooKeeper's clients tell null (`None`) from empty, so both are kept.
pub type Data = Option<Bytes>;

/// One step of a write. Several make an atomic transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Create(Create),
    /// Replaces a node's data, if `version` is `None` or the node's version.
    Set {
        path: Path,
        data: Data,
        version: Option<i32>,
    },
    /// Deletes a node, and if `recursive` all below it.
    Delete {
        path: Path,
        version: Option<i32>,
        recursive: bool,
    },
    /// Replaces a node's ACL, if `version` is `None` or the node's `aversion`.
    SetAcl {
        path: Path,
        acl: Acl,
        version: Option<i32>,
    },
    /// Changes nothing, and fails the transaction unless the node is as expected.
    Check {
        path: Path,
        expect: Expect,
    },
    /// Limits a subtree; an empty quota lifts the limits.
    SetQuota {
        path: Path,
        quota: Quota,
    },
    /// A step that was found malformed. It fails the transaction at this position, so that an
    /// earlier step's failure still comes first.
    Refuse(#[serde(with = "super::v1")] Refusal),
}

/// A new node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Create {
    pub path: Path,
    pub data: Data,
    pub acl: Acl,
    pub lifetime: Lifetime,
    /// `path` comes from [`Path::numbered`], and the parent's counter replaces its number.
    pub sequential: bool,
    /// Missing ancestors are created too: persistent, empty, and with the same ACL.
    pub parents: bool,
}

/// When a node is deleted automatically.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Never.
    #[default]
    Persistent,
    /// When the session that created it ends.
    Ephemeral,
    /// When its last child has been deleted.
    Container,
    /// When it has no children and has not been set for this long.
    Ttl { ms: u64 },
}

/// What [`Op::Check`] requires of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Expect {
    Exists,
    Absent,
    Version(i32),
    /// The node was created at this zxid, and is not a later one of the same name.
    Created(Zxid),
}

/// Limits on a subtree, its top node included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub nodes: Option<u64>,
    pub bytes: Option<u64>,
}

/// What an [`Op`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OpResult {
    /// A create: the node's path, with its sequence number if it has one.
    Created { path: Path, stat: Stat },
    /// A set of data or ACL: the node's stat just after it.
    Updated(Stat),
    /// A delete: how many nodes went.
    Deleted { nodes: u64 },
    /// A check that held, or a quota that was set.
    Done,
}
