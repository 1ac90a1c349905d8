//! Reads one segment, and tells a torn end from damage.
//!
//! Records are synced one at a time, so a crash can tear only the last. Anything else that is
//! wrong is damage: a record that sled names and the bulk file lacks, an intact record after a
//! missing one, or fewer records than are known to have been synced.

use std::path::Path;

use super::{Content, DATABASE_FILE, EXTENT_BYTES, Entry, Record, open_database, salt};
use crate::{
    frame,
    storage::{
        error::{Context, Error},
        files::{self, OpenFile},
        layout::BULK_FILE,
        manifest::SegmentInfo,
    },
    zab::DiskId,
};

/// Gives each entry of the segment in `directory` to `visit`, and returns the segment's true extent.
///
/// A `sealed` segment has exactly the records that `known` counts, and the last segment at least those.
pub fn read_segment(
    directory: &Path,
    disk: DiskId,
    known: SegmentInfo,
    sealed: bool,
    scratch: &Path,
    mut visit: impl FnMut(Entry),
) -> Result<SegmentInfo, Error> {
    let read = if sealed { files::read } else { files::read_durable };
    let database = read(&directory.join(DATABASE_FILE))?;
    let bulk = read(&directory.join(BULK_FILE))?;
    let mut found = SegmentInfo { records: 0, bytes: (database.len() + bulk.len()) as u64, ..known };
    let values = read_values(&database, directory, scratch)?;
    let mut records = Records::new(directory, salt(disk, known.number), values, bulk);
    while !(sealed && found.records == known.records)
        && let Some(entries) = records.read(found.records)?
    {
        for entry in entries {
            if let Entry::Append(batch) = &entry {
                found.highest = found.highest.max(batch.last());
            }
            visit(entry);
        }
        found.records += 1;
    }
    if found.records < known.records {
        let cause = format!("{} records were synced, and only {} can be read", known.records, found.records);
        return Err(Error::damaged(directory, cause));
    }
    Ok(found)
}

/// Checks, on the disk itself, the records that are `known` to be in a segment which may be growing.
pub fn verify_segment(
    directory: &Path,
    disk: DiskId,
    known: SegmentInfo,
    scratch: &Path,
) -> Result<(), Error> {
    for name in [DATABASE_FILE, BULK_FILE] {
        files::open_durable(&directory.join(name))?;
    }
    read_segment(directory, disk, known, true, scratch, drop).map(drop)
}

/// Whether a segment's first record is from this disk. `None` if it has none, or is half removed.
pub fn was_written_by(
    directory: &Path,
    disk: DiskId,
    number: u64,
    scratch: &Path,
) -> Result<Option<bool>, Error> {
    let is_ours = |frame: &[u8]| frame::split(frame, salt(disk, number)).is_some();
    let database = files::read(&directory.join(DATABASE_FILE));
    let verdict = database.and_then(|database| match read_values(&database, directory, scratch)?.first() {
        Some(value) => Ok(Some(is_ours(value))),
        // A bulk file that is used again starts with another segment's records.
        None => Ok(is_ours(&files::read(&directory.join(BULK_FILE))?).then_some(true)),
    });
    if let Err(Error::Damaged { .. }) = verdict { Ok(None) } else { verdict }
}

/// The records of one segment, in order.
pub struct Records<'a> {
    directory: &'a Path,
    salt: u64,
    /// What sled holds, in the order of its keys.
    values: Vec<sled::IVec>,
    bulk: Vec<u8>,
    /// Where the next record in `bulk` starts.
    bulk_offset: usize,
}

impl Records<'_> {
    pub fn new(directory: &Path, salt: u64, values: Vec<sled::IVec>, bulk: Vec<u8>) -> Records<'_> {
        Records { directory, salt, values, bulk, bulk_offset: 0 }
    }

    /// The next record, which must have this number, or `None` at the end of the segment.
    pub fn read(&mut self, number: u64) -> Result<Option<Vec<Entry>>, Error> {
        let entries = self.decode(number)?;
        if entries.iter().flatten().any(|entry| matches!(entry, Entry::Append(batch) if !batch.is_sound())) {
            return Err(Error::damaged(self.directory, format!("record {number} holds a malformed batch")));
        }
        Ok(entries)
    }

    fn decode(&mut self, number: u64) -> Result<Option<Vec<Entry>>, Error> {
        let directory = self.directory;
        let lost = |file| Error::damaged(&directory.join(file), format!("record {number} cannot be read"));
        let Some(value) = self.values.get(number as usize) else {
            return match self.next_in_bulk() {
                Some((found, entries)) if found == number => Ok(Some(entries)),
                Some(_) => Err(lost(DATABASE_FILE)),
                None => Ok(None),
            };
        };
        let record = frame::decode::<Record>(value, self.salt).filter(|(record, _)| record.number == number);
        match record.ok_or_else(|| lost(DATABASE_FILE))?.0.content {
            Content::Entries(entries) => Ok(Some(entries)),
            Content::InBulk(offset) => {
                self.bulk_offset = offset as usize;
                let record = self.next_in_bulk().filter(|(found, _)| *found == number);
                Ok(Some(record.ok_or_else(|| lost(BULK_FILE))?.1))
            }
        }
    }

    fn next_in_bulk(&mut self) -> Option<(u64, Vec<Entry>)> {
        let (record, rest) = frame::decode::<Record>(self.bulk.get(self.bulk_offset..)?, self.salt)?;
        self.bulk_offset = self.bulk.len() - rest.len();
        let Content::Entries(entries) = record.content else { return None };
        Some((record.number, entries))
    }
}

/// Has sled recover a copy of its file.
///
/// Opening a database overwrites whatever sled could not read, and a crash at that time can leave
/// it unopenable. The copy spares the original, and needs none of sled's other files.
fn read_values(database: &[u8], directory: &Path, scratch: &Path) -> Result<Vec<sled::IVec>, Error> {
    // Sled fills the rest of the extent as it opens, so the copy gets the smallest that holds it.
    let extent_bytes = (database.len() as u64 + 4096).next_power_of_two().min(EXTENT_BYTES);
    files::remove(scratch)?;
    files::create_dir(scratch)?;
    let copy = OpenFile::open(scratch.join(DATABASE_FILE))?;
    copy.write_at(0, database)?;
    copy.set_len(extent_bytes)?;
    let values = open_database(scratch, extent_bytes).and_then(|copy| copy.iter().values().collect());
    files::remove(scratch)?;
    match values {
        Ok(values) => Ok(values),
        Err(sled::Error::Io(cause)) => Err(cause).cannot("use", scratch),
        Err(cause) => Err(Error::damaged(&directory.join(DATABASE_FILE), cause)),
    }
}
