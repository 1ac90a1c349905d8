//! A segment's sled database. It takes records from the journal after their writes have been answered.

use std::{
    mem,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use sled::IVec;

use super::{DATABASE_FILE, EXTENT_BYTES, open_database};
use crate::storage::{
    error::{Context, Error},
    files::OpenFile,
};

/// The largest value that sled is given. Anything larger is cheaper to leave in the bulk file.
pub(super) const VALUE_BYTES: usize = 1024;

/// Sled writes each value up to this many times as it splits and merges pages, with this much besides.
const REWRITES: u64 = 4;
const ENTRY_BYTES: u64 = 32;

/// Sled's file is measured after this many values. It cannot write the headroom for so few, even if
/// each rewrites its leaf and its index page.
const VALUES_AT_ONCE: usize = 64;
const HEADROOM_BYTES: u64 = 4 << 20;

/// The log's thread gives it values, and another stores them.
pub struct Database {
    /// Never held while the disk is waited for.
    waiting: Mutex<Waiting>,
    open: Mutex<Open>,
    file_bytes: AtomicU64,
}

#[derive(Default)]
struct Waiting {
    values: Vec<IVec>,
    /// About how much the file will grow for them, and for those that are being stored.
    bytes: u64,
    /// It has once had no room, so it takes no more.
    is_closed: bool,
}

struct Open {
    sled: sled::Db,
    /// Sled's file, through a descriptor of our own.
    file: OpenFile,
    records: u64,
}

impl Database {
    /// Makes an empty database, which is durable once its directory is.
    pub(super) fn create(directory: &Path) -> Result<Database, Error> {
        let file = OpenFile::open(directory.join(DATABASE_FILE))?;
        let sled = open_database(directory, EXTENT_BYTES).cannot("create", directory)?;
        let open = Open { sled, file, records: 0 };
        let file_bytes = open.flush()?.into();
        open.file.sync()?;
        Ok(Database { waiting: Mutex::default(), open: Mutex::new(open), file_bytes })
    }

    /// Takes the next record, or a reference to it. The log never waits for sled, so if the next segment
    /// is so late that this one overflows, the last records stay in the journal alone.
    pub(super) fn give(&self, value: &[u8]) {
        let mut waiting = self.waiting.lock();
        waiting.is_closed |= waiting.bytes >= EXTENT_BYTES;
        if !waiting.is_closed {
            waiting.values.push(value.into());
            waiting.bytes += cost(value);
        }
    }

    fn file_bytes(&self) -> u64 {
        self.file_bytes.load(Relaxed)
    }

    /// About the size of its file, once it has stored all that it was given.
    pub(super) fn bytes(&self) -> u64 {
        self.file_bytes() + self.waiting_bytes()
    }

    /// About how much it has yet to write.
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting.lock().bytes
    }

    /// Whether it is time for the next segment, which leaves room for what comes while that is made.
    pub(super) fn is_full(&self) -> bool {
        self.bytes() + 2 * HEADROOM_BYTES >= EXTENT_BYTES
    }

    /// Puts the waiting values into sled, and makes them durable.
    pub fn store(&self) -> Result<(), Error> {
        let mut open = self.open.lock();
        let values = mem::take(&mut self.waiting.lock().values);
        for values in values.chunks(VALUES_AT_ONCE) {
            if self.file_bytes() + HEADROOM_BYTES < EXTENT_BYTES {
                values.iter().try_for_each(|value| open.insert(value))?;
                self.file_bytes.store(open.flush()?, Relaxed);
            }
            self.waiting.lock().bytes -= values.iter().map(|value| cost(value)).sum::<u64>();
        }
        if values.is_empty() { Ok(()) } else { open.file.sync() }
    }
}

impl Open {
    fn insert(&mut self, value: &IVec) -> Result<(), Error> {
        self.sled.insert(self.records.to_be_bytes(), value).cannot("write", self.file.path())?;
        self.records += 1;
        Ok(())
    }

    /// Has sled write its buffer to its file, and gives the file's length.
    fn flush(&self) -> Result<u64, Error> {
        self.sled.flush().cannot("write", self.file.path())?;
        let length = self.file.len()?;
        assert!(length < EXTENT_BYTES, "sled has outgrown its first extent");
        Ok(length)
    }
}

fn cost(value: &[u8]) -> u64 {
    REWRITES * (ENTRY_BYTES + value.len() as u64)
}
