//! The directory of a stopped server, for the commands that inspect or replace its history.

use std::path::{Path, PathBuf};

use super::{
    Error, Settings, checkpoint,
    fresh::{self, Start},
    layout::{DATA_MANIFEST, LOG_MANIFEST, Layout, Reason, TAIL_BYTES},
    log::{self, Reading},
    manifest::Manifest,
    placement, provisional, recovery,
};
use crate::{
    model::Zxid,
    snapshot::Image,
    state::State,
    zab::{Batch, Recovered},
};

/// A locked directory that exists. Only [`Offline::replace`] and [`Offline::disown`] change it.
pub struct Offline {
    layout: Layout,
    manifest: Manifest,
}

/// The verdict on one part of a directory: what it holds, or what is wrong with it.
pub type Finding = Result<(PathBuf, String), Error>;

impl Offline {
    pub fn open(settings: &Settings) -> Result<Offline, Error> {
        placement::check(settings)?;
        let layout = Layout::find(settings)?;
        if layout.is_new()? {
            return Err(Error::NoData(layout.data.clone()));
        }
        // Directories that do not belong together are worth knowing of even while they are in use.
        let layout = layout.lock().map_err(|in_use| {
            match Layout::find(settings).and_then(|it| Manifest::load(&it)) {
                Err(misplaced @ Error::Misplaced(_)) => misplaced,
                _ => in_use,
            }
        })?;
        Ok(Offline { manifest: Manifest::load(&layout)?, layout })
    }

    /// A history that was set aside, and its directory: the one called `name`, or else the longest
    /// that was taken for damaged, provided that the server has none of its own.
    pub fn open_aside(settings: &Settings, name: Option<&Path>) -> Result<Option<(Offline, PathBuf)>, Error> {
        let mut layout = Layout::find(settings)?.lock()?;
        let (damaged, replaced) = (layout.asides(Reason::Damaged)?, layout.asides(Reason::Replaced)?);
        let is_blank = |it: Manifest| {
            it.committed_through() == Zxid::ZERO && it.segments.iter().all(|it| it.highest == Zxid::ZERO)
        };
        let has_none = newest_manifest(&layout).map_or(layout.is_new()?, is_blank);
        let asides = [&damaged[..], &replaced].concat();
        let is_wanted = |aside: &&PathBuf| match name {
            Some(name) => aside.file_name() == name.file_name(),
            None => has_none && damaged.contains(aside),
        };
        let (mut best, mut longest) = (None, Zxid::ZERO);
        for aside in asides.iter().filter(is_wanted) {
            // A server that was started on the wrong directories may have scattered its files.
            let own =
                layout.directories().flat_map(|directory| aside.file_name().map(|name| directory.join(name)));
            layout.search = own.chain(asides.clone()).chain(layout.directories().map(Into::into)).collect();
            for manifest in
                [DATA_MANIFEST, LOG_MANIFEST].iter().flat_map(|name| Manifest::read(&aside.join(name)))
            {
                let last = match recovery::recover(&layout, &mut manifest.clone(), &scratch(), TAIL_BYTES) {
                    Ok((recovered, ..)) => recovered.last(),
                    Err(damage) => {
                        tracing::warn!("{} cannot be used: {damage}", aside.display());
                        continue;
                    }
                };
                if last > longest {
                    (best, longest) = (Some((manifest, layout.search.clone(), aside.clone())), last);
                }
            }
        }
        Ok(best.map(|(manifest, search, aside)| {
            layout.search = search;
            (Offline { layout, manifest }, aside)
        }))
    }

    /// What a server would start from.
    pub fn read(&self) -> Result<(Recovered, State), Error> {
        if self.layout.search.is_empty() {
            recovery::check_strays(&self.layout, &self.manifest, &scratch())?;
        }
        let (recovered, state, _) =
            recovery::recover(&self.layout, &mut self.manifest.clone(), &scratch(), TAIL_BYTES)?;
        Ok((recovered, state))
    }

    /// The whole log, from the older snapshot on.
    pub fn log(&self) -> Result<Vec<Batch>, Error> {
        self.replay(Reading::Sealed)
    }

    /// The same, with every record of every segment checked on the disk itself.
    fn checked_log(&self) -> Result<Vec<Batch>, Error> {
        let Manifest { disk, segments, .. } = &self.manifest;
        let replayed = self.manifest.segments_behind(self.log_base())..segments.len().saturating_sub(1);
        for (_, &known) in segments.iter().enumerate().filter(|(index, _)| !replayed.contains(index)) {
            log::read_segment(
                &self.layout.segment(known.number),
                *disk,
                known,
                Reading::Check,
                &scratch(),
                drop,
            )?;
        }
        self.replay(Reading::Check)
    }

    fn replay(&self, sealed: Reading) -> Result<Vec<Batch>, Error> {
        let (mut manifest, base) = (self.manifest.clone(), self.log_base());
        let log = recovery::replay(&self.layout, &mut manifest, base, sealed, &scratch(), usize::MAX, drop)?;
        Ok(log.expect("the tail is all of it"))
    }

    fn log_base(&self) -> Zxid {
        self.manifest.snapshots.first().map_or(Zxid::ZERO, |snapshot| snapshot.zxid)
    }

    /// The state on which [`Offline::log`] begins.
    pub fn before_log(&self) -> Result<Image, Error> {
        self.manifest
            .snapshots
            .first()
            .map_or(Ok(Image::default()), |&info| checkpoint::load(&self.layout, info))
    }

    /// The last commit mark. Entries after it may or may not be committed.
    pub fn committed(&self) -> Zxid {
        self.manifest.committed_through()
    }

    /// Checks every part in turn, even those that a server would read only if another were damaged.
    pub fn verify(&self) -> impl Iterator<Item = Finding> {
        let manifests = self.layout.manifests().into_iter().map(|path| {
            let Manifest { cluster, accepted, committed, .. } = Manifest::read(&path)?;
            let cluster = cluster.map_or("no cluster id yet".into(), |id| format!("cluster {id}"));
            Ok((path, format!("{cluster}, accepted epoch {accepted}, commit mark {committed}")))
        });
        let snapshots = self.manifest.snapshots.iter().map(|&info| {
            let summary = checkpoint::load(&self.layout, info)?.state.summary();
            let content =
                format!("zxid {}, {} nodes, {} sessions", info.zxid, summary.nodes, summary.sessions);
            Ok((self.layout.snapshot(info.number), content))
        });
        let log = std::iter::once_with(|| {
            let batches = self.checked_log()?;
            let content = match batches.first().zip(batches.last()) {
                Some((first, last)) => {
                    format!("an unbroken log from zxid {} to {}", first.first, last.last())
                }
                None => "an empty log".into(),
            };
            Ok((self.layout.log.clone(), content))
        });
        manifests.chain(snapshots).chain(log)
    }

    /// Makes the history provisional, so that the next start discards it.
    pub fn disown(self) -> Result<(), Error> {
        provisional::mark(&self.layout)
    }

    /// Starts again from `start`, in one atomic step. The old files move to a `replaced-*` directory,
    /// whose path this returns.
    pub fn replace(mut self, start: &Start) -> Result<PathBuf, Error> {
        self.layout.search.clear();
        let old = newest_manifest(&self.layout);
        fresh::replace(self.layout, old.as_ref(), start, Reason::Replaced)
    }
}

fn newest_manifest(layout: &Layout) -> Option<Manifest> {
    layout.manifests().iter().flat_map(|path| Manifest::read(path)).max_by_key(|manifest| manifest.generation)
}

/// A place for copies of segments that is outside the directory, which may be read-only.
fn scratch() -> PathBuf {
    std::env::temp_dir().join(format!("zabra-{:016x}", fresh::random()))
}
