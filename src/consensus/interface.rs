//! What goes into [`Consensus`](super::Consensus) and comes out, and what it and the replica tell
//! each other. Those two run apart, and each gets the other's messages in order.

use bytes::Bytes;

use super::{
    gossip::{Amounts, Resource},
    room::Pressure,
};
use crate::{
    model::{Roster, ServerId, Zxid},
    snapshot::{Image, StorageTask},
    state::Summary,
    zab::{Batch, Conflict, Membership, Message, Payloads, Question, StreamId, TaskId, Transition},
};

#[derive(Debug)]
pub enum Input {
    Message(ServerId, Message),
    /// A connection to or from the peer broke or was made. `is_linked` is whether ours to it now stands.
    LinkReset {
        peer: ServerId,
        is_linked: bool,
    },
    HandshakeFailed(ServerId),
    /// A snapshot has begun to arrive.
    SnapshotComing(ServerId, StreamId),
    Snapshot(ServerId, StreamId, Box<Image>),
    SnapshotFailed(ServerId, StreamId),
    /// The disk has done every task through this one.
    Stored(TaskId),
    /// What is free on the disk, and what there is for the next snapshot.
    DiskRoom {
        free_bytes: u64,
        snapshot_room_bytes: u64,
    },
    Memory(Pressure),
    TransferLeadership(Option<ServerId>),
    /// Hand over any leadership, and stop once the writes in flight are answered.
    Stop,
    /// With the last [`Generation`] that the replica had been told of.
    Replica(Generation, FromReplica),
}

/// What is to be done, in order.
#[derive(Debug)]
pub enum Effect {
    Send {
        to: ServerId,
        message: Message,
    },
    SendSnapshot {
        to: ServerId,
        stream: StreamId,
        image: Box<Image>,
    },
    /// Report the id, if there is one, once the task is durable.
    Store(Option<TaskId>, StorageTask),
    Replica(ToReplica),
    /// The servers to keep links to have changed.
    Roster(Roster),
    RoleChanged(Transition),
    /// The last effect.
    Halt(Halt),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the server was asked to stop")]
    Stopped,
    #[error("the log uses version {0} of the rules, which this release does not know; upgrade it")]
    UnknownRules(u32),
    #[error("this server's state differs from that of a majority, which agree with each other")]
    Diverged,
    #[error("stopping, with this server's history kept, because it cannot join server {0}: {1}")]
    Superseded(ServerId, Conflict),
    #[error(
        "every server has lost its history, and no file has been removed; put back what is damaged or missing, \
         run `zabra recover` on a server that has a damaged-* directory, or move the zabra/ directories away \
         and use `zabra restore`"
    )]
    HistoryLost,
    #[error("the snapshot for which this server let go of its state did not arrive")]
    StateDiscarded,
}

/// Counts the changes of [`Quorum`]. What the replica decided before it knew of the latest is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generation(pub u64);

impl Generation {
    pub(super) const NEVER: Generation = Generation(u64::MAX);
}

/// Whether this server has a leader to work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// Requests wait, since an election is usually brief.
    Electing,
    /// It has had none for too long. Requests fail, so that clients try elsewhere.
    Lost,
    Following,
    Leading,
}

impl Quorum {
    pub fn is_serving(self) -> bool {
        matches!(self, Quorum::Leading | Quorum::Following)
    }
}

#[derive(Debug)]
pub enum ToReplica {
    /// Each committed batch comes once, in order.
    Committed(Batch),
    /// Free the state, to make room for a snapshot. Nothing is committed until that is installed.
    Discard,
    /// The leader's snapshot takes the place of the state.
    Installed(Box<Image>),
    /// Whatever was on its way to the leader may have been lost.
    Quorum(Generation, Quorum),
    /// Answers [`FromReplica::Confirm`]; see [`crate::zab::Effect::Confirmed`].
    Confirmed {
        id: u64,
        zxid: Zxid,
    },
    /// On the leader: a note to take in, before its question is answered.
    Note(Question, Bytes),
    ImageWanted(Purpose),
    Conditions(Conditions),
    /// Take no more requests.
    Stop,
}

#[derive(Debug)]
pub enum FromReplica {
    /// Writes, to be logged in order. If one is lost, so are all later ones of this generation.
    Propose(Payloads),
    /// Asks for proof that the leader still leads, and shows it the note.
    Confirm {
        id: u64,
        note: Bytes,
    },
    Noted {
        question: Question,
        /// The note touched a session whose expiry has been proposed, which the asker must apply first.
        is_expiring: bool,
    },
    Image(Purpose, Box<Image>),
    Report(Box<Report>),
}

#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Send(ServerId, StreamId),
    Store(fn(Box<Image>) -> StorageTask),
}

/// What this server knows of its ensemble that bears on which requests it takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// Why clients must not be served from this state.
    pub doubt: Option<String>,
    /// What too many voters are short of, so that the tree may not grow.
    pub shortage: Option<Resource>,
    /// What writes may grow the state to.
    pub max_state_bytes: Option<u64>,
    /// Some member has nearly filled its memory budget, so writes must come slowly.
    pub is_throttled: bool,
    /// The servers that are up, this one included.
    pub up: Vec<ServerId>,
}

/// The replica's state in brief. It comes twice in a heartbeat, unless a long write holds it up.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub applied: Zxid,
    pub digest: u64,
    /// The digest after each batch since the last report.
    pub digests: Vec<(Zxid, u64)>,
    /// The size of all the batches that it has ever applied.
    pub applied_bytes: u64,
    pub membership: Option<Membership>,
    pub roster: Roster,
    pub roster_version: Zxid,
    pub summary: Summary,
    pub snapshot_bytes: u64,
    pub memory_bytes: u64,
    pub watches: u64,
    /// It has been told to stop, and has no write in flight.
    pub is_drained: bool,
}

impl Report {
    /// What the tree takes of each resource.
    pub(super) fn amounts(&self) -> Amounts {
        Amounts::from([(Resource::Disk, self.snapshot_bytes), (Resource::Memory, self.memory_bytes)])
    }
}
