//! The manifest: the one record that says what is on this disk.
//!
//! Every change to the set of files takes effect by saving it. A file is complete and durable before the
//! manifest names it, and is removed only after the manifest has stopped naming it.
//!
//! There are two copies, overwritten in place, and the first is synced before the second is
//! touched. So a crash tears at most one, and outside a save either copy is enough.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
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
    /// The log from the oldest snapshot on. Only the last segment, and `next_segment`, can have grown since.
    pub segments: Vec<SegmentInfo>,
    /// The directory to which the files of an abandoned history have yet to be moved.
    pub aside: Option<Aside>,
    /// These two are as in [`Recovered`](crate::zab::Recovered).
    pub history_seen: Zxid,
    pub is_restored: bool,
    /// An empty segment that the log may move on to with no further save.
    pub next_segment: Option<u64>,
    /// The number of a leader's snapshot that is being saved. Until it is in `snapshots`, its file is litter.
    pub incoming: Option<u64>,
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
            // Format 1 ends before the last four fields, which are then zero.
            (1, rest) => postcard::from_bytes(&[rest, &[0; 4]].concat()).map_err(undecodable),
            (found, _) => Err(Error::UnknownFormat { path: path.into(), found, newest: FORMAT }),
        }
    }

    /// The numbers of the snapshots and segments that it names.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        let snapshots = self.snapshots.iter().map(|snapshot| snapshot.number);
        snapshots.chain(self.segment_numbers())
    }

    fn segment_numbers(&self) -> impl Iterator<Item = u64> {
        self.segments.iter().map(|segment| segment.number).chain(self.next_segment)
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

    /// Makes the next segment, if there is one, the last.
    pub fn roll(&mut self) {
        self.segments
            .extend(self.next_segment.take().map(|number| SegmentInfo { number, ..Default::default() }));
    }

    pub fn paths(&self, layout: &Layout) -> Vec<PathBuf> {
        let snapshots = self.snapshots.iter().map(|snapshot| layout.snapshot(snapshot.number));
        snapshots.chain(self.segment_numbers().map(|number| layout.segment(number))).collect()
    }
}

/// The directories and their live manifest, shared by the log's thread and those in the background.
pub struct Catalog {
    pub layout: Layout,
    /// Never held while the disk is waited for, so a save in the background does not hold up the log.
    live: Mutex<Live>,
    /// Held for the whole of a save.
    copies: Mutex<Copies>,
    /// The highest number given to a snapshot or segment.
    last_number: AtomicU64,
}

struct Live {
    manifest: Manifest,
    has_unsaved_notes: bool,
}

struct Copies {
    /// In the order in which they are written.
    files: [OpenFile; 2],
    /// After a failed save, we cannot know what either copy holds.
    failed: bool,
}

impl Catalog {
    /// Takes charge of the directories, with `manifest` to be saved at the first update.
    pub fn new(layout: Layout, manifest: Manifest) -> Result<Catalog, Error> {
        let copies = Mutex::new(Copies { files: open_copies(&layout)?, failed: false });
        let on_disk = layout.history()?.into_iter().map(|(number, _)| number);
        let last_number = on_disk.chain(manifest.numbers()).max().unwrap_or(0).into();
        Ok(Catalog {
            layout,
            live: Mutex::new(Live { manifest, has_unsaved_notes: false }),
            copies,
            last_number,
        })
    }

    pub fn view<T>(&self, look: impl FnOnce(&Manifest) -> T) -> T {
        look(&self.live.lock().manifest)
    }

    /// Records what the log has already made durable. It goes along with the next save.
    pub fn note(&self, change: impl FnOnce(&mut Manifest)) {
        let mut live = self.live.lock();
        change(&mut live.manifest);
        live.has_unsaved_notes = true;
    }

    pub fn has_unsaved_notes(&self) -> bool {
        self.live.lock().has_unsaved_notes
    }

    pub fn save_notes(&self) -> Result<(), Error> {
        if self.has_unsaved_notes() { self.update(|_| {}) } else { Ok(()) }
    }

    /// Whether this is a live snapshot or segment.
    pub fn names(&self, path: &Path) -> bool {
        self.view(|manifest| manifest.paths(&self.layout).iter().any(|named| named == path))
    }

    /// Saves the manifest again if either copy has been harmed.
    pub fn mend(&self) -> Result<(), Error> {
        self.layout.check_in_place()?;
        let mut copies = self.copies.lock();
        let damage = self.layout.manifests().iter().find_map(|path| Manifest::read(path).err());
        let Some(damage @ Error::Damaged { .. }) = damage else { return Ok(()) };
        error!("{damage}; writing it again; check the disk");
        copies.files = open_copies(&self.layout)?;
        drop(copies);
        self.update(|_| {})
    }

    /// A number for a new snapshot or segment.
    pub fn next_number(&self) -> Result<u64, Error> {
        self.layout.check_in_place()?;
        Ok(self.last_number.fetch_add(1, Relaxed) + 1)
    }

    /// Changes the manifest, atomically and durably.
    pub fn update(&self, change: impl FnOnce(&mut Manifest)) -> Result<(), Error> {
        self.layout.check_in_place()?;
        let mut copies = self.copies.lock();
        if std::mem::replace(&mut copies.failed, true) {
            return Err(Error::Stopped);
        }
        let (mut live, mut encoder) = (self.live.lock(), frame::Encoder::default());
        change(&mut live.manifest);
        live.manifest.generation += 1;
        live.has_unsaved_notes = false;
        let bytes = encoder.push(&FORMAT).push(&live.manifest).finish(SALT);
        drop(live);
        for copy in &copies.files {
            copy.write_at(0, bytes)?;
            copy.sync()?;
        }
        copies.failed = false;
        Ok(())
    }

    /// Changes the manifest, then removes the files that it no longer names. A server that is down to one
    /// snapshot may need the room, so it keeps no spare.
    pub fn update_and_purge(&self, change: impl FnOnce(&mut Manifest)) -> Result<(), Error> {
        let mut dropped = Vec::new();
        self.update(|manifest| {
            dropped = manifest.paths(&self.layout);
            change(manifest);
            let kept = manifest.paths(&self.layout);
            dropped.retain(|path| !kept.contains(path));
        })?;
        if self.view(|manifest| manifest.snapshots.len() > 1) {
            dropped.iter().try_for_each(|path| spare::keep(&self.layout, path))?;
        }
        dropped.iter().try_for_each(|path| files::remove(path))
    }

    /// Removes the spares, and all that the newest snapshot makes unnecessary. It needs no room on the disk.
    pub fn free_room(&self) -> Result<(), Error> {
        let has_surplus =
            |it: &Manifest| it.snapshots.len() > 1 || it.segments_behind(it.snapshots[0].zxid) > 0;
        if self.view(has_surplus) {
            self.update_and_purge(|manifest| manifest.keep_snapshots(1))?;
        }
        spare::discard(&self.layout)
    }

    /// The snapshots and segments on the disk that the manifest does not name.
    pub fn strays(&self) -> Result<Vec<PathBuf>, Error> {
        let named = self.view(|manifest| manifest.paths(&self.layout));
        let on_disk = self.layout.history()?.into_iter().map(|(_, path)| path);
        Ok(on_disk.filter(|path| !named.contains(path)).collect())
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
