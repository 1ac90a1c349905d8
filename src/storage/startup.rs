//! From a server's directories to an open [`Storage`], in two steps, so that a server which is
//! refused after the first has changed nothing.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Error, Settings, Storage,
    ballast::Ballast,
    files,
    fresh::{self, Start},
    layout::{Layout, Reason},
    log::SegmentWriter,
    manifest::{Catalog, Manifest},
    placement, provisional, recovery, spare,
};
use crate::{
    model::Zxid,
    snapshot::{self, Image},
    state::State,
    zab::Recovered,
};

/// Makes what a new directory starts from.
pub type Seed<'a> = &'a mut dyn FnMut() -> Result<Start, Box<dyn std::error::Error + Send + Sync>>;

/// Locked directories whose history has been read.
pub struct Found {
    pub recovered: Recovered,
    /// The state at [`Recovered::base`].
    state: State,
    /// The size of the log between the newest snapshot and that state.
    pub applied_bytes: u64,
    settings: Settings,
    layout: Layout,
    /// As it was saved, and as reading has corrected it.
    saved: Manifest,
    corrected: Manifest,
}

impl Found {
    /// Only a directory that has never been initialised calls `seed`, and only that is written to.
    pub fn read(settings: &Settings, seed: Seed) -> Result<Found, Error> {
        placement::check(settings)?;
        let mut layout = Layout::create(settings)?;
        Ballast::make_room_to_start(&layout)?;
        provisional::discard(&layout)?;
        if layout.is_new()? {
            let mut start = seed().map_err(Error::Seed)?;
            if !start.is_restored && !layout.asides(Reason::Damaged)?.is_empty() {
                start.history_seen = Zxid::MAX;
            }
            layout = fresh::initialise(layout, &start)?;
        }
        let saved = Manifest::load(&layout)?;
        let mut corrected = saved.clone();
        recovery::check_strays(&layout, &saved, &layout.scratch())?;
        let (recovered, state, applied_bytes) =
            recovery::recover(&layout, &mut corrected, &layout.scratch(), settings.tail_bytes)?;
        Ok(Found { recovered, state, applied_bytes, settings: settings.clone(), layout, saved, corrected })
    }

    /// Starts a history in a new directory, which stays new until [`Storage::confirm`].
    pub fn provisional(settings: &Settings, start: Start) -> Result<Found, Error> {
        placement::check(settings)?;
        let layout = Layout::create(settings)?;
        if !layout.is_new()? {
            return Err(Error::Misplaced(format!("{} already holds a history", layout.data.display())));
        }
        provisional::discard(&layout)?;
        provisional::mark(&layout)?;
        let layout = fresh::initialise(layout, &start)?;
        let saved = Manifest::load(&layout)?;
        let Start { image: Image { base, state }, disk, cluster, history_seen, is_restored, accepted } =
            start;
        let (batches, committed) = (Vec::new(), base.zxid);
        let recovered =
            Recovered { disk, cluster, history_seen, is_restored, accepted, base, batches, committed };
        Ok(Found {
            recovered,
            state,
            applied_bytes: 0,
            settings: settings.clone(),
            layout,
            corrected: saved.clone(),
            saved,
        })
    }

    /// Tidies up after the last run, and starts a segment.
    pub fn resume(self) -> Result<(Storage, Recovered, State), Error> {
        let Found { recovered, state, settings, layout, saved, corrected: mut manifest, .. } = self;
        let catalog = Catalog::new(layout, saved)?;
        fresh::finish_moving_aside(&catalog)?;
        // A crash can leave a spare that was being moved under a segment's name too.
        spare::discard(&catalog.layout)?;
        if let Some(number) = manifest.incoming.take() {
            files::remove(&catalog.layout.snapshot(number))?;
            files::sync_dir(&catalog.layout.data)?;
        }

        let segment = SegmentWriter::create(&catalog)?;
        manifest.segments.retain(|segment| segment.records > 0);
        manifest.segments.push(segment.info());
        catalog
            .update(|saved| *saved = Manifest { generation: saved.generation, aside: None, ..manifest })?;
        for stray in catalog.strays()?.into_iter().chain(catalog.layout.leftovers()) {
            if is_unknown_snapshot(&stray, &recovered) {
                tracing::warn!("{} is not part of this server's history, and is left alone", stray.display());
            } else {
                files::remove(&stray)?;
            }
        }
        let storage = Storage::new(catalog, segment, recovered.last(), &settings)?;
        Ok((storage, recovered, state))
    }
}

/// A whole snapshot that the history does not cover may have been put here by hand, and be a last copy.
fn is_unknown_snapshot(path: &Path, recovered: &Recovered) -> bool {
    let Some(base) = File::open(path).ok().and_then(|file| snapshot::verify(file).ok()) else { return false };
    base.zxid > recovered.last()
        || base.membership.is_some_and(|it| recovered.cluster.is_some_and(|ours| ours != it.cluster))
}

/// Locked directories whose history cannot be used. They stay as they are until there is a better one.
pub struct Repair {
    settings: Settings,
    layout: Layout,
    old: Option<Manifest>,
    start: Start,
}

impl Repair {
    pub fn begin(settings: &Settings) -> Result<Repair, Error> {
        placement::check(settings)?;
        let layout = Layout::create(settings)?;
        let old = match Manifest::load(&layout) {
            Err(Error::Damaged { .. }) => None,
            manifest => Some(manifest?),
        };
        let mut start = Start { history_seen: Zxid::MAX, ..Start::default() };
        if let Some(old) = &old {
            (start.cluster, start.accepted) = (old.cluster, old.accepted);
        }
        Ok(Repair { settings: settings.clone(), layout, old, start })
    }

    /// What will be left: an empty history with a new disk id. It keeps its cluster id and its last saved
    /// epoch unless both copies of the manifest are lost.
    pub fn recovered(&self) -> Recovered {
        let Start { disk, cluster, accepted, history_seen, is_restored, .. } = self.start;
        let (base, batches, committed) = Default::default();
        Recovered { disk, cluster, history_seen, is_restored, accepted, base, batches, committed }
    }

    /// Moves the history to a `damaged-*` directory, whose path it returns, and opens what is left.
    pub fn set_aside(self) -> Result<(PathBuf, Storage), Error> {
        let aside = fresh::replace(self.layout, self.old.as_ref(), &self.start, Reason::Damaged)?;
        let (storage, ..) = Found::read(&self.settings, &mut || Ok(Start::default()))?.resume()?;
        Ok((aside, storage))
    }
}
