//! What the protocol asks of a disk, and what it finds there at start.

use serde::{Deserialize, Serialize};

use super::{Batch, DiskId, Membership};
use crate::model::{ClusterId, Epoch, Zxid};

/// Numbers disk tasks, in rising order. The disk does them in that order, and reporting a ticket
/// means that its task and all before it would survive a power cut.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

/// A change to what is on disk. A crash leaves each one done or not done, and never done without
/// those before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskTask {
    /// Saves the accepted epoch. It may equal the saved one, and is never lower.
    Promise(Epoch),
    /// Saves the cluster that this server belongs to from now on.
    Bind(ClusterId),
    /// Adds a batch whose `prev` is the end of the log.
    Append(Batch),
    /// Removes all after this zxid, which ends a batch or is the snapshot's, and is not below any
    /// commit mark.
    Truncate(Zxid),
    /// Saves a commit mark: the log is committed through this zxid, which ends one of its batches.
    MarkCommitted(Zxid),
}

/// The place in history that a snapshot stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub zxid: Zxid,
    /// `None` before a cluster is founded: for the empty state, and for a restored or imported one.
    pub membership: Option<Membership>,
}

/// What a server finds on its disk. All of it is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovered {
    pub disk: DiskId,
    /// The cluster it is bound to. This outlives the loss of its history, and stops it founding another.
    pub cluster: Option<ClusterId>,
    pub accepted: Epoch,
    /// The newest snapshot's place.
    pub base: Base,
    /// The unbroken log after `base`.
    pub batches: Vec<Batch>,
    /// The last commit mark, or `base.zxid` if that is higher.
    pub committed: Zxid,
}
