//! Cuts the power just before every sync, and checks that a restart finds all that was acknowledged.
//!
//! Killing a process cannot show this, since the page cache survives it.

mod disk;

use std::fs;

use fastrand::Rng;
use zabra::{
    internal::{
        snapshot::{StorageTask, verify},
        state::State,
        storage::{Error, Found, Offline, Storage},
        zab::{DiskId, Recovered},
    },
    model::{Epoch, Zxid},
};

use self::disk::{Disk, Fate, Moment};
use crate::{fixture::*, model::Model};

/// What a power cut lost.
type Verdict = Result<(), String>;

/// A server's storage on a forgetful disk. Each step tries a power cut at all of its moments.
struct Trial {
    storage: Option<Storage>,
    disk: Disk,
    home: Home,
    rng: Rng,
    /// What may be found: the acknowledged state, then the state after each task in flight.
    allowed: Vec<Model>,
    /// The disk id that must be found, if there is one.
    id: Option<DiskId>,
}

/// Every new directory is seeded, so that a crash that loses the seed shows.
fn seed() -> Model {
    Model::new(image(zxid(1, 0)), Epoch(1))
}

fn open(home: &Home) -> Result<(Storage, Recovered, State), Error> {
    Found::read(&home.settings, &mut || Ok(start_at(zxid(1, 0), 1)))?.resume()
}

impl Trial {
    fn new(home: Home, rng: Rng) -> Trial {
        Trial { storage: None, disk: Disk::under(&home.root), home, rng, allowed: vec![seed()], id: None }
    }

    /// A running server whose first start is not under test.
    fn started(home: Home) -> Trial {
        let mut trial = Trial::new(home, Rng::with_seed(0));
        trial.reopen().unwrap();
        trial.disk.moments();
        trial
    }

    /// Opens the directory. Whatever it reports is acknowledged from then on.
    fn reopen(&mut self) -> Result<Vec<Model>, String> {
        self.storage = None;
        let (storage, recovered, state) = open(&self.home).map_err(|error| error.to_string())?;
        let before = self.allowed.clone();
        self.allowed.retain(|model| model.allows(&recovered, &state));
        if self.allowed.is_empty() || self.id.is_some_and(|id| id != recovered.disk) {
            let end = recovered.batches.last().map(|batch| batch.last());
            let Recovered { accepted, committed, base, .. } = recovered;
            return Err(format!("found epoch {accepted}, base {}, mark {committed}, end {end:?}", base.zxid));
        }
        // The id is open only while a new history is begun, whose snapshot is kept as a possible last copy.
        let newest = self.home.snapshots().pop().unwrap();
        if self.id.is_some() && verify(fs::File::open(&newest).unwrap()).unwrap().zxid > recovered.last() {
            return Err(format!("{newest:?} was never installed, and takes room for nothing"));
        }
        self.allowed.drain(..self.allowed.len() - 1);
        self.allowed[0].mark(Some(recovered.committed));
        (self.storage, self.id) = (Some(storage), Some(recovered.disk));
        Ok(before)
    }

    fn restart(&mut self) -> Verdict {
        let id = self.id;
        let before = self.reopen()?;
        self.cut_at_each_moment(&before, id)?;
        self.cut_now()
    }

    fn perform(&mut self, tasks: Vec<StorageTask>) -> Verdict {
        self.attempt(tasks).map_err(|error| error.to_string())?;
        self.cut_at_each_moment(&self.allowed.clone(), self.id)?;
        self.allowed.drain(..self.allowed.len() - 1);
        self.allowed[0].mark(None);
        self.cut_now()
    }

    /// Kills the server at a sync, and restarts it on what is in the page cache.
    fn kill_during(&mut self, tasks: Vec<StorageTask>, syncs: usize) -> Verdict {
        self.disk.allow_syncs(Some(syncs));
        let _ = self.attempt(tasks);
        self.storage = None;
        self.disk.allow_syncs(None);
        self.restart()
    }

    fn expect(&mut self, tasks: &[StorageTask]) {
        for task in tasks {
            let mut next = self.allowed.last().unwrap().clone();
            next.apply(task);
            self.allowed.push(next);
        }
    }

    fn attempt(&mut self, tasks: Vec<StorageTask>) -> Result<(), Error> {
        self.expect(&tasks);
        let storage = self.storage.as_mut().unwrap();
        storage.perform(tasks)?;
        storage.settle()
    }

    /// Stops the server for `change`, which gives its directory the new history `next`.
    fn offline(&mut self, next: Model, change: impl FnOnce(&Home)) -> Verdict {
        (self.storage, self.id) = (None, None);
        change(&self.home);
        self.cut_at_each_moment(&[self.allowed[0].clone(), next.clone()], None)?;
        self.allowed = vec![next];
        self.cut_now()?;
        self.restart()
    }

    fn cut_at_each_moment(&mut self, allowed: &[Model], id: Option<DiskId>) -> Verdict {
        for moment in self.disk.moments() {
            let fate = [Fate::Reordered, Fate::Torn, Fate::Torn, Fate::Kept][self.rng.usize(..4)];
            self.cut(&moment, fate, allowed, id)?;
        }
        Ok(())
    }

    fn cut_now(&mut self) -> Verdict {
        self.cut(&self.disk.now(), Fate::Dropped, &self.allowed.clone(), self.id)
    }

    fn cut(&mut self, moment: &Moment, fate: Fate, allowed: &[Model], id: Option<DiskId>) -> Verdict {
        let home = self.home.sibling();
        moment.rebuild(&home.root, fate, &mut self.rng);
        let mut survivor = Trial { allowed: allowed.to_vec(), id, ..Trial::new(home, self.rng.fork()) };
        // Now and then the power fails again, at each moment of the restart.
        let verdict = if self.rng.u32(..60) == 0 { survivor.restart() } else { survivor.reopen().map(drop) };
        verdict.map_err(|loss| format!("{fate:?} before the sync of {:?}: {loss}", moment.before))
    }
}

#[test]
fn at_the_first_start() -> Verdict {
    Trial::new(Home::new(), Rng::with_seed(1)).restart()?;
    Trial::new(Home::split(), Rng::with_seed(2)).restart()
}

fn append_both_kinds(trial: &mut Trial) -> Verdict {
    for (counter, size) in (1..).zip([SMALL, LARGE, LARGE, SMALL, LARGEST_IN_SLED, LARGE]) {
        trial.perform(appends(&[batch(zxid(1, counter - 1), zxid(1, counter), size)]))?;
    }
    Ok(())
}

#[test]
fn during_appends_and_the_next_start() -> Verdict {
    let mut trial = Trial::started(Home::new());
    append_both_kinds(&mut trial)?;
    trial.restart()
}

#[test]
fn while_sled_splits_its_pages() -> Verdict {
    let mut trial = Trial::started(Home::new());
    chain(zxid(1, 0), 1, 1..28, SMALL).chunks(1).try_for_each(|batch| trial.perform(appends(batch)))
}

#[test]
fn while_sled_takes_many_records_from_the_journal() -> Verdict {
    let (mut trial, mut end) = (Trial::started(Home::new()), zxid(1, 0));
    for _ in 0..4 {
        for size in [SMALL, SMALL, LARGE, LARGEST_IN_SLED].repeat(20) {
            let next = Zxid(end.0 + 1);
            let tasks = appends(&[batch(std::mem::replace(&mut end, next), next, size)]);
            trial.expect(&tasks);
            trial.storage.as_mut().unwrap().perform(tasks).unwrap();
            trial.allowed.remove(0);
            trial.disk.moments();
        }
        trial.cut_now()?;
        trial.perform(Vec::new())?;
    }
    Ok(())
}

#[test]
fn during_rotation_truncation_and_promises() -> Verdict {
    let mut trial = Trial::started(Home::split().with_segment_bytes(1));
    trial.perform(appends(&chain(zxid(1, 0), 1, 1..4, LARGE)))?;
    trial.perform(vec![promise(2), bind(), truncate(zxid(1, 1))])?;
    trial.perform([appends(&chain(zxid(1, 1), 2, 0..2, SMALL)), vec![mark(zxid(2, 0))]].concat())
}

#[test]
fn while_the_log_moves_to_a_segment_that_the_manifest_names_only_as_the_next() -> Verdict {
    let mut trial = Trial::started(Home::new().with_segment_bytes(1));
    let first = trial.home.segments().remove(0);
    // No step waits for the background, so some are acknowledged while the manifest is being saved.
    for (counter, batch) in (2..).zip(chain(zxid(1, 0), 1, 1..9, LARGE).chunks(1)) {
        let tasks = [vec![promise(counter)], appends(batch)].concat();
        trial.expect(&tasks);
        trial.storage.as_mut().unwrap().perform(tasks).unwrap();
        let (moments, acknowledged) = (trial.disk.moments(), trial.disk.now());
        for moment in moments {
            trial.cut(&moment, Fate::Torn, &trial.allowed.clone(), trial.id)?;
        }
        trial.allowed.drain(..trial.allowed.len() - 1);
        trial.cut(&acknowledged, Fate::Dropped, &trial.allowed.clone(), trial.id)?;
    }
    assert!(trial.home.segments().len() > 1 && first.exists());
    Ok(())
}

fn snapshot_purge_and_install(trial: &mut Trial) -> Verdict {
    for batch in chain(zxid(1, 0), 1, 1..4, SMALL).chunks(1) {
        trial.perform([appends(batch), vec![snapshot(batch[0].last())]].concat())?;
    }
    assert_eq!(trial.home.segments().len(), 2, "two of the four segments are purged");
    trial.perform(vec![StorageTask::Install(image(zxid(1, 1)).into())])
}

#[test]
fn during_snapshots_purges_and_installs() -> Verdict {
    snapshot_purge_and_install(&mut Trial::started(Home::split().with_segment_bytes(1)))
}

#[test]
fn during_an_install_that_is_ahead_of_the_log() -> Verdict {
    Trial::started(Home::new()).perform(vec![StorageTask::Install(image(zxid(2, 5)).into())])
}

#[test]
fn while_a_bulk_file_is_used_again() -> Verdict {
    let mut trial = Trial::started(Home::new().with_segment_bytes(2 * LARGE as u64));
    let (mut spares, mut reuses) = (0, 0);
    for batch in chain(zxid(1, 0), 1, 1..9, LARGE).chunks(1) {
        trial.perform(appends(batch))?;
        reuses += spares - named(&trial.home.log(), "spare.").len();
        trial.perform(vec![snapshot(batch[0].last())])?;
        spares = named(&trial.home.log(), "spare.").len();
    }
    assert!(reuses >= 2, "only {reuses} files were used again");
    trial.restart()
}

#[test]
fn after_a_kill_that_left_unsynced_bytes_readable() -> Verdict {
    let mut trial = Trial::started(Home::new());
    trial.kill_during(appends(&[batch(zxid(1, 0), zxid(1, 1), SMALL)]), 0)?;
    trial.kill_during(appends(&[batch(zxid(1, 1), zxid(1, 2), LARGE)]), 0)?;
    trial.kill_during(vec![promise(2)], 0)
}

#[test]
fn while_a_history_is_replaced() -> Verdict {
    let mut trial = Trial::started(Home::split());
    trial.perform([vec![bind()], appends(&chain(zxid(1, 0), 1, 1..3, SMALL))].concat())?;
    trial.offline(Model::new(image(zxid(9, 0)), Epoch(9)), |home| {
        Offline::open(&home.settings).unwrap().replace(&start_at(zxid(9, 0), 9)).unwrap();
    })
}

#[test]
fn while_damage_is_set_aside() {
    let home = Home::split();
    home.perform([vec![promise(3), bind()], appends(&chain(Zxid::ZERO, 1, 0..3, SMALL))].concat());
    let (old, mut rng) = (home.recovered(), Rng::with_seed(0));
    fs::remove_file(&home.snapshots()[0]).unwrap();
    let disk = Disk::under(&home.root);
    home.set_aside().unwrap();

    for moment in disk.moments() {
        for fate in [Fate::Dropped, Fate::Torn, Fate::Kept] {
            let survivor = home.sibling();
            moment.rebuild(&survivor.root, fate, &mut rng);
            let _syncs = Disk::under(&survivor.root);
            if let Err(Error::Damaged { .. }) = open(&survivor) {
                survivor.set_aside().unwrap();
            }
            let new = open(&survivor).unwrap().1;
            let case = format!("{fate:?} before the sync of {:?}", moment.before);
            assert_eq!((new.cluster, new.accepted), (old.cluster, old.accepted), "{case}");
            assert!(new.disk != old.disk && new.base.zxid == Zxid::ZERO && new.batches.is_empty(), "{case}");
        }
    }
}

#[test]
fn during_any_tasks_kills_and_restarts() {
    for seed in seeds(2) {
        let mut rng = Rng::with_seed(seed);
        let home = if rng.bool() { Home::new() } else { Home::split() };
        let mut trial = Trial::started(home.with_segment_bytes([1, 20_000, 1 << 20][rng.usize(..3)]));
        trial.rng = rng.fork();
        for step in 0..10 {
            let (tasks, _) = trial.allowed[0].any_tasks(&mut rng);
            let verdict = match rng.u32(..20) {
                0 => trial.offline(trial.allowed[0].set_aside(), |home| {
                    home.set_aside().unwrap();
                }),
                1 => trial.restart(),
                2..5 => trial.kill_during(tasks, rng.usize(..8)),
                _ => trial.perform(tasks),
            };
            verdict.unwrap_or_else(|loss| panic!("seed {seed}, step {step}: {loss}"));
        }
    }
}

#[test]
fn the_harness_notices_when_any_kind_of_sync_that_a_write_needs_is_skipped() {
    for skipped in ["bulk", "manifest", "snapshot.", "log.", "zabra"] {
        let mut trial = Trial::started(Home::split().with_segment_bytes(1));
        trial.disk.ignore_syncs_of(skipped);
        let run = if skipped == "bulk" { append_both_kinds } else { snapshot_purge_and_install };
        assert!(run(&mut trial).is_err(), "{skipped}");
    }
}
