//! How often we sync, what sled does between syncs, and syncs that fail or hang.

use std::{
    fs, io,
    path::Path,
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use zabra::{
    internal::{
        snapshot::StorageTask,
        storage::{
            Error,
            hooks::{Hook, replace_syncs},
        },
    },
    model::Zxid,
};

use crate::fixture::*;

/// The names of the files that `work` syncs on this thread, in order.
fn syncs_of(home: &Home, work: impl FnOnce()) -> Vec<String> {
    let (sender, names) = mpsc::channel();
    let hook = replace_syncs(&home.root, move |path| {
        let _ = sender.send((thread::current().id(), file_name(path).to_owned()));
        Ok(())
    });
    work();
    drop(hook);
    names.try_iter().filter(|(id, _)| *id == thread::current().id()).map(|(_, name)| name).collect()
}

fn fail_syncs_of(home: &Home, prefix: &'static str) -> Hook {
    replace_syncs(&home.root, move |path| {
        if file_name(path).starts_with(prefix) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    })
}

/// Holds up the first sync of a snapshot. Gives a channel that says when, and one to release it.
fn hold_a_snapshot(home: &Home) -> (Hook, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
    let gate = Mutex::new(Some((arrive, released)));
    let hook = replace_syncs(&home.root, move |path| {
        let gate = gate.lock().unwrap().take_if(|_| file_name(path).starts_with("snapshot."));
        if let Some((arrive, released)) = gate {
            arrive.send(()).unwrap();
            released.recv().unwrap();
        }
        Ok(())
    });
    (hook, arrived, release)
}

#[test]
fn a_group_commit_is_one_sync_whatever_its_size() {
    let home = Home::new();
    let mut storage = home.open();
    let mut cost = |tasks| syncs_of(&home, || storage.perform(tasks).unwrap());
    assert_eq!(cost(appends(&chain(Zxid::ZERO, 1, 0..1, SMALL))), ["bulk"]);
    assert_eq!(cost(appends(&chain(zxid(1, 0), 1, 1..10, SMALL))), ["bulk"]);
    assert_eq!(cost(appends(&chain(zxid(1, 9), 1, 10..40, LARGE))), ["bulk"]);
    assert_eq!(
        cost([vec![truncate(zxid(1, 20))], appends(&chain(zxid(1, 20), 2, 0..1, 1))].concat()),
        ["bulk"]
    );
    assert_eq!(cost(vec![promise(3)]), ["bulk"]);
    assert!(cost(vec![promise(3), truncate(zxid(2, 0))]).is_empty());
}

#[test]
fn a_write_waits_for_one_sync_through_rolls_marks_promises_snapshots_and_compactions() {
    let home = Home::new().with_segment_bytes(100 * LARGE as u64);
    let mut storage = home.open();
    let log = [chain(Zxid::ZERO, 1, 0..250, LARGE), chain(zxid(1, 249), 2, 0..50, SMALL)].concat();
    for (index, pair) in (0..).zip(log.chunks(2)) {
        let done = pair[0].last();
        let between = match index % 50 {
            10 => snapshot(done),
            20 => StorageTask::Scrub(image(done).into()),
            45 => StorageTask::Compact(image(done).into()),
            _ => mark(done),
        };
        let tasks =
            [vec![promise(2 + index)], appends(&pair[..1]), vec![between], appends(&pair[1..])].concat();
        assert_eq!(syncs_of(&home, || storage.perform(tasks).unwrap()).len(), 1, "at {done}");
        if index % 50 == 49 {
            storage.settle().unwrap();
        }
    }
    assert!(storage.snapshots_written() >= 3 && !home.log().join("log.00000002").exists());
}

#[test]
fn a_compaction_leaves_no_spare_for_a_new_segment_to_take() {
    let home = Home::new();
    home.open().perform(appends(&chain(Zxid::ZERO, 1, 0..10, LARGE))).unwrap();
    let mut storage = home.open();
    storage.perform(vec![StorageTask::Compact(image(zxid(1, 9)).into())]).unwrap();
    storage.settle().unwrap();
    assert_eq!((home.segments().len(), named(&home.log(), "spare.").len()), (1, 0));
}

/// Holds up the syncs of manifests from the one after the first `allowed`, until the sender is dropped.
fn hold_manifests(home: &Home, allowed: usize) -> (Hook, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let gate = Mutex::new((0, released));
    let hook = replace_syncs(&home.root, move |path| {
        if file_name(path).starts_with("manifest") {
            let (count, released) = &mut *gate.lock().unwrap();
            *count += 1;
            if *count > allowed {
                let _ = (arrive.send(()), released.recv());
            }
        }
        Ok(())
    });
    (hook, arrived, release)
}

#[test]
fn the_log_goes_on_while_the_manifest_is_being_saved() {
    // In the first case the save is of a commit mark, and in the second of a new segment.
    for segment_bytes in [1 << 20, 1] {
        let home = Home::new().with_segment_bytes(segment_bytes);
        let (mut storage, log) = (home.open(), chain(Zxid::ZERO, 1, 0..4, SMALL));
        let (_hook, arrived, release) = hold_manifests(&home, 0);
        storage.perform([appends(&log[..1]), vec![mark(zxid(1, 0))]].concat()).unwrap();
        while arrived.recv_timeout(Duration::from_millis(10)).is_err() {
            storage.perform(Vec::new()).unwrap();
        }
        storage.perform([vec![promise(2)], appends(&log[1..]), vec![mark(zxid(1, 3))]].concat()).unwrap();
        assert!(storage.usage().log_bytes > 0);
        drop((release, storage));
        assert_eq!(home.recovered().batches, log);
    }
}

#[test]
fn rot_at_the_end_of_a_segment_is_noticed_before_the_manifest_has_counted_it() {
    let home = Home::new().with_segment_bytes(1);
    let mut storage = home.open();
    let (hook, arrived, release) = hold_manifests(&home, 0);
    storage.perform(vec![promise(1)]).unwrap();
    arrived.recv().unwrap();
    let manifest = fs::read(home.data().join("manifest.a")).unwrap();
    storage.perform(vec![promise(2)]).unwrap();
    drop((release, hook));
    storage.settle().unwrap();
    storage.perform(Vec::new()).unwrap();
    drop(storage);

    // As if the server had been killed just after it moved to the next segment.
    named(&home.data(), "manifest.").iter().for_each(|path| fs::write(path, &manifest).unwrap());
    assert_eq!(home.copy().recovered().accepted.0, 2);
    edit_both(&home.segments()[0], |bytes| bytes.truncate(used_length(bytes) - 5));
    assert!(matches!(home.refusal(), Error::Damaged { .. }));
}

/// The size of each value in a database's file.
fn values_in(file: &Path) -> Vec<usize> {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(file, copy.path().join("db")).unwrap();
    let database = sled::Config::new().path(copy.path()).segment_size(4 << 20).open().unwrap();
    database.iter().values().map(|value| value.unwrap().len()).collect()
}

#[test]
fn sled_soon_holds_every_record_and_recovery_reads_it() {
    let home = Home::new();
    let mut storage = home.open();
    let (log, segment) = (chain(Zxid::ZERO, 1, 0..200, SMALL), home.segments().remove(0));
    appends(&log).into_iter().for_each(|task| storage.perform(vec![task]).unwrap());
    let deadline = Instant::now() + Duration::from_secs(90);
    while values_in(&segment.join("db")).len() < log.len() {
        assert!(Instant::now() < deadline, "the records stay in the journal");
        thread::sleep(Duration::from_millis(100));
        storage.perform(Vec::new()).unwrap();
    }
    let killed = home.copy();
    fs::write(killed.segments()[0].join("bulk"), "").unwrap();
    assert!(killed.recovered().batches == log);
}

#[test]
fn sled_only_ever_adds_to_its_file_and_makes_no_blobs() {
    let home = Home::new();
    let _hook = replace_syncs(&home.root, |_| Ok(()));
    // The largest values that sled is given, and enough of them to fill a database.
    let log = chain(Zxid::ZERO, 1, 0..3000, LARGEST_IN_SLED);
    let mut storage = home.open();
    let (first, mut before) = (home.segments()[0].join("db"), Vec::new());
    for round in log.chunks(300) {
        appends(round).into_iter().for_each(|task| storage.perform(vec![task]).unwrap());
        storage.settle().unwrap();
        let now = fs::read(&first).unwrap();
        assert!(now.starts_with(&before) && now.len() < 16 << 20);
        before = now;
    }
    drop(storage);
    assert!(home.segments().len() > 1);
    for segment in home.segments() {
        assert_eq!(named(&segment.join("blobs"), "").len(), 0);
        fs::write(segment.join("bulk"), "").unwrap();
    }
    assert!(home.recovered().batches == log);
}

#[test]
fn the_log_goes_on_when_sled_is_full_and_the_next_segment_is_late() {
    let home = Home::new();
    let (mut storage, log) = (home.open(), chain(Zxid::ZERO, 1, 0..7000, LARGEST_IN_SLED));
    let (_hook, arrived, release) = hold_manifests(&home, 0);
    storage.perform(appends(&log[..1])).unwrap();
    while arrived.recv_timeout(Duration::from_millis(10)).is_err() {
        storage.perform(Vec::new()).unwrap();
    }
    appends(&log[1..]).into_iter().for_each(|task| storage.perform(vec![task]).unwrap());
    drop(release);
    storage.settle().unwrap();
    drop(storage);
    assert!((12 << 20..16 << 20).contains(&home.segments()[0].join("db").metadata().unwrap().len()));
    assert!(home.recovered().batches == log);
}

#[test]
fn a_failed_sync_of_sled_stops_the_log() {
    let home = Home::new();
    let mut storage = home.open();
    let _hook = fail_syncs_of(&home, "db");
    storage.perform(vec![promise(1)]).unwrap();
    let error = loop {
        match storage.perform(Vec::new()) {
            Ok(()) => thread::sleep(Duration::from_millis(10)),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Io { action: "sync", .. }), "{error}");
}

#[test]
fn a_failed_sync_is_fatal_and_never_retried() {
    let append = |size| appends(&chain(Zxid::ZERO, 1, 0..1, size));
    let install = vec![StorageTask::Install(image(zxid(1, 1)).into())];
    for (file, tasks) in [
        ("bulk", append(SMALL)),
        ("bulk", append(LARGE)),
        ("bulk", vec![promise(1)]),
        ("manifest.b", vec![bind()]),
        ("snapshot", install),
    ] {
        let home = Home::new();
        let mut storage = home.open();
        let hook = fail_syncs_of(&home, file);
        let error = storage.perform(tasks).unwrap_err().to_string();
        assert!(error.contains("cannot sync") && error.contains(file), "{error}");
        drop(hook);
        let retry = || assert!(matches!(storage.perform(vec![promise(2)]), Err(Error::Stopped)));
        assert!(syncs_of(&home, retry).is_empty());
    }
}

#[test]
fn a_failed_sync_at_start_is_not_taken_for_damage() {
    let home = Home::new();
    home.perform(appends(&chain(Zxid::ZERO, 1, 0..1, SMALL)));
    for file in ["manifest", "db", "bulk", "zabra"] {
        let _hook = fail_syncs_of(&home, file);
        assert!(matches!(home.refusal(), Error::Io { action: "sync", .. }), "{file}");
    }
    assert_eq!(home.recovered().batches.len(), 1);
}

#[test]
fn a_failed_snapshot_is_removed_and_changes_nothing() {
    let home = Home::new().with_segment_bytes(1);
    let log = chain(Zxid::ZERO, 1, 0..4, SMALL);
    home.perform([appends(&log[..3]), vec![snapshot(zxid(1, 0)), snapshot(zxid(1, 1))]].concat());
    let mut storage = home.open();
    let before = (home.snapshots(), home.segments());

    let _hook = fail_syncs_of(&home, "snapshot");
    storage.perform(vec![snapshot(zxid(1, 2))]).unwrap();
    storage.settle().unwrap();
    assert_eq!((storage.snapshots_written(), (home.snapshots(), home.segments())), (0, before));
    storage.perform(appends(&log[3..])).unwrap();
    drop(storage);
    assert_eq!(home.recovered().batches, log[2..]);
}

#[test]
fn a_snapshot_that_reads_back_wrong_displaces_no_good_one() {
    let home = Home::new();
    let mut storage = home.open();
    let before = home.snapshots();
    let _hook = replace_syncs(&home.root, |path| {
        if file_name(path).starts_with("snapshot") {
            edit(path, |bytes| bytes[60..70].fill(0xee));
        }
        Ok(())
    });
    storage
        .perform([appends(&chain(Zxid::ZERO, 1, 0..1, SMALL)), vec![snapshot(zxid(1, 0))]].concat())
        .unwrap();
    storage.settle().unwrap();
    assert_eq!((storage.snapshots_written(), home.snapshots()), (0, before));
}

#[test]
fn a_failure_to_save_the_manifest_is_fatal_on_the_snapshots_thread_too() {
    let home = Home::new();
    let mut storage = home.open();
    let _hook = fail_syncs_of(&home, "manifest");
    storage
        .perform([appends(&chain(Zxid::ZERO, 1, 0..1, SMALL)), vec![snapshot(zxid(1, 0))]].concat())
        .unwrap();
    let error = loop {
        match storage.perform(Vec::new()) {
            Ok(()) => thread::yield_now(),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Io { action: "sync", .. }), "{error}");
}

#[test]
fn the_log_goes_on_during_a_snapshot_and_a_second_one_is_skipped() {
    let home = Home::new();
    let log = chain(Zxid::ZERO, 1, 0..4, SMALL);
    let mut storage = home.open();
    let (_hook, arrived, release) = hold_a_snapshot(&home);
    storage.perform([appends(&log[..2]), vec![snapshot(zxid(1, 1))]].concat()).unwrap();
    arrived.recv().unwrap();
    storage.perform([appends(&log[2..]), vec![mark(zxid(1, 3)), snapshot(zxid(1, 3))]].concat()).unwrap();
    release.send(()).unwrap();
    storage.settle().unwrap();
    assert_eq!(storage.snapshots_written(), 1);
    drop(storage);
    assert_eq!(home.recovered().batches, log[2..]);
}

#[test]
fn an_install_wins_its_race_with_a_snapshot_of_a_higher_zxid() {
    let home = Home::new();
    let mut storage = home.open();
    let (hook, arrived, release) = hold_a_snapshot(&home);
    storage
        .perform([appends(&chain(Zxid::ZERO, 2, 0..1, SMALL)), vec![snapshot(zxid(2, 0))]].concat())
        .unwrap();
    arrived.recv().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| release.send(()).unwrap());
        storage.perform(vec![StorageTask::Install(image(zxid(1, 5)).into())]).unwrap();
    });
    storage.settle().unwrap();
    assert_eq!(home.snapshots().len(), 1);
    drop((storage, hook));
    let (_, recovered, state) = home.try_open().unwrap();
    assert_eq!((recovered.base.zxid, state), (zxid(1, 5), image(zxid(1, 5)).state));
}

#[test]
fn an_install_needs_room_for_only_one_snapshot_besides_its_own() {
    let home = Home::new();
    home.perform([appends(&chain(Zxid::ZERO, 1, 0..1, SMALL)), vec![snapshot(zxid(1, 0))]].concat());
    let (mut storage, old) = (home.open(), home.snapshots());
    let (_hook, arrived, release) = hold_a_snapshot(&home);
    let during = thread::scope(|scope| {
        scope.spawn(|| storage.perform(vec![StorageTask::Install(image(zxid(1, 5)).into())]).unwrap());
        arrived.recv().unwrap();
        let during = home.snapshots();
        release.send(()).unwrap();
        during
    });
    assert_eq!((old.len(), during), (2, vec![old[1].clone(), home.snapshots().remove(0)]));
}
