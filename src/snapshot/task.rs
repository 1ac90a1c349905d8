//! What a server asks of its disk: the protocol's own tasks, and those that save an image.

use super::Image;
use crate::{model::Zxid, zab::DiskTask};

/// Work for the disk, to be done in order.
#[derive(Clone, Debug)]
pub enum StorageTask {
    Log(DiskTask),
    /// Notes a commit point, which ends a batch of the log. It becomes durable in the background, as the
    /// commit mark. A write that is known to be committed is never cut, even by a leader that was elected
    /// with an old copy of a disk.
    NoteCommitted(Zxid),
    /// Saves an image of a committed place in the log, so that the log before it can be purged.
    /// Later tasks do not wait for it, and it may be skipped.
    Snapshot(Box<Image>),
    /// The same, on a disk that is short of room: all before the image goes, with no older snapshot
    /// left to fall back on.
    Compact(Box<Image>),
    /// Checks the image and the files for rot, or saves the image in place of files found damaged.
    /// Later tasks do not wait for it, and it may be skipped.
    Scrub(Box<Image>),
    /// Gives up any image that is being saved, so that its memory is freed.
    AbandonSnapshot,
    /// Replaces all history with the leader's image, in one atomic step. The log goes on from its
    /// zxid, which may be ahead of, within or behind the old log.
    Install(Box<Image>),
}

impl StorageTask {
    /// Whether it stores some of a leader's history.
    pub fn adds_history(&self) -> bool {
        matches!(self, StorageTask::Log(DiskTask::Append(_)) | StorageTask::Install(_))
    }

    /// About how much it adds to the log.
    pub fn log_bytes(&self) -> u64 {
        if let StorageTask::Log(DiskTask::Append(batch)) = self { batch.bytes() as u64 } else { 0 }
    }
}
