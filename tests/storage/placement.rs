//! Directories that are wrong, moved, exchanged or not yet mounted.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use zabra::{
    internal::{
        snapshot::StorageTask,
        storage::{Error, Offline},
    },
    model::Zxid,
};

use crate::fixture::*;

fn used(home: Home) -> Home {
    home.perform([vec![promise(1), bind()], appends(&chain(Zxid::ZERO, 1, 0..3, SMALL))].concat());
    home
}

/// A start and the offline commands both refuse it, and change no file.
#[track_caller]
fn assert_refused(home: &Home, cause: &str) {
    let before = home.files();
    let offline = Offline::open(&home.settings).and_then(|offline| offline.read()).unwrap_err();
    for refusal in [home.refusal(), offline] {
        assert!(matches!(&refusal, Error::Misplaced(text) if text.contains(cause)), "{refusal}");
    }
    assert!(home.files() == before);
}

fn move_all(from: &Path, prefix: &str, to: &Path) {
    fs::create_dir_all(to).unwrap();
    named(from, prefix).iter().for_each(|path| fs::rename(path, to.join(file_name(path))).unwrap());
}

#[test]
fn every_wrong_pair_of_directories_is_refused_and_undoing_it_brings_all_back() {
    for home in [used(Home::new()), used(Home::split())] {
        let (mut home, mut refusals) = (home, 0);
        let (right, whole) = (home.settings.clone(), home.recovered());
        let places = ["data", "log", "elsewhere", "data/zabra"].map(|name| home.root.join(name));
        for (data_dir, log_dir) in places.iter().flat_map(|data| places.iter().map(move |log| (data, log))) {
            let is_right = (data_dir, log_dir) == (&right.data_dir, &right.log_dir);
            // Two directories with nothing of ours in them are those of a new server.
            if !is_right && (data_dir.exists() || log_dir.exists()) {
                (home.settings.data_dir, home.settings.log_dir) = (data_dir.clone(), log_dir.clone());
                assert_refused(&home, "Dir");
                refusals += 1;
            }
        }
        assert!(refusals >= 11 && !home.root.join("elsewhere").exists());
        home.settings = right;
        assert_eq!(home.recovered(), whole);
    }
}

#[test]
fn the_log_can_be_moved_to_a_directory_of_its_own_and_back() {
    let mut home = used(Home::new());
    let whole = home.recovered();
    home.settings.log_dir = home.root.join("log");
    assert_refused(&home, "the log is in");
    move_all(&home.data(), "log.", &home.log());
    assert_eq!(home.recovered(), whole);

    let moved = home.log();
    home.settings.log_dir = home.settings.data_dir.clone();
    assert_refused(&home, "no log in");
    move_all(&moved, "log.", &home.log());
    assert_eq!(home.recovered(), whole);
}

#[test]
fn a_volume_that_is_not_yet_mounted_is_waited_for() {
    for (volume, cause) in [("data", "no snapshot in"), ("log", "no log in")] {
        let home = used(Home::split());
        let (whole, mount_point) = (home.recovered(), home.root.join(volume));
        fs::rename(&mount_point, home.root.join("unmounted")).unwrap();
        fs::create_dir(&mount_point).unwrap();
        assert_refused(&home, cause);
        assert!(matches!(home.set_aside(), Err(Error::Misplaced(_))));
        fs::rename(home.root.join("unmounted"), &mount_point).unwrap();
        assert_eq!(home.recovered(), whole);
    }
}

#[test]
fn an_old_copy_of_some_files_is_not_mixed_with_the_newer_ones() {
    let (one_half, over_both) = (&["data"][..], &["data", "log"][..]);
    for (copied, cause) in [(one_half, "one is an old copy"), (over_both, "is newer than the manifest")] {
        let home = used(Home::split());
        let old = home.files();
        home.perform([vec![promise(2)], appends(&chain(zxid(1, 2), 2, 0..3, LARGE))].concat());
        for (path, bytes) in old.iter().filter(|(path, _)| copied.iter().any(|it| path.starts_with(it))) {
            fs::write(home.root.join(path), bytes).unwrap();
        }
        assert_refused(&home, cause);
    }
}

#[test]
fn segments_that_are_moved_in_from_another_history_are_not_removed() {
    let home = used(Home::new());
    let aside = home.set_aside().unwrap();
    move_all(&aside, "log.", &home.log());
    assert_refused(&home, "is from another history");
}

#[test]
fn a_history_that_was_set_aside_can_be_read_wherever_its_files_went() {
    let home = used(Home::split());
    let whole = home.recovered();
    let find = |name: Option<&str>| {
        let found = Offline::open_aside(&home.settings, name.map(Path::new)).unwrap();
        found.map(|(offline, _)| offline.read().unwrap().0)
    };
    assert_eq!(find(None), None);
    home.set_aside().unwrap();
    home.set_aside().unwrap();
    move_all(&home.log().join("damaged-0001"), "log.", &home.log().join("damaged-0002"));
    assert_eq!(find(None).as_ref(), Some(&whole));

    home.perform([appends(&chain(Zxid::ZERO, 2, 0..1, SMALL)), vec![mark(zxid(2, 0))]].concat());
    assert_eq!((find(None), find(Some("damaged-0001"))), (None, Some(whole)));
}

#[test]
fn a_directory_with_only_set_aside_files_knows_that_there_is_a_history() {
    let home = used(Home::new());
    let aside = home.set_aside().unwrap();
    let emptied = Home::new();
    move_all(&home.data(), file_name(&aside), &emptied.data());
    assert_eq!(emptied.recovered().history_seen, Zxid::MAX);
}

#[test]
fn files_that_were_moved_one_level_too_deep_are_refused() {
    let (old, new) = (used(Home::new()), Home::new());
    move_all(&old.settings.data_dir, "zabra", &new.data());
    assert_refused(&new, "zabra's files are in");
}

#[test]
fn a_volume_that_is_mounted_under_a_running_server_stops_it_and_is_not_touched() {
    let (real, end) = (used(Home::new()), zxid(5, 0));
    let tasks = [
        StorageTask::Scrub(image(end).into()),
        snapshot(end),
        StorageTask::Install(image(end).into()),
        mark(end),
    ];
    for task in tasks {
        let home = Home::new();
        let mut storage = home.open();
        storage.perform(appends(&chain(Zxid::ZERO, 5, 0..1, SMALL))).unwrap();
        let volume = real.copy();
        fs::rename(&home.settings.data_dir, volume.root.join("hidden")).unwrap();
        fs::rename(&volume.settings.data_dir, &home.settings.data_dir).unwrap();

        let deadline = Instant::now() + Duration::from_secs(90);
        let mut tries = std::iter::repeat_with(|| storage.perform(vec![task.clone()]));
        let refusal = tries.by_ref().take_while(|_| Instant::now() < deadline).find_map(Result::err).unwrap();
        assert!(refusal.to_string().contains("mounted over"), "{refusal}");
        drop(storage);
        assert!(home.files() == real.files());
    }
}

#[test]
fn a_snapshot_that_is_put_there_by_hand_is_not_removed() {
    let home = used(Home::new());
    let [later, covered] = ["snapshot.00000077", "snapshot.00000078"].map(|name| home.data().join(name));
    for (path, at) in [(&later, zxid(9, 0)), (&covered, zxid(1, 1))] {
        zabra::internal::snapshot::write(&image(at), fs::File::create(path).unwrap()).unwrap();
    }
    home.open();
    assert!(later.exists() && !covered.exists());
}
