//! Elections, and the networks that they have to work on.

use zabra::{
    internal::zab::{Candidate, Message, Reason},
    model::{Epoch, Error, Role, ServerId, Zxid},
};

use super::{ensemble, is_new_epoch, started};
use crate::{
    for_each_seed,
    world::{World, ms},
};

#[test]
fn ensembles_of_every_size_commit_with_a_bare_majority_and_not_without() {
    for size in [1, 3, 5, 7] {
        let mut world = ensemble(size);
        let majority: Vec<_> = (1..=size / 2 + 1).collect();
        (size / 2 + 2..=size).for_each(|id| world.crash(id));
        world.create(1, "/with");
        let leader = world.settle(&majority);
        if size > 1 {
            world.crash(1);
            let client = world.begin_create(leader, "/without");
            assert_eq!(world.reply(client).unwrap_err(), Error::OutcomeUnknown);
            assert!(world.reasons(leader).contains(&Reason::QuorumLost));
            let client = world.begin_create(leader, "/never-sent");
            assert_eq!(world.reply(client).unwrap_err(), Error::NoQuorum);
        }
    }
}

#[test]
fn votes_order_by_epoch_then_zxid_then_id() {
    let vote = |epoch, counter, id| Candidate {
        zxid: Zxid::new(Epoch(epoch), counter),
        favoured: false,
        id: ServerId(id),
    };
    assert!([vote(1, 5, 3), vote(1, 6, 1), vote(1, 6, 2), vote(2, 0, 1)].is_sorted_by(|a, b| a < b));
}

#[test]
fn votes_for_a_dead_candidate_do_not_linger() {
    let mut world = ensemble(5);
    world.crash(5);
    world.run_until("a server votes for 4", |world| {
        world.zab(2).latest_vote(ServerId(1)).is_some_and(|vote| vote.names(ServerId(4)))
    });
    world.crash(4);
    let took = world.run_until("the rest agree", |world| world.agree(&[1, 2, 3]));
    assert!(took < ms(30), "{took:?}");
}

#[test]
fn a_closed_connection_starts_an_election_at_once_and_a_silent_leader_after_the_timeout() {
    let mut world = ensemble(3);
    world.crash(3);
    let took = world.run_until("2 leads", |world| world.agree(&[1, 2]));
    assert!(took < ms(20), "{took:?}");

    let mut world = ensemble(3);
    world.set_frozen(3, true);
    let took = world.run_until("2 leads", |world| world.agree(&[1, 2]));
    assert!((ms(350)..ms(450)).contains(&took), "{took:?}");
}

#[test]
fn a_candidate_whose_supporter_leaves_gives_up_without_waiting_for_a_timeout() {
    let mut world = ensemble(3);
    world.hold(|_, _, message| is_new_epoch(message));
    world.crash(3);
    world.run_until("2 is in discovery", |world| world.in_flight(2, 1).any(is_new_epoch));

    world.crash(1);
    let took = world.run_until("2 gives up", |world| world.role(2) == Some(Role::Looking));
    assert_eq!(world.reasons(2).last(), Some(&Reason::SupportLost));
    assert!(took < ms(5), "{took:?}");
}

#[test]
fn a_late_server_joins_the_leader_that_there_is_even_with_a_higher_id() {
    let mut world = ensemble(3);
    world.crash(3);
    world.settle(&[1, 2]);
    let epoch = world.epoch(2);

    world.start(3);
    assert_eq!(world.settle(&[1, 2, 3]), 2);
    assert_eq!((world.epoch(3), world.reasons(3).last()), (epoch, Some(&Reason::FoundLeader)));
}

#[test]
fn a_link_that_keeps_breaking_affects_only_that_link() {
    let mut world = ensemble(3);
    for n in 0..50 {
        world.break_link(1, 3);
        world.break_link(2, 1);
        world.create(2, &format!("/{n}"));
        world.run_for(ms(7));
    }
    assert_eq!(world.settle(&[1, 2, 3]), 3);
    assert_eq!(world.epoch(3), Epoch(1));
}

#[test]
fn a_server_that_cannot_reach_the_leader_disturbs_nobody() {
    let mut world = ensemble(3);
    world.cut(1, 3);
    world.run_for(ms(5000));
    assert_eq!(world.role(1), Some(Role::Looking));
    world.create(2, "/still-working");

    world.heal();
    assert_eq!(world.settle(&[1, 2, 3]), 3);
    assert_eq!(world.epoch(3), Epoch(1));
}

#[test]
fn a_leader_that_can_send_but_not_receive_is_replaced() {
    let mut world = ensemble(3);
    world.cut_one_way(1, 3);
    world.cut_one_way(2, 3);
    world.create(1, "/moves-on");
    assert_eq!(world.leader(), Some(2));
    world.run_until("3 steps down", |world| world.role(3) == Some(Role::Looking));
}

#[test]
fn a_hub_leads_when_the_others_can_reach_only_it_though_one_has_a_better_log() {
    let mut world = ensemble(5);
    world.log_on_leader_alone(5, "/best");
    (1..=5).for_each(|id| world.crash(id));
    world.heal();
    for a in 2..=5 {
        (a + 1..=5).for_each(|b| world.cut(a, b));
    }
    (1..=5).for_each(|id| world.start(id));

    assert_eq!(world.settle(&[1, 2, 3, 4, 5]), 1);
    world.create(4, "/works");
}

#[test]
fn a_leader_hands_over_on_request_and_the_writes_in_flight_complete() {
    let mut world = ensemble(5);
    let clients: Vec<_> = (1..=5).map(|id| world.begin_create(id, &format!("/{id}"))).collect();
    world.transfer_leadership(2, Some(1));
    let took = world.run_until("1 leads", |world| world.leader() == Some(1));
    assert!(took < ms(30), "{took:?}");
    clients.into_iter().for_each(|client| _ = world.reply(client).unwrap());
}

#[test]
fn a_candidate_whose_disk_sticks_withdraws() {
    let mut world = ensemble(3);
    world.crash(1);
    world.crash(2);
    world.set_disk_hung(3, true);
    world.begin_create(3, "/stuck");
    world.run_until("3 is looking", |world| world.role(3) == Some(Role::Looking));

    // It stands, and its disk times out while the votes for it are on their way.
    world.hold(|_, to, message| to == 3 && matches!(message, Message::Vote(vote) if vote.names(ServerId(3))));
    world.run_for(ms(500));
    world.start(1);
    world.run_until("1 backs it", |world| {
        world.in_flight(1, 3).any(|it| matches!(it, Message::Vote(v) if v.names(ServerId(3))))
    });
    world.run_for(ms(1000));
    world.heal();
    world.start(2);
    world.settle(&[1, 2]);
}

#[test]
fn a_busy_replica_causes_no_election_and_a_frozen_server_does() {
    for busy in [&[3][..], &[1, 2]] {
        let mut world = ensemble(3);
        busy.iter().for_each(|&id| world.set_busy(id));
        let client = world.begin_create(1, "/meanwhile");
        world.run_for(ms(2000));
        busy.iter().for_each(|&id| world.set_frozen(id, false));
        assert_eq!(world.reply(client).unwrap().0.epoch(), Epoch(1));
        assert!(world.ids().into_iter().all(|id| world.reasons(id).len() == 2), "{}", world.describe());

        world.set_frozen(3, true);
        assert_eq!(world.create(1, "/later").epoch(), Epoch(2));
    }
}

#[test]
fn writes_commit_while_the_leaders_replica_is_busy_until_it_is_taken_for_stuck() {
    let mut world = ensemble(3);
    world.set_busy(3);
    world.run_for(ms(4000));
    assert_eq!(world.create(1, "/meanwhile").epoch(), Epoch(1));
    assert!(!world.has(3, "/meanwhile"));

    world.run_for(ms(1500));
    assert_eq!(world.leader(), Some(2));
    assert_eq!(world.reasons(3).last(), Some(&Reason::StateStuck));
    world.set_frozen(3, false);
    world.settle(&[1, 2, 3]);
}

#[test]
fn a_leader_whose_replica_is_slow_step_after_step_commits_no_faster_than_it_applies() {
    let mut world = ensemble(3);
    world.set_busy(3);
    let zxid = world.create(1, "/slow");
    world.run_for(ms(500));
    world.set_frozen(3, false);
    world.run_until("its late report has come", |world| world.status(3).applied_zxid == zxid);
    world.set_busy(3);

    world.create(1, "/first");
    let client = world.begin_create(1, "/second");
    world.run_for(ms(500));
    assert!(!world.is_answered(client));
    world.set_frozen(3, false);
    assert_eq!(world.reply(client).unwrap().0.epoch(), Epoch(1));
}

#[test]
fn a_failover_from_a_killed_leader_waits_for_no_heartbeat_wherever_the_writes_have_got_to() {
    for_each_seed(0..100, |seed| {
        let mut world = started(World::new(3, seed));
        let before = world.up_to(ms(100));
        world.run_for(before);
        let client = world.begin_create(1 + seed % 2, "/in-flight");
        let amid = world.up_to(ms(3));
        world.run_for(amid);
        world.crash(3);
        let killed_at = world.now;
        world.reply(client).unwrap();
        world.create(1 + seed % 2, "/next");
        assert!(
            world.now - killed_at < ms(25),
            "{:?}\n{:?}",
            world.now - killed_at,
            [1, 2].map(|id| world.reasons(id))
        );
    });
}
