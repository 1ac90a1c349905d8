//! Who is taken for a peer, and that secrets stay secret.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use zabra::model::{Health, ServerId, Zxid};

use super::{Page, admin, certificates::Authority, client_of, exchange, member, whole};
use crate::harness::{Ensemble, SUPER_LOGIN};

pub const ONE: ServerId = ServerId(1);
pub const TWO: ServerId = ServerId(2);
pub const THREE: ServerId = ServerId(3);

/// Founds a cluster of three, and leaves server 3 stopped with an empty disk.
pub async fn found_and_wipe_third(ensemble: &mut Ensemble) {
    ensemble.start_all();
    whole(ensemble, 3).await;
    ensemble.kill(THREE);
    ensemble.wipe(THREE);
    ensemble.leader().await;
    ensemble.status_when(ONE, "a loss", |status| member(status, THREE).health == Health::Down).await;
}

/// Checks that servers 1 and 2 serve, that they log `cause`, and that server 3 gets nothing.
pub async fn third_is_shut_out(ensemble: &Ensemble, cause: &str) {
    ensemble.status_when(ONE, "readiness", |status| status.ready).await;
    client_of(ensemble, ONE).await.create("/private", "").await.unwrap();
    ensemble.logged(ONE, cause).await;
    let (inside, outside) = (ensemble.status(ONE).await, ensemble.status(THREE).await);
    assert_eq!(member(&inside, THREE).health, Health::Down);
    assert_eq!((outside.ready, outside.last_zxid), (false, Zxid::ZERO));
}

#[tokio::test]
async fn a_peer_with_the_wrong_secret_is_refused() {
    let mut ensemble = Ensemble::new(3);
    ensemble.set("peer.secret", "right");
    found_and_wipe_third(&mut ensemble).await;
    ensemble.set_on(THREE, "peer.secret", "wrong");
    ensemble.start(THREE);
    third_is_shut_out(&ensemble, "do not have the same peer.secret").await;
    ensemble.logged(THREE, "do not have the same peer.secret").await;

    ensemble.kill(THREE);
    ensemble.start_with_env(THREE, &[("ZABRA_PEER_SECRET", "right")]);
    whole(&ensemble, 3).await;
}

#[tokio::test]
async fn a_peer_with_the_wrong_certificate_is_refused_until_its_files_are_replaced() {
    let (mut ensemble, ours) = (Ensemble::new(3), Authority::new());
    ours.equip_all(&mut ensemble);
    found_and_wipe_third(&mut ensemble).await;
    Authority::new().equip(&mut ensemble, THREE, &ours);
    ensemble.start(THREE);
    third_is_shut_out(&ensemble, "invalid peer certificate").await;

    ours.equip(&mut ensemble, THREE, &ours);
    whole(&ensemble, 3).await;
}

#[tokio::test]
async fn peers_move_to_another_authority_without_a_restart() {
    let (mut ensemble, old, new) = (Ensemble::new(3), Authority::new(), Authority::new());
    old.equip_all(&mut ensemble);
    ensemble.start_all();
    let follower = ensemble.others(whole(&ensemble, 3).await)[0];

    // A server that knows only the new authority gets in only if the others have reloaded.
    new.equip_all(&mut ensemble);
    ensemble.terminate(follower).await;
    ensemble.client().await.create("/a", "over TLS").await.unwrap();
    ensemble.start(follower);
    whole(&ensemble, 3).await;
    assert_eq!(client_of(&ensemble, follower).await.get("/a").await.unwrap().data, "over TLS");
}

#[tokio::test]
async fn a_server_of_another_cluster_is_refused_and_keeps_its_data() {
    let (mut ours, mut theirs) = tokio::join!(Ensemble::running(3), Ensemble::running(3));
    ours.client().await.create("/ours", "").await.unwrap();
    // Theirs is the longer history, which would win an election.
    for name in ["/theirs", "/more", "/still-more"] {
        theirs.client().await.create(name, "").await.unwrap();
    }
    let (home, abroad) = (ours.converged().await, theirs.converged().await);
    theirs.terminate(THREE).await;
    [ONE, TWO].into_iter().for_each(|id| theirs.kill(id));

    ours.ids().into_iter().for_each(|id| ours.kill(id));
    ours.wipe(THREE);
    fs::rename(theirs.data_dir(THREE), ours.data_dir(THREE)).unwrap();
    ours.start_all();
    ours.logged(ONE, &abroad.cluster.unwrap().to_string()).await;
    ours.logged(THREE, &home.cluster.unwrap().to_string()).await;
    ours.status_when(ONE, "readiness", |status| status.ready).await;
    let client = client_of(&ours, ONE).await;
    assert_eq!(client.list("/").await.unwrap(), ["ours", "zookeeper"]);
    let stranger = ours.status(THREE).await;
    assert_eq!((stranger.ready, stranger.cluster), (false, abroad.cluster));

    ours.kill(THREE);
    fs::rename(ours.data_dir(THREE), theirs.data_dir(THREE)).unwrap();
    theirs.start(THREE);
    assert!(theirs.status(THREE).await.last_zxid >= abroad.last_zxid);
    theirs.start(TWO);
    theirs.leader().await;
    assert!(client_of(&theirs, THREE).await.stat("/theirs").await.unwrap().is_some());
}

#[tokio::test]
async fn secrets_reach_no_log_word_or_page() {
    let mut ensemble = Ensemble::new(2);
    ensemble.set("peer.secret", "peer-hunter2");
    ensemble.set("peer.secrt", "misspelt-hunter2");
    ensemble.set("ssl.keyStore.password", "store-hunter2");
    ensemble.set("peer.addressServer", format!("http://{}/list?token=hunter2", ensemble.address(ONE)));
    ensemble
        .ids()
        .into_iter()
        .for_each(|id| ensemble.start_with_env(id, &[("ZABRA_LOG", "info,zabra=trace")]));
    whole(&ensemble, 2).await;
    let client = ensemble.options(&[ONE]).login("user", "login-hunter2").connect().await.unwrap();
    client.create("/a", "").await.unwrap();
    admin(&ensemble, &[ONE]).transfer_leadership(None).await.unwrap();
    ensemble.logged(ONE, "/list").await;

    let mut shown = vec![ensemble.log(ONE), ensemble.log(TWO)];
    for word in ["conf", "envi", "mntr", "stat", "cons", "dump"] {
        shown.push(exchange(ensemble.address(ONE), word).await);
    }
    for target in ["/metrics", "/status.json", "/health"] {
        shown.push(Page::get(ensemble.address(ONE), target).await.body);
    }
    let [user, root] = ["user:login-hunter2", SUPER_LOGIN].map(|login| BASE64_STANDARD.encode(login));
    for text in shown {
        assert!(!text.is_empty());
        for secret in ["hunter2", "D/InIHSb7yEEbrWz8b9l71RjZJU", SUPER_LOGIN, &user, &root] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
}
