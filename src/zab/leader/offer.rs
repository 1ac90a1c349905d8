//! Lets a follower commit without waiting to be told, which halves the hops of a write that it forwards.
//!
//! Where the leader and one follower are a quorum, whatever is on both of their disks is committed. So
//! the leader *offers* its own ack to a follower that waits for a write. That follower may then have
//! committed more than the leader has, and says how much with each question and each pong.

use super::Leader;
use crate::{
    model::{ServerId, Zxid},
    zab::{Downstream, StreamId, core::Core},
};

/// The latest offer on a stream. It is kept until the leader has committed it, even if the stream ends.
pub(super) struct Offer {
    pub to: (ServerId, StreamId),
    pub zxid: Zxid,
}

impl Leader {
    /// Call it whenever the leader would commit.
    pub(super) fn offer(&mut self, core: &mut Core) {
        let (committed, zxid) = (core.log.committed(), core.writer.durable());
        for (&id, learner) in &mut self.learners {
            let to = (id, learner.stream);
            let offered = self.offers.iter().find(|offer| offer.to == to).map_or(Zxid::ZERO, |it| it.zxid);
            learner.note_offer_taken(offered);
            // So that no offer spans a change of the voters.
            if core.log.membership_is_committed()
                && committed.max(offered) < zxid.min(learner.forwarded)
                && core.is_quorum_with(|other| (other == id).then_some(learner.disk))
            {
                self.offers.retain(|offer| offer.to != to);
                self.offers.push(Offer { to, zxid });
                learner.send(core, id, Downstream::Offer(zxid));
            }
        }
        self.offers.retain(|offer| offer.zxid > committed);
    }

    /// Whether a follower that is gone may have committed more than this server has. No question can be answered
    /// meanwhile, so if that lasts the leader must step down, or it would expire the sessions of live clients.
    pub(super) fn has_lost_an_offer(&self, core: &Core) -> bool {
        self.offers
            .iter()
            .any(|&Offer { to: (id, stream), zxid }| zxid > core.log.committed() && !self.is_on(id, stream))
    }

    /// Commits as much of a follower's offer as that follower says it has committed.
    pub(super) fn catch_up_with(&mut self, core: &mut Core, from: (ServerId, StreamId), committed: Zxid) {
        if let Some(offer) = self.offers.iter().find(|offer| offer.to == from) {
            core.commit(committed.min(offer.zxid));
        }
    }
}
