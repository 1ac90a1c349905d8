//! Rot in the files of a running server.

use std::{
    fs, iter,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use zabra::{
    internal::{snapshot::StorageTask, storage::Offline},
    model::Zxid,
};

use crate::fixture::*;

#[test]
fn rot_in_any_file_is_found_and_repaired_while_the_log_stays_open() {
    let (end, log) = (zxid(1, 5), [chain(Zxid::ZERO, 1, 0..3, SMALL), chain(zxid(1, 2), 1, 3..6, LARGE)]);
    // The last segment is the open one.
    let victims = [
        "manifest.a",
        "snapshot.00000001",
        "snapshot.00000004",
        "log.00000002/db",
        "log.00000002/bulk",
        "log.00000003/bulk",
    ];
    for victim in victims {
        // A flip in sled's file only shortens what sled recovers, and the journal has the rest.
        for is_removed in [false, true].into_iter().skip(victim.ends_with("db").into()) {
            let home = Home::new();
            home.perform(appends(&log[0]));
            let mut storage = home.open();
            storage.perform([appends(&log[1]), vec![mark(end), snapshot(end)]].concat()).unwrap();
            storage.settle().unwrap();
            let path = home.data().join(victim);
            match is_removed {
                true => fs::remove_file(&path).unwrap(),
                false => edit(&path, |bytes| {
                    let middle = used_length(bytes) / 2;
                    bytes[middle] ^= 1;
                }),
            }
            let is_sound = |home: &Home| Offline::open(&home.settings).unwrap().verify().all(|it| it.is_ok());
            assert!(!is_sound(&home.copy()), "{victim}");

            let (rotten, deadline) = (fs::read(&path).ok(), Instant::now() + Duration::from_secs(90));
            let is_repaired =
                |written| written > 1 || (victim == "manifest.a" && fs::read(&path).ok() != rotten);
            while !is_repaired(storage.snapshots_written()) {
                assert!(Instant::now() < deadline, "{victim} was not repaired");
                storage.perform(vec![StorageTask::Scrub(image(end).into())]).unwrap();
                std::thread::yield_now();
            }
            let more = chain(end, 1, 6..7, SMALL);
            storage.perform(appends(&more)).unwrap();
            drop(storage);
            assert!(is_sound(&home), "{victim}");
            let (_, recovered, state) = home.try_open().unwrap();
            assert_eq!((state, recovered.batches), (image(end).state, more), "{victim}");
        }
    }
}

/// How far this process has read a file that it has open, even one that was removed.
fn position_in(file: &Path) -> Option<u64> {
    let is_open_on = |link: &PathBuf| {
        fs::read_link(link).is_ok_and(|it| it.to_string_lossy().starts_with(file.to_str().unwrap()))
    };
    let link = named(Path::new("/proc/self/fd"), "").into_iter().find(is_open_on)?;
    let info = fs::read_to_string(Path::new("/proc/self/fdinfo").join(file_name(&link))).ok()?;
    let position = info.lines().next()?.strip_prefix("pos:")?.trim().parse().ok();
    position.filter(|_| is_open_on(&link))
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn a_snapshot_that_is_purged_is_read_no_further_so_that_its_room_is_free() {
    let home = Home::new();
    let mut storage = home.open();
    storage.perform(vec![StorageTask::Install(image_of(zxid(1, 1), 640, 100_000).into())]).unwrap();
    let (old, deadline) = (home.snapshots().remove(0), Instant::now() + Duration::from_secs(90));
    while position_in(&old).is_none() {
        assert!(Instant::now() < deadline, "the snapshot was not read");
        storage.perform(vec![StorageTask::Scrub(image(zxid(1, 1)).into())]).unwrap();
    }

    storage.perform(vec![StorageTask::Install(image(zxid(1, 2)).into())]).unwrap();
    let positions: Vec<_> =
        iter::from_fn(|| position_in(&old)).take_while(|_| Instant::now() < deadline).collect();
    assert_eq!(position_in(&old), None);
    let read_since = positions.last().unwrap_or(&0) - positions.first().unwrap_or(&0);
    assert!(read_since < 1 << 20, "{read_since} bytes");
}
