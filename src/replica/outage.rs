//! Life without a leader. An election is waited out. A longer outage is owned up to, so that
//! clients try elsewhere.

use super::Replica;
use crate::model::Error;

impl Replica {
    pub(super) fn has_no_quorum(&self) -> bool {
        self.stalled_since
            .is_some_and(|since| self.zab.listening_time() >= since + self.settings.quorum_patience)
    }

    pub(super) fn fail_if_stalled(&mut self) {
        if !self.has_no_quorum() {
            return;
        }
        let mut affected = self.barriers.abandon();
        affected.extend(self.leases.connections());
        affected.extend(self.watches.streaming_connections());
        let abandoned = self.outbox.abandon();
        for (id, error) in &abandoned {
            self.fail_first_write(*id, error.clone());
        }
        // A write that is on its way here must not overtake one that its client is about to repeat.
        abandoned.into_iter().for_each(|(id, _)| self.disconnect(id, Error::NoQuorum));
        affected.sort();
        affected.dedup();
        for id in affected {
            self.fail_waiting_reads(id);
            if self.connections.get(id).is_some_and(|it| it.session.is_some() || it.is_streaming()) {
                self.disconnect(id, Error::NoQuorum);
            }
        }
    }
}
