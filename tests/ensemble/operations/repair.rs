//! Disks that are lost, damaged or full.

use std::{fs, path::Path, time::Duration};

use zabra::model::{Error, Health, ServerId};

use super::{client_of, load::Load, member, whole};
use crate::{
    cli::Cli,
    harness::{Ensemble, eventually},
};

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
async fn a_low_disk_refuses_growth_while_reads_and_deletes_work() {
    let mut ensemble = Ensemble::running(3).await;
    let leader = whole(&ensemble, 3).await;
    let (client, low) = (client_of(&ensemble, leader).await, ensemble.others(leader)[0]);
    client.create("/old", "data").await.unwrap();

    ensemble.terminate(low).await;
    ensemble.start_with_env(low, &[("ZABRA_MIN_FREE_DISK_BYTES", "1000000000GiB")]);
    let refusal = eventually("a refusal", async || client.set("/old", "data", None).await.err()).await;
    assert_eq!(refusal, Error::DiskFull);
    assert_eq!(client.create("/new", "").await, Err(Error::DiskFull));
    ensemble.status_when(leader, "the culprit's name", |status| member(status, low).disk_is_low).await;
    assert!(!member(&ensemble.status(leader).await, leader).disk_is_low);
    assert!(
        Cli(&ensemble)
            .ok(&format!("--server {} status", ensemble.address(leader)))
            .await
            .contains("UP, disk low")
    );
    let on_low = client_of(&ensemble, low).await;
    assert_eq!(on_low.get("/old").await.unwrap().data, "data");
    on_low.delete("/old", None).await.unwrap();

    ensemble.terminate(low).await;
    ensemble.start(low);
    whole(&ensemble, 3).await;
    eventually("room", async || client.create("/new", "").await.ok()).await;
}
