//! `Tree/Pipeline`, as the author of another client would use it.

use tokio_stream::StreamExt;
use wire::{call::Kind, reply};

use super::*;

fn call(id: u64, sequence: u64, kind: Kind) -> wire::Call {
    wire::Call { id, sequence, kind: Some(kind) }
}

fn message(calls: impl IntoIterator<Item = wire::Call>) -> wire::PipelineRequest {
    wire::PipelineRequest { calls: calls.into_iter().collect(), answered: 0 }
}

/// Sends the calls in one message, and gives every reply until the stream ends.
async fn exchange(stubs: &mut Stubs, calls: impl IntoIterator<Item = wire::Call>) -> Vec<reply::Kind> {
    let responses = all_of(ok(stubs.tree.pipeline(tokio_stream::once(message(calls))).await)).await;
    responses.into_iter().flat_map(|response| response.replies).flat_map(|reply| reply.kind).collect()
}

#[tokio::test]
async fn calls_take_effect_in_order_and_a_repeated_number_takes_none() {
    let (_ensemble, mut stubs, client) = standalone().await;
    let open = Kind::OpenSession(wire::OpenRequest { timeout_ms: LONG_SESSION.as_millis() as u32 });
    let ephemeral = wire::CreateRequest { lifetime: wire::Lifetime::Ephemeral.into(), ..create("/a") };
    let writes = [call(0, 1, Kind::Create(ephemeral)), call(0, 2, Kind::Set(set("/a", None)))];
    let calls = [call(0, 0, open), writes[0].clone(), call(0, 0, Kind::Get(get("/a"))), writes[1].clone()];
    let first = exchange(&mut stubs, calls).await;
    let [reply::Kind::Session(session), created, reply::Kind::Get(between), updated] = &first[..] else {
        panic!("{first:?}");
    };
    assert_eq!(between.data, Some("one".into()));

    let resume =
        wire::call::ResumeSession { session: session.session.clone(), timeout_ms: session.timeout_ms };
    let again =
        exchange(&mut stubs, [call(0, 0, Kind::ResumeSession(resume))].into_iter().chain(writes)).await;
    assert_eq!((&again[1], &again[2]), (created, updated));
    assert_eq!(client.get("/a").await.unwrap().stat.version, 1);
}

#[tokio::test]
async fn a_bad_call_fails_alone() {
    let (_ensemble, mut stubs, _) = standalone().await;
    let initial = wire::WatchRequest { path: "/".into(), initial: true, ..Default::default() };
    let bad = [
        (wire::Call::default(), "the call is empty"),
        (call(0, 0, Kind::Get(get("bad"))), "bad path"),
        (call(0, 1, Kind::Create(create("/a"))), "needs a session"),
        (
            call(0, 1, Kind::Create(wire::CreateRequest { request_id: "id".into(), ..create("/a") })),
            "not both",
        ),
        (
            call(0, 0, Kind::Create(wire::CreateRequest { session: "1.1".into(), ..create("/a") })),
            "resume_session",
        ),
        (call(1, 0, Kind::Watch(initial)), "call Tree/Watch"),
    ];
    let calls = bad.iter().map(|(call, _)| call.clone()).chain([call(0, 0, Kind::Create(create("/a")))]);
    let mut replies = exchange(&mut stubs, calls).await;
    assert!(matches!(replies.pop(), Some(reply::Kind::Create(_))));
    assert_eq!(replies.len(), bad.len());
    for (reply, (_, cause)) in replies.iter().zip(bad) {
        assert!(matches!(reply, reply::Kind::Error(error) if error.message.contains(cause)), "{reply:?}");
    }

    let huge = wire::CreateRequest { data: Some(bytes(5 << 20)), ..create("/b") };
    let mut stream =
        ok(stubs.tree.pipeline(tokio_stream::once(message([call(0, 0, Kind::Create(huge))]))).await);
    assert!(matches!(error(soon(stream.message()).await), Error::OverLimit { .. }));
}

#[tokio::test]
async fn an_event_comes_before_the_reply_that_reveals_it() {
    let (_ensemble, mut stubs, _) = standalone().await;
    let watch = Kind::Watch(wire::WatchRequest { path: "/a".into(), ..Default::default() });
    let calls = [
        call(1, 0, watch.clone()),
        call(1, 0, watch),
        call(2, 0, Kind::Create(create("/a"))),
        call(3, 0, Kind::Cancel(1)),
        call(4, 0, Kind::Set(set("/a", None))),
    ];
    let mut stream = ok(stubs.tree.pipeline(tokio_stream::once(message(calls))).await);
    let mut replies = Vec::new();
    while replies.last().is_none_or(|reply: &wire::Reply| reply.id != 4) {
        replies.extend(next(&mut stream).await.replies);
    }
    assert_eq!(replies.iter().map(|reply| reply.id).collect::<Vec<_>>(), [1, 1, 1, 2, 3, 4]);
    assert!(matches!(replies[1].kind, Some(reply::Kind::Error(_))));
    assert!(matches!(replies[2].kind, Some(reply::Kind::Events(_))));
}

#[tokio::test]
async fn resuming_a_session_cuts_off_the_pipeline_that_had_it() {
    let (_ensemble, mut stubs, _) = standalone().await;
    let wire::OpenResponse { session, timeout_ms, .. } = stubs.open_session(LONG_SESSION).await;
    let resume = call(0, 0, Kind::ResumeSession(wire::call::ResumeSession { session, timeout_ms }));
    let held_open = tokio_stream::once(message([resume.clone()])).chain(tokio_stream::pending());
    let mut old = ok(stubs.tree.pipeline(held_open).await);
    next(&mut old).await;
    exchange(&mut stubs, [resume]).await;
    assert_eq!(error(soon(old.message()).await), Error::SessionMoved);
}
