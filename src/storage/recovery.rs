//! Reads a directory's history: a snapshot, and the unbroken log after it. It changes nothing.

use std::{collections::VecDeque, path::Path};

use tracing::warn;

use super::{
    Error, checkpoint,
    layout::{self, Layout},
    log::{self, Entry, Reading, tip},
    manifest::Manifest,
};
use crate::{
    model::Zxid,
    snapshot::Image,
    state::State,
    zab::{Batch, Recovered},
};

/// Reads what `manifest` names, and corrects it to match: a damaged snapshot goes, and the last
/// segments, the accepted epoch and the commit mark get their true extent.
///
/// The log can be as large as the state, so all but about its last `tail_bytes` are applied as they are
/// read. The result is as if a snapshot had been taken there. It comes with the size of that log.
pub fn recover(
    layout: &Layout,
    manifest: &mut Manifest,
    scratch: &Path,
    tail_bytes: usize,
) -> Result<(Recovered, State, u64), Error> {
    let (mut image, mut applied_bytes) = (newest_image(layout, manifest)?, 0);
    // A manifest that is half corrected would have a second reading take an open segment for sealed.
    let mut corrected = manifest.clone();
    let tail =
        replay(layout, &mut corrected, image.base.zxid, Reading::Sealed, scratch, tail_bytes, |batch| {
            image.replay(&batch, &mut Vec::new());
            applied_bytes += batch.bytes() as u64;
        })?;
    let Some(batches) = tail else {
        drop(image);
        return recover(layout, manifest, scratch, 2 * tail_bytes.max(1));
    };
    *manifest = corrected;
    let Image { base, state } = image;
    let Manifest { disk, cluster, history_seen, is_restored, accepted, committed, .. } = *manifest;
    let committed = committed.max(base.zxid);
    let recovered =
        Recovered { disk, cluster, history_seen, is_restored, accepted, base, batches, committed };
    Ok((recovered, state, applied_bytes))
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

/// Reads the log after `base`, and checks that it is unbroken and reaches the commit mark. It returns the
/// last `tail_bytes` or so and all after the mark, and gives the rest to `apply`. `sealed` is how to read all
/// but the manifest's last segment.
///
/// A batch before the mark may still be one that a later entry cuts. If `apply` has been given such a
/// batch, the result is `None`, and the tail must be longer.
pub fn replay(
    layout: &Layout,
    manifest: &mut Manifest,
    base: Zxid,
    sealed: Reading,
    scratch: &Path,
    tail_bytes: usize,
    mut apply: impl FnMut(Batch),
) -> Result<Option<Vec<Batch>>, Error> {
    let (disk, behind) = (manifest.disk, manifest.segments_behind(base));
    let first_open = manifest.segments.len().saturating_sub(1);
    manifest.roll();
    let (open, tip) = (&mut manifest.segments[first_open..], tip::read(layout, disk)?);
    if let Some(place) = open.iter().position(|segment| segment.number == tip.segment) {
        manifest.committed = manifest.committed.max(tip.committed);
        for (segment, records) in open[..=place].iter_mut().rev().zip([tip.records, tip.records_before]) {
            segment.records = segment.records.max(records);
        }
    }
    let (mut batches, mut bytes, mut end, mut is_spoiled) = (VecDeque::<Batch>::new(), 0, base, false);
    for (index, segment) in manifest.segments.iter_mut().enumerate().skip(behind) {
        let take = |entry| match entry {
            Entry::Append(batch) if batch.last() <= base => {}
            Entry::Append(batch) => {
                bytes += batch.bytes();
                batches.push_back(batch);
                while bytes > tail_bytes
                    && let Some(oldest) =
                        batches.pop_front_if(|it| it.prev == end && it.last() <= manifest.committed)
                {
                    (bytes, end) = (bytes - oldest.bytes(), oldest.last());
                    apply(oldest);
                }
            }
            Entry::Cut(zxid) => {
                is_spoiled |= zxid.max(base) < end;
                let kept = batches.partition_point(|batch| batch.last() <= zxid);
                bytes -= batches.drain(kept..).map(|batch| batch.bytes()).sum::<usize>();
            }
            Entry::Promise(epoch) => manifest.accepted = manifest.accepted.max(epoch),
        };
        let reading = if index < first_open { sealed } else { Reading::Open };
        *segment =
            log::read_segment(&layout.segment(segment.number), disk, *segment, reading, scratch, take)?;
        if is_spoiled {
            return Ok(None);
        }
    }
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
    Ok(Some(batches.into()))
}
