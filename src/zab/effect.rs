//! What the protocol wants done.

use std::fmt;

use bytes::Bytes;

use super::{Batch, Candidate, DiskTask, Message, StreamId, TaskId};
use crate::model::{Epoch, Role, ServerId, Zxid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// If it cannot be delivered, a link reset must follow.
    Send {
        to: ServerId,
        message: Message,
    },
    Store(TaskId, DiskTask),
    /// A committed batch, to apply. Each comes once, in order.
    Deliver(Batch),
    /// Send the state as of the last batch delivered.
    SendSnapshot {
        to: ServerId,
        stream: StreamId,
    },
    /// There is a new stream to an established leader, or this server has become one.
    Serving {
        is_leader: bool,
    },
    /// The answer to [`Zab::confirm`](super::Zab::confirm). Every write that was committed before
    /// the question lies at or before `zxid`; see [`Zab::noted`](super::Zab::noted) for more.
    Confirmed {
        id: u64,
        zxid: Zxid,
    },
    /// On the leader: a question's note. The question waits for [`Zab::noted`](super::Zab::noted).
    Note(Question, Bytes),
    RoleChanged(Transition),
}

/// A request that the leader prove that it still leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    /// `None` for the leader itself.
    pub(super) asker: Option<(ServerId, StreamId)>,
    pub(super) id: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transition {
    pub role: Role,
    pub round: u64,
    /// The leader, or this server itself if it is looking.
    pub candidate: Candidate,
    pub reason: Reason,
}

/// Why a server changed its role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Started,
    Elected { votes: Vec<ServerId> },
    Conceded,
    FoundLeader,

    LinkBroke(ServerId),
    LeaderSilent(ServerId),
    LeaderLeft(ServerId),
    Dismissed(ServerId),
    StaleLeader(Epoch),
    Gap { have: Zxid, got: Zxid },
    AskedToTakeOver,

    SupportLost,
    DiscoveryTimedOut,
    BetterHistory(ServerId, Zxid),
    HigherPromise(ServerId, Epoch),
    QuorumLost,
    CounterExhausted,
    HandedOver(ServerId),
    SlowDisk(ServerId),
    PoorLinks(ServerId),

    DiskStuck,
    StateStuck,
    SteppedAside,
    Outnumbered,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Started => write!(f, "the server started"),
            Reason::Elected { votes } => {
                let votes: Vec<_> = votes.iter().map(ServerId::to_string).collect();
                write!(f, "elected with the votes of {}", votes.join(", "))
            }
            Reason::Conceded => write!(f, "the candidate won the election"),
            Reason::FoundLeader => write!(f, "a majority already follows this leader"),
            Reason::LinkBroke(id) => write!(f, "the connection to leader {id} broke"),
            Reason::LeaderSilent(id) => write!(f, "leader {id} fell silent"),
            Reason::LeaderLeft(id) => write!(f, "server {id} no longer leads"),
            Reason::Dismissed(id) => write!(f, "leader {id} ended the stream"),
            Reason::StaleLeader(epoch) => write!(f, "the leader's epoch {epoch} is below our promise"),
            Reason::Gap { have, got } => write!(f, "our log ends at {have}, but a proposal follows {got}"),
            Reason::AskedToTakeOver => write!(f, "the leader asked this server to take over"),
            Reason::SupportLost => write!(f, "a quorum of promises is out of reach"),
            Reason::DiscoveryTimedOut => write!(f, "discovery timed out"),
            Reason::BetterHistory(id, zxid) => write!(f, "server {id} has a better history, through {zxid}"),
            Reason::HigherPromise(id, epoch) => {
                write!(f, "server {id} has promised the higher epoch {epoch}")
            }
            Reason::QuorumLost => write!(f, "a quorum no longer answers"),
            Reason::CounterExhausted => write!(f, "the zxid counter ran out"),
            Reason::HandedOver(id) => write!(f, "leadership was handed to server {id}"),
            Reason::SlowDisk(id) => {
                write!(f, "this server's disk fell behind, so it handed over to server {id}")
            }
            Reason::PoorLinks(id) => {
                write!(f, "this server's links keep stalling, so it handed over to server {id}")
            }
            Reason::DiskStuck => write!(f, "the disk has stopped answering"),
            Reason::StateStuck => write!(f, "applying the log has stopped making progress"),
            Reason::SteppedAside => {
                write!(f, "this server has too little room for the tree")
            }
            Reason::Outnumbered => write!(f, "too many of the servers in sight have another history"),
        }
    }
}
