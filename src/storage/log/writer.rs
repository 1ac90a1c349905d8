//! Writes one segment. A segment is written by one run of the server, and never reopened.

use super::{Content, DATABASE_FILE, EXTENT_BYTES, Entry, Record, open_database, salt};
use crate::{
    frame,
    storage::{
        error::{Context, Error},
        files::{self, GrowingFile},
        layout::BULK_FILE,
        manifest::{Catalog, SegmentInfo},
        spare,
    },
    zab::DiskId,
};

/// The largest value that sled is given. It writes each about four times over as it splits and
/// merges pages, so anything larger is cheaper in the bulk file.
const INLINE_BYTES: usize = 6000;

/// The most values that sled is given between syncs. All but the last are references of under 40
/// bytes, so they total less than 32 KiB.
const UNSYNCED_VALUES: u32 = 64;

/// More than sled can write between two syncs: an index page for each value, and a few full leaves.
const HEADROOM_BYTES: u64 = 1 << 20;

pub struct SegmentWriter {
    database: sled::Db,
    /// Sled's file, through a descriptor of our own.
    database_file: GrowingFile,
    bulk: GrowingFile,
    disk: DiskId,
    info: SegmentInfo,
    unsynced_values: u32,
    encoder: frame::Encoder,
}

impl SegmentWriter {
    /// Makes an empty, durable segment, for the manifest to name.
    pub fn create(catalog: &Catalog) -> Result<SegmentWriter, Error> {
        let number = catalog.next_number()?;
        let directory = catalog.layout.segment(number);
        files::create_dir(&directory)?;
        let database_file = GrowingFile::create(directory.join(DATABASE_FILE))?;
        spare::take(&catalog.layout, &directory)?;
        let bulk = GrowingFile::create(directory.join(BULK_FILE))?;
        let database = open_database(&directory, EXTENT_BYTES).cannot("create", &directory)?;
        let mut writer = SegmentWriter {
            database,
            database_file,
            bulk,
            disk: catalog.view(|manifest| manifest.disk),
            info: SegmentInfo { number, ..SegmentInfo::default() },
            unsynced_values: 0,
            encoder: frame::Encoder::default(),
        };
        writer.flush()?;
        // Sled flushed some of this by itself, so only the file knows how much there is.
        writer.database_file.sync_through(writer.database_file.file.len()?)?;
        files::sync_dir(&directory)?;
        files::sync_dir(&catalog.layout.log)?;
        Ok(writer)
    }

    pub fn info(&self) -> SegmentInfo {
        SegmentInfo { bytes: self.database_file.end() + self.bulk.end(), ..self.info }
    }

    /// Whether the next record belongs in a new segment.
    pub fn is_full(&self, segment_bytes: u64) -> bool {
        let outgrown = self.info.records > 0 && self.info().bytes >= segment_bytes;
        outgrown || self.database_file.end() + HEADROOM_BYTES >= EXTENT_BYTES
    }

    /// Adds one record, atomically, and returns when it is durable.
    pub fn commit(&mut self, entries: Vec<Entry>) -> Result<(), Error> {
        for entry in &entries {
            if let Entry::Append(batch) = entry {
                self.info.highest = self.info.highest.max(batch.last());
            }
        }
        let (number, salt) = (self.info.records, salt(self.disk, self.info.number));
        let mut value =
            self.encoder.push(&Record { number, content: Content::Entries(entries) }).finish(salt);
        let inline = value.len() <= INLINE_BYTES;
        if !inline {
            let offset = self.bulk.end();
            let end = offset + value.len() as u64;
            self.bulk.file.write_at(offset, self.encoder.terminated())?;
            self.bulk.sync_through(end)?;
            value = self.encoder.push(&Record { number, content: Content::InBulk(offset) }).finish(salt);
        }
        self.database.insert(number.to_be_bytes(), value).cannot("write", self.database_file.file.path())?;
        self.unsynced_values += 1;
        if inline || self.unsynced_values == UNSYNCED_VALUES {
            self.sync_database()?;
        }
        self.info.records += 1;
        Ok(())
    }

    /// Makes all that sled has been given durable.
    pub fn sync_database(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.unsynced_values) == 0 {
            return Ok(());
        }
        let end = self.database_file.end() + self.flush()?;
        assert!(end < EXTENT_BYTES, "sled has outgrown its first extent");
        self.database_file.sync_through(end)
    }

    /// Has sled write its buffer to its file, and says how many bytes that was.
    fn flush(&self) -> Result<u64, Error> {
        Ok(self.database.flush().cannot("write", self.database_file.file.path())? as u64)
    }
}
