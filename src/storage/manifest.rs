//! The manifest: the one record that says what is on this disk.
//!
//! Every change but an append takes effect by saving it. A file is complete and durable before the
//! manifest names it, and is removed only after the manifest has stopped naming it.
//!
//! There are two copies, overwritten in place, and the first is synced before the second is
//! touched. So a crash tears at most one, and outside a save either copy is enough.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

use serde::{Deserialize, Serialize};
use tracing::{error, warn};

use super::{
    Error,
    files::{self, OpenFile},
    layout::{Aside, Layout},
    spare,
};
use crate::{
    frame,
    model::{ClusterId, Epoch, Zxid},
    zab::DiskId,
};

/// The version of the directory's format. In every version, a manifest is a frame with this salt
/// whose body starts with that number, so that a newer format is never mistaken for damage.
const FORMAT: u32 = 2;
const SALT: u64 = u64::from_le_bytes(*b"manifest");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Pairs a data directory with its log directory. Unlike `disk`, it never changes.
    pub pairing: u64,
    /// Rises with each save.
    pub generation: u64,
    pub disk: DiskId,
    pub cluster: Option<ClusterId>,
    pub accepted: Epoch,
    pub committed: Zxid,
    /// One or two, oldest first.
    pub snapshots: Vec<SnapshotInfo>,
    /// The log from the oldest snapshot on. Only the last segment can have grown since.
    pub segments: Vec<SegmentInfo>,
    /// The directory to which the files of an abandoned history have yet to be moved.
    pub aside: Option<Aside>,
    /// These two are as in [`Recovered`](crate::zab::Recovered).
    pub history_seen: Zxid,
    pub is_restored: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SnapshotInfo {
    pub number: u64,
    pub zxid: Zxid,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SegmentInfo {
    pub number: u64,
    /// How many of its records are durable.
    pub records: u64,
    /// The highest zxid in those records, whether or not it was cut later.
    pub highest: Zxid,
    pub bytes: u64,
}

impl Manifest {
    /// The newer of the intact copies.
    pub fn load(layout: &Layout) -> Result<Manifest, Error> {
        let [a, b] = layout.manifests();
        let misplaced = |fault| {
            Error::Misplaced(format!(
                "{} and {} {fault}; check dataDir and dataLogDir",
                a.display(),
                b.display()
            ))
        };
        match (Manifest::read(&a), Manifest::read(&b)) {
            (Ok(a), Ok(b)) if a.pairing != b.pairing => Err(misplaced("belong to different servers")),
            // A crash leaves the copies at most one save apart. A running server may save between our reads.
            (Ok(a), Ok(b)) if layout.is_locked() && a.generation.abs_diff(b.generation) > 1 => {
                Err(misplaced("are from different times, so one is an old copy"))
            }
            (Ok(a), Ok(b)) => Ok(if a.generation >= b.generation { a } else { b }),
            (Ok(manifest), Err(damage @ Error::Damaged { .. }))
            | (Err(damage @ Error::Damaged { .. }), Ok(manifest)) => {
                warn!("{damage}; using the other copy");
                Ok(manifest)
            }
            (Err(Error::Damaged { path, cause }), Err(Error::Damaged { .. })) => {
                Err(Error::damaged(&path, format!("{cause}, and the other copy is no better")))
            }
            (Err(Error::Damaged { .. }), Err(error)) | (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    /// Reads one copy.
    pub fn read(path: &Path) -> Result<Manifest, Error> {
        Manifest::decode(path, &files::read_durable(path)?)
    }

    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Manifest, Error> {
        let (body, _) =
            frame::split(bytes, SALT).ok_or_else(|| Error::damaged(path, "it fails its checksum"))?;
        let undecodable = |cause| Error::damaged(path, cause);
        match postcard::take_from_bytes(body).map_err(undecodable)? {
            (FORMAT, rest) => postcard::from_bytes(rest).map_err(undecodable),
            // Format 1 ends before the last two fields, which are then zero.
            (1, rest) => postcard::from_bytes(&[rest, &[0, 0]].concat()).map_err(undecodable),
            (found, _) => Err(Error::UnknownFormat { path: path.into(), found, newest: FORMAT }),
        }
    }

    /// The numbers of the snapshots and segments that it names.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        let snapshots = self.snapshots.iter().map(|snapshot| snapshot.number);
        snapshots.chain(self.segments.iter().map(|segment| segment.number))
    }

    /// The commit mark, or a snapshot's zxid if that is higher.
    pub fn committed_through(&self) -> Zxid {
        self.snapshots.iter().map(|snapshot| snapshot.zxid).fold(self.committed, Zxid::max)
    }

    /// How many of the leading segments hold nothing after `zxid`. The last is never one of them.
    pub fn segments_behind(&self, zxid: Zxid) -> usize {
        let sealed = &self.segments[..self.segments.len().saturating_sub(1)];
        sealed.iter().take_while(|segment| segment.highest <= zxid).count()
    }

    /// Stops naming all but the newest `count` snapshots, and the log that those do not need.
    pub fn keep_snapshots(&mut self, count: usize) {
        self.snapshots.drain(..self.snapshots.len().saturating_sub(count));
        self.segments.drain(..self.segments_behind(self.snapshots[0].zxid));
    }

    /// Records how far the last segment has grown.
    pub fn note_growth(&mut self, segment: SegmentInfo) {
        *self.segments.last_mut().expect("an open log has a segment") = segment;
    }

    pub fn paths(&self, layout: &Layout) -> Vec<PathBuf> {
        let snapshots = self.snapshots.iter().map(|snapshot| layout.snapshot(snapshot.number));
        snapshots.chain(self.segments.iter().map(|segment| layout.segment(segment.number))).collect()
    }
}

/// The directories and their live manifest, shared by the log's thread and the snapshot's.
pub struct Catalog {
    pub layout: Layout,
    inner: Mutex<Inner>,
}

struct Inner {
    manifest: Manifest,
    /// In the order in which they are written.
    copies: [OpenFile; 2],
    /// The highest number given to a snapshot or segment.
    last_number: u64,
    /// After a failed save, we cannot know what either copy holds.
    failed: bool,
}

impl Catalog {
    /// Takes charge of the directories, with `manifest` to be saved at the first update.
    pub fn new(layout: Layout, manifest: Manifest) -> Result<Catalog, Error> {
        let copies = open_copies(&layout)?;
        let on_disk = layout.history()?.into_iter().map(|(number, _)| number);
        let last_number = on_disk.chain(manifest.numbers()).max().unwrap_or(0);
        Ok(Catalog { layout, inner: Mutex::new(Inner { manifest, copies, last_number, failed: false }) })
    }

    pub fn view<T>(&self, look: impl FnOnce(&Manifest) -> T) -> T {
        look(&self.lock().manifest)
    }

    /// Whether this is a live snapshot or segment.
    pub fn names(&self, path: &Path) -> bool {
        self.view(|manifest| manifest.paths(&self.layout).iter().any(|named| named == path))
    }

    /// Saves the manifest again if either copy has been harmed.
    pub fn mend(&self) -> Result<(), Error> {
        self.layout.check_in_place()?;
        let mut inner = self.lock();
        let damage = self.layout.manifests().iter().find_map(|path| Manifest::read(path).err());
        let Some(damage @ Error::Damaged { .. }) = damage else { return Ok(()) };
        error!("{damage}; writing it again; check the disk");
        inner.copies = open_copies(&self.layout)?;
        drop(inner);
        self.update(|_| {})
    }

    /// A number for a new snapshot or segment.
    pub fn next_number(&self) -> Result<u64, Error> {
        self.layout.check_in_place()?;
        let mut inner = self.lock();
        inner.last_number += 1;
        Ok(inner.last_number)
    }

    /// Changes the manifest, atomically and durably.
    pub fn update(&self, change: impl FnOnce(&mut Manifest)) -> Result<(), Error> {
        self.layout.check_in_place()?;
        let mut inner = self.lock();
        if std::mem::replace(&mut inner.failed, true) {
            return Err(Error::Stopped);
        }
        change(&mut inner.manifest);
        inner.manifest.generation += 1;
        let mut encoder = frame::Encoder::default();
        let bytes = encoder.push(&FORMAT).push(&inner.manifest).finish(SALT);
        for copy in &inner.copies {
            copy.write_at(0, bytes)?;
            copy.sync()?;
        }
        inner.failed = false;
        Ok(())
    }

    /// Changes the manifest, then removes the files that it no longer names.
    pub fn update_and_purge(&self, change: impl FnOnce(&mut Manifest)) -> Result<(), Error> {
        let mut dropped = Vec::new();
        self.update(|manifest| {
            dropped = manifest.paths(&self.layout);
            change(manifest);
            let kept = manifest.paths(&self.layout);
            dropped.retain(|path| !kept.contains(path));
        })?;
        dropped.iter().try_for_each(|path| spare::keep(&self.layout, path).and_then(|()| files::remove(path)))
    }

    /// The snapshots and segments on the disk that the manifest does not name.
    pub fn strays(&self) -> Result<Vec<PathBuf>, Error> {
        let named = self.view(|manifest| manifest.paths(&self.layout));
        let on_disk = self.layout.history()?.into_iter().map(|(_, path)| path);
        Ok(on_disk.filter(|path| !named.contains(path)).collect())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().expect("no thread panics while it saves the manifest")
    }
}

/// If only one copy is up to date, it must outlive a crash in the next save, so it comes second.
fn open_copies(layout: &Layout) -> Result<[OpenFile; 2], Error> {
    let mut paths = layout.manifests();
    paths.sort_by_cached_key(|path| Manifest::read(path).ok().map(|copy| copy.generation));
    let [first, second] = paths;
    let copies = [OpenFile::open(first)?, OpenFile::open(second)?];
    layout.directories().try_for_each(files::sync_dir)?;
    Ok(copies)
}
