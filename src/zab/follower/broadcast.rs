//! Broadcast on the follower: log proposals, ack what the disk has, deliver what is committed.

use super::{Follower, Phase};
use crate::{
    model::Zxid,
    zab::{Batch, Effect, Reason, Step, Upstream, core::Core},
};

impl Follower {
    pub(super) fn append(&mut self, core: &mut Core, batches: Vec<Batch>) -> Step {
        for batch in batches {
            if !matches!(self.phase, Phase::Streaming(_)) || batch.prev != core.log.last() {
                return Err(Reason::Gap { have: core.log.last(), got: batch.prev });
            }
            core.append(batch);
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, core: &mut Core, zxid: Zxid) {
        let Phase::Streaming(streaming) = &mut self.phase else { return };
        core.commit(zxid);
        if !streaming.serving && core.log.committed() >= zxid.max(Zxid::new(streaming.epoch, 0)) {
            streaming.serving = true;
            core.announce();
            core.effects.push(Effect::Serving { is_leader: false });
        }
    }

    pub(super) fn take_offer(&mut self, zxid: Zxid) {
        if let Phase::Streaming(streaming) = &mut self.phase {
            streaming.offered = zxid;
        }
    }

    pub(super) fn acknowledge(&mut self, core: &mut Core) {
        let Phase::Streaming(streaming) = &mut self.phase else { return };
        if streaming.synced.is_some_and(|task_id| !core.writer.is_done(task_id)) {
            return;
        }
        let durable = core.writer.durable();
        core.commit(streaming.offered.min(durable));
        if streaming.acked.replace(durable) != Some(durable) {
            self.send(core, Upstream::Ack(durable));
        }
    }
}
