//! Sync on the leader: open the epoch with a log record, and give each learner a cursor.
//!
//! ZAB's NEWLEADER is the record `(epoch, 0)`. It follows the inherited history in the log, so a
//! server that has it has all of that history, and its ack is an ordinary ack.

use std::collections::VecDeque;

use super::{Cursor, Leader, Learner, Phase, Stage};
use crate::{
    model::{Epoch, Zxid},
    zab::{Batch, Body, Downstream, Effect, core::Core},
};

impl Leader {
    pub(super) fn open_epoch(&mut self, core: &mut Core, epoch: Epoch) {
        let mut membership = core.membership().clone();
        if core.log.membership().is_none() {
            membership.founded_on = core.log.last();
        }
        let (prev, first, time_ms) = (core.log.last(), Zxid::new(epoch, 0), core.wall_ms);
        core.append(Batch { prev, first, time_ms, body: Body::Membership(Box::new(membership)) });
        self.phase = Phase::Syncing(epoch);
    }

    pub(super) fn sync_learners(&mut self, core: &mut Core) {
        let (Phase::Syncing(epoch) | Phase::Established(epoch)) = self.phase else { return };
        if !self.learners.values().any(|learner| matches!(learner.stage, Stage::Promised(_))) {
            return;
        }
        // A damaged server sets its files aside once it is synced, so a learner that has no seat
        // waits until a quorum that does not need it is known to have the history.
        let is_proven = self.is_established() && self.has_quorum(core, |_, learner| learner.has_promised());
        for (&id, learner) in &mut self.learners {
            let Stage::Promised(history) = &learner.stage else { continue };
            let is_due = is_proven || core.membership().is_voter(id, learner.disk);
            // Our new epoch may be what makes the fork. The learner's next vote will be refused.
            if !is_due || core.log.forks_from(history, epoch) {
                continue;
            }
            let last = history.last;
            // Compare whole logs, and not only their committed parts, so that a learner never has to
            // truncate an entry that it shares with us.
            if let Some(keep) = core.log.common_point(history) {
                let plan = if keep == last { "DIFF" } else { "TRUNC" };
                tracing::info!("syncing server {id}, whose log ends at {last}, by {plan} from {keep}");
                learner.stage = Stage::Streaming(Cursor::at(keep));
                learner.send(core, id, Downstream::Sync { keep });
            } else {
                let zxid = core.log.committed();
                tracing::info!("syncing server {id}, whose log ends at {last}, by SNAP at {zxid}");
                learner.stage = Stage::Loading(zxid);
                core.effects.push(Effect::SendSnapshot { to: id, stream: learner.stream });
            }
        }
    }
}

impl Learner {
    pub(super) fn acknowledge(&mut self, zxid: Zxid) {
        match &mut self.stage {
            Stage::Loading(snapshot) if *snapshot == zxid => self.stage = Stage::Streaming(Cursor::at(zxid)),
            Stage::Streaming(cursor) => {
                assert!(zxid <= cursor.sent, "an ack of {zxid}, which was never sent");
                cursor.acked = cursor.acked.max(zxid);
                while let Some((_, bytes)) = cursor.unacked.pop_front_if(|(end, _)| *end <= zxid) {
                    cursor.unacked_bytes -= bytes;
                }
            }
            _ => {}
        }
    }

    /// What it has acked of an offer it commits by itself, and needs no `Commit` for.
    pub(super) fn note_offer_taken(&mut self, offered: Zxid) {
        if let Stage::Streaming(Cursor { told_committed: Some(told), acked, .. }) = &mut self.stage {
            *told = offered.min(*acked).max(*told);
        }
    }
}

impl Cursor {
    /// For a learner that has said it holds the log through `zxid` on disk.
    fn at(zxid: Zxid) -> Cursor {
        Cursor { sent: zxid, acked: zxid, told_committed: None, unacked: VecDeque::new(), unacked_bytes: 0 }
    }
}
