//! The Rust client, while nothing fails.

use zabra::{
    client::{Certificate, ClientTlsConfig, Entry, NewNode, Transaction, WatchOptions},
    internal::api::login::digest_id,
    model::{Acl, Expect, Grant, Identity, Lifetime, OpResult, Perms, Quota, Scope},
};

use super::*;
use crate::harness::{SECURE_PORT, eventually};

async fn entries(client: &Client, path: &str) -> Vec<Entry> {
    let (mut scan, mut entries) = (client.scan(path, Scope::Subtree).await.unwrap(), Vec::new());
    while let Some(entry) = scan.next().await.unwrap() {
        entries.push(entry);
    }
    entries
}

#[tokio::test]
async fn calls_made_before_any_is_awaited_take_effect_in_order() {
    let (ensemble, _, with_session) = standalone().await;
    let without = options(ensemble.addresses()).without_session().connect().await.unwrap();
    assert_eq!(without.lock("/l").await.err(), Some(Error::NoSession));
    for (client, path) in [(with_session, "/a"), (without, "/b")] {
        let created = client.create(path, "");
        let calls: Vec<_> =
            (0..3000).map(|version| (client.set(path, "", Some(version)), client.get(path))).collect();
        let oversized = [2 << 20, 9 << 20].map(|length| client.set(path, bytes(length), None));
        created.await.unwrap();
        for (set, get) in calls {
            assert_eq!(set.await.unwrap(), get.await.unwrap().stat);
        }
        for set in oversized {
            assert!(matches!(set.await, Err(Error::OverLimit { .. })));
        }
        let steps = Transaction::new().check(path, Expect::Version(3000)).delete(path, None);
        assert_eq!(client.commit(steps).await, Ok(vec![OpResult::Done, OpResult::Deleted { nodes: 1 }]));
        assert_eq!(client.stat(path).await, Ok(None));
    }
}

#[tokio::test]
async fn a_scan_holds_all_that_a_copy_needs() {
    let ensemble = Ensemble::running(1).await;
    let client = options(ensemble.addresses()).login("ann", "secret").connect().await.unwrap();
    let acl =
        Acl::new(vec![Grant { identity: Identity::Digest(digest_id(b"ann:secret")), perms: Perms::ALL }]);
    client.create_with(NewNode::new("/t").lifetime(Lifetime::Container)).await.unwrap();
    client
        .create_with(NewNode::new("/t/ttl").data("").ttl(Duration::from_secs(900)).acl(&acl))
        .await
        .unwrap();
    client.create_with(NewNode::new("/t/n-").data("x").sequential()).await.unwrap();
    client.raise_sequence("/t", 40).await.unwrap();

    let original = entries(&client, "/t").await;
    assert_eq!((original.len(), original[0].next_sequence, &original[2].acl), (3, 40, &acl));
    client.delete_all("/t", None).await.unwrap();
    for entry in &original {
        client.create_with(entry.clone().into()).await.unwrap();
        client
            .raise_sequence(&entry.path, entry.next_sequence.saturating_sub(entry.stat.num_children))
            .await
            .unwrap();
    }
    let without_stat = |entry: Entry| Entry { stat: Default::default(), ..entry };
    assert!(
        entries(&client, "/t").await.into_iter().map(without_stat).eq(original.into_iter().map(without_stat))
    );

    let quota = Quota { nodes: Some(3), bytes: None };
    client.set_quota("/t", quota).await.unwrap();
    assert_eq!(client.get_quota("/t").await.map(|usage| (usage.quota, usage.nodes)), Ok((quota, 3)));
    let stranger = connect(&ensemble).await;
    let found = stranger.get_many(["/t", "/t/ttl"]).await.unwrap();
    assert!(found[0].is_ok() && found[1] == Err(Error::NoAuth(path("/t/ttl"))));
    client.set_acl("/t/ttl", &Acl::default(), Some(0)).await.unwrap();
    assert!(stranger.get_acl("/t/ttl").await.unwrap().0.is_open());
    let allows_nothing = NewNode::new("/none").acl(&Acl::new(Vec::new()));
    assert!(matches!(client.create_with(allows_nothing).await, Err(Error::InvalidAcl(_))));
}

#[tokio::test]
async fn a_watch_left_unread_holds_up_no_call_and_misses_nothing() {
    let (_ensemble, _, client) = standalone().await;
    let (entries, mut unread) = client.read_and_watch("/a", Scope::Node).await.unwrap();
    assert_eq!(entries, []);
    client.create("/a", "").await.unwrap();
    for _ in 0..20 {
        client.set("/a", bytes(1 << 20), None).await.unwrap();
    }
    for version in 0..=20 {
        assert_eq!(soon(unread.next()).await.unwrap().node.unwrap().1.version, version);
    }

    let later = WatchOptions { after: Some(unread.through()), ..WatchOptions::default() };
    client.delete("/a", None).await.unwrap();
    let event = soon(client.watch("/a", later).await.unwrap().next()).await;
    assert_eq!(event, soon(unread.next()).await);
    drop(unread);
    eventually("the watches to end", async || {
        (client.admin().status().await.unwrap().watches == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_session_ends_when_its_client_is_closed_or_dropped() {
    let (ensemble, _, witness) = standalone().await;
    let (closed, dropped) = (connect(&ensemble).await, connect(&ensemble).await);
    let created = closed.create_with(NewNode::new("/closed").ephemeral()).await.unwrap();
    assert_eq!(created.stat.ephemeral_owner, closed.session());
    closed.clone().close().await.unwrap();
    assert_eq!(witness.stat("/closed").await, Ok(None));
    assert_eq!(closed.get("/").await, Err(Error::SessionExpired));

    let created = dropped.create_with(NewNode::new("/dropped").ephemeral());
    drop(dropped);
    created.await.unwrap();
    eventually("the session to end", async || {
        witness.stat("/dropped").await.unwrap().is_none().then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_wrong_address_fails_at_once_and_is_named() {
    let ensemble = Ensemble::new(2);
    let patient = options(ensemble.addresses()).patience(Duration::MAX);
    let failure = soon(patient.connect()).await.err().unwrap().to_string();
    assert!(failure.contains(":12181: Connection refused"), "{failure}");
    for servers in ["", "host", "host:1,", "http://host:1", "host:port"] {
        assert!(matches!(Options::new(servers).admin().err(), Some(Error::BadRequest(_))), "{servers}");
    }
}

#[tokio::test]
async fn tls_needs_a_certificate_that_the_client_trusts() {
    let mut ensemble = Ensemble::new(1);
    let issue = || rcgen::generate_simple_self_signed([ensemble.ip(FIRST).to_string()]).unwrap();
    let (ours, other) = (issue(), issue());
    let store = ensemble.dir().join("server.pem");
    std::fs::write(&store, ours.signing_key.serialize_pem() + &ours.cert.pem()).unwrap();
    ensemble.set("secureClientPort", SECURE_PORT);
    ensemble.set("ssl.keyStore.location", store.display());
    ensemble.set("ssl.clientAuth", "none");
    ensemble.start_all();
    ensemble.leader().await;

    let trusting = |pem| {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        options(format!("{}:{SECURE_PORT}", ensemble.ip(FIRST))).tls(tls)
    };
    trusting(ours.cert.pem()).connect().await.unwrap().create("/a", "").await.unwrap();
    let failure = trusting(other.cert.pem()).connect().await.err().unwrap().to_string();
    assert!(failure.contains("certificate"), "{failure}");
}
