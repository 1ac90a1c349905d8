//! The one invariant that holds even among several histories: no server destroys the last copy of a
//! committed write.
//!
//! A write counts once the server's disk says that it is committed. Until then, nothing can tell it
//! from a proposal that died with its leader.

use std::collections::BTreeSet;

use zabra::{
    internal::{snapshot::StorageTask, state::Record, zab::DiskTask},
    model::{Path, Zxid},
};

use super::Disk;

/// The nodes that a disk's next task puts at risk.
pub fn at_risk(disk: &Disk) -> BTreeSet<Path> {
    match disk.waiting.front() {
        Some((_, StorageTask::Install(_) | StorageTask::Log(DiskTask::Truncate(_)))) => {
            nodes(disk, disk.known_committed())
        }
        _ => BTreeSet::new(),
    }
}

/// Those of `wanted` that are on none of the disks.
pub fn lost<'a>(wanted: BTreeSet<Path>, disks: impl Iterator<Item = &'a Disk>) -> BTreeSet<Path> {
    disks.fold(wanted, |rest, disk| if rest.is_empty() { rest } else { &rest - &nodes(disk, disk.last()) })
}

fn nodes(disk: &Disk, through: Zxid) -> BTreeSet<Path> {
    let mut image = disk.snapshot.clone();
    for batch in disk.batches.iter().take_while(|batch| batch.last() <= through) {
        image.replay(batch, &mut Vec::new());
    }
    let path = |record| if let Record::Node(node) = record { Some(node.path) } else { None };
    image.state.records().filter_map(path).collect()
}
