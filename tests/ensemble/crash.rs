//! The leader crashes at chosen points of the protocol. The hooks need the `testing` feature.
//!
//! Server 3 leads at first, and where a crash point has one follower, it is the lowest
//! that is running.

use std::os::unix::process::ExitStatusExt;

use bytes::Bytes;
use zabra::{
    internal::proto::wire::{CreateRequest, tree_client::TreeClient},
    model::{Epoch, ServerId, Zxid},
};

use crate::harness::Ensemble;

const ONE: ServerId = ServerId(1);
const TWO: ServerId = ServerId(2);
const THREE: ServerId = ServerId(3);
const IN_DOUBT: &str = "/crash-here";

#[tokio::test]
async fn a_write_logged_by_the_leader_alone_vanishes_everywhere() {
    let mut story = Story::begin(&[(THREE, "logged-by-leader")]).await;
    story.write_in_doubt().await;
    assert_eq!(story.elect().await, TWO, "between equal logs, the higher id");
    story.end(false).await;
    story.ensemble.logged(TWO, "by TRUNC").await;
}

#[tokio::test]
async fn a_write_logged_by_one_follower_elects_that_follower_and_survives() {
    let mut story = Story::begin(&[(THREE, "logged-by-one-follower")]).await;
    story.write_in_doubt().await;
    assert_eq!(story.elect().await, ONE, "the higher zxid, in spite of the lower id");
    story.end(true).await;
}

#[tokio::test]
async fn a_write_acked_by_a_majority_survives_though_no_commit_was_sent() {
    let mut story = Story::begin(&[(THREE, "acked-by-majority")]).await;
    story.write_in_doubt().await;
    story.elect().await;
    story.end(true).await;
}

#[tokio::test]
async fn a_write_whose_commit_reached_one_follower_survives() {
    let mut story = Story::begin(&[(THREE, "commit-sent-to-one")]).await;
    story.write_in_doubt().await;
    story.elect().await;
    story.end(true).await;
}

#[tokio::test]
async fn a_leader_that_dies_in_discovery_uses_up_its_epoch_and_loses_nothing() {
    let mut story = Story::begin(&[(THREE, "logged-by-one-follower"), (ONE, "discovery")]).await;
    story.write_in_doubt().await;
    story.crash_of(ONE).await;

    let before = story.epoch;
    story.ensemble.start(THREE);
    assert_eq!(story.elect().await, THREE, "server 2 promised, and got none of the history");
    assert!(story.epoch > before.next());
    story.end(true).await;
}

#[tokio::test]
async fn a_leader_that_dies_in_sync_leaves_its_history_with_the_follower() {
    let mut story = Story::begin(&[(THREE, "logged-by-one-follower"), (ONE, "sync")]).await;
    story.write_in_doubt().await;
    story.crash_of(ONE).await;

    story.ensemble.start(THREE);
    assert_eq!(story.elect().await, TWO, "server 2 has the first record of a later epoch");
    story.end(true).await;
}

#[tokio::test]
async fn a_leader_that_dies_while_sending_a_snapshot_leaves_its_follower_as_it_was() {
    let mut story = Story::begin(&[(THREE, "logged-by-one-follower"), (TWO, "snapshot")]).await;
    let before = story.ensemble.status(ONE).await.last_zxid;
    story.ensemble.kill(ONE);
    for _ in 0..4 {
        story.write(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect()).await;
    }
    story.write_in_doubt().await;

    story.ensemble.start(ONE);
    story.crash_of(TWO).await;
    assert!(story.ensemble.status(ONE).await.last_zxid <= before);

    story.ensemble.start(THREE);
    assert_eq!(story.elect().await, THREE);
    story.end(true).await;
}

#[tokio::test]
async fn no_client_notices_when_the_counter_runs_out() {
    let mut ensemble = Ensemble::new(3);
    let first_counter = (u32::MAX - 20).to_string();
    for id in ensemble.ids() {
        ensemble.start_with_env(id, &[("ZAB_FIRST_COUNTER", &first_counter)]);
    }
    let leader = ensemble.leader().await;
    // A bare stub, which unlike the Rust client would show any error.
    let follower = ensemble.address(ensemble.others(leader)[0]);
    let mut tree = TreeClient::connect(format!("http://{follower}")).await.unwrap();
    let mut zxids = Vec::new();
    for _ in 0..50 {
        let request = CreateRequest { path: "/n-".into(), sequential: true, ..CreateRequest::default() };
        let created = tree.create(request).await.unwrap().into_inner();
        zxids.push(Zxid(created.stat.unwrap().czxid));
    }
    assert!(zxids.is_sorted() && zxids[49].epoch().0 >= zxids[0].epoch().0 + 2, "{zxids:?}");
    assert_eq!(ensemble.client().await.list("/").await.unwrap().len(), 50 + 1);
    assert_eq!(ensemble.converged().await.id, leader);
}

struct Story {
    ensemble: Ensemble,
    /// The epoch of the last established leader.
    epoch: Epoch,
    acknowledged: Vec<(String, Bytes, Zxid)>,
}

impl Story {
    async fn begin(crash_points: &[(ServerId, &str)]) -> Story {
        let mut ensemble = Ensemble::new(3);
        ensemble.set("foundingGraceMs", 600_000);
        ensemble.set("catchUpBytes", "1MiB");
        // Only a crash may start an election, and every survivor gets its say in it.
        ensemble.set("heartbeatMs", 500);
        ensemble.set("leaderTimeoutMs", 60_000);
        ensemble.start_all();
        let founder = ensemble.converged().await.id;
        for id in ensemble.others(founder).into_iter().chain([founder]) {
            ensemble.terminate(id).await;
        }

        // Of two servers with equal logs, the higher leads, whatever the timing.
        for starting in [&[THREE, TWO][..], &[ONE]] {
            for &id in starting {
                let point = crash_points.iter().filter(|(server, _)| *server == id);
                ensemble.start_with_env(
                    id,
                    &point.map(|&(_, point)| ("ZAB_CRASH_AT", point)).collect::<Vec<_>>(),
                );
            }
            assert_eq!(ensemble.leader().await, THREE);
        }
        let mut story = Story { ensemble, epoch: Epoch(0), acknowledged: Vec::new() };
        story.write("acknowledged".into()).await;
        story.epoch = story.ensemble.status(THREE).await.epoch;
        story
    }

    /// Returns once every live server has applied it.
    async fn write(&mut self, data: Bytes) {
        let path = format!("/node-{}", self.acknowledged.len());
        let client = self.ensemble.options(&self.ensemble.live()).without_session().connect().await.unwrap();
        let czxid = client.create(&path, data.clone()).await.unwrap().stat.czxid;
        self.acknowledged.push((path, data, czxid));
        for id in self.ensemble.live() {
            self.ensemble.status_when(id, "the write", |status| status.applied_zxid >= czxid).await;
        }
    }

    /// Sends the marked write to the leader itself, so that no server is left to send it again.
    async fn write_in_doubt(&mut self) {
        let mut tree = TreeClient::connect(format!("http://{}", self.ensemble.address(THREE))).await.unwrap();
        tree.create(CreateRequest { path: IN_DOUBT.into(), ..CreateRequest::default() }).await.unwrap_err();
        self.crash_of(THREE).await;
    }

    async fn crash_of(&mut self, id: ServerId) {
        assert_eq!(self.ensemble.exit(id).await.signal(), Some(9));
        assert!(self.ensemble.log(id).contains("crashing at"));
    }

    /// Waits for the survivors' leader, which must have had the highest zxid, and a higher epoch.
    async fn elect(&mut self) -> ServerId {
        let leader = self.ensemble.leader().await;
        let epoch = self.ensemble.status(leader).await.epoch;
        for id in self.ensemble.live() {
            self.ensemble.logged(id, &format!("epoch={}", epoch.0)).await;
        }
        let best = self.ensemble.live().into_iter().map(|id| self.zxid_in_election(id)).max();
        assert_eq!(Some(self.zxid_in_election(leader)), best);
        assert!(epoch > self.epoch);
        self.epoch = epoch;
        leader
    }

    fn zxid_in_election(&self, id: ServerId) -> Zxid {
        let log = self.ensemble.log(id);
        let line = log.lines().rfind(|line| line.contains("LOOKING")).unwrap();
        line.split_whitespace().find_map(|field| field.strip_prefix("zxid=")).unwrap().parse().unwrap()
    }

    /// The dead rejoin, and every server has the same writes.
    async fn end(&mut self, write_in_doubt_survives: bool) {
        self.write("after the election".into()).await;
        self.ensemble.start_all();
        self.ensemble.converged().await;
        for id in self.ensemble.ids() {
            let client = self.ensemble.options(&[id]).without_session().connect().await.unwrap().local();
            for (path, data, czxid) in &self.acknowledged {
                let node = client.get(path).await.unwrap();
                assert!(node.data == data && node.stat.czxid == *czxid, "{path} on server {id}");
            }
            assert_eq!(
                client.stat(IN_DOUBT).await.unwrap().is_some(),
                write_in_doubt_survives,
                "server {id}"
            );
        }
    }
}
