//! Broadcast on the leader: number writes, stream them in batches, and commit by majority.

use std::time::Duration;

use bytes::Bytes;

use super::{Cursor, Leader, Phase, Stage};
use crate::{
    model::Zxid,
    zab::{BATCH_BYTES, Batch, Body, Downstream, Effect, Payloads, Reason, core::Core, log::Log},
};

/// While this many batches await their commit, further writes gather into one, which then shares its
/// syncs and messages. With two, the next is already at each disk when a sync ends.
const BATCHES_IN_FLIGHT: usize = 2;
/// Where commits are slow, as over a long distance, more batches overlap, at about this interval.
const GATHERING: Duration = Duration::from_millis(2);

/// The most that a learner is sent beyond its last ack, which bounds the queues on the way to it.
const WINDOW_BYTES: usize = 16 << 20;

/// Writes that have their zxids, and are not yet in the log.
#[derive(Default)]
pub(super) struct OpenBatch {
    parts: Vec<Bytes>,
    count: u32,
    bytes: usize,
}

impl Leader {
    pub fn propose(&mut self, core: &mut Core, payloads: Payloads) {
        if !self.is_established() || self.handover.is_some() || payloads.count == 0 {
            return;
        }
        if self.open.bytes + payloads.framed.len() > BATCH_BYTES {
            self.seal(core);
        }
        if !self.has_zxids_for(core, payloads.count) {
            return;
        }
        self.open.count += payloads.count;
        self.open.bytes += payloads.framed.len();
        self.open.parts.push(payloads.framed);
    }

    /// Whether the epoch has `count` more zxids. If not, this server starts on a new epoch.
    pub(super) fn has_zxids_for(&mut self, core: &Core, count: u32) -> bool {
        let has_room = self.last_assigned(core).checked_add(count).is_some();
        if !has_room {
            self.begin_handover(core, core.id(), Reason::CounterExhausted);
        }
        has_room
    }

    pub(super) fn last_assigned(&self, core: &Core) -> Zxid {
        Zxid(before_next(core).0 + u64::from(self.open.count))
    }

    pub(super) fn last_proposed(&self, core: &Core) -> Zxid {
        if self.open.count == 0 { core.log.last() } else { self.last_assigned(core) }
    }

    pub(super) fn seal_if_due(&mut self, core: &mut Core) {
        let has_room = core.log.after(core.log.committed()).len() < BATCHES_IN_FLIGHT;
        if has_room || core.now >= self.sealed_at + GATHERING || self.open.bytes >= BATCH_BYTES / 4 {
            self.seal(core);
        }
    }

    pub(super) fn seal(&mut self, core: &mut Core) {
        let OpenBatch { mut parts, count, .. } = std::mem::take(&mut self.open);
        let framed = match parts.len() {
            0 => return,
            1 => parts.swap_remove(0),
            _ => parts.concat().into(),
        };
        self.sealed_at = core.now;
        append(core, Body::Writes(Payloads { count, framed }));
    }

    pub(super) fn commit(&mut self, core: &mut Core) {
        let (Phase::Syncing(epoch) | Phase::Established(epoch)) = self.phase else { return };
        let holder = |id| match self.learners.get(&id) {
            _ if id == core.id() => Some((core.writer.durable(), core.disk)),
            Some(learner) => Some((learner.acked()?, learner.disk)),
            None => None,
        };
        let is_held_by_quorum = |&zxid: &Zxid| {
            core.membership()
                .is_quorum(|id| holder(id).filter(|&(acked, _)| acked >= zxid).map(|(_, disk)| disk))
        };
        // An inherited entry can be on a quorum of disks and still be cut by a later leader, until
        // that quorum also holds a record of this epoch.
        let acks = core.membership().voters().filter_map(holder).map(|(acked, _)| acked);
        let news = acks.filter(|&acked| acked > core.log.committed() && acked.epoch() == epoch);
        let Some(zxid) = news.filter(is_held_by_quorum).max() else { return };
        core.commit(zxid);
        if !self.is_established() {
            self.phase = Phase::Established(epoch);
            core.announce();
            core.effects.push(Effect::Serving { is_leader: true });
        }
    }

    pub(super) fn replicate(&mut self, core: &mut Core) {
        for (&id, learner) in &mut self.learners {
            while let Stage::Streaming(cursor) = &mut learner.stage
                && let Some(message) = cursor.next_message(&core.log)
            {
                learner.send(core, id, message);
            }
        }
    }
}

impl Cursor {
    fn next_message(&mut self, log: &Log) -> Option<Downstream> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        if self.unacked_bytes < WINDOW_BYTES {
            for batch in log.after(self.sent) {
                if bytes + batch.bytes() > BATCH_BYTES && !batches.is_empty() {
                    break;
                }
                bytes += batch.bytes();
                batches.push(batch.clone());
            }
        }
        let committed = log.committed();
        // A learner can apply only what it was sent, so a commit point beyond that is of no use to it yet.
        let is_news = self.told_committed.is_none_or(|told| told < committed.min(self.sent));
        if let Some(last) = batches.last() {
            (self.sent, self.told_committed) = (last.last(), self.told_committed.max(Some(committed)));
            self.unacked.push_back((self.sent, bytes));
            self.unacked_bytes += bytes;
            Some(Downstream::Proposal { batches, committed })
        } else if is_news {
            self.told_committed = Some(committed);
            Some(Downstream::Commit(committed))
        } else {
            None
        }
    }
}

/// Logs a batch under the next zxids, which the caller has made sure of.
pub(super) fn append(core: &mut Core, body: Body) {
    let first = before_next(core).checked_add(1).expect("the epoch has room");
    core.append(Batch { prev: core.log.last(), first, time_ms: core.wall_ms, body });
}

/// The zxid just before the next batch's first.
fn before_next(core: &Core) -> Zxid {
    let last = core.log.last();
    last.max(Zxid::new(last.epoch(), core.settings.first_counter - 1))
}
