//! Clients and followers that stall harm nobody else.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use zabra::{
    client::{Client, NewNode},
    internal::{
        api::zookeeper::codes::Opcode,
        proto::wire::{self, tree_client::TreeClient},
    },
    model::{ServerId, Status},
};

use crate::{
    harness::{DEADLINE, Ensemble, eventually},
    zookeeper::client::{self as zookeeper, Hello},
};

const MIB: u64 = 1 << 20;

/// Three servers that keep little in memory by choice, and a client of the leader that must not suffer.
struct Scene {
    ensemble: Ensemble,
    leader: Status,
    bystander: Client,
}

impl Scene {
    async fn new() -> Scene {
        let settings = [("catchUpBytes", "2MiB"), ("watchHistoryBytes", "1MiB")];
        let ensemble = Ensemble::running_with(3, &settings).await;
        let options = ensemble.options(&[ensemble.leader().await]).session_timeout(Duration::from_secs(10));
        let bystander = options.connect().await.unwrap();
        bystander.create("/value", "").await.unwrap();
        bystander.create_with(NewNode::new("/alive").ephemeral()).await.unwrap();
        ensemble.status_when(ensemble.leader().await, "every seat", |status| status.settled).await;
        Scene { leader: ensemble.converged().await, ensemble, bystander }
    }

    /// Gives `/value` a new mebibyte this many times, and calls `meddle` after each.
    async fn churn(&self, times: u64, mut meddle: impl AsyncFnMut()) {
        let value = Bytes::from(vec![7; MIB as usize]);
        for _ in 0..times {
            self.bystander.set("/value", value.clone(), None).await.unwrap();
            meddle().await;
        }
    }

    async fn check(&self, most_memory_bytes: u64) {
        let peak = self.ensemble.peak_memory_bytes(self.leader.id);
        println!("the leader took {} MiB", peak / MIB);
        assert!(peak < most_memory_bytes);
        self.bystander.get("/alive").await.unwrap();
        assert_eq!(self.ensemble.converged().await.epoch, self.leader.epoch, "there was an election");
    }
}

/// A connection whose client goes on sending, and stops reading at the first large reply. Its
/// windows are wide open, so only TCP holds the server back.
async fn deaf_channel(ensemble: &Ensemble, id: ServerId, tasks: &mut JoinSet<()>) -> TreeClient<Channel> {
    let relay = TcpListener::bind((ensemble.ip(id), 0)).await.unwrap();
    let endpoint = Channel::from_shared(format!("http://{}", relay.local_addr().unwrap())).unwrap();
    let (from_server, mut to_server) = TcpStream::connect(ensemble.address(id)).await.unwrap().into_split();
    tasks.spawn(async move {
        let (mut from_client, mut to_client) = relay.accept().await.unwrap().0.into_split();
        let mut heard = from_server.take(64 << 10);
        let _ =
            tokio::join!(io::copy(&mut from_client, &mut to_server), io::copy(&mut heard, &mut to_client));
    });
    let window = i32::MAX as u32;
    let endpoint = endpoint.initial_stream_window_size(window).initial_connection_window_size(window);
    TreeClient::new(endpoint.connect().await.unwrap())
}

/// Connections that stop before, within or after their first bytes.
async fn half_open(address: SocketAddr) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    for start in [&b""[..], b"ru", b"PRI * HT", b"GET / HT", b"\0\0\0\x2c\0\0"].repeat(20) {
        streams.push(TcpStream::connect(address).await.unwrap());
        streams.last_mut().unwrap().write_all(start).await.unwrap();
    }
    streams
}

#[tokio::test]
async fn clients_that_never_read_or_never_finish_cost_bounded_memory_and_harm_nobody() {
    let (scene, mut tasks) = (Scene::new().await, JoinSet::new());
    let (ensemble, id) = (&scene.ensemble, scene.leader.id);
    let address = ensemble.address(id);
    let silent = half_open(address).await;
    let hello = Hello { timeout_ms: 3000, ..Hello::default() };
    let mut mid_frame =
        eventually("a session", async || zookeeper::Client::greet(address, hello.clone()).await).await;
    mid_frame.write(b"\0\x0f\0\0half").await;

    let mut by_zookeeper = zookeeper::Client::connect(address).await;
    let unary = deaf_channel(ensemble, id, &mut tasks).await;
    let mut streaming = deaf_channel(ensemble, id, &mut tasks).await;
    let (calls, queue) = mpsc::unbounded_channel();
    let _pipeline = streaming.pipeline(UnboundedReceiverStream::new(queue)).await.unwrap();
    let watch = wire::WatchRequest { path: "/value".into(), with_data: true, ..Default::default() };
    let _watch = streaming.watch(watch).await.unwrap();

    // Each is owed every value there has been, so any one of them could hold all that is written.
    let get = || wire::GetRequest { path: "/value".into(), local: true };
    let ask = async || {
        by_zookeeper.send(&[zookeeper::get("/value")]).await;
        let call = wire::Call { kind: Some(wire::call::Kind::Get(get())), ..Default::default() };
        let _ = calls.send(wire::PipelineRequest { calls: vec![call], answered: 0 });
        let (mut unary, request) = (unary.clone(), get());
        tasks.spawn(async move { drop(unary.get(request).await) });
    };
    scene.churn(450, ask).await;
    scene.check(400 * MIB).await;

    mid_frame.closed().await;
    for mut stream in silent {
        let _ = timeout(DEADLINE, stream.read_to_end(&mut Vec::new())).await.expect("the server closes it");
    }
    // A client that does read in the end has lost nothing.
    for _ in 0..50 {
        by_zookeeper.reply().await.unwrap().ok();
    }
}

#[tokio::test]
async fn a_zookeeper_client_that_reads_no_events_is_cut_off() {
    const DEPTH: usize = 500;
    const ROUNDS: usize = 4;
    let ensemble = Ensemble::running(1).await;
    let (client, top) = (ensemble.client().await, format!("/{:030000}", 0));
    let mut deaf = zookeeper::Client::connect(ensemble.address(ServerId(1))).await;
    deaf.must(&[zookeeper::request(Opcode::AddWatch, |body| body.string("/").int(1))]).await;
    // Each write makes 15 MB of events.
    for _ in 0..ROUNDS {
        client.create_with(NewNode::new(top.clone() + &"/a".repeat(DEPTH - 1)).parents()).await.unwrap();
        client.delete_all(&top, None).await.unwrap();
    }
    deaf.closed().await;
    assert!((1..2 * DEPTH * ROUNDS).contains(&deaf.events().len()));
}

#[tokio::test]
async fn a_frozen_follower_costs_the_leader_bounded_memory_and_catches_up() {
    let mut scene = Scene::new().await;
    let frozen = scene.ensemble.others(scene.leader.id)[0];
    scene.ensemble.freeze(frozen);
    scene.churn(300, async || {}).await;
    scene.ensemble.thaw(frozen);
    scene.check(250 * MIB).await;
}
