//! Reads a directory's history: a snapshot, and the unbroken log after it. It changes nothing.

use std::path::Path;

use tracing::warn;

use super::{
    Error, checkpoint,
    layout::Layout,
    log::{self, Entry, tip},
    manifest::Manifest,
};
use crate::{
    model::Zxid,
    replica::Image,
    state::State,
    zab::{Batch, Recovered},
};

/// Reads what `manifest` names, and corrects it to match: a damaged snapshot goes, and the last
/// segment gets its true extent.
pub fn recover(
    layout: &Layout,
    manifest: &mut Manifest,
    scratch: &Path,
) -> Result<(Recovered, State), Error> {
    let Image { base, state } = newest_image(layout, manifest)?;
    let batches = replay(layout, manifest, base.zxid, scratch)?;
    let Manifest { disk, cluster, accepted, committed, .. } = *manifest;
    let committed = committed.max(base.zxid);
    Ok((Recovered { disk, cluster, accepted, base, batches, committed }, state))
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
            segment.records = segment.records.max(tip::read(layout, disk, segment.number)?);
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
