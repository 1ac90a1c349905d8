//! Epochs, and the order in which things reach the disk.

use zabra::{
    internal::zab::Reason,
    model::{Epoch, Role, ServerId, Zxid},
};

use super::{ensemble, is_ack, is_ack_epoch, is_new_epoch, is_proposal, started};
use crate::{
    clients::{set, write},
    world::{World, ms},
};

#[test]
fn an_epoch_promised_to_a_failed_candidate_is_never_used_again() {
    let mut world = ensemble(3);
    world.hold(|_, _, message| is_ack_epoch(message));
    world.crash(3);
    world.run_until("1 has promised epoch 2 to 2", |world| world.disk(1).accepted == Epoch(2));

    // Everyone who knew of the attempt loses power, and 3 never heard of it.
    world.crash(2);
    world.crash(1);
    world.heal();
    world.start(1);
    world.start(3);
    world.settle(&[1, 3]);
    assert_eq!(world.epoch(3), Epoch(3));
}

#[test]
fn a_promise_that_was_already_given_away_elects_nobody() {
    let mut world = ensemble(3);
    world.hold(|_, _, message| is_new_epoch(message));
    world.crash(3);
    world.run_until("2 has asked for epoch 2", |world| world.in_flight(2, 1).any(is_new_epoch));

    // Server 1 makes the promise, and its answer is lost. The next one raises nothing, and 2
    // cannot tell whom the first went to.
    world.heal();
    world.hold(|_, _, message| is_ack_epoch(message));
    world.run_until("1 has answered", |world| world.in_flight(1, 2).any(is_ack_epoch));
    world.break_link(1, 2);
    world.heal();
    world.settle(&[1, 2]);
    assert_eq!(world.epoch(2), Epoch(3));
    assert!(world.disk(2).batches.iter().all(|batch| batch.first.epoch() != Epoch(2)));
}

#[test]
fn a_server_that_dies_before_logging_the_history_does_not_outrank_those_that_have_it() {
    let mut world = ensemble(3);
    world.crash(2);
    world.create(3, "/committed");
    world.crash(3);

    // Server 2 promises the new epoch, and dies with none of its history.
    world.hold(|_, _, message| is_proposal(message));
    world.start(2);
    world.run_until("the history is on its way", |world| world.in_flight(1, 2).any(is_proposal));
    assert_eq!(world.disk(2).accepted, Epoch(2));
    world.crash(2);
    world.crash(1);

    world.heal();
    world.start(2);
    world.start(3);
    assert_eq!(world.settle(&[2, 3]), 3);
    assert!(world.has(2, "/committed"));
}

#[test]
fn a_new_leader_serves_nothing_until_a_quorum_has_its_history_on_disk() {
    let mut world = ensemble(3);
    world.log_on_leader_alone(3, "/inherited");
    [1, 2, 3].into_iter().for_each(|id| world.crash(id));
    world.heal();

    world.hold(|_, _, message| is_proposal(message));
    world.start(1);
    world.start(3);
    world.run_until("the history is on its way", |world| world.in_flight(3, 1).any(is_proposal));
    world.set_disk_hung(1, true);
    world.heal();
    world.run_for(ms(1000));
    assert_eq!(world.last(1), world.last(3), "server 1 has the history, in memory");
    assert!(!world.is_serving(3) && !world.has(3, "/inherited"));

    world.set_disk_hung(1, false);
    world.run_until("it shows", |world| world.has(3, "/inherited"));
    world.crash(3);
    world.crash(1);
    world.start(1);
    world.start(2);
    world.settle(&[1, 2]);
    assert!(world.has(2, "/inherited"), "what a client could see has survived a power cut");
}

#[test]
fn a_power_cut_after_any_disk_task_of_an_epoch_change_needs_no_operator() {
    // Server 3 has to promise, cut its tail, and log the new epoch's records.
    for surviving in 0.. {
        let mut world = ensemble(3);
        world.log_on_leader_alone(3, "/lost");
        world.crash(3);
        world.heal();
        world.settle(&[1, 2]);
        world.create(2, "/kept");
        world.start(3);

        let mut done = 0;
        let was_interrupted = loop {
            world.set_disk_hung(3, true);
            world.run_for(ms(100));
            let waiting = world.disk(3).waiting.len();
            if waiting == 0 || done + waiting > surviving {
                world.crash_after(3, surviving - done);
                break waiting > 0;
            }
            done += waiting;
            world.set_disk_hung(3, false);
            world.run_until("the disk is idle", |world| world.disk(3).waiting.is_empty());
        };
        world.start(3);
        world.settle(&[1, 2, 3]);
        assert!(world.has(3, "/kept") && !world.has(3, "/lost"));
        if !was_interrupted {
            return assert!(surviving >= 4, "only {surviving} tasks were tried");
        }
    }
}

#[test]
fn the_position_reported_in_discovery_waits_for_the_last_roles_writes() {
    let mut world = ensemble(3);
    world.set_disk_hung(1, true);
    let zxid = world.create(3, "/slow");
    world.run_until("2 has it", |world| world.disk(2).last() == zxid && world.last(1) == zxid);

    world.hold(|_, _, message| is_ack_epoch(message) || is_ack(message));
    world.crash(3);
    world.run_for(ms(500));
    assert_eq!(world.role(1), Some(Role::Following));
    assert!(!world.in_flight(1, 2).any(is_ack_epoch), "it spoke while its disk was behind");

    world.set_disk_hung(1, false);
    world.run_until("it reports", |world| world.in_flight(1, 2).any(is_ack_epoch));
    assert_eq!(world.disk(1).last(), zxid);
}

#[test]
fn a_server_that_promised_a_higher_epoch_makes_the_leader_redo_discovery() {
    let mut world = ensemble(3);
    world.crash(1);
    world.disk_mut(1).accepted = Epoch(7);
    world.start(1);

    assert_eq!(world.settle(&[1, 2, 3]), 3);
    assert_eq!(world.epoch(1), Epoch(8));
    assert!(world.reasons(3).contains(&Reason::HigherPromise(ServerId(1), Epoch(7))));
}

#[test]
fn when_the_counter_runs_out_the_same_leader_opens_a_new_epoch_and_no_client_notices() {
    let mut world = World::new(3, 1);
    world.settings.zab.first_counter = u32::MAX - 5;
    let mut world = started(world);
    world.transfer_leadership(3, Some(2));
    world.run_until("2 leads", |world| world.leader() == Some(2));
    world.create(1, "/counter");
    let (client, session) = world.open_session(1, 4000);

    let zxids: Vec<Zxid> = (0..20).map(|_| world.call(client, write(set("/counter"))).unwrap().0).collect();
    assert!(zxids.is_sorted() && zxids.contains(&Zxid::new(Epoch(2), u32::MAX)));
    assert!(zxids[19].epoch() >= Epoch(5));
    assert_eq!(world.settle(&[1, 2, 3]), 2);
    assert!(world.checker.truth.state.session(session.id).is_some());
}
