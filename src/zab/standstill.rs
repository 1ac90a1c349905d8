//! Why a server has no leader, in words that tell its operator what to do.

use std::fmt;

use super::{core::Core, founding};
use crate::model::{ServerId, Zxid};

/// Each kind names the servers that are its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standstill {
    FoundersAbsent(Servers),
    /// They accept connections, and have yet to speak.
    Starting(Servers),
    HandshakeFailed(Servers),
    HistoryElsewhere(Servers),
    HistoryRemembered(Servers),
    Outnumbered(Servers),
    /// They are up, on disks that hold no seat, and the rest are too few.
    Unseated(Servers),
    VotersDown(Servers),
}

/// Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Servers(pub Vec<ServerId>);

impl Standstill {
    /// For a looking server. `None` if an election is all that it needs.
    pub(super) fn of(core: &Core) -> Option<Standstill> {
        if let Some(rivals) = core.outnumbered_by() {
            return Standstill::if_any(Standstill::Outnumbered, rivals);
        }
        if core.log.membership().is_none()
            && let Some(obstacle) = founding::obstacle(core).or_else(|| founding::absentees(core))
        {
            return Some(obstacle);
        }
        let disk_of =
            |id| if id == core.id() { Some(core.disk) } else { Some(core.peers.reachable(id)?.disk) };
        let membership = core.membership();
        if membership.is_quorum(disk_of) {
            return None;
        }
        let is_unseated = |&id: &ServerId| disk_of(id).is_some_and(|disk| !membership.is_voter(id, disk));
        Standstill::if_any(Standstill::VotersDown, membership.voters().filter(|&id| disk_of(id).is_none()))
            .filter(|_| core.log.last() == Zxid::ZERO || !membership.voters().any(|id| is_unseated(&id)))
            .or_else(|| Standstill::if_any(Standstill::Unseated, membership.voters().filter(is_unseated)))
    }

    pub(super) fn if_any(
        kind: fn(Servers) -> Standstill,
        servers: impl IntoIterator<Item = ServerId>,
    ) -> Option<Standstill> {
        let mut servers: Vec<_> = servers.into_iter().collect();
        servers.sort();
        servers.dedup();
        (!servers.is_empty()).then(|| kind(Servers(servers)))
    }
}

impl fmt::Display for Standstill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Standstill::FoundersAbsent(who) => write!(
                f,
                "waiting for {who}, since a new cluster is founded only with every voter present; if no \
                 server has ever held data, `zabra serve --bootstrap` lets a majority found it"
            ),
            Standstill::Starting(who) => write!(f, "waiting for {who} to finish starting"),
            Standstill::HandshakeFailed(who) => write!(
                f,
                "waiting for {who}, which failed the handshake and may have a history, so no cluster is \
                 founded; give every server the same peer secret and TLS settings"
            ),
            Standstill::HistoryElsewhere(who) => write!(
                f,
                "waiting for a leader of the history on {who}; start the other members, or if a majority \
                 of the disks is lost for good, run `zabra recover` on the server with the latest history"
            ),
            Standstill::HistoryRemembered(who) => write!(
                f,
                "waiting for a server that has the ensemble's history, since one is known to {who}; start \
                 such a server, or use `zabra recover` or `zabra restore`; to begin again without that \
                 history, move the zabra/ directories of {who} away"
            ),
            Standstill::Outnumbered(who) => write!(
                f,
                "not serving, because of another cluster or a forked history on {who}; stop the side that \
                 is wrong, move its zabra/ directories away, and start it again"
            ),
            Standstill::Unseated(who) => write!(
                f,
                "no quorum, since a new or unrecorded disk gives {who} no vote; start the other members, \
                 or if a majority of the disks is lost for good, run `zabra recover` on the server with \
                 the latest history"
            ),
            Standstill::VotersDown(who) => write!(f, "no quorum; waiting for {who}"),
        }
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.0.iter().map(ServerId::to_string).collect();
        write!(f, "server{} {}", if ids.len() == 1 { "" } else { "s" }, ids.join(", "))
    }
}
