//! A disk that does its tasks in order, and loses those that are not done when the power goes.

use std::collections::VecDeque;

use fastrand::Rng;
use zabra::{
    model::{ClusterId, Epoch, Zxid},
    replica::{Image, StorageTask},
    state::State,
    zab::{Batch, DiskId, DiskTask, Recovered, Ticket},
};

pub struct Disk {
    pub id: DiskId,
    pub cluster: Option<ClusterId>,
    pub accepted: Epoch,
    pub snapshot: Image,
    pub batches: Vec<Batch>,
    pub committed: Zxid,
    pub waiting: VecDeque<(Option<Ticket>, StorageTask)>,
}

impl Disk {
    pub fn empty(rng: &mut Rng) -> Disk {
        Disk {
            id: DiskId(rng.u64(..)),
            cluster: None,
            accepted: Epoch(0),
            snapshot: Image::default(),
            batches: Vec::new(),
            committed: Zxid::ZERO,
            waiting: VecDeque::new(),
        }
    }

    pub fn last(&self) -> Zxid {
        self.batches.last().map_or(self.snapshot.base.zxid, Batch::last)
    }

    /// Whether it holds a committed batch.
    pub fn holds(&self, zxid: Zxid) -> bool {
        zxid <= self.snapshot.base.zxid || self.batches.binary_search_by_key(&zxid, Batch::last).is_ok()
    }

    pub fn recover(&self) -> (Recovered, State) {
        let recovered = Recovered {
            disk: self.id,
            cluster: self.cluster,
            accepted: self.accepted,
            base: self.snapshot.base.clone(),
            batches: self.batches.clone(),
            committed: self.committed.max(self.snapshot.base.zxid),
        };
        (recovered, self.snapshot.state.clone())
    }

    /// Does the next task, holding the protocol to the contract of each.
    pub fn perform_next(&mut self) -> Option<Ticket> {
        let (ticket, task) = self.waiting.pop_front()?;
        match task {
            StorageTask::Log(DiskTask::Promise(epoch)) => {
                assert!(epoch >= self.accepted, "a promise fell");
                self.accepted = epoch;
            }
            StorageTask::Log(DiskTask::Bind(cluster)) => {
                assert_eq!(self.cluster.replace(cluster), None, "a server was bound twice");
            }
            StorageTask::Log(DiskTask::Append(batch)) => {
                assert_eq!(batch.prev, self.last(), "a gap in the log");
                assert!(batch.first.epoch() <= self.accepted, "a record came before its epoch's promise");
                self.batches.push(batch);
            }
            StorageTask::Log(DiskTask::Truncate(keep)) => {
                assert!(keep >= self.committed, "a cut below the commit mark");
                self.batches.retain(|batch| batch.last() <= keep);
                assert_eq!(self.last(), keep, "a cut that is not at the end of a batch");
            }
            StorageTask::Log(DiskTask::MarkCommitted(zxid)) => {
                assert!(self.holds(zxid), "a commit mark beyond the log");
                self.committed = zxid;
            }
            StorageTask::Snapshot(image) | StorageTask::Compact(image) => {
                assert!(self.holds(image.base.zxid), "a snapshot beyond the log");
                self.batches.retain(|batch| batch.last() > image.base.zxid);
                self.snapshot = image;
            }
            StorageTask::Install(image) => {
                self.batches.clear();
                self.committed = image.base.zxid;
                self.snapshot = image;
            }
        }
        ticket
    }
}
