//! The proposal log: a series of *segments*, each a sled database with a *bulk file* beside it.
//!
//! One group commit makes one *record*, which sled holds under the record's number. No key is ever
//! changed or removed: cutting the log is an entry like any other, and purging it drops whole
//! segments.
//!
//! A commit costs one write and one sync, of the bulk file, which is the *journal*. In the background,
//! sled then gets a copy of each small record, and a reference to each large one. Recovery reads sled,
//! and then reads on in the journal for the records that sled had yet to get.
//!
//! Sled reuses space before what replaced it is durable, and skips over damage. So a segment ends
//! before its database fills the first of sled's own extents. The file is then only ever added to,
//! and whatever damages it, sled recovers a prefix. The manifest and the [`tip`] say how many records
//! there must be.

mod database;
mod reader;
pub mod tip;
mod writer;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use database::Database;
#[cfg(feature = "testing")]
pub use reader::Records;
pub use reader::{Reading, read_segment, was_written_by};
pub use writer::SegmentWriter;

use crate::{
    model::{Epoch, Zxid},
    zab::{Batch, DiskId},
};

/// Sled's own name for its data file.
pub(super) const DATABASE_FILE: &str = "db";

/// The size of sled's extents (its `segment_size`), and the most that it allows.
const EXTENT_BYTES: u64 = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    Append(Batch),
    /// Voids the batches so far that come after this zxid.
    Cut(Zxid),
    /// Raises the accepted epoch. The manifest has it before the segment is sealed there.
    Promise(Epoch),
}

/// What one frame holds, in sled or in the bulk file.
#[derive(Serialize, Deserialize)]
struct Record {
    /// Counts from 0 within a segment.
    number: u64,
    content: Content,
}

#[derive(Serialize, Deserialize)]
enum Content {
    /// In format 1, a record is in sled or in the bulk file, and never in both.
    EntriesV1(Vec<Entry>),
    /// The record is in the bulk file, at this offset.
    InBulk(u64),
    /// The bulk file has this same frame, after that of the record before.
    Entries(Vec<Entry>),
}

/// Ties a segment's frames to that segment of that disk.
fn salt(disk: DiskId, segment: u64) -> u64 {
    disk.0 ^ segment
}

fn open_database(directory: &Path, extent_bytes: u64) -> sled::Result<sled::Db> {
    sled::Config::new()
        .path(directory)
        .segment_size(extent_bytes as usize)
        // Room for a whole database, since evicting a page makes sled flush behind our back.
        .cache_capacity(4 * EXTENT_BYTES)
        // The background flusher would also keep its errors to itself.
        .flush_every_ms(None)
        .open()
}
