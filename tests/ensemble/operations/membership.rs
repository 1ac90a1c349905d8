//! Changing the members and the leader while serving.

use std::net::SocketAddr;

use tokio::sync::watch;
use zabra::{
    client::WatchOptions,
    internal::proto::wire::{GetRequest, SetRequest, tree_client::TreeClient},
    model::{Error, EventKind, Health, Role, ServerId},
};

use super::{admin, client_of, load::Load, member, whole};
use crate::{
    cli::Cli,
    harness::{Ensemble, SUPER_LOGIN},
};

/// Starts a server that the ensemble lists, and makes it a member.
async fn join(ensemble: &mut Ensemble, id: ServerId) {
    let admin = admin(ensemble, &ensemble.live());
    ensemble.start(id);
    admin.add_member(id, &ensemble.member(id).parse().unwrap()).await.unwrap();
}

/// Removes a member, and only then stops it, once the load has shown that it can do without.
async fn dismiss(ensemble: &mut Ensemble, id: ServerId, load: &Load) {
    admin(ensemble, &ensemble.others(id)).remove_member(id).await.unwrap();
    load.advance().await;
    ensemble.terminate(id).await;
}

#[tokio::test]
async fn an_ensemble_is_grown_rebuilt_shrunk_and_restored_under_load() {
    let mut ensemble = Ensemble::running(3).await;
    let [fourth, fifth, spare] = [(); 3].map(|()| ensemble.add_server());
    let observer = ensemble.add_observer();
    let load = Load::start(&ensemble).await;

    for id in [fourth, fifth] {
        join(&mut ensemble, id).await;
        load.advance().await;
    }
    let leader = whole(&ensemble, 5).await;

    let dead = ensemble.others(leader)[0];
    ensemble.kill(dead);
    join(&mut ensemble, spare).await;
    admin(&ensemble, &ensemble.live()).remove_member(dead).await.unwrap();
    load.advance().await;

    join(&mut ensemble, observer).await;
    let leader = whole(&ensemble, 5).await;
    dismiss(&mut ensemble, leader, &load).await;
    whole(&ensemble, 4).await;

    for id in ensemble.live() {
        ensemble.terminate(id).await;
        load.advance().await;
        ensemble.start(id);
        whole(&ensemble, 4).await;
    }

    for id in [ensemble.live()[0], observer] {
        dismiss(&mut ensemble, id, &load).await;
    }
    whole(&ensemble, 3).await;
    let ledger = load.stop().await;
    for id in ensemble.live() {
        ledger.check(&client_of(&ensemble, id).await).await;
    }
    let old = ensemble.converged().await;
    Cli(&ensemble).ok(&format!("--login {SUPER_LOGIN} backup tree.backup")).await;

    let mut restored = Ensemble::new(3);
    for id in restored.ids() {
        Cli(&ensemble).ok(&format!("restore tree.backup --config {:?}", restored.config_file(id))).await;
    }
    restored.start_all();
    whole(&restored, 3).await;
    let client = restored.client().await;
    ledger.check(&client).await;
    assert!(client.create("/new", "").await.unwrap().stat.czxid > old.last_zxid);
    assert_ne!(restored.converged().await.cluster, old.cluster);
}

/// Writes and reads through one server until nobody follows its progress. Unlike the client library it never
/// tries again, so it would see any failure.
async fn insist(address: SocketAddr, progress: watch::Sender<u32>) {
    let mut tree = TreeClient::connect(format!("http://{address}")).await.unwrap();
    let (path, mut count) = (String::from("/shared"), 0);
    while progress.send(count).is_ok() {
        tree.set(SetRequest { path: path.clone(), ..SetRequest::default() }).await.unwrap();
        tree.get(GetRequest { path: path.clone(), local: false }).await.unwrap();
        count += 1;
    }
}

#[tokio::test]
async fn a_rolling_restart_gives_clients_of_the_other_servers_no_error() {
    let mut ensemble = Ensemble::running(3).await;
    ensemble.client().await.create("/shared", "").await.unwrap();
    let mut waiting = ensemble.ids();
    while !waiting.is_empty() {
        // The leader goes first whenever it can, so that there are as many handovers as can be.
        let leader = whole(&ensemble, 3).await;
        let id = waiting.remove(waiting.iter().position(|&id| id == leader).unwrap_or(0));
        let mut clients = Vec::new();
        for other in ensemble.others(id) {
            let (progress, mut done) = watch::channel(0);
            let task = tokio::spawn(insist(ensemble.address(other), progress));
            done.wait_for(|&count| count > 0).await.unwrap();
            clients.push((done, task));
        }
        ensemble.terminate(id).await;
        if id == leader {
            ensemble.logged(id, "leadership was handed to").await;
        }
        ensemble.start(id);
        whole(&ensemble, 3).await;
        for (done, task) in clients {
            drop(done);
            task.await.unwrap();
        }
    }
}

#[tokio::test]
async fn leadership_moves_on_request_and_only_to_a_healthy_voter() {
    let mut ensemble = Ensemble::running(3).await;
    let (load, admin) = (Load::start(&ensemble).await, admin(&ensemble, &ensemble.ids()));
    let successor = ensemble.others(whole(&ensemble, 3).await)[0];
    let stranger = ensemble.options(&ensemble.ids()).admin().unwrap();
    assert_eq!(stranger.transfer_leadership(Some(successor)).await, Err(Error::NotSuperUser));
    assert_eq!(stranger.remove_member(successor).await, Err(Error::NotSuperUser));

    assert_eq!(admin.transfer_leadership(Some(successor)).await.unwrap().leader, Some(successor));
    assert_eq!(whole(&ensemble, 3).await, successor);
    load.advance().await;
    admin.transfer_leadership(None).await.unwrap();
    let leader = whole(&ensemble, 3).await;
    assert_ne!(leader, successor);

    ensemble.kill(successor);
    ensemble.status_when(leader, "a loss", |status| member(status, successor).health == Health::Down).await;
    let refusal = super::admin(&ensemble, &[leader]).transfer_leadership(Some(successor)).await.unwrap_err();
    assert!(refusal.to_string().contains("not a healthy voter"), "{refusal}");
    load.stop().await.check(&ensemble.client().await).await;
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused_with_the_reason() {
    let mut ensemble = Ensemble::running(3).await;
    let leader = whole(&ensemble, 3).await;
    let [down, up] = ensemble.others(leader)[..] else { unreachable!() };
    ensemble.kill(down);
    ensemble.status_when(leader, "a loss", |status| member(status, down).health == Health::Down).await;

    let admin = admin(&ensemble, &[leader]);
    let reason = format!("only 1 of its 2 voters are up; start {down} first");
    assert_eq!(admin.remove_member(up).await, Err(Error::WouldLoseQuorum(reason)));
    assert_eq!(ensemble.status(leader).await.members.len(), 3);
    admin.remove_member(down).await.unwrap();
    whole(&ensemble, 2).await;
}

#[tokio::test]
async fn an_observer_serves_clients_and_has_no_vote_until_it_is_promoted() {
    let mut ensemble = Ensemble::new(2);
    let observer = ensemble.add_observer();
    ensemble.start_all();
    let leader = whole(&ensemble, 2).await;
    assert_eq!(ensemble.status(observer).await.role, Role::Observing);

    let (near, far) = (client_of(&ensemble, observer).await, client_of(&ensemble, leader).await);
    let mut watch = near.watch("/a", WatchOptions::default()).await.unwrap();
    far.create("/a", "far").await.unwrap();
    assert_eq!(near.get("/a").await.unwrap().data, "far");
    assert_eq!(watch.next().await.unwrap().kind, EventKind::Created);
    near.set("/a", "near", None).await.unwrap();
    assert_eq!(far.get("/a").await.unwrap().data, "near");

    // Two of the three servers remain, but only one of the two voters.
    let follower = ensemble.others(leader)[0];
    ensemble.kill(follower);
    ensemble.status_when(leader, "a lost quorum", |status| status.role == Role::Looking).await;
    ensemble.start(follower);
    whole(&ensemble, 2).await;

    admin(&ensemble, &[leader]).promote_member(observer).await.unwrap();
    whole(&ensemble, 3).await;
    ensemble.kill(follower);
    near.set("/a", "voter", None).await.unwrap();
}
