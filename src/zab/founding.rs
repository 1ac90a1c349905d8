//! When servers that have no ensemble may found one.
//!
//! An empty server cannot tell a first start from a lost disk. Only its peers can, so it waits until
//! it has heard from every voter, and remembers any sign that a history exists.

use super::{Binding, Standstill, Vote, core::Core};
use crate::model::{Epoch, ServerId, Zxid};

/// What keeps this server from standing as the founder of an ensemble on its own state.
pub(super) fn obstacle(core: &Core) -> Option<Standstill> {
    let last = core.log.last();
    let has_history = |&(peer, vote): &(ServerId, &Vote)| match vote.binding {
        Binding::Bound(_) => true,
        Binding::Unfounded if vote.history.last <= last => false,
        // That peer has a newer state than ours, so it should be the founder.
        _ => core.membership().is_voter(peer, vote.disk),
    };
    let rivals = core.peers.rivals().filter(|(_, rival)| !core.has_timed_out(rival.heard_at));
    let with_history = core.peers.all().filter(has_history).map(|(id, _)| id).chain(rivals.map(|(id, _)| id));

    let witnesses = core.peers.all().map(|(id, vote)| (id, vote.history_seen));
    let witnesses = witnesses.chain([(core.id(), core.history_seen)]).filter(|&(_, seen)| seen > last);

    let elsewhere = if core.is_restored { Standstill::HistoryInTheWay } else { Standstill::HistoryElsewhere };
    Standstill::if_any(elsewhere, with_history)
        .or_else(|| Standstill::if_any(Standstill::HistoryRemembered, witnesses.map(|(id, _)| id)))
        .or_else(|| Standstill::if_any(Standstill::HandshakeFailed, core.peers.unverified()))
}

/// The servers that the founding has yet to hear from, and may not do without.
pub(super) fn absentees(core: &Core) -> Option<Standstill> {
    let is_absent = |&id: &ServerId| id != core.id() && core.peers.reachable(id).is_none();
    let absent = core.membership().voters().filter(is_absent);
    Standstill::if_any(Standstill::Starting, core.peers.mute()).or_else(|| {
        Standstill::if_any(Standstill::FoundersAbsent, absent).filter(|_| !majority_suffices(core))
    })
}

/// The operator has vouched for the state, or a majority of ZooKeeper's members have their files,
/// and so every write that it committed.
fn majority_suffices(core: &Core) -> bool {
    let has_state = |peer| core.peers.vote(peer).filter(|vote| vote.history.last > Zxid::ZERO);
    core.settings.bootstrap
        || core.peers.all().any(|(_, vote)| vote.bootstrap)
        || core.is_restored
        || (core.log.last() > Zxid::ZERO && core.is_quorum_with(|peer| Some(has_state(peer)?.disk)))
}

/// How far a history is known to reach, given this vote. It changes seldom, since it is saved.
pub(super) fn history_shown_by(core: &Core, peer: ServerId, vote: &Vote) -> Zxid {
    match vote.binding {
        Binding::Bound(_) => Zxid::new(vote.history.last.epoch().max(Epoch(1)), 0),
        // Between two imported states, the difference may be proposals that never committed. And an
        // observer's state can found nothing, so to wait for it would be to wait for ever.
        Binding::Unfounded
            if core.log.last() == Zxid::ZERO && core.membership().is_voter(peer, vote.disk) =>
        {
            vote.history.last
        }
        _ => Zxid::ZERO,
    }
}
