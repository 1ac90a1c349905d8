//! Why a server has no leader, in words that tell its operator what to do.

use std::fmt;

use super::{Reason, core::Core, founding};
use crate::model::{ServerId, Zxid};

/// Each kind names the servers that are its cause, unless that is this server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standstill {
    DiskStuck,
    StateStuck,
    FoundersAbsent(Servers),
    /// They accept connections, and have yet to speak.
    Starting(Servers),
    HandshakeFailed(Servers),
    HistoryElsewhere(Servers),
    /// This server has been restored, and they have not been emptied.
    HistoryInTheWay(Servers),
    HistoryRemembered(Servers),
    /// No server in sight has a history, and these have lost theirs.
    HistoryLost(Servers),
    Outnumbered(Servers),
    /// They are up, on disks that hold no seat, and the rest are too few.
    Unseated(Servers),
    VotersDown(Servers),
    /// They are up and have stepped aside, and the rest are too few.
    Abstaining(Servers),
    /// Their logs are later than this server's.
    Behind(Servers),
}

/// Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Servers(pub Vec<ServerId>);

impl Standstill {
    /// For a looking server. `None` if an election is all that it needs.
    pub(super) fn of(core: &Core) -> Option<Standstill> {
        match core.reason_to_abstain() {
            Some(Reason::DiskStuck) => return Some(Standstill::DiskStuck),
            Some(Reason::StateStuck) => return Some(Standstill::StateStuck),
            _ => {}
        }
        if let Some(rivals) = core.outnumbered_by() {
            return Standstill::if_any(Standstill::Outnumbered, rivals);
        }
        let logs = core.peers.all().map(|(id, vote)| (id, vote.history.last, vote.history_seen));
        let logs: Vec<_> = logs.chain([(core.id(), core.log.last(), core.history_seen)]).collect();
        if core.history_seen == Zxid::MAX && logs.iter().all(|&(_, last, _)| last == Zxid::ZERO) {
            let damaged = logs.iter().filter(|&&(.., seen)| seen == Zxid::MAX);
            return Standstill::if_any(Standstill::HistoryLost, damaged.map(|&(id, ..)| id));
        }
        if core.log.membership().is_none() {
            return founding::obstacle(core).or_else(|| founding::absentees(core));
        }
        let disk_of =
            |id| if id == core.id() { Some(core.disk) } else { Some(core.peers.reachable(id)?.disk) };
        let membership = core.membership();
        if membership.is_quorum(disk_of) {
            let ahead = logs.iter().filter(|&&(_, last, _)| last > core.log.last());
            return Standstill::if_any(Standstill::Behind, ahead.map(|&(id, ..)| id));
        }
        let is_unseated = |&id: &ServerId| disk_of(id).is_some_and(|disk| !membership.is_voter(id, disk));
        Standstill::if_any(Standstill::HandshakeFailed, core.peers.unverified())
            .or_else(|| Standstill::if_any(Standstill::Unseated, membership.voters().filter(is_unseated)))
            .or_else(|| {
                Standstill::if_any(
                    Standstill::VotersDown,
                    membership.voters().filter(|&id| disk_of(id).is_none()),
                )
            })
    }

    pub fn if_any(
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
            Standstill::DiskStuck => write!(
                f,
                "this server's disk has not answered within diskTimeoutMs; check the disk, and the server \
                 rejoins when it answers"
            ),
            Standstill::StateStuck => write!(
                f,
                "this server has stopped applying the log; check its host for a lack of CPU or memory, and its \
                 log output, and restart it if this lasts"
            ),
            Standstill::FoundersAbsent(who) => write!(
                f,
                "waiting for {who}, since a new ensemble is founded only with every voter present; if no \
                 server has ever held data, `zabra serve --bootstrap` lets a majority found it"
            ),
            Standstill::Starting(who) => write!(f, "waiting for {who} to finish starting"),
            Standstill::HandshakeFailed(who) => write!(
                f,
                "waiting for {who}, which failed the handshake; give every server the same release, peer \
                 secret and TLS settings"
            ),
            Standstill::HistoryElsewhere(who) => write!(
                f,
                "waiting for a leader of the history on {who}; start the other members, or if a majority \
                 of the disks is lost for good, run `zabra recover` on the server with the latest history"
            ),
            Standstill::HistoryInTheWay(who) => write!(
                f,
                "this server's restored data is not served while there is another history on {who}; stop \
                 those, move their zabra/ directories away, and start them again"
            ),
            Standstill::HistoryLost(who) => write!(
                f,
                "the files of {who} are damaged or missing, as the log there says, and no server in sight has \
                 a history; put the files back, or start a member that has its own"
            ),
            Standstill::HistoryRemembered(who) => write!(
                f,
                "waiting for a server that has the ensemble's history, since one is known to {who}; start \
                 such a server, or use `zabra recover` or `zabra restore`; to begin again without that \
                 history, move away the zabra/ directories of {who}, and any taken-over-by-zabra \
                 file beside them"
            ),
            Standstill::Outnumbered(who) => write!(
                f,
                "not serving, because of another ensemble or a forked history on {who}; stop the side that \
                 is wrong, move its zabra/ directories away, and start it again"
            ),
            Standstill::Unseated(who) => write!(
                f,
                "no quorum, since a new or unrecorded disk gives {who} no vote; start the other members, \
                 or go back to the directories that were last in use; if a majority of the disks is lost \
                 for good, run `zabra recover` on the server with the latest history"
            ),
            Standstill::VotersDown(who) => write!(
                f,
                "no quorum; waiting for {who}; start what is stopped, or check the network and the peer ports; \
                 if a majority of the disks is lost for good, run `zabra recover` on the server with the latest \
                 history"
            ),
            Standstill::Abstaining(who) => write!(
                f,
                "no quorum without {who}, which stepped aside; the status there says why; mend that, or start \
                 what is stopped"
            ),
            Standstill::Behind(who) => {
                write!(f, "waiting for a leader with the later log of {who}; see the status there")
            }
        }
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids: Vec<_> = self.0.iter().map(ServerId::to_string).collect();
        write!(f, "server{} {}", if ids.len() == 1 { "" } else { "s" }, ids.join(", "))
    }
}
