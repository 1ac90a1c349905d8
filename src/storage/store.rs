//! The disk of a running server, which does its tasks in order.
//!
//! A write waits for one sync. All other syncs are left to the [`Housekeeper`] and the [`Checkpointer`].

use std::sync::Arc;

use super::{
    ballast::Ballast,
    checkpoint::{self, Checkpointer},
    error::Error,
    housekeeper::Housekeeper,
    layout::Settings,
    log::{
        Entry, SegmentWriter,
        tip::{Note, Tip},
    },
    manifest::{Catalog, Manifest},
    provisional,
    retained::LogReader,
    scrub::Scrubber,
};
use crate::{
    model::{Epoch, Zxid},
    snapshot::{Image, StorageTask},
    zab::{Batch, DiskTask},
};

/// A group commit ends with the batch that takes it past this size, which bounds its buffer.
pub const GROUP_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The size of the snapshots.
    pub data_bytes: u64,
    pub log_bytes: u64,
    /// What is left on the fuller of the two directories' file systems.
    pub free_bytes: u64,
    /// What there is for the next snapshot, counting what has been written of it.
    pub snapshot_room_bytes: u64,
}

/// An open, locked data directory.
pub struct Storage {
    checkpointer: Checkpointer,
    housekeeper: Housekeeper,
    scrubber: Scrubber,
    segment: SegmentWriter,
    segment_bytes: u64,
    tip: Tip,
    /// What the tip was last given.
    note: Note,
    ballast: Ballast,
    /// The entries of the next group commit, and roughly their size.
    group: Vec<Entry>,
    group_bytes: usize,
    /// The end of the log, the accepted epoch and the commit point, counting `group`.
    end: Zxid,
    accepted: Epoch,
    committed: Zxid,
    failed: bool,
    /// Last, so that the lock is the last thing to go.
    catalog: Arc<Catalog>,
}

impl Storage {
    /// Goes on from `end`, in a segment that the manifest names.
    pub(super) fn new(
        catalog: Catalog,
        segment: SegmentWriter,
        end: Zxid,
        settings: &Settings,
    ) -> Result<Storage, Error> {
        let mut ballast = Ballast::released(&catalog.layout, settings.ballast_bytes)?;
        ballast.adjust(&catalog.layout, 0)?;
        Ok(Storage {
            ballast,
            checkpointer: Checkpointer::default(),
            housekeeper: Housekeeper::new(),
            note: Note { segment: segment.info().number, ..Note::default() },
            scrubber: Scrubber::default(),
            segment,
            segment_bytes: settings.segment_bytes,
            tip: Tip::open(&catalog.layout, catalog.view(|manifest| manifest.disk))?,
            group: Vec::new(),
            group_bytes: 0,
            end,
            accepted: catalog.view(|manifest| manifest.accepted),
            committed: Zxid::ZERO,
            failed: false,
            catalog: Arc::new(catalog),
        })
    }

    /// Does the tasks in order, and returns when all are durable. Consecutive appends, cuts and
    /// promises share one sync.
    ///
    /// After a failed sync nobody knows what the disk holds, so one error fails every later call.
    ///
    /// # Panics
    ///
    /// If a task breaks the rules of [`DiskTask`]. Nothing of that task is written.
    pub fn perform(&mut self, tasks: Vec<StorageTask>) -> Result<(), Error> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(Error::Stopped);
        }
        self.checkpointer.poll()?;
        let next = self.housekeeper.poll()?;
        self.move_to(next);
        if self.scrubber.poll()? {
            // The damage may be in the segment being written, which could never be purged.
            self.housekeeper.roll();
        }
        let log_bytes: u64 = tasks.iter().map(StorageTask::log_bytes).sum();
        let sled_bytes = self.segment.database.waiting_bytes() + self.housekeeper.waiting_bytes();
        self.ballast.adjust(&self.catalog.layout, sled_bytes + log_bytes)?;
        let mut images = Vec::new();
        for task in tasks {
            self.take(task, &mut images)?;
        }
        self.commit_group()?;
        images.into_iter().try_for_each(|task| self.take_image(task))?;
        self.housekeeper.start(&self.catalog, &self.segment.database)?;
        self.failed = false;
        Ok(())
    }

    pub fn reader(&self) -> LogReader {
        LogReader(Arc::downgrade(&self.catalog))
    }

    /// Makes a provisional history this server's own.
    pub fn confirm(&self) -> Result<(), Error> {
        provisional::unmark(&self.catalog.layout)
    }

    pub fn usage(&self) -> Usage {
        let data_free_bytes = self.catalog.layout.data_free_bytes();
        let free_bytes = data_free_bytes.min(self.catalog.layout.log_free_bytes());
        let snapshot_room_bytes = data_free_bytes + self.checkpointer.bytes_in_progress();
        self.catalog.view(|manifest| {
            let sealed = manifest.segments.iter().rev().skip(1).map(|segment| segment.bytes);
            Usage {
                data_bytes: manifest.snapshots.iter().map(|snapshot| snapshot.bytes).sum(),
                log_bytes: sealed.sum::<u64>() + self.segment.info().bytes,
                free_bytes,
                snapshot_room_bytes,
            }
        })
    }

    /// How many snapshots have been saved in the background since the directory was opened.
    pub fn snapshots_written(&self) -> u64 {
        self.checkpointer.written()
    }

    /// Waits for all the work in the background but a scrub, and saves the manifest.
    #[cfg(feature = "testing")]
    pub fn settle(&mut self) -> Result<(), Error> {
        let mut settle = || {
            self.checkpointer.wait()?;
            while self.housekeeper.is_rolling() {
                self.housekeeper.start(&self.catalog, &self.segment.database)?;
                let next = self.housekeeper.wait()?;
                self.move_to(next);
            }
            self.housekeeper.start(&self.catalog, &self.segment.database)?;
            self.housekeeper.wait()?;
            self.save()
        };
        settle().inspect_err(|_| self.failed = true)
    }

    /// Leaves the tasks that only start or end work in the background in `images`, so that they split no group.
    fn take(&mut self, task: StorageTask, images: &mut Vec<StorageTask>) -> Result<(), Error> {
        let needs_log = matches!(
            task,
            StorageTask::Log(DiskTask::Bind(_) | DiskTask::Witness(_)) | StorageTask::Install(_)
        );
        if needs_log || self.group_bytes >= GROUP_BYTES {
            self.commit_group()?;
        }
        match task {
            StorageTask::Log(DiskTask::Append(batch)) => self.append(batch),
            StorageTask::Log(DiskTask::Truncate(zxid)) => self.cut(zxid),
            StorageTask::Log(DiskTask::Promise(epoch)) => self.promise(epoch),
            StorageTask::Log(DiskTask::Bind(cluster)) => {
                self.catalog.update(|manifest| manifest.cluster = Some(cluster))?
            }
            StorageTask::Log(DiskTask::Witness(zxid)) => {
                self.catalog.update(|manifest| manifest.history_seen = zxid)?
            }
            StorageTask::NoteCommitted(zxid) => {
                assert!(zxid <= self.end, "the commit point {zxid} is past the log's end, {}", self.end);
                self.committed = zxid;
            }
            StorageTask::Install(image) => {
                images.clear();
                self.install(&image)?
            }
            task => images.push(task),
        }
        Ok(())
    }

    fn take_image(&mut self, task: StorageTask) -> Result<(), Error> {
        match task {
            StorageTask::Scrub(image) if !self.scrubber.wants_repair(&self.catalog) => {
                self.scrubber.start(&self.catalog, image.state)
            }
            StorageTask::Scrub(_) if self.housekeeper.is_rolling() => Ok(()),
            StorageTask::Scrub(image) => self.checkpointer.start(&self.catalog, *image, 1),
            StorageTask::Snapshot(image) => self.start_snapshot(*image, 2),
            StorageTask::Compact(image) => self.compact(*image),
            StorageTask::AbandonSnapshot => self.checkpointer.cancel(),
            StorageTask::Log(_) | StorageTask::NoteCommitted(_) | StorageTask::Install(_) => {
                unreachable!("these are done in their turn")
            }
        }
    }

    fn append(&mut self, batch: Batch) {
        assert_eq!(batch.prev, self.end, "the batch at {} does not follow the log's end", batch.first);
        self.end = batch.last();
        self.group_bytes += batch.bytes();
        self.group.push(Entry::Append(batch));
    }

    fn cut(&mut self, zxid: Zxid) {
        let floor = self.catalog.view(Manifest::committed_through).max(self.committed);
        assert!(floor <= zxid, "a cut at {zxid} would remove what is committed, through {floor}");
        if zxid < self.end {
            self.end = zxid;
            self.group.push(Entry::Cut(zxid));
        }
    }

    fn promise(&mut self, epoch: Epoch) {
        let accepted = std::mem::replace(&mut self.accepted, epoch);
        assert!(epoch >= accepted, "a promise of epoch {epoch} would take back that of {accepted}");
        self.group.extend((epoch > accepted).then_some(Entry::Promise(epoch)));
    }

    fn start_snapshot(&mut self, image: Image, kept: usize) -> Result<(), Error> {
        let zxid = image.base.zxid;
        assert!(zxid <= self.end, "a snapshot at {zxid} is past the log's end, {}", self.end);
        let is_new = self.catalog.view(|manifest| manifest.snapshots.iter().all(|old| old.zxid < zxid));
        if is_new { self.checkpointer.start(&self.catalog, image, kept) } else { Ok(()) }
    }

    fn compact(&mut self, image: Image) -> Result<(), Error> {
        if self.checkpointer.is_saving() {
            return Ok(());
        }
        // This needs no disk space, and may free the space that the next steps need.
        self.housekeeper.free_room();
        if !self.checkpointer.can_afford(&self.catalog.layout, &image) {
            return Ok(());
        }
        // The segment being written cannot be purged.
        if self.segment.info().records > 0 {
            self.housekeeper.roll();
        }
        self.start_snapshot(image, 1)
    }

    fn install(&mut self, image: &Image) -> Result<(), Error> {
        // A snapshot of the old history must not enter the manifest after this one.
        self.checkpointer.cancel()?;
        std::mem::replace(&mut self.housekeeper, Housekeeper::new()).wait()?;
        // A server that has fallen this far behind may have done so for lack of room.
        self.catalog.free_room()?;
        let number = self.catalog.next_number()?;
        self.catalog.update(|manifest| manifest.incoming = Some(number))?;
        let snapshot = checkpoint::save(&self.catalog.layout, number, image)?;
        self.segment = SegmentWriter::create(&self.catalog)?;
        (self.end, self.committed) = (image.base.zxid, Zxid::ZERO);
        self.note = Note { segment: self.segment.info().number, ..Note::default() };
        self.catalog.update_and_purge(|manifest| {
            manifest.snapshots = vec![snapshot];
            manifest.segments = vec![self.segment.info()];
            (manifest.next_segment, manifest.incoming) = (None, None);
            manifest.committed = snapshot.zxid;
        })
    }

    fn commit_group(&mut self) -> Result<(), Error> {
        if !self.group.is_empty() {
            self.group_bytes = 0;
            self.segment.commit(std::mem::take(&mut self.group))?;
            if self.segment.is_full(self.segment_bytes) {
                self.housekeeper.roll();
            }
        }
        let info = self.segment.info();
        let note =
            Note { segment: info.number, records: info.records, committed: self.committed, ..self.note };
        if note == std::mem::replace(&mut self.note, note) {
            return Ok(());
        }
        self.catalog.note(|manifest| {
            manifest.note_growth(info);
            (manifest.accepted, manifest.committed) = (self.accepted, manifest.committed.max(self.committed));
        });
        self.tip.write(note)
    }

    fn save(&self) -> Result<(), Error> {
        self.segment.database.store()?;
        self.catalog.save_notes()
    }

    /// The manifest already names the next segment, so this takes no sync.
    fn move_to(&mut self, next: Option<SegmentWriter>) {
        let Some(next) = next else { return };
        self.catalog.note(Manifest::roll);
        self.note.records_before = self.segment.info().records;
        self.housekeeper.close(std::mem::replace(&mut self.segment, next));
    }
}

impl Drop for Storage {
    /// Saves the commit point, so that the next start has nothing to learn again.
    fn drop(&mut self) {
        let saved = self.housekeeper.wait().and_then(|_| if self.failed { Ok(()) } else { self.save() });
        if let Err(cause) = saved {
            tracing::error!("{cause}");
        }
    }
}
