//! Disks that fail or hang under a running server, by the hooks in `zabra::internal::storage::hooks`.

use std::{fs, path::PathBuf};

use zabra::model::{Role, ServerId};

use super::{client_of, load::Load, whole};
use crate::harness::Ensemble;

fn faults(ensemble: &Ensemble, id: ServerId) -> PathBuf {
    ensemble.dir().join(format!("faults-{id}"))
}

fn start(ensemble: &mut Ensemble, id: ServerId) {
    let faults = faults(ensemble, id);
    fs::create_dir_all(&faults).unwrap();
    ensemble.start_with_env(id, &[("ZAB_DISK_FAULTS", faults.to_str().unwrap())]);
}

/// Three servers under load, and their leader.
async fn loaded(mut ensemble: Ensemble) -> (Ensemble, Load, ServerId) {
    ensemble.ids().into_iter().for_each(|id| start(&mut ensemble, id));
    whole(&ensemble, 3).await;
    let load = Load::start(&ensemble).await;
    let leader = ensemble.leader().await;
    (ensemble, load, leader)
}

/// Checks that `victim` is back with its own files, makes a quorum with just one other server, and
/// has every write that was acknowledged.
async fn is_back(mut ensemble: Ensemble, load: Load, victim: ServerId) {
    whole(&ensemble, 3).await;
    ensemble.kill(ensemble.others(victim)[0]);
    load.stop().await.check(&client_of(&ensemble, victim).await).await;
    ensemble.converged().await;
    assert!(!ensemble.data_dir(victim).join("zabra/damaged-0001").exists());
}

#[tokio::test]
async fn a_failed_sync_stops_the_server_until_its_disk_works() {
    let (mut ensemble, load, victim) = loaded(Ensemble::new(3)).await;
    let fault = faults(&ensemble, victim).join("fail");
    fs::write(&fault, "").unwrap();
    assert!(!ensemble.exit(victim).await.success());
    let complaint = format!("cannot sync {}/zabra/", ensemble.data_dir(victim).display());
    assert!(ensemble.logged(victim, &complaint).await.contains("Input/output error"));
    load.advance().await;

    start(&mut ensemble, victim);
    assert!(!ensemble.exit(victim).await.success());
    ensemble.logged(victim, "cannot sync ").await;

    fs::remove_file(fault).unwrap();
    start(&mut ensemble, victim);
    is_back(ensemble, load, victim).await;
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_gives_way_and_rejoins_when_it_answers() {
    let mut ensemble = Ensemble::new(3);
    ensemble.set("diskTimeoutMs", 2000);
    ensemble.set("quorumPatienceMs", 2000);
    let (ensemble, load, victim) = loaded(ensemble).await;
    let fault = faults(&ensemble, victim).join("hang");
    fs::write(&fault, "").unwrap();
    ensemble.logged(victim, "the disk has stopped answering").await;
    let witness = ensemble.others(victim)[0];
    ensemble
        .status_when(witness, "a new leader", |status| status.ready && status.leader != Some(victim))
        .await;
    load.advance().await;
    let status = ensemble.status_when(victim, "no role", |status| status.role == Role::Looking).await;
    assert!(!status.ready);

    fs::remove_file(fault).unwrap();
    is_back(ensemble, load, victim).await;
}
