//! What a server reports about itself and its ensemble.

use std::collections::BTreeMap;

use super::{
    gossip::{Gossip, Progress, Resource},
    interface::Report,
};
use crate::{
    model::{Health, Member, MemberRole, MemberStatus, Role, ServerId, Status, Zxid},
    zab::{Binding, Standstill, Zab},
};

impl Progress {
    pub fn of(zab: &Zab) -> Option<Progress> {
        let end = |&id| Some((id, zab.acked_by(id).or_else(|| last_zxid_of(zab, id))?));
        (zab.role() == Role::Leading).then(|| Progress {
            committed: zab.committed(),
            logs: zab.membership().roster.keys().filter_map(end).collect(),
        })
    }

    /// The end of the member's log, and how many committed records it lacks.
    fn of_member(&self, id: ServerId) -> Option<(Zxid, u64)> {
        self.logs.get(&id).map(|&end| (end, self.committed.records_since(end)))
    }
}

/// As of the server's latest message.
fn last_zxid_of(zab: &Zab, id: ServerId) -> Option<Zxid> {
    if id == zab.id() { Some(zab.last_zxid()) } else { Some(zab.latest_vote(id)?.history.last) }
}

/// `reason` is why this server is not ready, if the protocol does not know.
pub(super) fn of(
    zab: &Zab,
    report: &Report,
    own: Gossip,
    reason: Option<String>,
    state_limit_bytes: u64,
) -> Status {
    let mut roster = zab.membership().roster.clone();
    roster.extend(report.roster.clone());
    let (ready, shortage) = (own.ready, own.room.verdict.refusal);
    let peers = roster.keys().copied().chain(zab.leader());
    let heard = peers.filter_map(|id| Some((id, Gossip::of(zab, id)?)));
    let gossip: BTreeMap<_, _> = heard.chain([(zab.id(), own)]).collect();
    let progress = zab.leader().and_then(|leader| gossip.get(&leader)?.progress.as_ref());
    let member = |(id, member)| of_member(zab, report, gossip.get(&id), progress, id, member);
    let members: Vec<_> = roster.into_iter().map(member).collect();
    Status {
        id: zab.id(),
        cluster: zab.cluster(),
        role: zab.role(),
        ready,
        reason: reason.or_else(|| Some(explain(&standstill(zab, &gossip)?, &members))),
        refusal: shortage.map(|resource| {
            format!(
                "the tree may not grow, since no majority has enough {resource}; make room, delete nodes, or \
                 start what is stopped"
            )
        }),
        leader: zab.leader(),
        epoch: zab.last_zxid().epoch(),
        last_zxid: zab.last_zxid(),
        applied_zxid: report.applied,
        roster_version: report.roster_version,
        settled: is_settled(zab, report),
        members,
        nodes: report.summary.nodes,
        data_bytes: report.summary.data_bytes,
        state_bytes: report.memory_bytes,
        state_limit_bytes,
        sessions: report.summary.sessions,
        ephemerals: report.summary.ephemerals,
        watches: report.watches,
        digest: report.digest,
    }
}

/// A vote does not say whether its server abstains, so only the gossip shows a quorum that is up and cannot elect.
fn standstill(zab: &Zab, gossip: &BTreeMap<ServerId, Gossip>) -> Option<Standstill> {
    let abstains = |id: &ServerId| gossip.get(id).is_some_and(|it| it.abstains);
    zab.standstill().or_else(|| {
        let can_elect = zab.is_quorum(|id| !abstains(&id));
        let absentees = zab.membership().voters().filter(abstains);
        Standstill::if_any(Standstill::Abstaining, absentees).filter(|_| !can_elect && zab.leader().is_none())
    })
}

/// The usual advice is to start the other members, which is of no use once they all run.
fn explain(standstill: &Standstill, members: &[MemberStatus]) -> String {
    let counted = || members.iter().filter(|it| it.counted);
    let is_final = counted().all(|it| it.health != Health::Down)
        && 2 * counted().filter(|it| it.voting).count() <= counted().count();
    let cause = match standstill {
        Standstill::Unseated(who) if is_final => format!("a new or unrecorded disk gives {who} no vote"),
        Standstill::HistoryElsewhere(who) if is_final => format!("the history is only on {who}"),
        _ => return standstill.to_string(),
    };
    format!(
        "no quorum, though every voter is running, since {cause}; go back to the directories that were last \
         in use, or if they are lost for good, run `zabra recover` on the server with the latest history"
    )
}

/// Whether the member has none of a history that is known to exist. The `server.N` lines, which are all
/// that an empty server has for a membership, then say nothing of its vote.
fn lacks_the_history(zab: &Zab, id: ServerId) -> bool {
    let is_bound = |id| zab.latest_vote(id).is_some_and(|vote| matches!(vote.binding, Binding::Bound(_)));
    zab.cluster().is_none()
        && !is_bound(id)
        && (zab.membership().roster.keys().copied().any(is_bound)
            || matches!(
                zab.standstill(),
                Some(Standstill::HistoryRemembered(_) | Standstill::HistoryLost(_))
            ))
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

fn of_member(
    zab: &Zab,
    report: &Report,
    gossip: Option<&Gossip>,
    progress: Option<&Progress>,
    id: ServerId,
    member: Member,
) -> MemberStatus {
    let (membership, last_zxid) = (zab.membership(), last_zxid_of(zab, id));
    let (measured, lag) = last_zxid.and(progress).and_then(|progress| progress.of_member(id)).unzip();
    // A vote is sent at once when its server loses the leader, and the gossip in it may be older.
    let ready = gossip.is_some_and(|it| it.ready) && zab.latest_vote(id).is_none_or(|vote| vote.established);
    let voting = match zab.disk_of(id) {
        Some(_) if lacks_the_history(zab, id) => false,
        // Until the change that seats it has run its course, a server cannot stand in for another.
        Some(disk) => {
            membership.is_voter(id, disk) && report.membership.iter().all(|it| it.is_seated(id, disk))
        }
        None => membership.seats.get(&id).is_some_and(|seat| seat.is_some() || zab.cluster().is_none()),
    };
    let lacks = |resource| gossip.is_some_and(|gossip| gossip.room.shortages.contains(&resource));
    MemberStatus {
        id,
        member,
        voting,
        counted: membership.voters().any(|voter| voter == id),
        health: zab.health(id),
        forked: zab.conflict(id).is_some(),
        role: if id == zab.id() { Some(zab.role()) } else { zab.latest_vote(id).map(|vote| vote.role) },
        ready,
        last_zxid: measured.or(last_zxid),
        lag,
        disk_is_low: lacks(Resource::Disk),
        memory_is_low: lacks(Resource::Memory),
        version: gossip.map(|gossip| gossip.version.clone()),
    }
}
