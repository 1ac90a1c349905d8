//! Reads a directory's history: a snapshot, and the unbroken log after it. It changes nothing.

use std::path::Path;

use tracing::warn;

use super::{
    Error, checkpoint,
    layout::{self, Layout},
    log::{self, Entry, tip},
    manifest::Manifest,
};
use crate::{
    model::Zxid,
    snapshot::Image,
    state::State,
    zab::{Batch, Recovered},
};

/// Reads what `manifest` names, and corrects it to match: a damaged snapshot goes, and the last
/// segment and the commit mark get their true extent.
pub fn recover(
    layout: &Layout,
    manifest: &mut Manifest,
    scratch: &Path,
) -> Result<(Recovered, State), Error> {
    let Image { base, state } = newest_image(layout, manifest)?;
    let batches = replay(layout, manifest, base.zxid, scratch)?;
    let Manifest { disk, cluster, history_seen, is_restored, accepted, committed, .. } = *manifest;
    let committed = committed.max(base.zxid);
    Ok((Recovered { disk, cluster, history_seen, is_restored, accepted, base, batches, committed }, state))
}

/// A start removes the files that the manifest does not name. A crash can leave only files that are
/// older or newer than the named ones. Any other was put there by hand, and may be a last copy.
pub fn check_strays(layout: &Layout, manifest: &Manifest, scratch: &Path) -> Result<(), Error> {
    let (named, newest) = (manifest.paths(layout), manifest.segments.last().map_or(0, |last| last.number));
    for (number, path) in layout::numbered(&layout.log, layout::SEGMENT)? {
        if manifest.aside.is_some() || named.contains(&path) {
            continue;
        }
        let fault = match log::was_written_by(&path, manifest.disk, number, scratch)? {
            Some(false) => "is from another history",
            Some(true) if number > newest => "is newer than the manifest, which must be an old copy",
            _ => continue,
        };
        return Err(Error::Misplaced(format!("{} {fault}; put the files back as they were", path.display())));
    }
    Ok(())
}

fn newest_image(layout: &Layout, manifest: &mut Manifest) -> Result<Image, Error> {
    loop {
        let newest =
            manifest.snapshots.last().ok_or_else(|| Error::damaged(&layout.data, "it has no snapshot"))?;
        match checkpoint::load(layout, *newest) {
            Err(damage @ Error::Damaged { .. }) if manifest.snapshots.len() > 1 => {
                warn!("{damage}; using the snapshot before it");
                manifest.snapshots.pop();
            }
            result => return result,
        }
    }
}

/// The log after `base`, checked to be unbroken and to reach the commit mark.
pub fn replay(
    layout: &Layout,
    manifest: &mut Manifest,
    base: Zxid,
    scratch: &Path,
) -> Result<Vec<Batch>, Error> {
    let (disk, count, behind) = (manifest.disk, manifest.segments.len(), manifest.segments_behind(base));
    let mut batches = Vec::<Batch>::new();
    for (index, segment) in manifest.segments.iter_mut().enumerate().skip(behind) {
        let sealed = index + 1 < count;
        if !sealed {
            let (records, committed) = tip::read(layout, disk, segment.number)?;
            segment.records = segment.records.max(records);
            manifest.committed = manifest.committed.max(committed);
        }
        let apply = |entry| match entry {
            Entry::Append(batch) if batch.last() <= base => {}
            Entry::Append(batch) => batches.push(batch),
            Entry::Cut(zxid) => batches.truncate(batches.partition_point(|batch| batch.last() <= zxid)),
        };
        *segment =
            log::read_segment(&layout.segment(segment.number), disk, *segment, sealed, scratch, apply)?;
    }
    let mut end = base;
    for batch in &batches {
        if batch.prev != end {
            let cause = format!("the log has a gap between zxids {end} and {}", batch.first);
            return Err(Error::damaged(&layout.log, cause));
        }
        end = batch.last();
    }
    if end < manifest.committed {
        let cause = format!("the log ends at zxid {end}, and was committed through {}", manifest.committed);
        return Err(Error::damaged(&layout.log, cause));
    }
    Ok(batches)
}
