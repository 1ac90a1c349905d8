//! What a replica reports about itself.

use super::{ConnectionReport, Replica};
use crate::{
    model::{Member, MemberRole, MemberStatus, ServerId, Status, Zxid},
    zab::{Conflict, DiskId},
};

impl Replica {
    pub fn status(&self) -> Status {
        let summary = self.state.summary();
        let mut roster = self.zab.membership().roster.clone();
        roster.extend(self.state.roster().clone());
        let members: Vec<_> = roster.into_iter().map(|(id, member)| self.member_status(id, member)).collect();
        Status {
            id: self.settings.zab.id,
            cluster: self.zab.cluster(),
            role: self.zab.role(),
            ready: self.is_ready(),
            reason: self.audit.doubt().or_else(|| Some(self.zab.standstill()?.to_string())),
            leader: self.zab.leader(),
            epoch: self.zab.last_zxid().epoch(),
            last_zxid: self.zab.last_zxid(),
            applied_zxid: self.applied_zxid(),
            roster_version: self.state.roster_version(),
            settled: self.is_settled(),
            members,
            nodes: summary.nodes,
            data_bytes: summary.data_bytes,
            sessions: summary.sessions,
            ephemerals: summary.ephemerals,
            watches: self.watches.count() as u64,
            digest: self.state.digest(),
        }
    }

    pub fn connection_reports(&self) -> Vec<ConnectionReport> {
        let session_of = |id| Some((id, self.state.session(id)?.timeout_ms));
        let reports = self.connections.iter().map(|(_, connection)| ConnectionReport {
            session: connection.session.and_then(|attachment| session_of(attachment.id)),
            watched: connection.watching.paths().cloned().collect(),
        });
        reports.collect()
    }

    /// Whether the committed membership is the roster, with a seat for each participant and no other.
    fn is_settled(&self) -> bool {
        let roster = self.state.roster();
        let participants = roster.iter().filter(|(_, member)| member.role == MemberRole::Participant);
        self.applied.membership.as_ref().is_some_and(|membership| {
            membership == self.zab.membership()
                && membership.outgoing.is_none()
                && membership.roster == *roster
                && membership.seats.keys().eq(participants.map(|(id, _)| id))
        })
    }

    fn member_status(&self, id: ServerId, member: Member) -> MemberStatus {
        let (membership, vote) = (self.zab.membership(), self.zab.latest_vote(id));
        let is_self = id == self.settings.zab.id;
        let disk = if is_self { Some(self.zab.disk()) } else { vote.map(|vote| vote.disk) };
        let last_zxid = self.last_zxid_of(id);
        let leader_zxid = self.zab.leader().and_then(|leader| self.last_zxid_of(leader));
        MemberStatus {
            id,
            member,
            voting: disk.map_or_else(
                || {
                    membership
                        .seats
                        .get(&id)
                        .is_some_and(|seat| seat.is_some() || self.zab.cluster().is_none())
                },
                |it| membership.is_voter(id, it) && !self.awaits_seat(id, it),
            ),
            health: self.zab.health(id),
            forked: matches!(self.zab.conflict(id), Some(Conflict::Fork { .. })),
            role: if is_self { Some(self.zab.role()) } else { vote.map(|vote| vote.role) },
            last_zxid,
            lag: leader_zxid.zip(last_zxid).map(|(leader, member)| leader.records_since(member)),
            version: match is_self {
                true => Some(env!("CARGO_PKG_VERSION").into()),
                false => self.gossip_of(id).map(|gossip| gossip.version),
            },
            disk_is_low: match is_self {
                true => self.disk_is_low,
                false => self.gossip_of(id).is_some_and(|gossip| gossip.disk_is_low),
            },
        }
    }

    /// Until the change that seats it has run its course, a server cannot stand in for another.
    fn awaits_seat(&self, id: ServerId, disk: DiskId) -> bool {
        self.applied.membership.as_ref().is_some_and(|membership| !membership.is_seated(id, disk))
    }

    fn last_zxid_of(&self, id: ServerId) -> Option<Zxid> {
        if id == self.settings.zab.id {
            Some(self.zab.last_zxid())
        } else {
            Some(self.zab.latest_vote(id)?.history.last)
        }
    }
}
