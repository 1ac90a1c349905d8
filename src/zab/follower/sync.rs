//! Sync on the follower: one step makes its log a prefix of the leader's. The rest of the leader's
//! history then arrives as ordinary proposals, so a sync can be abandoned at any point.

use super::{Follower, Phase, Streaming};
use crate::{
    model::Zxid,
    zab::{Base, TaskId, core::Core},
};

impl Follower {
    pub fn awaits_sync(&self) -> bool {
        matches!(self.phase, Phase::Promised { .. })
    }

    /// DIFF and TRUNC.
    pub(super) fn keep_through(&mut self, core: &mut Core, keep: Zxid) {
        let Phase::Promised { epoch } = self.phase else { return };
        if keep != core.log.last() {
            core.truncate(keep);
        }
        self.phase = Phase::Streaming(Streaming::new(epoch, None));
    }

    /// SNAP.
    pub fn install(&mut self, core: &mut Core, base: Base) -> Option<TaskId> {
        let Phase::Promised { epoch } = self.phase else { return None };
        let synced = Some(core.install(base));
        self.phase = Phase::Streaming(Streaming::new(epoch, synced));
        synced
    }
}
