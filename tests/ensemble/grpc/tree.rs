//! The unary calls of `Tree` and `Session`, and `Scan`.

use tonic::Code;
use wire::{check::Expect, step::Kind};
use zabra::client::Transaction;

use super::*;
use crate::harness::{SUPER_LOGIN, eventually};

fn multi(steps: impl IntoIterator<Item = Kind>) -> wire::MultiRequest {
    let steps = steps.into_iter().map(|kind| wire::Step { kind: Some(kind) }).collect();
    wire::MultiRequest { steps, ..Default::default() }
}

fn check(path: &str, expect: Expect) -> Kind {
    Kind::Check(wire::Check { path: path.into(), expect: Some(expect) })
}

fn list(path: &str) -> wire::ListRequest {
    wire::ListRequest { path: path.into(), ..Default::default() }
}

fn grant(scheme: &str, id: &str, perms: u32) -> wire::Grant {
    wire::Grant { scheme: scheme.into(), id: id.into(), perms }
}

#[tokio::test]
async fn a_node_is_created_read_set_and_deleted() {
    let (_ensemble, Stubs { mut tree, .. }, _) = standalone().await;
    let made = ok(tree.create(create("/a")).await).stat.unwrap();
    assert_eq!((made.czxid >> 32, made.mzxid, made.version), (1, made.czxid, 0));
    let changed = ok(tree.set(set("/a", Some(0))).await).stat.unwrap();
    assert!(changed.czxid == made.czxid && changed.mzxid > made.mzxid && changed.version == 1);

    let node = ok(tree.get(get("/a")).await);
    assert_eq!((node.data, node.stat), (Some("two".into()), Some(changed)));
    assert_eq!(ok(tree.exists(get("/a")).await).stat, Some(changed));
    assert!(ok(tree.sync(wire::SyncRequest {}).await).zxid >= changed.mzxid);

    let deep = wire::CreateRequest { sequential: true, parents: true, data: None, ..create("/a/b/") };
    assert_eq!(ok(tree.create(deep.clone()).await).path, "/a/b/0000000000");
    assert_eq!(ok(tree.get(get("/a/b/0000000000")).await).data, None);
    let raise = wire::RaiseSequenceRequest { path: "/a/b".into(), next_sequence: 70, ..Default::default() };
    ok(tree.raise_sequence(raise).await);
    assert_eq!(ok(tree.create(deep).await).path, "/a/b/0000000070");

    let deleted = ok(tree.delete(delete("/a", true)).await);
    let missing = ok(tree.exists(get("/a")).await);
    assert!(deleted.nodes == 4 && !missing.exists && missing.zxid >= deleted.zxid);
}

#[tokio::test]
async fn each_error_has_its_code_and_names_its_cause() {
    let (_ensemble, Stubs { mut tree, .. }, _) = standalone().await;
    ok(tree.create(wire::CreateRequest { parents: true, ..create("/a/b") }).await);
    let quota = Some(wire::Quota { nodes: Some(2), bytes: None });
    ok(tree.set_quota(wire::SetQuotaRequest { path: "/a".into(), quota, ..Default::default() }).await);
    assert_eq!(ok(tree.get_quota(get("/a")).await), wire::GetQuotaResponse { quota, nodes: 2, bytes: 3 });

    let new = || create("/new");
    let sized = |length| wire::CreateRequest { data: Some(bytes(length)), ..new() };
    let with_acl = |grant| wire::CreateRequest { acl: vec![grant], ..new() };
    let ephemeral = wire::CreateRequest { lifetime: wire::Lifetime::Ephemeral.into(), ..new() };
    for (request, code, cause) in [
        (create("a"), Code::InvalidArgument, "does not start with /"),
        (create("/x/y"), Code::NotFound, "parent node /x does not exist"),
        (create("/a"), Code::AlreadyExists, "node /a already exists"),
        (create("/a/c"), Code::ResourceExhausted, "quota on /a"),
        (sized((1 << 20) + 1), Code::InvalidArgument, "value in bytes is over the limit of 1048576"),
        (sized(5 << 20), Code::InvalidArgument, "request in bytes is over the limit of 4194304"),
        (with_acl(grant("sasl", "bob", 31)), Code::InvalidArgument, "SASL logins are off"),
        (with_acl(grant("ip", "nowhere", 31)), Code::InvalidArgument, "CIDR"),
        (ephemeral, Code::FailedPrecondition, "needs a session"),
        (wire::CreateRequest { lifetime: 9, ..new() }, Code::InvalidArgument, "not a known lifetime"),
        (wire::CreateRequest { ttl_ms: 9, ..new() }, Code::InvalidArgument, "needs the lifetime TTL"),
        (wire::CreateRequest { session: "7".into(), ..new() }, Code::InvalidArgument, "not a token"),
        (wire::CreateRequest { session: "7.7".into(), ..new() }, Code::FailedPrecondition, "has expired"),
    ] {
        let status = tree.create(request).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{cause}: {status:?}");
        assert!(error_from_status(&status).is_some(), "{status:?}");
    }
    ok(tree.create(sized(1 << 20)).await);

    assert_eq!(error(tree.get(get("/x")).await), Error::NoNode(path("/x")));
    assert_eq!(error(tree.delete(delete("/a", false)).await), Error::NotEmpty(path("/a")));
    let stale = Error::BadVersion { path: path("/a"), expected: 4, actual: 0 };
    assert_eq!(error(tree.set(set("/a", Some(4))).await), stale);
    let longest = format!("/{}", "é".repeat(Path::MAX_BYTES / 2 - 1));
    assert!(matches!(error(tree.get(get(&longest)).await), Error::NoNode(_)));
}

#[tokio::test]
async fn a_transaction_takes_all_its_steps_or_none() {
    let (_ensemble, Stubs { mut tree, .. }, _) = standalone().await;
    let steps =
        [check("/a", Expect::Exists(false)), Kind::Create(create("/a")), Kind::Set(set("/a", Some(0)))];
    let done = ok(tree.multi(multi(steps)).await);
    let stat = ok(tree.get(get("/a")).await).stat.unwrap();
    assert_eq!((done.results.len(), stat.czxid, stat.mzxid), (3, done.zxid, done.zxid));
    ok(tree.multi(multi([check("/a", Expect::Czxid(stat.czxid)), check("/a", Expect::Version(1))])).await);

    let with_id = wire::SetRequest { request_id: "id".into(), ..set("/a", None) };
    for (step, cause) in [
        (check("/a", Expect::Czxid(stat.czxid - 1)), "node /a does not exist"),
        (check("/a", Expect::Version(0)), "at version 1"),
        (Kind::Create(create("bad")), "bad path"),
        (Kind::Set(with_id), "go on the transaction"),
    ] {
        let failure = error(tree.multi(multi([Kind::Create(create("/b")), step])).await);
        assert!(
            matches!(failure, Error::Step { index: 1, .. }) && failure.to_string().contains(cause),
            "{failure}"
        );
    }

    let read = |paths: &[&str]| wire::MultiGetRequest {
        paths: paths.iter().map(|&it| it.into()).collect(),
        local: false,
    };
    let found = ok(tree.multi_get(read(&["/a", "/b"])).await).results;
    assert_eq!(
        (found[0].stat, found[1].error.clone().map(Error::from)),
        (Some(stat), Some(Error::NoNode(path("/b"))))
    );
    ok(tree.create(wire::CreateRequest { data: Some(bytes(1 << 20)), ..create("/big") }).await);
    ok(tree.multi_get(read(&["/big"; 3])).await);
    assert!(matches!(error(tree.multi_get(read(&["/big"; 5000])).await), Error::OverLimit { .. }));
}

#[tokio::test]
async fn acls_bind_every_way_of_reading() {
    let (_ensemble, Stubs { mut tree, .. }, _) = standalone().await;
    let private = wire::CreateRequest { acl: vec![grant("auth", "", 31)], ..create("/top/private") };
    ok(tree.create(create("/top")).await);
    ok(tree.create(logged_in("ann:secret", private)).await);
    ok(tree.create(logged_in("ann:secret", create("/top/private/below"))).await);

    let denied = Error::NoAuth(path("/top/private"));
    let scan = |path: &str| wire::ScanRequest { path: path.into(), ..Default::default() };
    let watch = wire::WatchRequest { path: "/top/private".into(), ..Default::default() };
    assert_eq!(error(tree.get(logged_in("ann:wrong", get("/top/private"))).await), denied);
    assert_eq!(error(tree.list(list("/top/private")).await), denied);
    assert_eq!(error(tree.scan(scan("/top/private")).await), denied);
    assert_eq!(error(tree.watch(watch).await), denied);
    assert!(ok(tree.list(wire::ListRequest { recursive: true, ..list("/top") }).await).children.is_empty());
    let seen = all_of(ok(tree.scan(scan("/top")).await)).await;
    assert_eq!((seen.len(), seen[0].entries.len(), seen[0].hidden), (1, 1, 1));
    ok(tree.get(logged_in(SUPER_LOGIN, get("/top/private"))).await);

    let mut acl = ok(tree.get_acl(logged_in("ann:secret", get("/top/private"))).await).acl;
    acl.push(grant("world", "anyone", 1));
    let share =
        wire::SetAclRequest { path: "/top/private".into(), acl, version: Some(0), ..Default::default() };
    let empty = wire::SetAclRequest { acl: Vec::new(), ..share.clone() };
    assert_eq!(error(tree.set_acl(share.clone()).await), denied);
    assert!(matches!(error(tree.set_acl(logged_in("ann:secret", empty)).await), Error::InvalidAcl(_)));
    assert_eq!(ok(tree.set_acl(logged_in("ann:secret", share)).await).stat.unwrap().aversion, 1);
    assert_eq!(ok(tree.get_acl(get("/top/private")).await).acl[0], grant("digest", "ann:x", 31));

    let mut bearer = Request::new(get("/top"));
    bearer.metadata_mut().insert("authorization", "Bearer token".parse().unwrap());
    assert_eq!(tree.get(bearer).await.unwrap_err().code(), Code::Unauthenticated);
}

#[tokio::test]
async fn a_parent_too_wide_for_one_message_is_listed_by_pages_and_scanned_at_one_zxid() {
    let (_ensemble, Stubs { mut tree, .. }, client) = standalone().await;
    let names: Vec<_> = (0..12_000).map(|number| format!("{number:0400}")).collect();
    client.create("/wide", "").await.unwrap();
    for some in names.chunks(2000) {
        let creates =
            some.iter().fold(Transaction::new(), |all, name| all.create(format!("/wide/{name}"), ""));
        client.commit(creates).await.unwrap();
    }

    for recursive in [false, true] {
        let (mut request, mut listed) = (wire::ListRequest { recursive, ..list("/wide") }, Vec::new());
        while listed.is_empty() || !request.page_token.is_empty() {
            let page = ok(tree.list(request.clone()).await);
            listed.extend(page.children);
            request.page_token = page.next_page_token;
        }
        assert!(listed == names);
    }
    assert!(client.list("/wide").await.unwrap() == names);
    let page = ok(tree.list(wire::ListRequest { page_size: 2, recursive: true, ..list("/") }).await);
    assert_eq!(page.children, ["wide".into(), format!("wide/{}", names[0])]);
    let foreign = wire::ListRequest { page_token: page.next_page_token, ..list("/wide") };
    assert!(matches!(error(tree.list(foreign).await), Error::BadRequest(_)));

    let scan = ok(tree.scan(wire::ScanRequest { path: "/wide".into(), ..Default::default() }).await);
    assert_eq!(client.delete_all("/wide", None).await, Ok(12_001));
    assert_eq!(all_of(scan).await.iter().map(|message| message.entries.len()).sum::<usize>(), 12_001);
}

#[tokio::test]
async fn a_session_works_on_any_server_and_takes_its_nodes_with_it() {
    let ensemble = Ensemble::running(3).await;
    let [mut one, mut two, mut three] = [1, 2, 3].map(|id| Stubs::new(&ensemble, ServerId(id)));
    let wire::OpenResponse { session, id, timeout_ms } = one.open_session(Duration::from_secs(9999)).await;
    assert_eq!(timeout_ms, 300_000);

    let lifetime = wire::Lifetime::Ephemeral.into();
    let ephemeral = wire::CreateRequest { lifetime, session: session.clone(), ..create("/e") };
    assert_eq!(ok(two.tree.create(ephemeral).await).stat.unwrap().ephemeral_owner, id);
    assert_eq!(error(two.tree.create(create("/e/child")).await), Error::EphemeralParent(path("/e")));
    let keep_alive = wire::KeepAliveRequest { session: session.clone() };
    assert_eq!(ok(three.session.keep_alive(keep_alive.clone()).await).timeout_ms, timeout_ms);
    let guessed = wire::CloseRequest { session: format!("{id:x}.0") };
    assert_eq!(error(three.session.close(guessed).await), Error::SessionExpired);

    ok(three.session.close(wire::CloseRequest { session }).await);
    assert!(!ok(one.tree.exists(get("/e")).await).exists);
    assert_eq!(error(one.session.keep_alive(keep_alive).await), Error::SessionExpired);

    one.open_session(Duration::from_millis(500)).await;
    let gone = async || (ensemble.converged().await.sessions == 0).then_some(());
    eventually("a silent session to expire", gone).await;
}
