//! What a server reports about itself and its ensemble.

use super::{audit::Audit, interface::Report};
use crate::{
    model::{Member, MemberRole, MemberStatus, ServerId, Status},
    zab::Zab,
};

pub(super) fn of(zab: &Zab, report: &Report, audit: &Audit, has_caught_up: bool) -> Status {
    let mut roster = zab.membership().roster.clone();
    roster.extend(report.roster.clone());
    Status {
        id: zab.id(),
        cluster: zab.cluster(),
        role: zab.role(),
        ready: has_caught_up && audit.doubt().is_none(),
        reason: audit.doubt().or_else(|| Some(zab.standstill()?.to_string())),
        leader: zab.leader(),
        epoch: zab.last_zxid().epoch(),
        last_zxid: zab.last_zxid(),
        applied_zxid: report.applied,
        roster_version: report.roster_version,
        settled: is_settled(zab, report),
        members: roster.into_iter().map(|(id, member)| of_member(zab, report, audit, id, member)).collect(),
        nodes: report.summary.nodes,
        data_bytes: report.summary.data_bytes,
        sessions: report.summary.sessions,
        ephemerals: report.summary.ephemerals,
        watches: report.watches,
        digest: report.digest,
    }
}

/// Whether the committed membership is the roster, with a seat for each participant and no other.
fn is_settled(zab: &Zab, report: &Report) -> bool {
    let participants = report.roster.iter().filter(|(_, member)| member.role == MemberRole::Participant);
    report.membership.as_ref().is_some_and(|membership| {
        membership == zab.membership()
            && membership.outgoing.is_none()
            && membership.roster == report.roster
            && membership.seats.keys().eq(participants.map(|(id, _)| id))
    })
}

fn of_member(zab: &Zab, report: &Report, audit: &Audit, id: ServerId, member: Member) -> MemberStatus {
    let last_zxid_of =
        |id| if id == zab.id() { Some(zab.last_zxid()) } else { Some(zab.latest_vote(id)?.history.last) };
    let (membership, gossip, last_zxid) = (zab.membership(), audit.gossip_of(zab, id), last_zxid_of(id));
    let voting = match zab.disk_of(id) {
        // Until the change that seats it has run its course, a server cannot stand in for another.
        Some(disk) => {
            membership.is_voter(id, disk) && report.membership.iter().all(|it| it.is_seated(id, disk))
        }
        None => membership.seats.get(&id).is_some_and(|seat| seat.is_some() || zab.cluster().is_none()),
    };
    MemberStatus {
        id,
        member,
        voting,
        health: zab.health(id),
        forked: zab.conflict(id).is_some(),
        role: if id == zab.id() { Some(zab.role()) } else { zab.latest_vote(id).map(|vote| vote.role) },
        last_zxid,
        lag: zab
            .leader()
            .and_then(last_zxid_of)
            .zip(last_zxid)
            .map(|(leader, own)| leader.records_since(own)),
        disk_is_low: gossip.as_ref().is_some_and(|gossip| gossip.disk_is_low),
        version: gossip.map(|gossip| gossip.version),
    }
}
