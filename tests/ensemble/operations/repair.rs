//! Disks that are lost or damaged, and states that differ.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use zabra::{
    model::{self, Health, Op, ServerId},
    state::{Caller, Command, Txn},
    storage::snapshot,
};

use super::{client_of, load::Load, member, whole};
use crate::harness::{CLIENT_PORT, Ensemble, eventually, size_of_tree};

/// Inverts a byte in every 64 of each file below `dir`.
fn damage(dir: &Path) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            damage(&path);
        } else {
            let mut bytes = fs::read(&path).unwrap();
            bytes.iter_mut().skip(20).step_by(64).for_each(|byte| *byte = !*byte);
            fs::write(&path, bytes).unwrap();
        }
    }
}

/// Stops the leader, harms its disk and starts it again. It must then make a quorum with just one
/// other server, which it can only do with its seat restored.
async fn recovers_from(harm: impl Fn(&mut Ensemble, ServerId)) -> (Ensemble, ServerId) {
    let mut ensemble = Ensemble::running(3).await;
    let load = Load::start(&ensemble).await;
    let victim = whole(&ensemble, 3).await;
    ensemble.terminate(victim).await;
    harm(&mut ensemble, victim);
    load.advance().await;
    ensemble.start(victim);

    whole(&ensemble, 3).await;
    ensemble.kill(ensemble.others(victim)[0]);
    load.stop().await.check(&client_of(&ensemble, victim).await).await;
    ensemble.converged().await;
    (ensemble, victim)
}

#[tokio::test]
async fn a_wiped_server_regains_its_seat_by_itself() {
    recovers_from(Ensemble::wipe).await;
}

#[tokio::test]
async fn a_damaged_server_keeps_its_files_aside_and_regains_its_seat_by_itself() {
    let (ensemble, victim) = recovers_from(|ensemble, id| damage(&ensemble.data_dir(id))).await;
    let line = ensemble.logged(victim, "the files are now in ").await;
    let kept = line.split("the files are now in ").nth(1).unwrap().split(',').next().unwrap();
    assert!(fs::read_dir(kept).unwrap().next().is_some());
}

#[tokio::test]
async fn one_lagging_one_wiped_and_one_down_lose_no_committed_write() {
    let mut ensemble = Ensemble::running_with(3, &[("foundingGraceMs", "300")]).await;
    // A founder's disk is recorded once it has caught up, which a write through it shows.
    for id in ensemble.ids() {
        client_of(&ensemble, id).await;
    }
    let down = whole(&ensemble, 3).await;
    let [lagging, wiped] = ensemble.others(down)[..] else { unreachable!() };
    ensemble.converged().await;
    ensemble.kill(lagging);
    client_of(&ensemble, down).await.create("/precious", "kept").await.unwrap();
    ensemble.kill(down);
    ensemble.kill(wiped);
    ensemble.wipe(wiped);

    // These two are a majority, and neither has the write. They must not lead, however long they talk.
    ensemble.set("quorumPatienceMs", 1000);
    ensemble.start(lagging);
    ensemble.start(wiped);
    let met = ensemble.status_when(lagging, "a meeting", |status| member(status, wiped).health == Health::Up);
    assert!(!member(&met.await, wiped).voting);
    let options = ensemble.options(&[lagging, wiped]).patience(Duration::from_millis(1500));
    assert!(options.connect().await.is_err());
    for id in [lagging, wiped] {
        assert!(!ensemble.log(id).contains("serving as"));
    }

    ensemble.start(down);
    whole(&ensemble, 3).await;
    for id in ensemble.ids() {
        assert_eq!(client_of(&ensemble, id).await.get("/precious").await.unwrap().data, "kept");
    }
}

#[tokio::test]
async fn servers_that_are_all_damaged_stop_and_say_what_to_do() {
    let mut ensemble = Ensemble::running_with(3, &[("foundingGraceMs", "300")]).await;
    for id in ensemble.ids() {
        client_of(&ensemble, id).await;
    }
    for id in ensemble.ids() {
        ensemble.terminate(id).await;
        snapshots(&ensemble, id).for_each(|path| fs::write(path, "rot").unwrap());
    }
    ensemble.set("quorumPatienceMs", 1000);
    ensemble.start_all();
    let has_given_up =
        async || ensemble.ids().into_iter().find(|&id| ensemble.log(id).contains("lost its history"));
    let first = eventually("a server to give up", has_given_up).await;
    assert!(!ensemble.exit(first).await.success());
    assert!(ensemble.log(first).contains("`zabra restore`"));
    for id in ensemble.ids() {
        assert!(!ensemble.log(id).contains("serving as"));
    }
}

#[tokio::test]
async fn a_damaged_standalone_server_changes_nothing_and_says_what_to_do() {
    let (mut ensemble, id) = (Ensemble::new(1), ServerId(1));
    ensemble.set("server.1", "");
    ensemble.set("clientPort", CLIENT_PORT);
    ensemble.set("clientPortAddress", ensemble.ip(id));
    ensemble.start(id);
    ensemble.leader().await;
    client_of(&ensemble, id).await.create("/precious", "kept").await.unwrap();
    ensemble.terminate(id).await;

    let path = snapshots(&ensemble, id).next().unwrap();
    let intact = fs::read(&path).unwrap();
    fs::write(&path, "rot").unwrap();
    ensemble.start(id);
    assert!(!ensemble.exit(id).await.success());
    let complaint = ensemble.logged(id, &format!("{} is damaged", path.display())).await;
    assert!(complaint.contains("`zabra restore`"), "{complaint}");

    fs::write(&path, intact).unwrap();
    ensemble.start(id);
    ensemble.leader().await;
    assert_eq!(client_of(&ensemble, id).await.get("/precious").await.unwrap().data, "kept");
}

#[tokio::test]
async fn a_server_whose_state_differs_repairs_itself_without_a_restart() {
    let mut ensemble = Ensemble::running_with(3, &[("snapshotLogBytes", "256KiB")]).await;
    let odd = whole(&ensemble, 3).await;
    let client = client_of(&ensemble, odd).await;
    client.create("/value", "right").await.unwrap();
    client.create("/filler", vec![0; 512 << 10]).await.unwrap();
    ensemble.logged(odd, "saved a snapshot").await;
    let load = Load::start(&ensemble).await;
    ensemble.terminate(odd).await;

    let path = snapshots(&ensemble, odd).max().unwrap();
    let mut image = snapshot::read(&fs::read(&path).unwrap()[..]).unwrap();
    let data = Some("wrong".into());
    let command = Command::Op(Op::Set { path: model::Path::new("/value").unwrap(), data, version: None });
    let txn = Txn { origin: None, caller: Caller::default(), session: None, retry: None, command };
    image.state.apply(image.base.zxid, 0, txn, &mut Vec::new()).unwrap();
    snapshot::write(&image, fs::File::create(&path).unwrap()).unwrap();

    ensemble.start(odd);
    assert!(ensemble.logged(odd, "the files are now in ").await.contains("differs from that of a majority"));
    assert!(size_of_tree(&ensemble.data_dir(odd).join("zabra/damaged-0001")) > 512 << 10);
    // Its old seat looks whole until the others have heard of its new disk.
    client_of(&ensemble, odd).await;
    whole(&ensemble, 3).await;
    for id in ensemble.others(odd) {
        assert!(!ensemble.log(id).contains("the files are now in "));
    }
    ensemble.kill(ensemble.others(odd)[0]);
    let client = client_of(&ensemble, odd).await;
    load.stop().await.check(&client).await;
    assert_eq!(client.get("/value").await.unwrap().data, "right");
    ensemble.converged().await;
}

fn snapshots(ensemble: &Ensemble, id: ServerId) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(ensemble.data_dir(id).join("zabra")).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"snapshot."))
        .map(|entry| entry.path())
}
