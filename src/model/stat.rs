//! A node's metadata.

use serde::{Deserialize, Serialize};

use super::{SessionId, Zxid};

/// A node's metadata, field for field as ZooKeeper has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    /// The write that created the node.
    pub czxid: Zxid,
    /// The write that last set its data.
    pub mzxid: Zxid,
    /// The write that last created or deleted a child.
    pub pzxid: Zxid,
    /// When it was created, in milliseconds since 1970 by the leader's clock.
    pub ctime_ms: i64,
    /// When its data was last set.
    pub mtime_ms: i64,
    /// How often its data was set. Wraps, and skips -1, which means "any" on the wire.
    pub version: i32,
    /// How often a child was created or deleted.
    pub cversion: i32,
    /// How often its ACL was set. Wraps like `version`.
    pub aversion: i32,
    /// The session whose end deletes it.
    pub ephemeral_owner: Option<SessionId>,
    pub data_length: u32,
    pub num_children: u32,
}
