//! Who votes. All counting of votes, promises and acks goes through [`Membership::is_quorum`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{ClusterId, MemberRole, Roster, ServerId, Zxid};

/// Identifies a data directory. A wiped or repaired one gets a new id, since it has
/// forgotten the promises and acks of the old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DiskId(pub u64);

/// The voters, each with the disk that holds its seat. A seat with no disk counts in the size of a
/// quorum, and gives no vote: a later record may have given it to a disk that has since been lost.
pub type Seats = BTreeMap<ServerId, Option<DiskId>>;

/// The members and their votes. It takes effect when it is logged, and reverts if it is cut.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub cluster: ClusterId,
    /// Every server that gets the log, whether or not it votes.
    pub roster: Roster,
    pub seats: Seats,
    /// The seats being replaced. While there are any, a quorum is a majority of both sets.
    pub outgoing: Option<Seats>,
    /// The version of the rules by which the writes after this record are applied.
    pub rules: u32,
    /// The zxid of the state that the ensemble began with: zero, unless that was restored or imported.
    pub founded_on: Zxid,
}

impl Membership {
    /// The membership of a new ensemble, with a vacant seat for each participant.
    pub fn founding(cluster: ClusterId, roster: Roster, rules: u32) -> Membership {
        let participants = roster.iter().filter(|(_, member)| member.role == MemberRole::Participant);
        let seats = participants.map(|(&id, _)| (id, None)).collect();
        Membership { cluster, roster, seats, outgoing: None, rules, founded_on: Zxid::ZERO }
    }

    /// Gives a founder's seat, if it has one, to this disk.
    pub fn seat(&mut self, id: ServerId, disk: DiskId) {
        self.seats.entry(id).and_modify(|seat| *seat = Some(disk));
    }

    /// Whether the servers for which `supporter` gives a disk are a quorum.
    pub fn is_quorum(&self, supporter: impl Fn(ServerId) -> Option<DiskId>) -> bool {
        self.seat_sets().all(|seats| {
            let seated = |&&id: &&ServerId| supporter(id).is_some_and(|disk| holds_seat(seats, id, disk));
            seats.keys().filter(seated).count() > seats.len() / 2
        })
    }

    /// Whether this server, on this disk, has a vote.
    pub fn is_voter(&self, id: ServerId, disk: DiskId) -> bool {
        self.seat_sets().any(|seats| holds_seat(seats, id, disk))
    }

    /// Whether it has a vote that does not depend on a membership change which is still under way.
    pub fn is_seated(&self, id: ServerId, disk: DiskId) -> bool {
        holds_seat(self.outgoing.as_ref().unwrap_or(&self.seats), id, disk)
    }

    /// Every server with a seat; during a change, some twice.
    pub fn voters(&self) -> impl Iterator<Item = ServerId> {
        self.seat_sets().flat_map(|seats| seats.keys().copied())
    }

    /// The server whose seat this disk holds.
    pub fn holder(&self, disk: DiskId) -> Option<ServerId> {
        self.voters().find(|&id| self.is_voter(id, disk))
    }

    fn seat_sets(&self) -> impl Iterator<Item = &Seats> {
        std::iter::once(&self.seats).chain(&self.outgoing)
    }
}

fn holds_seat(seats: &Seats, id: ServerId, disk: DiskId) -> bool {
    seats.get(&id) == Some(&Some(disk))
}
