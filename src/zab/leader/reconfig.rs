//! Moving the membership towards the roster that the operator wants, one safe step at a time.
//!
//! Seats change in two records: a joint one, under which a quorum needs a majority of both the old
//! seats and the new, and once that is committed a final one. Giving a seat to a server's new disk
//! is such a change too, because the old disk may have made promises that the new one cannot keep.

use super::{Leader, broadcast};
use crate::{
    model::{MemberRole, Roster, ServerId},
    zab::{BATCH_BYTES, Body, DiskId, Membership, Seats, core::Core},
};

/// The roster that is wanted, and the first round of pings that went out after it was.
#[derive(Default)]
pub(super) struct Goal {
    roster: Roster,
    round: u64,
}

impl Leader {
    pub fn reconcile(&mut self, core: &mut Core, wanted: &Roster) {
        if self.goal.roster != *wanted {
            self.goal = Goal { roster: wanted.clone(), round: self.rounds.next() };
        }
        if !self.is_established() || self.handover.is_some() || !core.log.membership_is_committed() {
            return;
        }
        let next = self.next_membership(core, wanted);
        if next != *core.membership() && self.has_zxids_for(core, 1) {
            self.seal(core);
            broadcast::append(core, Body::Membership(Box::new(next)));
        }
    }

    fn next_membership(&self, core: &Core, wanted: &Roster) -> Membership {
        let current = core.membership();
        let mut next = Membership { outgoing: None, ..current.clone() };
        if current.outgoing.is_none() {
            let seats = self.next_seats(core, wanted);
            let joint = Membership { seats, outgoing: Some(current.seats.clone()), ..current.clone() };
            // A change that could not be committed would stop every write behind it.
            if joint.seats != current.seats && joint.is_quorum(|id| self.caught_up(core, id)) {
                next = joint;
            }
        }
        // Whoever still has a seat must stay reachable.
        let voters: Vec<_> = next.voters().collect();
        next.roster.retain(|id, _| voters.contains(id));
        next.roster.extend(wanted.clone());

        let rules_of = |&id: &ServerId| match core.peers.vote(id) {
            _ if id == core.id() => core.settings.rules,
            Some(vote) => vote.rules,
            None => current.rules,
        };
        next.rules = next.roster.keys().map(rules_of).min().unwrap_or_default().max(current.rules);
        next
    }

    fn next_seats(&self, core: &Core, wanted: &Roster) -> Seats {
        let current = &core.membership().seats;
        let participants = wanted.iter().filter(|(_, member)| member.role == MemberRole::Participant);
        let seat = |id| self.caught_up(core, id).map(Some).or_else(|| current.get(&id).copied());
        let seats: Seats = participants.clone().filter_map(|(&id, _)| Some((id, seat(id)?))).collect();
        if seats.len() > participants.count() / 2 {
            return seats;
        }
        // Too few of the newcomers are ready for anyone to leave yet.
        current.clone().into_iter().chain(seats).collect()
    }

    /// The disk of a server that has this epoch's first record and nearly all that is committed.
    /// It must have answered since the change was asked for: a disk that was lost before then, and
    /// not yet missed, could leave the new seats without a quorum for ever.
    fn caught_up(&self, core: &Core, id: ServerId) -> Option<DiskId> {
        if id == core.id() {
            return Some(core.disk);
        }
        let learner = self.learners.get(&id).filter(|learner| learner.answered >= self.goal.round)?;
        let (acked, committed) = (learner.acked()?, core.log.committed());
        let is_close =
            acked.epoch() == committed.epoch() && core.log.bytes_between(acked, committed) <= BATCH_BYTES;
        is_close.then_some(learner.disk)
    }
}
