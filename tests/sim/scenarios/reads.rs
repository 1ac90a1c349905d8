//! What a read may see.

use zabra::{
    internal::{
        replica::{Call, Freshness, Output, Reply, Request},
        state::Answer,
    },
    model::Error,
};

use super::{ensemble, is_commit, is_proposal};
use crate::{
    clients::{path, set, stat, write},
    world::ms,
};

#[test]
fn a_deposed_leader_answers_no_sync_and_no_linearizable_read() {
    let mut world = ensemble(3);
    world.isolate(3);
    world.set_frozen(3, true);
    world.create(1, "/newer");
    world.set_frozen(3, false);
    assert!(world.is_serving(3), "it still believes that it leads");

    let (syncing, reading, local) = (world.client(3), world.client(3), world.client(3));
    world.send_call(syncing, Call::Sync);
    world.send_call(reading, stat("/newer", Freshness::Linearizable));
    assert_eq!(
        world.call(local, stat("/newer", Freshness::Local)).unwrap_err(),
        Error::NoNode(path("/newer"))
    );
    world.run_for(ms(1000));
    assert!(!world.is_answered(syncing) && !world.is_answered(reading));

    world.heal();
    world.reply(syncing).unwrap();
    world.reply(reading).unwrap();
}

#[test]
fn a_lagging_follower_catches_up_before_it_answers_a_linearizable_read() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 1 && (is_proposal(message) || is_commit(message)));
    world.create(2, "/done");
    let client = world.client(1);
    world.send_call(client, stat("/done", Freshness::Linearizable));
    world.run_for(ms(200));
    assert!(!world.is_answered(client));

    world.heal();
    world.reply(client).unwrap();
}

#[test]
fn without_a_quorum_a_linearizable_read_fails_and_a_local_one_works() {
    let mut world = ensemble(3);
    world.create(1, "/node");
    world.crash(2);
    world.crash(3);
    let client = world.client(1);
    assert_eq!(world.call(client, stat("/node", Freshness::Linearizable)).unwrap_err(), Error::NoQuorum);
    world.call(client, stat("/node", Freshness::Local)).unwrap();
}

#[test]
fn a_read_between_two_pipelined_writes_sees_the_first_and_not_the_second() {
    for freshness in [Freshness::Local, Freshness::Linearizable] {
        let mut world = ensemble(3);
        world.create(1, "/node");
        let client = world.client(1);
        let calls = (0..3).flat_map(|_| [write(set("/node")), stat("/node", freshness)]);
        world.submit(client, (0..).zip(calls).map(|(tag, call)| Request { tag, call }).collect());
        world.run_until("all are answered", |world| world.outputs(client).len() == 6);

        let reads = world.take_outputs(client).into_iter().filter_map(|(_, output)| match output {
            Output::Reply { tag, result: Ok(Reply::Read(Answer::Stat(stat))), .. } => {
                Some((tag, stat.version))
            }
            _ => None,
        });
        assert_eq!(reads.collect::<Vec<_>>(), [(1, 1), (3, 2), (5, 3)]);
    }
}

#[test]
fn a_forwarded_write_is_sent_again_after_an_election_and_applies_once() {
    // Whether the old leader had replicated it or not.
    for is_replicated in [false, true] {
        let mut world = ensemble(3);
        world.create(1, "/node");
        world.settle(&[1, 2, 3]);
        world
            .hold(move |_, _, message| if is_replicated { is_commit(message) } else { is_proposal(message) });
        let client = world.client(1);
        world.send_call(client, write(set("/node")));
        world.run_for(ms(20));
        world.crash(3);
        world.heal();

        world.reply(client).unwrap();
        world.run_for(ms(100));
        assert_eq!(world.checker.truth.state.peek(&path("/node")).unwrap().0.version, 1);
    }
}

#[test]
fn reads_that_need_no_step_keep_their_session_alive_and_stop_with_its_lease() {
    let mut world = ensemble(3);
    let (client, _) = world.open_session(1, 2000);
    let mut at_once = 0;
    for _ in 0..1000 {
        world.send_call(client, stat("/", Freshness::Local));
        at_once += u32::from(world.is_answered(client));
        world.reply(client).unwrap();
        world.run_for(ms(5));
    }
    assert!(at_once > 750, "{at_once}");

    world.isolate(1);
    let (cut_at, mut answered_at) = (world.now, world.now);
    while world.call(client, stat("/", Freshness::Local)).is_ok() {
        answered_at = world.now;
        world.run_for(ms(5));
    }
    assert!((ms(200)..=ms(500)).contains(&(answered_at - cut_at)), "{:?}", answered_at - cut_at);
}
