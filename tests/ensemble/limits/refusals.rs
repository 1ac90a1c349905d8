//! A request past a limit is refused in words that name the limit.

use zabra::{
    client::Transaction,
    internal::proto::acl_to_wire,
    model::{Acl, Expect, Grant, Identity, Perms},
};

use super::*;

#[track_caller]
fn names(refusal: impl ToString, what: &str, limit: usize) {
    let text = refusal.to_string();
    assert!(text.contains(what) && text.contains(&format!("limit of {limit}")), "{text}");
}

fn long_acl(entries: usize) -> Acl {
    let grant = |n| Grant { identity: Identity::Digest(format!("user{n}:hash")), perms: Perms::ALL };
    Acl::new((0..entries).map(grant).collect())
}

#[tokio::test]
async fn every_list_is_refused_before_it_is_decoded() {
    let server = Capped::start().await;
    let raw = Raw::connect(server.address).await;
    let (calls, steps, paths, grants) =
        (("calls", 1024), ("steps", 100_000), ("paths", 100_000), ("ACL", 250_000));
    // The numbers of the fields that lead to the list, innermost first.
    for (method, numbers, (what, limit)) in [
        ("Create", &[8][..], grants),
        ("SetAcl", &[2], grants),
        ("Multi", &[1], steps),
        ("Multi", &[8, 1, 1], grants),
        ("MultiGet", &[1], paths),
        ("Pipeline", &[1], calls),
        ("Pipeline", &[1, 9, 1], steps),
        ("Pipeline", &[1, 10, 1], paths),
        ("Pipeline", &[2, 4, 1, 9, 1], grants),
    ] {
        let empty_items = field(numbers[0], &[]).repeat(2_000_000);
        let message = numbers[1..].iter().fold(empty_items, |inner, &number| field(number, &inner));
        names(raw.clone().refusal(method, message.len(), message.into()).await, what, limit);
    }
    for method in ["Get", "Pipeline"] {
        names(
            raw.clone().refusal(method, u32::MAX as usize, Bytes::new()).await,
            "size of the request",
            4 * MIB,
        );
    }
}

#[tokio::test]
async fn grpc_names_each_limit() {
    let mut server = Capped::start().await;
    let with_acl =
        |entries| wire::CreateRequest { acl: acl_to_wire(&long_acl(entries)), ..create("/acl", 0) };
    let with_id = |bytes| wire::CreateRequest { request_id: "i".repeat(bytes), ..create("/id", 0) };
    let long = |bytes: usize| create(&format!("/{}", "a".repeat(bytes - 1)), 0);
    let deep = |depth| wire::CreateRequest { parents: true, ..create(&"/d".repeat(depth), 0) };
    let cases: [(&dyn Fn(usize) -> wire::CreateRequest, _, _); 5] = [
        (&|bytes| create("/value", bytes), "value", MIB),
        (&long, "longer", 32 << 10),
        (&deep, "deeper", 512),
        (&with_acl, "ACL", 1024),
        (&with_id, "request", 256),
    ];
    for (request, what, limit) in cases {
        names(error(server.tree.create(request(limit + 1)).await), what, limit);
        server.tree.create(request(limit)).await.unwrap();
    }
    let many = wire::MultiGetRequest { paths: vec!["/value".into(); 100_000], local: true };
    names(error(server.tree.multi_get(many).await), "reply", 3 * MIB + MIB / 2);

    // The client keeps such a call off its pipeline, which the refusal would end.
    let client = server.ensemble.client().await;
    let checks = |steps| (0..steps).fold(Transaction::new(), |all, _| all.check("/", Expect::Exists));
    let (over, at) = (client.commit(checks(100_001)), client.commit(checks(100_000)));
    names(over.await.unwrap_err(), "steps", 100_000);
    assert_eq!(at.await.unwrap().len(), 100_000);
}

#[tokio::test]
async fn zookeepers_protocol_refuses_and_the_log_names_the_limit() {
    let mut server = Capped::start().await;
    for (request, what, limit) in [
        (zk::create(&format!("/{}", "a".repeat(32 << 10))), "longer", 32 << 10),
        (zk::set(&"/d".repeat(513), "", zk::ANY_VERSION), "deeper", 512),
        (zk::create_with("/acl", &long_acl(1025), 0), "ACL", 1024),
    ] {
        zk::Client::connect(server.address).await.call(request).await.expect(Code::BadArguments);
        names(server.ensemble.logged(ONLY, what).await, "refused a request", limit);
    }

    server.create("/big", MIB).await;
    let mut client = zk::Client::connect(server.address).await;
    client
        .call(zk::several(Opcode::MultiRead, &vec![zk::get("/big"); 50_000]))
        .await
        .expect(Code::BadArguments);
    client.write(&i32::MAX.to_be_bytes()).await;
    client.closed().await;
    server.ensemble.logged(ONLY, "the limit is 1048575; jute.maxbuffer").await;
}
