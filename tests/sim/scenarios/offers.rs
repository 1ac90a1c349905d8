//! A follower that commits by itself, once the leader has offered its own ack.

use zabra::internal::{
    replica::{Call, Freshness},
    state::Command,
    zab::{Downstream, Message},
};

use super::{PASSWORD, ensemble, is_ack, is_ack_epoch, is_proposal};
use crate::{
    clients::{stat, write},
    world::{World, ms},
};

fn is_offer(message: &Message) -> bool {
    matches!(message, Message::ToFollower(_, Downstream::Offer(_)))
}

/// Server 1 has answered a write that leader 3 does not know to be committed, and that server 2 lacks.
fn with_a_follower_ahead() -> World {
    let mut world = ensemble(3);
    world.hold(|_, to, message| is_ack(message) || (to == 2 && is_proposal(message)));
    let zxid = world.create(1, "/early");
    assert!(world.zab(3).committed() < zxid);
    world
}

#[test]
fn a_follower_answers_its_write_before_the_leader_has_its_ack_and_only_once_both_disks_have_it() {
    for slow in [1, 3] {
        let mut world = ensemble(3);
        world.run_for(ms(100));
        world.hold(|_, _, message| is_ack(message));
        world.set_sync_time(slow, Some(ms(200)));
        let client = world.begin_create(1, "/early");
        let time = world.run_until("it is answered", |world| world.is_answered(client));
        assert!((ms(200)..ms(210)).contains(&time), "{time:?}");
    }
}

#[test]
fn no_offer_is_made_where_two_servers_are_not_a_quorum() {
    let mut world = ensemble(5);
    world.hold(|_, _, message| is_offer(message));
    world.create(1, "/a");
    assert!(!world.in_flight(5, 1).any(is_offer));
}

#[test]
fn what_a_follower_committed_by_itself_survives_the_loss_of_either_server() {
    for lost in [1, 3] {
        let mut world = with_a_follower_ahead();
        world.cut_power(1);
        world.cut_power(3);
        world.heal();
        world.start(4 - lost);
        world.settle(&[2, 4 - lost]);
        assert!(world.has(2, "/early"));
    }
}

#[test]
fn the_leader_asks_a_follower_that_may_be_ahead_before_it_answers_a_linearizable_read() {
    let mut world = with_a_follower_ahead();
    let client = world.client(3);
    world.call(client, stat("/early", Freshness::Linearizable)).unwrap();
}

#[test]
fn a_linearizable_read_waits_while_a_follower_that_may_be_ahead_cannot_say_so() {
    // After a power cut it has forgotten its commit point, so its word is of no use.
    for restarts in [false, true] {
        let mut world = with_a_follower_ahead();
        world.hold(|_, _, message| is_ack_epoch(message));
        world.cut_power(1);
        if restarts {
            world.start(1);
        }
        let clients = [2, 3].map(|server| world.client(server));
        clients.iter().for_each(|&client| world.send_call(client, stat("/early", Freshness::Linearizable)));
        world.run_for(ms(200));
        assert!(!clients.iter().any(|&client| world.is_answered(client)));

        world.heal();
        clients.iter().for_each(|&client| _ = world.reply(client).unwrap());
    }
}

#[test]
fn a_leader_that_cannot_learn_what_a_dead_follower_committed_expires_no_live_session() {
    let mut world = ensemble(3);
    let (client, session) = world.open_session(3, 1000);
    world.run_for(ms(20));
    world.hold(|_, _, message| is_ack(message));
    world.create(1, "/early");
    world.crash(1);
    for _ in 0..8 {
        world.send_call(client, Call::Ping);
        world.run_for(ms(300));
    }
    world.heal();
    world.settle(&[2, 3]);
    assert!(world.image(2).state.session(session.id).is_some() && world.has(2, "/early"));
}

#[test]
fn no_offer_is_made_while_the_voters_are_changing() {
    let mut world = ensemble(3);
    world.hold(|_, _, message| is_offer(message));
    world.wipe(2);
    world.start(2);
    world.run_until("the change is logged", |world| world.zab(3).membership().outgoing.is_some());
    world.hold(|_, _, message| is_ack(message));
    let before = world.last(3);
    world.begin_create(1, "/meanwhile");
    world.run_for(ms(100));
    assert!(world.disk(3).last() > before && !world.in_flight(3, 1).any(is_offer));
}

#[test]
fn a_read_waits_for_no_follower_whose_disk_is_slow_to_take_an_offer() {
    let mut world = ensemble(3);
    [1, 2].iter().for_each(|&id| world.set_sync_time(id, Some(ms(1000))));
    world.begin_create(1, "/slow");
    world.run_for(ms(20));
    for server in 1..=3 {
        let client = world.client(server);
        world.send_call(client, Call::Sync);
        assert!(world.run_until("it is answered", |world| world.is_answered(client)) < ms(10));
    }
}

#[test]
fn the_leader_has_applied_a_longer_timeout_before_it_confirms_a_lease_under_it() {
    let mut world = ensemble(3);
    let (_, session) = world.open_session(2, 1000);
    world.settle(&[1, 2, 3]);
    world.hold(|_, _, message| is_ack(message));
    let client = world.client(1);
    let resume = Command::ResumeSession { id: session.id, password: PASSWORD, timeout_ms: 20_000 };
    world.call(client, write(resume)).unwrap();
    assert_eq!(world.image(3).state.session(session.id).unwrap().timeout_ms, 20_000);
}
