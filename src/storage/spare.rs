//! Bulk files that are used again.
//!
//! Overwriting a file's blocks changes none of the file system's metadata, so a sync takes half as
//! long as when the file grows. A purged segment therefore leaves its bulk file for a later one.
//! Nothing of the old content can pass for a record, since it has another segment's salt, and
//! nothing depends on a spare being there.

use std::{fs, path::Path};

use super::{
    error::{Context, Error},
    files,
    layout::{BULK_FILE, Layout},
};

/// Unless the disk has room for this many more like it, a file's space matters more than its speed.
const LEAST_ROOM: u64 = 32;

/// Keeps the bulk file in `purged`, if that is a segment and there is a place for it.
pub fn keep(layout: &Layout, purged: &Path) -> Result<(), Error> {
    let bulk = purged.join(BULK_FILE);
    let is_affordable = bulk.metadata().is_ok_and(|file| file.len() <= layout.log_free_bytes() / LEAST_ROOM);
    match layout.spares().into_iter().find(|spare| !spare.exists()) {
        Some(spare) if is_affordable => fs::rename(&bulk, spare).cannot("move", &bulk),
        _ => Ok(()),
    }
}

pub fn discard(layout: &Layout) -> Result<(), Error> {
    layout.spares().iter().try_for_each(|spare| files::remove(spare))
}

/// Gives a new segment a spare as its bulk file, if there is one.
pub fn take(layout: &Layout, segment: &Path) -> Result<(), Error> {
    let Some(spare) = layout.spares().into_iter().find(|spare| spare.exists()) else { return Ok(()) };
    fs::rename(&spare, segment.join(BULK_FILE)).cannot("move", &spare)
}
