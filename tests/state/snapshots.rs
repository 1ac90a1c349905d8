//! What a snapshot and the digest cover, and what the builder refuses.

use zabra::{
    internal::state::{Command, NodeKind, NodeRecord, Outcome, Record, RetryKey, Summary},
    model::{Password, Perms, SessionId, Zxid},
};

use crate::world::*;

/// Has a session, `/a`, and that session's `/a/e`.
fn sample() -> World {
    let mut world = World::with(&["/a"]);
    world.open_session();
    world.retry(Some(RetryKey::RequestId("r".into())), Command::Op(ephemeral("/a/e"))).unwrap();
    world
        .retry(Some(RetryKey::Sequence { number: 1, answered: 0 }), Command::Op(set("/a/e", "abc")))
        .unwrap();
    world
}

fn is_node(record: &Record, at: &str) -> bool {
    matches!(record, Record::Node(node) if node.path.as_str() == at)
}

#[test]
fn a_snapshot_stays_at_its_zxid_while_writes_go_on() {
    let mut world = sample();
    let image = world.state.clone();
    let expected: Vec<_> = image.records().collect();
    let mut writes =
        [Command::Multi(vec![create("/b"), set("/a", "new")]), Command::CloseSession].into_iter();
    let meanwhile = |_: &Record| writes.next().into_iter().for_each(|write| _ = world.run(write).unwrap());
    assert_eq!(image.records().inspect(meanwhile).collect::<Vec<_>>(), expected);
    assert_ne!(world.state, image);
}

#[test]
fn the_digest_covers_every_field_of_nodes_and_sessions() {
    let state = sample().state;
    let digest_after = |edit: &dyn Fn(&mut Record)| {
        let mut records: Vec<_> = state.records().collect();
        records.iter_mut().for_each(edit);
        build(records).unwrap().digest()
    };
    assert_eq!(digest_after(&|_| ()), state.digest());

    let edits: [fn(&mut NodeRecord); 12] = [
        |node| node.path = path("/a/f"),
        |node| node.data = bytes("abd"),
        |node| node.acl = acl(&[("world:anyone", Perms::READ)]),
        |node| node.kind = NodeKind::Container,
        |node| node.stored.czxid = Zxid(99),
        |node| node.stored.mzxid = Zxid(99),
        |node| node.stored.ctime_ms = 99,
        |node| node.stored.mtime_ms = 99,
        |node| node.stored.version = 99,
        |node| node.stored.aversion = 99,
        |node| node.pzxid = Zxid(99),
        |node| node.children_created = 99,
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        let digest = digest_after(&|record| match record {
            Record::Node(node) if node.path.as_str() == "/a/e" => edit(node),
            _ => {}
        });
        assert_ne!(digest, state.digest(), "edit {index}");
    }
    for field in 0..3 {
        let digest = digest_after(&|record| match (record, field) {
            (Record::Session { password, .. }, 0) => *password = Password([9; 16]),
            (Record::Session { timeout_ms, .. }, 1) => *timeout_ms = 99,
            (Record::Session { generation, .. }, 2) => *generation = Zxid(99),
            _ => {}
        });
        assert_ne!(digest, state.digest(), "field {field}");
    }
}

#[test]
fn the_digest_covers_every_field_of_the_retry_windows() {
    let state = sample().state;
    for field in 0..6 {
        let mut records: Vec<_> = state.records().collect();
        if field == 5 {
            records.retain(|record| !matches!(record, Record::SessionResult { .. }));
        }
        let unedited = build(records.clone()).unwrap();
        records.iter_mut().for_each(|record| match (record, field) {
            (Record::RequestResult { id, .. }, 0) => *id = "s".into(),
            (Record::RequestResult { fingerprint, .. }, 1) => *fingerprint = 99,
            (Record::RequestResult { result, .. }, 2) => *result = Ok(Outcome::Done),
            (Record::SessionResult { result, .. }, 3) => *result = Ok(Outcome::Done),
            (Record::SessionResult { number, .. }, 4) => *number = 99,
            (Record::Session { forgotten, .. }, 5) => *forgotten = 99,
            _ => {}
        });
        let edited = build(records).unwrap();
        assert_ne!(edited.digest(), unedited.digest(), "field {field}");
        assert_eq!(edited.digest_without_retries(), state.digest_without_retries());
        assert!(edited.matches_its_digest());
    }
}

#[test]
fn records_that_no_history_could_produce_are_refused() {
    let records: Vec<_> = sample().state.records().collect();
    let without = |unwanted: &dyn Fn(&Record) -> bool| {
        build(records.iter().filter(|record| !unwanted(record)).cloned()).unwrap_err()
    };
    assert_eq!(without(&|_| true), "there are no nodes");
    assert_eq!(without(&|record| is_node(record, "/a")), "node /a/e does not follow its parent");
    assert!(without(&|record| is_node(record, "/zookeeper/quota")).contains("system node"));
    assert!(without(&|record| matches!(record, Record::Session { .. })).contains("out of place"));
    let sessions = |record: &Record| {
        matches!(record, Record::Session { .. } | Record::SessionResult { .. } | Record::SessionDetails(..))
    };
    assert!(without(&sessions).contains("does not exist"));

    for (index, record) in records.iter().enumerate().skip(1) {
        let mut doubled = records.clone();
        doubled.insert(index, record.clone());
        assert!(build(doubled).is_err(), "{record:?}");
    }

    let mut records = records;
    if let Some(Record::Node(parent)) = records.iter_mut().find(|record| is_node(record, "/a")) {
        parent.kind = NodeKind::Ephemeral(SessionId(2));
    }
    assert_eq!(build(records).unwrap_err(), "node /a/e has an ephemeral parent");
}

#[test]
fn a_restored_state_has_nothing_left_of_its_clients() {
    let world = sample();
    assert_eq!(world.state.summary(), Summary { nodes: 6, data_bytes: 3, sessions: 1, ephemerals: 1 });
    let restored = world.state.clone().without_sessions();
    assert_eq!(restored.summary(), Summary { nodes: 5, ..Summary::default() });
    assert!(restored.records().all(|record| matches!(record, Record::Roster { .. } | Record::Node(_))));
    assert_eq!(restored.peek(&path("/a")).unwrap().0.pzxid, world.stat("/a").pzxid);
    assert_eq!(build(restored.records()).unwrap(), restored);
}

#[test]
fn the_estimate_of_a_snapshot_counts_sessions_and_remembered_results() {
    let keys: [fn(u64) -> RetryKey; 2] = [
        |number| RetryKey::RequestId(format!("request-{number}")),
        |number| RetryKey::Sequence { number, answered: number.saturating_sub(200) },
    ];
    for key in keys {
        let mut world = World::with(&["/a"]);
        world.open_session();
        for number in 1..1000 {
            let steps = vec![set("/a", ""); 5];
            world.retry(Some(key(number)), Command::Multi(steps)).unwrap();
        }
        check_the_estimate(&world);
    }
    let mut world = World { zxid: Zxid(1 << 32), time_ms: 1_800_000_000_000, ..World::default() };
    (0..1000).for_each(|_| _ = world.open_session());
    check_the_estimate(&world);
}

#[test]
fn the_estimate_of_a_snapshot_counts_long_paths_and_acls() {
    let digest = |length: usize| format!("digest:{}:{}", "u".repeat(length * 10), "x".repeat(28));
    let digests: Vec<_> = (1..20).map(digest).collect();
    let long_acl: Vec<_> = digests.iter().map(|id| (id.as_str(), Perms::ALL)).collect();
    let users: Vec<_> = (0..20).map(|user| format!("digest:user{user}:{}", "x".repeat(28))).collect();
    let usual_acl: Vec<_> = users.iter().map(|id| (id.as_str(), Perms::ALL)).collect();
    let open = [("world:anyone", Perms::ALL)];
    for (name, acl) in [("n".repeat(300), &open[..]), ("n".into(), &usual_acl), ("n".into(), &long_acl)] {
        let mut world = World::default();
        (0..100).for_each(|number| _ = world.op(guarded(&format!("/{name}{number}"), acl)).unwrap());
        check_the_estimate(&world);
    }
}

fn check_the_estimate(world: &World) {
    let encoded = world.state.records().map(|record| postcard::to_stdvec(&record).unwrap().len() as u64);
    let (actual, estimate) = (encoded.sum::<u64>(), world.state.snapshot_bytes());
    assert!((actual * 9 / 10..actual * 3 / 2).contains(&estimate), "{estimate} for {actual}");
}
