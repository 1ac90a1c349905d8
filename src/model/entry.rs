//! A whole node, as scans and a watch's first messages give it.

use super::{Acl, Data, Lifetime, Path, Stat};

/// A node, with all that it takes to make a copy of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: Path,
    pub data: Data,
    pub stat: Stat,
    /// Digest ids show as `user:x` to a caller without admin permission.
    pub acl: Acl,
    pub lifetime: Lifetime,
    /// The number that its next sequential child would get.
    pub next_sequence: u32,
}
