//! What a server knows of itself and its ensemble.

use std::fmt;

use super::{ClusterId, Epoch, Member, ServerId, Zxid};

/// One server's view of the ensemble.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub id: ServerId,
    /// `None` until the ensemble has been founded.
    pub cluster: Option<ClusterId>,
    pub role: Role,
    /// Whether it has a leader and has caught up with it.
    pub ready: bool,
    /// Why it is not ready, and what to do, if it takes more than an election.
    pub reason: Option<String>,
    /// Why every server refuses creates and sets, and what to do, if no majority has room.
    pub refusal: Option<String>,
    pub leader: Option<ServerId>,
    /// The epoch of its last record.
    pub epoch: Epoch,
    pub last_zxid: Zxid,
    pub applied_zxid: Zxid,
    /// The zxid of the last change to the roster.
    pub roster_version: Zxid,
    /// Whether every change to the roster has taken full effect.
    pub settled: bool,
    pub members: Vec<MemberStatus>,
    pub nodes: u64,
    pub data_bytes: u64,
    /// The memory that the tree and the sessions count as, and what writes may grow that to.
    pub state_bytes: u64,
    pub state_limit_bytes: u64,
    pub sessions: u64,
    pub ephemerals: u64,
    pub watches: u64,
    /// A digest of the state at `applied_zxid`. Servers at the same zxid have the same one.
    pub digest: u64,
}

impl Status {
    /// Why it is not ready, and what to do, even if that is only to wait.
    pub fn why_not_ready(&self) -> Option<String> {
        self.reason.clone().or_else(|| {
            (!self.ready).then(|| match self.leader {
                None => "electing a leader; if this lasts, check the network between the members".into(),
                Some(leader) if leader == self.id => "elected, and waiting for a majority to catch up".into(),
                Some(leader) => {
                    format!("catching up with server {leader}; wait, and see its log output if this lasts")
                }
            })
        })
    }
}

/// A member as another server sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    pub id: ServerId,
    pub member: Member,
    /// Whether its vote counts. A participant has none until it has caught up.
    pub voting: bool,
    /// Whether it is one of those of whom a quorum is a majority. It stays one if it loses its disk.
    pub counted: bool,
    pub health: Health,
    /// Whether its history has forked from this server's or is another ensemble's, as of its latest message.
    pub forked: bool,
    /// Whether it is up, has a leader and has caught up with it.
    pub ready: bool,
    /// This field and those below come from its latest message, and are `None` if it is down.
    pub role: Option<Role>,
    /// The end of its log. The leader, if there is one, measures this and `lag` for all members at once.
    pub last_zxid: Option<Zxid>,
    /// How many committed records it has yet to sync; across epochs, a lower bound.
    pub lag: Option<u64>,
    /// The release that it runs.
    pub version: Option<String>,
    /// Whether it is short of space. Such a server steps aside, unless the quorum needs it.
    pub disk_is_low: bool,
    /// Likewise for memory.
    pub memory_is_low: bool,
}

/// A server's state in Fast Leader Election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Looking,
    Following,
    Leading,
    /// Following, without a vote.
    Observing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// Connected, but it has missed heartbeats or does not hear us.
    Suspicious,
    Down,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Role::Looking => "LOOKING",
            Role::Following => "FOLLOWING",
            Role::Leading => "LEADING",
            Role::Observing => "OBSERVING",
        })
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Health::Up => "UP",
            Health::Suspicious => "SUSPICIOUS",
            Health::Down => "DOWN",
        })
    }
}
