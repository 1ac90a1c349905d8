//! The limits that `apply` enforces. They are constants, since every server must apply the same ones.

use crate::model::{Limit, Refusal};

/// The most steps in a transaction, and the most reads in a multi-read.
pub const MAX_STEPS: usize = 100_000;
/// The most entries in an ACL, with `auth` expanded.
pub const MAX_ACL_ENTRIES: usize = 1024;
/// The most memory that one write may take for work that its request does not spell out: the ACL entries
/// that `auth` stands for, the parents that it creates, and the descendants that it deletes. This also
/// bounds the time that one write takes.
pub const MAX_IMPLIED_BYTES: usize = 256 << 20;
/// The most ephemeral nodes that one session owns. It bounds the time that closing it takes.
pub const MAX_EPHEMERALS: usize = 1_000_000;
/// The longest time to live, which is ZooKeeper's: about 34 years.
pub const MAX_TTL_MS: u64 = (1 << 40) - 1;
/// Sequence numbers end here, since clients parse them as signed 32-bit integers.
pub const SEQUENCE_END: u32 = i32::MAX as u32;
/// The most servers in a roster.
pub const MAX_MEMBERS: usize = 255;
/// The most nodes that one sweep deletes.
pub const MAX_SWEPT: usize = 1000;
/// The largest value of a node that may use the room that is kept for locks.
pub const TICKET_BYTES: usize = 4096;

/// The longest request id.
pub const MAX_REQUEST_ID_BYTES: usize = 256;
/// How many of the latest request ids are remembered.
pub const REQUEST_WINDOW: usize = 100_000;
/// The memory for those ids and their results; the oldest are forgotten to stay within it.
pub const REQUEST_WINDOW_BYTES: usize = 64 << 20;
/// How many results a session keeps that its client has not acknowledged.
pub const SESSION_WINDOW: usize = 8192;
/// The memory for those results. The latest is kept whatever its size.
pub const SESSION_WINDOW_BYTES: usize = 16 << 20;

/// A write's running total against [`MAX_IMPLIED_BYTES`]. Without it, a small request could exhaust
/// the memory of every server.
#[derive(Default)]
pub(super) struct ImpliedBytes(usize);

impl ImpliedBytes {
    /// Roughly what an ACL entry takes besides its id.
    pub const GRANT_BYTES: usize = 64;
    /// Roughly what a new parent takes besides its path.
    pub const PARENT_BYTES: usize = 1024;
    /// Roughly what the change for a deleted node takes besides its path.
    pub const DESCENDANT_BYTES: usize = 128;

    pub fn add(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.0 += bytes;
        check_limit(Limit::ImpliedBytes, self.0, MAX_IMPLIED_BYTES)
    }
}

pub(super) fn check_limit(what: Limit, amount: usize, limit: usize) -> Result<(), Refusal> {
    if amount > limit { Err(Refusal::OverLimit(what, limit as u64)) } else { Ok(()) }
}
