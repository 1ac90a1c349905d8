//! What a write did to one node.

use crate::model::{Acl, Data, EventKind, Path, Stat, Zxid};

/// One node's creation, new data or deletion: what watches are fired from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub zxid: Zxid,
    pub kind: EventKind,
    pub path: Path,
    /// The node just after the change. A deleted one has its last stat and ACL, and no data.
    pub data: Data,
    pub stat: Stat,
    pub acl: Acl,
    /// Decides who may learn that the parent's children changed. It is unused if only data changed.
    pub parent_acl: Acl,
}
