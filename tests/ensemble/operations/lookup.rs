//! Finding peers that have moved.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use zabra::model::ServerId;

use super::{client_of, whole};
use crate::harness::{Ensemble, PEER_PORT};

const THREE: ServerId = ServerId(3);

/// A peer address that is not in any file that the ensemble began with.
fn new_address(ensemble: &Ensemble, id: ServerId) -> String {
    format!("{}:{PEER_PORT}", ensemble.ip(ServerId(100 + id.0)))
}

/// Starts a server at its new address, which no other server's configuration has.
fn start_elsewhere(ensemble: &mut Ensemble, id: ServerId) {
    let line = format!("{};{}", new_address(ensemble, id), ensemble.address(id));
    ensemble.set_on(id, &format!("server.{id}"), line);
    ensemble.start(id);
}

#[tokio::test]
async fn a_member_whose_address_changes_rejoins_by_itself() {
    let mut ensemble = Ensemble::running(3).await;
    whole(&ensemble, 3).await;
    ensemble.kill(THREE);
    start_elsewhere(&mut ensemble, THREE);
    whole(&ensemble, 3).await;
    ensemble.kill(ServerId(1));
    client_of(&ensemble, THREE).await.create("/moved", "").await.unwrap();
}

/// Moves every server at once, so that only the list can bring them together. The third comes last,
/// when the list has gone bad, and so can be found only through what the others remember of it.
async fn find_each_other(ensemble: &mut Ensemble, publish: impl Fn(&str)) {
    ensemble.set("peer.lookupIntervalMs", 20);
    ensemble.start_all();
    whole(ensemble, 3).await;
    ensemble.converged().await;
    ensemble.ids().into_iter().for_each(|id| ensemble.kill(id));
    (1..=2).for_each(|id| start_elsewhere(ensemble, ServerId(id)));

    // Server 4 is no member, and the list cannot make it one.
    let line = |id| format!("server.{id}={}\n", new_address(ensemble, ServerId(id)));
    publish(&(1..=4).map(line).collect::<String>());
    ensemble.leader().await;
    for id in ensemble.live() {
        ensemble.logged(id, &format!("3 at {}", new_address(ensemble, THREE))).await;
    }
    for (list, fault) in [
        ("# nobody\n".into(), "it lists no server"),
        ("<html>".into(), "line 1 is not server.N"),
        ("#".repeat(70_000), "longer than the limit"),
    ] {
        publish(&list);
        for id in ensemble.live() {
            ensemble.logged(id, fault).await;
        }
    }
    start_elsewhere(ensemble, THREE);
    whole(ensemble, 3).await;
}

#[tokio::test]
async fn a_member_file_is_followed_and_a_bad_one_leaves_the_last_good_list() {
    let mut ensemble = Ensemble::new(3);
    let (file, draft) = (ensemble.dir().join("members"), ensemble.dir().join("draft"));
    ensemble.set("peer.memberFile", file.display());
    let publish = |list: &str| fs::write(&draft, list).and_then(|()| fs::rename(&draft, &file)).unwrap();
    find_each_other(&mut ensemble, publish).await;
}

#[tokio::test]
async fn an_address_server_is_polled_and_a_bad_answer_leaves_the_last_good_list() {
    let mut ensemble = Ensemble::new(3);
    let listener = TcpListener::bind((ensemble.ip(ServerId(200)), 0)).await.unwrap();
    let url = format!("http://{}/members", listener.local_addr().unwrap());
    ensemble.set("peer.addressServer", &url);
    let response = Arc::new(Mutex::new("HTTP/1.1 503 Service Unavailable\r\n\r\n".to_owned()));
    tokio::spawn(answer(listener, response.clone()));

    let publish = |list: &str| *response.lock().unwrap() = format!("HTTP/1.1 200 OK\r\n\r\n{list}");
    find_each_other(&mut ensemble, publish).await;
    *response.lock().unwrap() = format!("HTTP/1.1 302 Found\r\nlocation: {url}\r\n\r\n");
    ensemble.logged(THREE, "it answered 302").await;
}

async fn answer(listener: TcpListener, response: Arc<Mutex<String>>) {
    while let Ok((stream, _)) = listener.accept().await {
        let response = response.lock().unwrap().clone();
        tokio::spawn(async move {
            let mut lines = BufReader::new(stream).lines();
            while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
            lines.into_inner().write_all(response.as_bytes()).await
        });
    }
}
