//! Starts a history: the first in a new directory, or one that replaces a history set aside.
//!
//! Either way the directory gets a new [`DiskId`], since it holds none of an earlier one's acks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    checkpoint,
    error::{Context, Error},
    files::{self, OpenFile},
    layout::{self, Aside, Layout, Reason},
    manifest::{Catalog, Manifest},
};
use crate::{
    model::{ClusterId, Epoch, Zxid},
    snapshot::Image,
    zab::DiskId,
};

/// How many histories of one kind stay set aside: the oldest, and the newest ones.
const KEPT_ASIDE: usize = 3;

/// What a history starts from. The default is an empty one on a new disk id.
pub struct Start {
    pub image: Image,
    /// These are as in [`Recovered`](crate::zab::Recovered).
    pub disk: DiskId,
    pub cluster: Option<ClusterId>,
    pub history_seen: Zxid,
    pub is_restored: bool,
    pub accepted: Epoch,
}

impl Default for Start {
    fn default() -> Start {
        let (image, cluster, history_seen, is_restored, accepted) = Default::default();
        Start { image, disk: DiskId(random()), cluster, history_seen, is_restored, accepted }
    }
}

/// Fills a new directory. Until the marker is gone, a crash leaves it new.
pub fn initialise(layout: Layout, start: &Start) -> Result<Layout, Error> {
    let marker = layout.unfinished_marker();
    OpenFile::open(marker.clone())?;
    files::sync_dir(&layout.data)?;
    let catalog = begin(layout, None, start, None)?;
    files::remove(&marker)?;
    files::sync_dir(&catalog.layout.data)?;
    Ok(catalog.layout)
}

/// Replaces the history whose manifest is `old`, and moves its files to a directory named for
/// `reason`. Nothing of it is touched until one save of the manifest has made the switch.
pub fn replace(
    layout: Layout,
    old: Option<&Manifest>,
    start: &Start,
    reason: Reason,
) -> Result<PathBuf, Error> {
    let aside = Aside { reason, number: next_aside(&layout, reason.prefix())? };
    let name = aside.name();
    for directory in layout.directories() {
        files::ensure_dir(&directory.join(&name))?;
    }
    for manifest in layout.manifests() {
        copy_aside(&manifest, &name)?;
    }
    let catalog = begin(layout, old, start, Some(aside))?;
    finish_moving_aside(&catalog)?;
    for directory in catalog.layout.directories() {
        let asides = layout::numbered(directory, reason.prefix())?;
        let surplus = asides.len().saturating_sub(KEPT_ASIDE);
        asides.iter().skip(1).take(surplus).try_for_each(|(_, path)| files::remove(path))?;
    }
    Ok(catalog.layout.data.join(name))
}

/// Moves the files of a replaced history, if any are still to be moved.
pub fn finish_moving_aside(catalog: &Catalog) -> Result<(), Error> {
    let Some(name) = catalog.view(|manifest| manifest.aside.map(Aside::name)) else { return Ok(()) };
    for directory in catalog.layout.directories() {
        files::ensure_dir(&directory.join(&name))?;
    }
    for path in catalog.strays()? {
        let target = place_aside(&path, &name);
        // A crash can leave a file that was being moved under both names.
        if target.exists() {
            files::remove(&path)?;
        } else {
            fs::rename(&path, target).cannot("move", &path)?;
        }
    }
    for directory in catalog.layout.directories() {
        files::sync_dir(&directory.join(&name))?;
        files::sync_dir(directory)?;
    }
    catalog.update(|manifest| manifest.aside = None)
}

fn begin(
    layout: Layout,
    old: Option<&Manifest>,
    start: &Start,
    aside: Option<Aside>,
) -> Result<Catalog, Error> {
    let mut manifest = Manifest {
        pairing: old.map_or_else(random, |old| old.pairing),
        generation: old.map_or(0, |old| old.generation),
        disk: start.disk,
        cluster: start.cluster,
        accepted: start.accepted,
        committed: Zxid::ZERO,
        snapshots: Vec::new(),
        segments: Vec::new(),
        aside,
        history_seen: start.history_seen,
        is_restored: start.is_restored,
        next_segment: None,
        incoming: None,
    };
    // A lost file's number is not used again, or the old manifest would take the new file for it.
    let on_disk = layout.history()?.into_iter().map(|(number, _)| number);
    let number = on_disk.chain(old.into_iter().flat_map(Manifest::numbers)).max().unwrap_or(0) + 1;
    manifest.snapshots.push(checkpoint::save(&layout, number, &start.image)?);
    let catalog = Catalog::new(layout, manifest)?;
    catalog.update(|_| {})?;
    Ok(catalog)
}

pub fn random() -> u64 {
    getrandom::u64().expect("the operating system gives random numbers")
}

/// The number for a directory of files set aside. One that a crash left without any is used again.
fn next_aside(layout: &Layout, prefix: &str) -> Result<u64, Error> {
    let mut next = 1;
    for directory in layout.directories() {
        if let Some((number, path)) = layout::numbered(directory, prefix)?.pop() {
            next = next.max(number + u64::from(layout::holds_history(&path)?));
        }
    }
    Ok(next)
}

fn copy_aside(path: &Path, name: &str) -> Result<(), Error> {
    let bytes = match files::read(path) {
        Err(Error::Damaged { .. }) => return Ok(()),
        bytes => bytes?,
    };
    let copy = OpenFile::open(place_aside(path, name))?;
    copy.write_at(0, &bytes)?;
    copy.sync()?;
    files::sync_dir(&path.with_file_name(name))
}

/// The place for `path` in the directory called `name` beside it.
fn place_aside(path: &Path, name: &str) -> PathBuf {
    path.with_file_name(name).join(path.file_name().expect("our files have names"))
}
