//! A note of how many records of the last segment are synced, and how far the log is known to be
//! committed. It is rewritten whenever either changes.
//!
//! Without it, damage to the last records would look like a write that a crash tore. It is never
//! synced itself, so it costs no wait for the disk. It is exact unless the machine went down, and
//! then it is stale or unreadable, but never too high.

use crate::{
    frame,
    model::Zxid,
    storage::{
        Error,
        files::{self, OpenFile},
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

    /// The log must be durable through `committed`.
    pub fn write(&mut self, segment: SegmentInfo, committed: Zxid) -> Result<(), Error> {
        self.encoder.push(&(segment.number, segment.records, committed));
        self.file.write_at(0, self.encoder.finish(self.disk.0))
    }
}

/// How many records of this segment the tip vouches for, and the commit point.
pub fn read(layout: &Layout, disk: DiskId, segment: u64) -> Result<(u64, Zxid), Error> {
    let bytes = match files::read(&layout.tip()) {
        Err(Error::Damaged { .. }) => Vec::new(),
        bytes => bytes?,
    };
    let body = frame::split(&bytes, disk.0).map_or(&[][..], |(body, _)| body);
    Ok(match postcard::take_from_bytes::<(u64, u64)>(body) {
        // Format 1 has no commit point.
        Ok(((number, records), rest)) if number == segment => {
            (records, postcard::from_bytes(rest).unwrap_or_default())
        }
        _ => (0, Zxid::ZERO),
    })
}
