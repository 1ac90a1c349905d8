//! What ZooKeeper's clients see when servers die.

use zabra::{
    internal::api::zookeeper::codes::{Code, Opcode},
    model::{Acl, ServerId, Zxid},
};

use super::client::*;
use crate::harness::Ensemble;

#[tokio::test]
async fn a_connection_and_its_writes_in_flight_outlive_the_leader() {
    let mut ensemble = Ensemble::running(3).await;
    let leader = ensemble.leader().await;
    let mut client = Client::connect(ensemble.address(ensemble.others(leader)[0])).await;
    client.must(&[create("/n"), create_with("/mine", &Acl::default(), EPHEMERAL)]).await;
    client.must(&[watch(Opcode::GetData, "/mine")]).await;

    // Each write names its version, so one that is lost, repeated or out of order fails the next.
    let writes: Vec<_> = (0..900).map(|version| set("/n", "", version)).collect();
    client.send(&writes[..300]).await;
    ensemble.freeze(leader);
    client.send(&writes[300..600]).await;
    ensemble.kill(leader);
    client.send(&writes[600..]).await;
    for version in 1..=900 {
        assert_eq!(client.reply().await.expect("no connection loss").ok().stat().unwrap().version, version);
    }

    client.must(&[delete("/mine")]).await;
    assert_eq!(client.events(), ["deleted /mine"]);
}

#[tokio::test]
async fn without_a_quorum_only_willing_clients_are_served_and_only_reads() {
    let mut ensemble = Ensemble::running_with(3, &[("readonlymode.enabled", "true")]).await;
    let (survivor, address) = (ServerId(1), ensemble.address(ServerId(1)));
    ensemble.kill(survivor);
    ensemble.set_on(survivor, "quorumPatienceMs", 1000);
    ensemble.start(survivor);
    ensemble.leader().await;
    let mut owner = Client::connect(ensemble.address(ServerId(2))).await;
    owner.must(&[create_with("/mine", &Acl::default(), EPHEMERAL)]).await;
    ensemble.converged().await;
    assert_eq!(word(address, "isro").await, "rw");

    ensemble.others(survivor).into_iter().for_each(|id| ensemble.kill(id));
    ensemble.status_when(survivor, "the loss of the quorum", |status| !status.ready).await;
    let willing = Hello { read_only: true, ..owner.hello.clone() };
    let (unwilling, ahead, reader) = tokio::join!(
        Client::greet(address, owner.hello.clone()),
        Client::greet(address, Hello { seen: Zxid(1 << 62), ..willing.clone() }),
        Client::greet(address, willing.clone()),
    );
    assert!(unwilling.is_none() && ahead.is_none());
    let mut reader = reader.unwrap();
    assert_eq!(reader.hello, willing);
    reader.must(&[get("/mine"), bare(Opcode::Ping)]).await;
    for write in [delete("/mine"), several(Opcode::Multi, &[delete("/mine")]), sync()] {
        reader.call(write).await.expect(Code::NotReadOnly);
    }
    assert_eq!(word(address, "isro").await, "ro");
    assert!(word(address, "srvr").await.contains("\nMode: read-only\n"));

    ensemble.start_all();
    reader.closed().await;
    ensemble.leader().await;
    let mut resumed = Client::greet(ensemble.address(ServerId(3)), willing).await.unwrap();
    assert_eq!(resumed.hello, owner.hello);
    resumed.must(&[delete("/mine")]).await;
}
