//! A note of how many records of the last segment are synced, rewritten after every commit.
//!
//! Without it, damage to the last records would look like a write that a crash tore. It is never
//! synced itself, so it costs no wait for the disk. It is exact unless the machine went down, and
//! then it is stale or unreadable, but never too high.

use crate::{
    storage::{
        Error,
        files::{self, OpenFile},
        frame,
        layout::Layout,
        manifest::SegmentInfo,
    },
    zab::DiskId,
};

pub struct Tip {
    file: OpenFile,
    disk: DiskId,
    encoder: frame::Encoder,
}

impl Tip {
    pub fn open(layout: &Layout, disk: DiskId) -> Result<Tip, Error> {
        Ok(Tip { file: OpenFile::open(layout.tip())?, disk, encoder: frame::Encoder::default() })
    }

    pub fn write(&mut self, segment: SegmentInfo) -> Result<(), Error> {
        self.file.write_at(0, self.encoder.push(&(segment.number, segment.records)).finish(self.disk.0))
    }
}

/// How many records of this segment the tip vouches for.
pub fn read(layout: &Layout, disk: DiskId, segment: u64) -> Result<u64, Error> {
    let bytes = match files::read(&layout.tip()) {
        Err(Error::Damaged { .. }) => return Ok(0),
        bytes => bytes?,
    };
    Ok(match frame::decode::<(u64, u64)>(&bytes, disk.0) {
        Some(((number, records), _)) if number == segment => records,
        _ => 0,
    })
}
