//! Disks that are short of room.
//!
//! The tests on disks that are really full mount a small tmpfs for each server, so they run only on
//! request: `tests/ensemble/hosts/run full_disk`.

use std::{
    fs::{self, File},
    io::{self, Write},
    iter,
    path::PathBuf,
    process::Command,
};

use bytes::Bytes;
use zabra::{
    client::{Client, NewNode},
    model::{Error, ServerId, Status},
};

use super::{client_of, load::Load, member, whole};
use crate::{
    cli::Cli,
    harness::{Ensemble, eventually, size_of_tree},
};

const MIB: u64 = 1 << 20;

fn mebibyte() -> Bytes {
    vec![7; MIB as usize].into()
}

#[tokio::test]
async fn a_low_server_steps_aside_and_growth_is_refused_only_while_the_quorum_needs_it() {
    let mut ensemble = Ensemble::running(3).await;
    let leader = whole(&ensemble, 3).await;
    let (client, [low, other]) =
        (client_of(&ensemble, leader).await, ensemble.others(leader)[..].try_into().unwrap());
    client.create("/old", "data").await.unwrap();

    ensemble.terminate(low).await;
    ensemble.start_with_env(low, &[("ZABRA_MIN_FREE_DISK_BYTES", "1000000000GiB")]);
    let is_aside =
        |status: &Status| !status.ready && status.reason.as_ref().is_some_and(|it| it.contains("aside"));
    ensemble.status_when(low, "a step aside", is_aside).await;
    ensemble.status_when(leader, "the culprit's name", |status| member(status, low).disk_is_low).await;
    assert!(!member(&ensemble.status(leader).await, leader).disk_is_low);
    let cli = async |ensemble: &Ensemble, command| {
        Cli(ensemble).ok(&format!("--server {} {command}", ensemble.address(leader))).await
    };
    let is_marked = |status: &String| status.contains("UP, disk low") && !status.contains("Refusing");
    eventually("the mark", async || Some(cli(&ensemble, "status").await).filter(is_marked)).await;
    let on_low = format!("--server {} status", ensemble.address(low));
    let unfollowed = format!("Leader:     server {leader}, which this server does not follow");
    eventually("the leader's name", async || {
        let ended = Cli(&ensemble).piped(b"", &on_low).await;
        String::from_utf8_lossy(&ended.stdout).contains(&unfollowed).then_some(())
    })
    .await;
    client.create("/while-aside", "data").await.unwrap();

    ensemble.kill(other);
    let refusal = eventually("a refusal", async || client.set("/old", "data", None).await.err()).await;
    assert_eq!(refusal, Error::DiskFull);
    assert_eq!(client.create("/new", "").await, Err(Error::DiskFull));
    ensemble.status_when(leader, "the refusal's cause", |status| status.refusal.is_some()).await;
    assert!(cli(&ensemble, "status").await.contains("Refusing:   the tree may not grow"));
    ensemble.logged(leader, "the tree may not grow, since").await;
    cli(&ensemble, "lock /locks/a -- true").await;
    let on_low = client_of(&ensemble, low).await;
    assert_eq!(on_low.get("/while-aside").await.unwrap().data, "data");
    on_low.delete("/old", None).await.unwrap();

    ensemble.start(other);
    ensemble.status_when(low, "a step aside", is_aside).await;
    eventually("room", async || client.create("/new", "").await.ok()).await;
    ensemble.logged(leader, "no longer refuses growth").await;
}

#[tokio::test]
async fn deletes_free_room_on_a_low_disk() {
    let (mut ensemble, id) = (Ensemble::running(1).await, ServerId(1));
    let client = ensemble.client().await;
    client.create("/kept", "data").await.unwrap();
    for number in 0..8 {
        client.create(format!("/{number}"), mebibyte()).await.unwrap();
        client.set(format!("/{number}"), mebibyte(), None).await.unwrap();
    }
    ensemble.terminate(id).await;
    ensemble.set("minFreeDiskBytes", "1000000000GiB");
    ensemble.start(id);

    let files = ensemble.data_dir(id).join("zabra");
    let shrinks_to = async |bytes| {
        let history = || size_of_tree(&files).saturating_sub(size_of_tree(&files.join("ballast")));
        eventually("the files to shrink", async || (history() < bytes).then_some(())).await
    };
    client.sync().await.unwrap();
    shrinks_to(9 * MIB).await;
    for number in 0..8 {
        client.delete(format!("/{number}"), None).await.unwrap();
    }
    shrinks_to(MIB).await;

    ensemble.kill(id);
    ensemble.start(id);
    assert_eq!(client.list("/").await.unwrap(), ["kept", "zookeeper"]);
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf, bytes: u64) -> SmallDisk {
        fs::create_dir(&path).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={bytes}"), "tmpfs"]).arg(&path);
        assert!(mount.status().unwrap().success(), "this test needs a mount namespace of its own");
        SmallDisk(path)
    }

    /// Takes every last byte, as another program might.
    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.0.join("hog")).unwrap();
        let block = mebibyte();
        let end = iter::repeat_with(|| file.write_all(&block)).find_map(Result::err).unwrap();
        assert_eq!(end.kind(), io::ErrorKind::StorageFull);
    }

    fn relieve(&self) {
        fs::remove_file(self.0.join("hog")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

/// Servers with the default settings for their disks.
async fn on_small_disks(size: u64, bytes: u64) -> (Ensemble, Vec<SmallDisk>) {
    let mut ensemble = Ensemble::new(size);
    ensemble.set("minFreeDiskBytes", "");
    let disks = ensemble.ids().into_iter().map(|id| SmallDisk::mount(ensemble.data_dir(id), bytes)).collect();
    ensemble.start_all();
    whole(&ensemble, size as usize).await;
    (ensemble, disks)
}

async fn restart_all(ensemble: &mut Ensemble) {
    ensemble.ids().into_iter().for_each(|id| ensemble.kill(id));
    ensemble.start_all();
    ensemble.leader().await;
}

/// Creates a large node. If the client's server steps aside meanwhile and the next one refuses, the client
/// cannot tell whether the first attempt took effect, so this looks.
async fn create_large(client: &Client, path: &str) -> Result<(), Error> {
    loop {
        match client.create_with(NewNode::new(path).parents().data(mebibyte())).await {
            Err(Error::OutcomeUnknown) if client.stat(path).await?.is_some() => return Ok(()),
            Err(Error::OutcomeUnknown) => {}
            result => return result.map(drop),
        }
    }
}

/// Creates `count` large nodes below `parent`, waiting out refusals.
async fn grow(client: &Client, parent: &str, count: usize) {
    for number in 0..count {
        let create = async || {
            let result = create_large(client, &format!("{parent}/{number}")).await;
            result.inspect_err(|error| assert_eq!(*error, Error::DiskFull)).ok()
        };
        eventually("room", create).await;
    }
}

#[tokio::test]
#[ignore = "mounts file systems"]
async fn a_disk_that_zabra_has_filled_is_freed_by_deletes() {
    // There is room for two copies of 175 MiB, besides the ballast and what must stay free.
    let (mut ensemble, _disks) = on_small_disks(3, 640 * MIB).await;
    let (client, mut count) = (ensemble.client().await, 170);
    grow(&client, "/old", count).await;
    let refusal = loop {
        match create_large(&client, &format!("/old/{count}")).await {
            Ok(()) => count += 1,
            Err(error) => break error,
        }
    };
    assert_eq!(refusal, Error::DiskFull);
    restart_all(&mut ensemble).await;
    assert_eq!(client.list("/old").await.unwrap().len(), count);

    client.delete_all("/old", None).await.unwrap();
    grow(&client, "/new", 170).await;
    ensemble.converged().await;
}

#[tokio::test]
#[ignore = "mounts file systems"]
async fn a_disk_that_another_program_has_filled_still_takes_deletes_and_restarts() {
    let (mut ensemble, disks) = on_small_disks(3, 400 * MIB).await;
    let client = ensemble.client().await;
    let name = |number| format!("/{number:02000}");
    for number in 0..400 {
        client.create(name(number), "data").await.unwrap();
    }
    ensemble.converged().await;

    disks.iter().for_each(SmallDisk::fill);
    // The first servers to be filled step aside for a while, which leaves a write that was on its way in doubt.
    let set =
        async || client.set(name(0), "data", None).await.err().filter(|it| *it != Error::OutcomeUnknown);
    assert_eq!(eventually("a refusal", set).await, Error::DiskFull);
    for number in 0..200 {
        client.delete(name(number), None).await.unwrap();
    }
    for id in ensemble.ids() {
        ensemble.logged(id, "the log now uses the room").await;
    }
    restart_all(&mut ensemble).await;
    assert_eq!(client.get(name(200)).await.unwrap().data, "data");
    disks.iter().for_each(SmallDisk::relieve);
    eventually("room", async || client.create("/new", "").await.ok()).await;

    // And if it is filled while the servers are down.
    ensemble.converged().await;
    ensemble.ids().into_iter().for_each(|id| ensemble.freeze(id));
    disks.iter().for_each(SmallDisk::fill);
    restart_all(&mut ensemble).await;
    client.delete("/new", None).await.unwrap();
    let mut expected: Vec<_> = (200..400).map(|number| name(number)[1..].to_owned()).collect();
    expected.push("zookeeper".into());
    assert!(client.list("/").await.unwrap() == expected);
    ensemble.converged().await;
}

#[tokio::test]
#[ignore = "mounts file systems"]
async fn a_leader_whose_disk_another_program_fills_steps_aside_and_returns_by_itself() {
    let (ensemble, disks) = on_small_disks(3, 128 * MIB).await;
    let (load, full) = (Load::start(&ensemble).await, ensemble.leader().await);
    let disk = &disks[full.0 as usize - 1];
    disk.fill();
    ensemble.logged(full, "has stepped aside").await;
    load.advance().await;

    disk.relieve();
    assert_ne!(whole(&ensemble, 3).await, full);
    load.stop().await.check(&client_of(&ensemble, full).await).await;
}

#[tokio::test]
#[ignore = "mounts file systems"]
async fn a_small_volume_takes_many_times_its_size_in_writes_with_default_settings() {
    for mebibytes in [64, 256] {
        let (mut ensemble, disks) = on_small_disks(1, mebibytes * MIB).await;
        let (client, value) = (ensemble.client().await, mebibyte());
        client.create("/a", "").await.unwrap();
        for length in [200_000, 800] {
            for _ in 0..mebibytes * 16 {
                client.set("/a", value.slice(..length), None).await.unwrap();
            }
        }
        disks[0].fill();
        restart_all(&mut ensemble).await;
        assert_eq!(client.get("/a").await.unwrap().stat.version as u64, mebibytes * 32);
    }
}
