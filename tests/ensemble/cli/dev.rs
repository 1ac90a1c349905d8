use std::net::TcpListener;

use rustix::process::Signal;
use zabra::model::ServerId;

use super::{Cli, Job};
use crate::harness::{CLIENT_PORT, Ensemble, eventually, signal};

/// The pid of the next leader that `zabra dev` announces.
async fn leader(dev: &mut Job) -> u32 {
    dev.line_with("leads epoch").await.split(['(', ')', ' ']).nth(4).unwrap().parse().unwrap()
}

#[tokio::test]
async fn dev_survives_its_leader_keeps_its_data_and_leaves_nothing_running() {
    let place = Ensemble::new(1);
    let (cli, ip) = (Cli(&place), place.ip(ServerId(1)));
    let settings = "--set leaderTimeoutMs=3000 --set diskTimeoutMs=60000 --set minFreeDiskBytes=1MiB";
    let command = format!("dev --address {ip} --port {CLIENT_PORT} {settings}");
    let all_free = || (0..3).all(|n| TcpListener::bind((ip, CLIENT_PORT + n)).is_ok());

    let mut dev = cli.start(&command);
    let first = leader(&mut dev).await;
    let servers = dev.line_with("ZABRA_SERVER").await.split_once('=').unwrap().1.to_owned();
    cli.ok(&format!("--server {servers} create /kept yes")).await;
    cli.fails(&command, 1, "--port chooses other ports").await;
    signal(first, Signal::KILL);
    assert_ne!(leader(&mut dev).await, first);
    cli.ok(&format!("--server {servers} --login admin:admin backup all")).await;
    dev.signal(Signal::INT);
    assert!(dev.end().await.success().ends_with("Stopped. The data is kept in zabra-data.\n"));
    eventually("the ports to be free", async || all_free().then_some(())).await;

    let mut dev = cli.start(&command);
    leader(&mut dev).await;
    assert_eq!(cli.ok(&format!("--server {servers} get /kept")).await, "yes");
    dev.signal(Signal::KILL);
    eventually("the orphans to stop", async || all_free().then_some(())).await;
}

#[tokio::test]
async fn dev_tells_why_a_server_failed() {
    let place = Ensemble::new(1);
    let command = format!("dev --address {} --port {CLIENT_PORT} --set tickTime=x", place.ip(ServerId(1)));
    Cli(&place).fails(&command, 1, "tickTime is \"x\"").await;
}
