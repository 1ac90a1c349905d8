//! Sessions, and the locks that hang on them.

use zabra::{
    internal::{
        replica::{Call, ConnectionId, Freshness, Output, Reply, Request, Turn, WatchKind},
        state::{Attachment, Caller, Command, MAX_SWEPT, Outcome},
        zab::{Message, Upstream},
    },
    model::{Create, Error, Lifetime, Op, OpResult, Path},
};

use super::{PASSWORD, ensemble, is_commit, is_proposal, started};
use crate::{
    clients::{delete, node, path, set, stat, ticket, write},
    for_each_seed,
    world::{World, ms},
};

fn ephemeral(name: &str) -> Call {
    write(Command::Op(Op::Create(Create { lifetime: Lifetime::Ephemeral, ..node(name) })))
}

fn resume(session: Attachment) -> Call {
    write(Command::ResumeSession { id: session.id, password: PASSWORD, timeout_ms: 2000 })
}

fn is_live(world: &World, session: Attachment) -> bool {
    world.checker.truth.state.session(session.id).is_some()
}

fn take_ticket(world: &mut World, client: ConnectionId) -> Path {
    let Ok((_, Reply::Written(Outcome::Op(OpResult::Created { path, .. })))) =
        world.call(client, write(ticket()))
    else {
        panic!("no ticket")
    };
    world.send_call(client, Call::AwaitTurn { id: 0, ticket: path.clone() });
    path
}

fn is_granted(world: &World, client: ConnectionId) -> bool {
    world.outputs(client).iter().any(|(_, it)| matches!(it, Output::Turn { turn: Turn::Granted { .. }, .. }))
}

#[test]
fn an_ephemeral_that_is_created_behind_its_sessions_close_never_exists() {
    let mut world = ensemble(3);
    let (client, _) = world.open_session(1, 2000);
    let calls = [ephemeral("/before"), write(Command::CloseSession), ephemeral("/after")];
    world.submit(client, calls.into_iter().map(|call| Request { tag: 0, call }).collect());
    world.run_for(ms(100));
    assert!(!world.has(3, "/before") && !world.has(3, "/after"));
    assert_eq!(world.checker.truth.state.summary().ephemerals, 0);
}

#[test]
fn a_session_that_only_reads_from_a_follower_lives_and_expires_a_timeout_after_it_stops() {
    let mut world = ensemble(3);
    let (client, session) = world.open_session(1, 2000);
    world.call(client, ephemeral("/alive")).unwrap();
    for _ in 0..20 {
        world.run_for(ms(650));
        world.call(client, stat("/alive", Freshness::Local)).unwrap();
    }
    let took = world.run_until("it expires", |world| !is_live(world, session));
    assert!((ms(2000)..ms(2400)).contains(&took), "{took:?}");
    assert_eq!(world.reply(client).unwrap_err(), Error::SessionExpired);
    assert!(!world.has(1, "/alive"));
}

#[test]
fn a_deposed_leaders_timers_expire_nothing() {
    let mut world = ensemble(3);
    let (client, session) = world.open_session(1, 1000);
    world.set_frozen(3, true);
    for _ in 0..20 {
        world.run_for(ms(300));
        world.call(client, Call::Ping).unwrap();
    }
    world.set_frozen(3, false);
    world.settle(&[1, 2, 3]);
    assert!(is_live(&world, session));
}

#[test]
fn a_new_leader_grants_every_session_a_whole_timeout() {
    let mut world = ensemble(3);
    let (_, session) = world.open_session(1, 2000);
    (1..=3).for_each(|id| world.crash(id));
    world.run_for(ms(10_000));
    (1..=3).for_each(|id| world.start(id));
    world.settle(&[1, 2, 3]);
    assert!(world.run_until("it expires", |world| !is_live(world, session)) > ms(1950));
}

#[test]
fn events_for_a_client_that_has_died_do_not_keep_its_session_alive() {
    let mut world = ensemble(3);
    world.create(2, "/busy");
    let (client, session) = world.open_session(1, 2000);
    world.call(client, Call::AddWatch { path: path("/busy"), kind: WatchKind::Persistent }).unwrap();
    let writer = world.client(2);
    for _ in 0..31 {
        world.call(writer, write(set("/busy"))).unwrap();
        world.run_for(ms(100));
    }
    assert!(!is_live(&world, session));
}

#[test]
fn a_client_that_waits_out_a_long_election_in_silence_gets_its_reply() {
    let mut world = ensemble(3);
    let (client, _) = world.open_session(1, 2000);
    world.isolate(1);
    world.crash(3);
    world.send_call(client, ephemeral("/patient"));
    world.run_for(ms(2000));
    world.heal();
    world.reply(client).unwrap();
}

#[test]
fn a_cut_off_server_stops_reassuring_a_lock_holder_before_the_lock_moves() {
    let mut world = ensemble(3);
    let (holder, _) = world.open_session(1, 1500);
    let (rival, _) = world.open_session(2, 30_000);
    take_ticket(&mut world, holder);
    take_ticket(&mut world, rival);
    world.run_until("the lock is granted", |world| is_granted(world, holder));

    world.isolate(1);
    while !is_granted(&world, rival) {
        world.send_call(holder, Call::Ping);
        world.run_for(ms(10));
    }
    let is_reply = |(_, output): &&(_, Output)| matches!(output, Output::Reply { .. });
    let (last_reassured, _) = world.outputs(holder).iter().rfind(is_reply).unwrap();
    assert!(
        *last_reassured + ms(1000) < world.now,
        "the holder trusts a reply for two thirds of its timeout"
    );
}

fn begin_kill(world: &mut World, server: u64, session: Attachment) -> ConnectionId {
    let operator = world.connect(server, Caller::SUPER);
    world.send_call(operator, write(Command::KillSession(session.id)));
    operator
}

#[test]
fn a_killed_session_cannot_be_used_or_kept_alive_and_keeps_its_nodes_until_it_expires() {
    let mut world = ensemble(3);
    let (holder, session) = world.open_session(1, 2000);
    world.call(holder, ephemeral("/mine")).unwrap();
    let stranger = world.client(2);
    assert_eq!(
        world.call(stranger, write(Command::KillSession(session.id))).unwrap_err(),
        Error::NotSuperUser
    );

    world.hold(|from, _, message| from == 1 && matches!(message, Message::ToLeader(_, Upstream::Forward(_))));
    world.send_call(holder, ephemeral("/late"));
    let operator = begin_kill(&mut world, 2, session);
    world.reply(operator).unwrap();
    world.heal();
    let is_killed = |error: Error| matches!(error, Error::Unavailable(why) if why.contains("killed"));
    assert!(is_killed(world.reply(holder).unwrap_err()));
    for server in [1, 2, 3].repeat(2) {
        for call in [resume(session), Call::Join { id: session.id, password: PASSWORD }] {
            let client = world.client(server);
            assert!(is_killed(world.call(client, call).unwrap_err()));
        }
        world.run_for(ms(200));
        assert!(world.has(server, "/mine") && !world.has(server, "/late"));
    }
    assert!(world.run_until("it expires", |world| !is_live(world, session)) < ms(1100));
    let client = world.client(2);
    assert_eq!(world.call(client, resume(session)).unwrap_err(), Error::SessionExpired);
}

/// The holder's server may be the leader, may not hear of the kill, or may go on to lead.
#[test]
fn a_killed_holder_has_given_up_its_lock_before_the_next_one_gets_it() {
    for_each_seed(0..24, |seed| {
        let (mut world, home) = (started(World::new(3, seed)), [1, 3][seed as usize % 2]);
        let (holder, session) = world.open_session(home, 1500);
        let (rival, _) = world.open_session(2, 30_000);
        take_ticket(&mut world, holder);
        take_ticket(&mut world, rival);
        world.run_until("the lock is granted", |world| is_granted(world, holder));

        let (kill_at, fault_at) = (world.now + world.up_to(ms(600)), world.now + world.up_to(ms(600)));
        let (mut operator, mut has_struck) = (None, false);
        while !is_granted(&world, rival) {
            assert!(world.now < kill_at + ms(6000), "the lock never passes on");
            if world.now >= kill_at {
                operator.get_or_insert_with(|| begin_kill(&mut world, 2, session));
            }
            if world.now >= fault_at && !std::mem::replace(&mut has_struck, true) {
                match seed / 2 % 4 {
                    0 => world.isolate(home),
                    1 => world.crash(4 - home),
                    2 => world
                        .hold(move |_, to, message| to == 1 && (is_proposal(message) || is_commit(message))),
                    _ => {}
                }
            }
            world.send_call(holder, Call::Ping);
            world.run_for(ms(10));
        }
        let is_trusted = |(_, output): &&(_, Output)| !matches!(output, Output::Closed(_));
        let (last_reassured, _) = world.outputs(holder).iter().rfind(is_trusted).unwrap();
        assert!(
            *last_reassured + ms(1000) < world.now,
            "the holder trusts a reply for two thirds of its timeout"
        );
    });
}

#[test]
fn releasing_a_lock_wakes_only_the_next_in_line() {
    let mut world = ensemble(3);
    let clients: Vec<_> = (1..=3).map(|server| world.open_session(server, 30_000).0).collect();
    let tickets: Vec<_> = clients.iter().map(|&client| take_ticket(&mut world, client)).collect();
    world.run_for(ms(20));
    let granted = |world: &World| clients.iter().map(|&client| is_granted(world, client)).collect::<Vec<_>>();
    assert_eq!(granted(&world), [true, false, false]);

    world.take_outputs(clients[2]);
    world.send_call(clients[0], write(delete(tickets[0].clone())));
    world.run_for(ms(20));
    assert!(is_granted(&world, clients[1]) && world.outputs(clients[2]).is_empty());
}

#[test]
fn a_waiter_whose_session_is_kept_alive_on_another_server_gets_its_turn() {
    let mut world = ensemble(3);
    let (holder, _) = world.open_session(3, 30_000);
    let held = take_ticket(&mut world, holder);
    let (keeper, session) = world.open_session(2, 2000);
    let waiter = world.client(1);
    world.call(waiter, Call::Join { id: session.id, password: PASSWORD }).unwrap();
    take_ticket(&mut world, waiter);
    for _ in 0..10 {
        world.run_for(ms(600));
        world.call(keeper, Call::Ping).unwrap();
    }
    world.send_call(holder, write(delete(held)));
    assert!(world.run_until("the turn comes", |world| is_granted(world, waiter)) < ms(20));
}

#[test]
fn a_write_delayed_on_a_sessions_old_connection_never_lands() {
    let mut world = ensemble(3);
    let (old, session) = world.open_session(1, 2000);
    world.hold(|from, _, message| from == 1 && matches!(message, Message::ToLeader(_, Upstream::Forward(_))));
    world.send_call(old, ephemeral("/stale"));

    let new = world.client(2);
    world.call(new, resume(session)).unwrap();
    world.call(new, ephemeral("/fresh")).unwrap();
    world.heal();
    assert_eq!(world.reply(old).unwrap_err(), Error::SessionMoved);
    world.run_for(ms(100));
    assert!(world.has(3, "/fresh") && !world.has(3, "/stale"));
}

#[test]
fn a_lagging_server_neither_calls_a_session_expired_nor_shows_it_the_past() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 1 && (is_proposal(message) || is_commit(message)));
    let (old, session) = world.open_session(2, 2000);
    world.call(old, ephemeral("/mine")).unwrap();

    let (resuming, joining) = (world.client(1), world.client(1));
    world.send_call(resuming, resume(session));
    world.send_call(joining, Call::Join { id: session.id, password: PASSWORD });
    world.run_for(ms(200));
    assert!(!world.is_answered(resuming) && !world.is_answered(joining));

    world.heal();
    for client in [resuming, joining] {
        world.reply(client).unwrap();
        world.call(client, stat("/mine", Freshness::Local)).unwrap();
    }
}

/// The server that takes the resume may not know the session yet, and the next leader knows no deadlines.
#[test]
fn a_resume_never_shortens_a_lease() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 1 && (is_proposal(message) || is_commit(message)));
    let (_, session) = world.open_session(2, 9000);
    let resuming = world.client(1);
    world.send_call(resuming, resume(session));
    world.run_for(ms(100));
    world.heal();
    let (_, reply) = world.reply(resuming).unwrap();
    assert!(matches!(reply, Reply::Written(Outcome::Session { timeout_ms: 9000, .. })), "{reply:?}");
    world.crash(3);
    assert!(world.run_until("it expires", |world| !is_live(world, session)) > ms(8500));
}

#[test]
fn resuming_an_expired_session_says_so() {
    let mut world = ensemble(3);
    let (_, session) = world.open_session(1, 1000);
    world.run_until("it expires", |world| !is_live(world, session));
    let client = world.client(2);
    assert_eq!(world.call(client, resume(session)).unwrap_err(), Error::SessionExpired);
}

#[test]
fn closing_a_session_logs_no_more_for_many_ephemerals_than_for_none() {
    let mut world = ensemble(3);
    let (client, _) = world.open_session(1, 30_000);
    world.submit(
        client,
        (0..2000).map(|n| Request { tag: n, call: ephemeral(&format!("/many/{n}")) }).collect(),
    );
    world.run_until("all exist", |world| world.outputs(client).len() == 2000);
    world.take_outputs(client);

    world.call(client, write(Command::CloseSession)).unwrap();
    world.settle(&[1, 2, 3]);
    assert_eq!(world.checker.truth.state.summary().ephemerals, 0);
    assert!(world.disk(3).batches.last().unwrap().bytes() < 200);
}

#[test]
fn a_write_too_large_to_replicate_is_refused_before_it_is_numbered() {
    let mut world = ensemble(3);
    let client = world.client(1);
    let megabyte = Op::Create(Create { data: Some(vec![0; 1 << 20].into()), ..node("/big") });
    let refusal = world.call(client, write(Command::Multi(vec![megabyte; 5]))).unwrap_err();
    assert_eq!(refusal.to_string(), "the size of the write in bytes is over the limit of 4194304");
    assert_eq!(world.create(1, "/small").counter(), 1);
}

#[test]
fn a_touch_is_not_confirmed_past_an_expiry_that_a_busy_leader_has_yet_to_propose() {
    let mut world = ensemble(3);
    let (client, _) = world.open_session(1, 1000);
    world.run_for(ms(900));
    world.set_busy(3);
    world.send_call(client, Call::Ping);
    world.run_for(ms(3000));
    assert!(!world.is_answered(client));

    // The time that the leader was busy does not count against the session.
    world.set_frozen(3, false);
    world.reply(client).unwrap();
}

#[test]
fn more_due_nodes_than_one_sweep_takes_are_all_gone_within_one_interval() {
    let mut world = ensemble(3);
    let (client, before) = (world.client(1), world.image(1).state.summary().nodes);
    let ttl =
        |number| Op::Create(Create { lifetime: Lifetime::Ttl { ms: 1 }, ..node(&format!("/{number}")) });
    world.call(client, write(Command::Multi((0..2 * MAX_SWEPT + 1).map(ttl).collect()))).unwrap();
    let took = world.run_until("they are gone", |world| world.image(1).state.summary().nodes == before);
    assert!(took < ms(1100), "{took:?}");
}
