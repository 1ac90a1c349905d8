//! What a snapshot holds.

use crate::{
    state::State,
    zab::{Base, DiskTask},
};

/// The exact state at one zxid. It shares memory with the live state, so taking one pauses nothing.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub base: Base,
    pub state: State,
}

/// Work for the disk, to be done in order.
#[derive(Clone, Debug)]
pub enum StorageTask {
    Log(DiskTask),
    /// Saves an image of a committed place in the log, so that the log before it can be purged.
    /// Later tasks do not wait for it, and it may be skipped.
    Snapshot(Image),
    /// The same, on a disk that is short of room: all before the image goes, with no older snapshot
    /// left to fall back on.
    Compact(Image),
    /// Replaces all history with the leader's image, in one atomic step. The log goes on from its
    /// zxid, which may be ahead of, within or behind the old log.
    Install(Image),
}

impl StorageTask {
    /// About how much it adds to the log.
    pub fn log_bytes(&self) -> u64 {
        if let StorageTask::Log(DiskTask::Append(batch)) = self { batch.bytes() as u64 } else { 0 }
    }
}
