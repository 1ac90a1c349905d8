//! What servers say to each other. `proto/zabra/peer` has the wire form.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{Batch, DiskId, EpochStart, Payloads};
use crate::model::{ClusterId, Epoch, Role, ServerId, Zxid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Vote(Box<Vote>),
    ToLeader(StreamId, Upstream),
    ToFollower(StreamId, Downstream),
}

/// One attempt by one follower to follow one leader. Any loss of messages ends the attempt, and
/// what is tagged with an ended one is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub u64);

/// A server's role and its choice of leader. Every server sends its own to all, on each change and every heartbeat, so a
/// vote is also a sign of life, and a newer one replaces an older.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    pub role: Role,
    pub round: u64,
    /// Whom it votes for or follows; `None` if it abstains.
    pub candidate: Option<Candidate>,
    /// Whether its leader's epoch is established.
    pub established: bool,
    pub disk: DiskId,
    pub binding: Binding,
    pub accepted: Epoch,
    /// The sender's own log.
    pub history: LogOutline,
    /// It votes for no founder whose state is older than this zxid.
    pub history_seen: Zxid,
    /// It was started with `--bootstrap`.
    pub bootstrap: bool,
    /// The peers whose histories it has found to fork from its own, each with the disk that it ran on.
    pub forked: Vec<(ServerId, DiskId)>,
    /// The peers that it has lately heard from. This is how a one-way link is recognised. With each is
    /// the number of recent stalls on the link from it.
    pub hears: BTreeMap<ServerId, u32>,
    /// How long after its last vote it was sent.
    pub interval: Duration,
    /// The newest rules that it knows.
    pub rules: u32,
    pub gossip: Bytes,
}

/// The derived order is the election's whole rule: zxid (whose high half is the epoch), then `favoured`,
/// then id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub zxid: Zxid,
    /// The last leader's choice, which wins among equal logs.
    pub favoured: bool,
    pub id: ServerId,
}

/// The ensemble that a server's history belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Unfounded,
    /// It has logged the founding of this ensemble, and does not know that to be committed.
    Tentative(ClusterId),
    /// It will never join another.
    Bound(ClusterId),
}

/// From a follower to its leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    /// Opens a stream.
    FollowerInfo {
        accepted: Epoch,
        disk: DiskId,
    },
    /// The promise is on disk, and so is all of `history`. Only one that `raised` the accepted epoch
    /// counts, since an equal one may have gone to another candidate.
    AckEpoch {
        raised: bool,
        history: LogOutline,
    },
    /// The log is on disk through this zxid.
    Ack(Zxid),
    Forward(Payloads),
    Ask {
        id: u64,
        note: Bytes,
        /// The follower's commit point, which an [`Downstream::Offer`] can put ahead of the leader's.
        committed: Zxid,
    },
    Pong {
        round: u64,
        committed: Zxid,
    },
    Resign {
        successor: Option<ServerId>,
    },
}

/// From a leader to one follower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Downstream {
    NewEpoch(Epoch),
    /// Keep the log through this zxid and cut the rest: DIFF if that cuts nothing, otherwise TRUNC.
    /// A SNAP sends a snapshot in place of this message.
    Sync {
        keep: Zxid,
    },
    Proposal {
        batches: Vec<Batch>,
        committed: Zxid,
    },
    /// The leader has committed through this zxid, which may be beyond what it has sent.
    Commit(Zxid),
    /// The leader's disk has the log through this zxid, and the two servers are a quorum. So as much of
    /// it as the follower's disk has is committed.
    Offer(Zxid),
    Confirm {
        id: u64,
        zxid: Zxid,
    },
    Ping {
        round: u64,
    },
    TakeOver,
    Dismiss,
}

/// Enough of a log to find where it parts from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogOutline {
    /// The ensemble named in the log, if any is.
    pub cluster: Option<ClusterId>,
    /// The zxid of the state that this ensemble began with, and its first epoch. A log with no ensemble
    /// gives its last zxid here if it is exactly ZooKeeper's history, and otherwise zero.
    pub founded_on: Zxid,
    pub first_epoch: Epoch,
    pub committed: Zxid,
    pub last: Zxid,
    /// The starts of the epochs from that of `committed` on.
    pub starts: Vec<EpochStart>,
}

impl Message {
    /// Whether it travels in order with the log. The rest have a lane of their own, so that they
    /// never wait behind it.
    pub fn is_on_log_lane(&self) -> bool {
        use {Downstream::*, Upstream::*};
        matches!(
            self,
            Message::ToLeader(_, FollowerInfo { .. } | AckEpoch { .. } | Ack(_) | Forward(_))
                | Message::ToFollower(_, NewEpoch(_) | Sync { .. } | Proposal { .. } | Commit(_) | Offer(_))
        )
    }
}

impl Vote {
    pub fn names(&self, id: ServerId) -> bool {
        self.candidate.is_some_and(|candidate| candidate.id == id)
    }
}

impl Binding {
    pub fn cluster(self) -> Option<ClusterId> {
        match self {
            Binding::Unfounded => None,
            Binding::Tentative(cluster) | Binding::Bound(cluster) => Some(cluster),
        }
    }
}

impl LogOutline {
    /// The last zxid of each epoch after `committed`, rising.
    pub fn tails(&self) -> impl DoubleEndedIterator<Item = Zxid> {
        self.starts.iter().map(|start| start.prev).chain([self.last]).filter(|&tail| tail > self.committed)
    }
}
