//! Reads one segment, and tells a torn end from damage.
//!
//! Records are synced one at a time, so a crash can tear only the last. Anything else that is
//! wrong is damage: a record that sled names and the bulk file lacks, an intact record after a
//! missing one, or fewer records than are known to have been synced.

use std::{
    io::{ErrorKind, Read, Seek, SeekFrom},
    path::Path,
};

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// All the records of a segment that a crash may have interrupted. It has at least the known ones.
    Open,
    /// Just the known records.
    Sealed,
    /// The same, and also the journal's copies of those that sled has, all from the disk itself. The
    /// segment may be growing.
    Check,
}

/// Gives each entry of the segment in `directory` to `visit`, and returns the segment's true extent.
pub fn read_segment(
    directory: &Path,
    disk: DiskId,
    known: SegmentInfo,
    reading: Reading,
    scratch: &Path,
    mut visit: impl FnMut(Entry),
) -> Result<SegmentInfo, Error> {
    let sealed = reading != Reading::Open;
    let open = if reading == Reading::Sealed { files::open } else { files::open_durable };
    let read = if reading == Reading::Sealed { files::read } else { files::read_durable };
    let database = read(&directory.join(DATABASE_FILE))?;
    let bulk = open(&directory.join(BULK_FILE))?;
    let bulk_bytes = bulk.metadata().map_err(|cause| Error::unreadable(directory, cause))?.len();
    let mut found = SegmentInfo { records: 0, bytes: database.len() as u64 + bulk_bytes, ..known };
    let values = read_values(&database, directory, scratch)?;
    drop(database);
    let mut records = Records::new(directory, salt(disk, known.number), values, bulk);
    records.checks_journal = reading == Reading::Check;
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
        None => {
            let mut bulk = files::open(&directory.join(BULK_FILE))?;
            Ok(is_ours(frame_at(&mut bulk, 0, &mut Vec::new(), directory)?).then_some(true))
        }
    });
    if let Err(Error::Damaged { .. }) = verdict { Ok(None) } else { verdict }
}

/// The records of one segment, in order.
pub struct Records<'a, B> {
    directory: &'a Path,
    salt: u64,
    /// What sled holds, in the order of its keys.
    values: Vec<sled::IVec>,
    bulk: B,
    /// Where the next record in `bulk` starts.
    bulk_offset: u64,
    buffer: Vec<u8>,
    checks_journal: bool,
}

impl<B: Read + Seek> Records<'_, B> {
    pub fn new(directory: &Path, salt: u64, values: Vec<sled::IVec>, bulk: B) -> Records<'_, B> {
        Records { directory, salt, values, bulk, bulk_offset: 0, buffer: Vec::new(), checks_journal: false }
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
            return match self.next_in_bulk()? {
                Some((found, entries)) if found == number => Ok(Some(entries)),
                Some(_) => Err(lost(DATABASE_FILE)),
                // A header of zeros ends the journal. Any other bad frame must be the last.
                None if self.buffer.len() > frame::HEADER_BYTES && self.next_in_bulk()?.is_some() => {
                    Err(lost(BULK_FILE))
                }
                None => Ok(None),
            };
        };
        let record = frame::decode::<Record>(value, self.salt).filter(|(record, _)| record.number == number);
        match record.ok_or_else(|| lost(DATABASE_FILE))?.0.content {
            Content::EntriesV1(entries) => Ok(Some(entries)),
            Content::Entries(entries) => {
                if self.checks_journal
                    && value != frame_at(&mut self.bulk, self.bulk_offset, &mut self.buffer, directory)?
                {
                    return Err(lost(BULK_FILE));
                }
                self.bulk_offset += value.len() as u64;
                Ok(Some(entries))
            }
            Content::InBulk(offset) => {
                self.bulk_offset = offset;
                let record = self.next_in_bulk()?.filter(|(found, _)| *found == number);
                Ok(Some(record.ok_or_else(|| lost(BULK_FILE))?.1))
            }
        }
    }

    fn next_in_bulk(&mut self) -> Result<Option<(u64, Vec<Entry>)>, Error> {
        let bytes = frame_at(&mut self.bulk, self.bulk_offset, &mut self.buffer, self.directory)?;
        self.bulk_offset += bytes.len() as u64;
        let Some((Record { number, content }, _)) = frame::decode(bytes, self.salt) else { return Ok(None) };
        let (Content::Entries(entries) | Content::EntriesV1(entries)) = content else { return Ok(None) };
        Ok(Some((number, entries)))
    }
}

/// The unchecked frame at `offset` in a segment's bulk file, or nothing if the file ends first.
fn frame_at<'a>(
    bulk: &mut (impl Read + Seek),
    offset: u64,
    buffer: &'a mut Vec<u8>,
    directory: &Path,
) -> Result<&'a [u8], Error> {
    match bulk.seek(SeekFrom::Start(offset)).and_then(|_| frame::read(bulk, buffer)) {
        Ok(()) => Ok(buffer),
        Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Ok(&[]),
        Err(cause) => Err(Error::unreadable(&directory.join(BULK_FILE), cause)),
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
