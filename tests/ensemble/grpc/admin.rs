//! The `Admin` service, health and reflection.

use tokio_stream::StreamExt;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};
use tonic_reflection::pb::v1alpha;
use zabra::{
    client::Admin,
    internal::snapshot,
    model::{Health, MemberStatus, Role},
};

use super::*;
use crate::harness::SUPER_LOGIN;

fn super_admin(servers: impl ToString) -> Admin {
    let (user, password) = SUPER_LOGIN.split_once(':').unwrap();
    options(servers).login(user, password).admin().unwrap()
}

#[tokio::test]
async fn all_but_the_status_needs_the_super_user() {
    let (ensemble, mut stubs, client) = standalone().await;
    let impostor = options(ensemble.addresses()).login("super", "guess").admin().unwrap();
    for admin in [client.admin(), impostor] {
        assert_eq!(admin.status().await.unwrap().role, Role::Leading);
        let member = ensemble.member(FIRST).parse().unwrap();
        assert_eq!(admin.add_member(FIRST, &member).await, Err(Error::NotSuperUser));
        assert_eq!(admin.remove_member(FIRST).await, Err(Error::NotSuperUser));
        assert_eq!(admin.promote_member(FIRST).await, Err(Error::NotSuperUser));
        assert_eq!(admin.transfer_leadership(None).await, Err(Error::NotSuperUser));
        assert_eq!(admin.backup(true).await.err(), Some(Error::NotSuperUser));
    }

    let admin = super_admin(ensemble.addresses());
    assert!(matches!(admin.remove_member(FIRST).await, Err(Error::BadMembership(_))));
    assert!(matches!(admin.promote_member(ServerId(9)).await, Err(Error::BadMembership(_))));
    assert!(matches!(admin.transfer_leadership(None).await, Err(Error::BadRequest(_))));
    let absent = ensemble.member(FIRST).replace(":12888", ":12999").parse().unwrap();
    assert!(matches!(admin.add_member(ServerId(2), &absent).await, Err(Error::WouldLoseQuorum(_))));
    let garbled = wire::AddMemberRequest { id: 2, address: "nowhere".into(), ..Default::default() };
    assert!(matches!(
        error(stubs.admin.add_member(logged_in(SUPER_LOGIN, garbled)).await),
        Error::BadMembership(_)
    ));
}

#[tokio::test]
async fn a_backup_is_a_snapshot_of_every_completed_write() {
    let (ensemble, _, client) = standalone().await;
    let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
    let stat = client.create("/noise", noise).await.unwrap().stat;
    let (mut backup, mut file) = (super_admin(ensemble.addresses()).backup(false).await.unwrap(), Vec::new());
    while let Some(chunk) = backup.next().await.unwrap() {
        file.extend(chunk);
    }
    let image = snapshot::read(&file[..]).unwrap();
    assert_eq!(image.base.zxid, backup.zxid());
    assert_eq!(image.state.peek(&path("/noise")).map(|(stat, _)| stat), Some(stat));
}

#[tokio::test]
async fn members_join_lead_and_leave_while_the_status_is_streamed() {
    let mut ensemble = Ensemble::running(3).await;
    let leader = ensemble.leader().await;
    let [witness, leaver] = ensemble.others(leader)[..] else { unreachable!() };
    let admin = super_admin(ensemble.address(witness));
    let mut statuses = admin.watch_status();
    let mut streamed = async |id, test: fn(&MemberStatus) -> bool| {
        while !soon(statuses.next()).await.unwrap().members.iter().any(|it| it.id == id && test(it)) {}
    };
    let voters = |members: Vec<MemberStatus>| members.iter().filter(|member| member.voting).count();

    let joiner = ensemble.add_observer();
    let added = soon(admin.add_member(joiner, &ensemble.member(joiner).parse().unwrap())).await.unwrap();
    assert_eq!((added.members.len(), voters(added.members)), (4, 3));
    ensemble.start(joiner);
    streamed(joiner, |member| member.role == Some(Role::Observing)).await;
    assert_eq!(voters(soon(admin.promote_member(joiner)).await.unwrap().members), 4);

    assert_eq!(admin.transfer_leadership(Some(joiner)).await.unwrap().leader, Some(joiner));
    streamed(joiner, |member| member.role == Some(Role::Leading)).await;
    ensemble.kill(leaver);
    streamed(leaver, |member| member.health == Health::Down).await;
    let removed = soon(admin.remove_member(leaver)).await.unwrap();
    assert_eq!((removed.members.len(), voters(removed.members)), (3, 3));
}

#[tokio::test]
async fn without_a_quorum_a_server_says_so_and_still_serves_local_reads() {
    let mut ensemble = Ensemble::running(2).await;
    connect(&ensemble).await.create("/a", "kept").await.unwrap();
    ensemble.terminate(FIRST).await;
    ensemble.set("quorumPatienceMs", 200);
    ensemble.start(FIRST);
    ensemble.leader().await;
    let mut stubs = Stubs::new(&ensemble, FIRST);
    let mut health = ok(HealthClient::new(stubs.channel.clone()).watch(HealthCheckRequest::default()).await);
    while next(&mut health).await.status() != ServingStatus::Serving {}

    ensemble.kill(ServerId(2));
    assert_eq!(next(&mut health).await.status(), ServingStatus::NotServing);
    assert_eq!(stubs.tree.get(get("/a")).await.unwrap_err().code(), tonic::Code::Unavailable);
    assert_eq!(error(stubs.tree.set(set("/a", None)).await), Error::NoQuorum);
    let calls = vec![wire::Call { kind: Some(wire::call::Kind::Set(set("/a", None))), ..Default::default() }];
    let held_open =
        tokio_stream::once(wire::PipelineRequest { calls, answered: 0 }).chain(tokio_stream::pending());
    let mut pipeline = ok(stubs.tree.pipeline(held_open).await);
    assert_eq!(
        next(&mut pipeline).await.replies[0].kind,
        Some(wire::reply::Kind::Error(Error::NoQuorum.into()))
    );
    assert_eq!(error(soon(pipeline.message()).await), Error::NoQuorum, "no later write may overtake it");

    let hasty = options(ensemble.addresses()).patience(Duration::from_millis(100));
    assert_eq!(hasty.connect().await.err(), Some(Error::NoQuorum));
    let client = hasty.without_session().connect().await.unwrap();
    assert!(!client.admin().status().await.unwrap().ready);
    assert_eq!(client.local().get("/a").await.unwrap().data, "kept");
    assert_eq!(client.set("/a", "lost", None).await, Err(Error::NoQuorum));
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let (_ensemble, stubs, _) = standalone().await;
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let requests = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
    let older = tokio_stream::once(v1alpha::ServerReflectionRequest {
        host: String::new(),
        message_request: Some(
            v1alpha::server_reflection_request::MessageRequest::ListServices(String::new()),
        ),
    });
    let mut older_client =
        v1alpha::server_reflection_client::ServerReflectionClient::new(stubs.channel.clone());
    assert!(next(&mut ok(older_client.server_reflection_info(older).await)).await.message_response.is_some());

    let mut responses = ok(ServerReflectionClient::new(stubs.channel).server_reflection_info(requests).await);
    let Some(MessageResponse::ListServicesResponse(list)) = next(&mut responses).await.message_response
    else {
        panic!("it is not a list");
    };
    for name in ["Tree", "Session", "Lock", "Election", "Admin"] {
        assert!(list.service.iter().any(|service| service.name == format!("zabra.v1.{name}")), "{name}");
    }
}
