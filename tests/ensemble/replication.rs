//! Ensembles of each size, restarts, catching up, and what the disk comes to hold.

use std::time::{Duration, Instant};

use zabra::model::{Health, Role};

use crate::harness::{Ensemble, eventually, size_of_tree};

#[tokio::test]
async fn ensembles_of_each_size_survive_the_loss_of_a_minority_and_a_restart_of_all() {
    for size in [1, 3, 5, 7] {
        let mut ensemble = Ensemble::running(size).await;
        let client = ensemble.client().await;
        client.create("/count", "").await.unwrap();
        for _ in 0..size / 2 {
            ensemble.kill(ensemble.leader().await);
            client.set("/count", "", None).await.unwrap();
        }
        ensemble.live().into_iter().for_each(|id| ensemble.kill(id));
        ensemble.start_all();
        assert_eq!(client.get("/count").await.unwrap().stat.version as u64, size / 2);
        ensemble.converged().await;
    }
}

#[tokio::test]
async fn a_frozen_leader_is_replaced_and_follows_when_it_thaws() {
    let mut ensemble = Ensemble::running_with(3, &[("leaderTimeoutMs", "1000")]).await;
    let frozen = ensemble.leader().await;
    ensemble.freeze(frozen);
    let client = ensemble.options(&ensemble.live()).connect().await.unwrap();
    let czxid = client.create("/meanwhile", "").await.unwrap().stat.czxid;

    ensemble.thaw(frozen);
    let thawed = ensemble.options(&[frozen]).without_session().connect().await.unwrap();
    assert_eq!(thawed.get("/meanwhile").await.unwrap().stat.czxid, czxid);
    ensemble.converged().await;
}

#[tokio::test]
async fn a_leader_without_a_quorum_steps_down_and_shows_who_is_missing() {
    let mut ensemble = Ensemble::running_with(3, &[("leaderTimeoutMs", "1000")]).await;
    let leader = ensemble.leader().await;
    ensemble.others(leader).into_iter().for_each(|id| ensemble.kill(id));
    let status = ensemble.status_when(leader, "an election", |status| status.role == Role::Looking).await;
    assert!(!status.ready);
    assert_eq!(status.members.iter().filter(|member| member.health == Health::Down).count(), 2);
}

#[tokio::test]
async fn the_disk_stays_bounded_and_a_server_that_missed_what_was_purged_gets_a_snapshot() {
    const WRITTEN_MIB: u64 = 400;
    let settings = [("snapshotLogBytes", "8MiB"), ("catchUpBytes", "2MiB"), ("watchHistoryBytes", "1MiB")];
    let mut ensemble = Ensemble::running_with(3, &settings).await;
    let leader = ensemble.leader().await;
    let lagging = ensemble.others(leader)[0];
    ensemble.kill(lagging);

    let client = ensemble.options(&[leader]).connect().await.unwrap();
    let value = bytes::Bytes::from(vec![7; 1 << 20]);
    client.create("/churn", "").await.unwrap();
    for _ in 0..WRITTEN_MIB {
        client.set("/churn", value.clone(), None).await.unwrap();
    }
    let is_purged =
        async || (size_of_tree(&ensemble.data_dir(leader)) < (WRITTEN_MIB / 2) << 20).then_some(());
    eventually("the log to be purged", is_purged).await;

    ensemble.start(lagging);
    let leader = ensemble.converged().await.id;
    ensemble.logged(leader, "by SNAP").await;
}

#[tokio::test]
async fn a_follower_with_a_lower_limit_on_values_takes_the_leaders_largest() {
    const LARGEST: usize = 16 << 20;
    let mut ensemble = Ensemble::running_with(3, &[("maxValueBytes", &LARGEST.to_string())]).await;
    let [strict, spare] = ensemble.others(ensemble.leader().await)[..] else { unreachable!() };
    ensemble.terminate(strict).await;
    ensemble.set_on(strict, "maxValueBytes", "1KiB");
    ensemble.start(strict);
    for id in ensemble.ids() {
        ensemble.status_when(id, "every seat", |status| status.ready && status.settled).await;
    }
    let leader = ensemble.converged().await.id;

    // The write cannot commit unless the strict server logs it.
    ensemble.kill(spare);
    let client = ensemble.options(&[leader]).connect().await.unwrap();
    client.create("/largest", vec![7; LARGEST]).await.unwrap();
    assert!(ensemble.converged().await.data_bytes >= LARGEST as u64);
}

#[tokio::test]
async fn a_step_that_outlasts_the_leader_timeout_causes_no_election() {
    let mut ensemble = Ensemble::new(3);
    ensemble.set("leaderTimeoutMs", 2000);
    ensemble.ids().into_iter().for_each(|id| ensemble.start_with_env(id, &[("ZAB_CRASH_AT", "long-step")]));
    let epoch = ensemble.converged().await.epoch;
    let client = ensemble.client().await;
    let started = Instant::now();
    client.create("/slow", "crash-here").await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(3), "the leader was not held");
    assert_eq!(ensemble.converged().await.epoch, epoch);
}
