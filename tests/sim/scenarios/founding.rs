//! The birth of a cluster, from nothing or from a restored state.

use zabra::{
    model::{ClusterId, Epoch, MemberRole, ServerId, Zxid},
    replica::Halt,
    state::{Caller, Command, RosterChange, Txn},
};

use super::{ensemble, is_proposal, started};
use crate::{
    clients::{create, write},
    world::{World, ms, roster},
};

/// Gives a server the state that a restore or a takeover leaves: nodes, and no membership.
fn restore(world: &mut World, id: u64) {
    let zxid = Zxid::new(Epoch(9), 1);
    let txn = Txn {
        origin: None,
        caller: Caller::default(),
        session: None,
        retry: None,
        command: create("/restored"),
    };
    let disk = world.disk_mut(id);
    disk.snapshot.state.apply(zxid, 0, txn, &mut Vec::new()).unwrap();
    (disk.snapshot.base.zxid, disk.accepted) = (zxid, zxid.epoch());
    if world.checker.truth.base.zxid == Zxid::ZERO {
        world.checker.begin_with(world.disk(id).snapshot.clone());
    }
}

#[test]
fn empty_servers_found_a_cluster_at_once_if_all_are_there_and_else_after_a_grace() {
    let mut world = World::new(3, 1);
    (1..=3).for_each(|id| world.start(id));
    assert!(world.run_until("all agree", |world| world.agree(&[1, 2, 3])) < ms(50));

    let mut world = World::new(3, 1);
    (1..=2).for_each(|id| world.start(id));
    assert!(world.run_until("two agree", |world| world.agree(&[1, 2])) > ms(2000));
}

#[test]
fn empty_servers_wait_for_one_that_is_still_reading_its_disk() {
    let mut world = World::new(3, 1);
    restore(&mut world, 1);
    (1..=3).for_each(|id| world.start(id));
    world.set_frozen(1, true);
    world.run_for(ms(10_000));
    assert_eq!(world.leader(), None);

    world.set_frozen(1, false);
    assert_eq!(world.settle(&[1, 2, 3]), 1);
    assert!(world.has(3, "/restored"));
}

#[test]
fn a_founding_that_only_an_observer_logged_does_not_keep_the_voters_from_another() {
    let (mut world, mut members) = (World::new(0, 1), roster(1..=4));
    members.get_mut(&ServerId(4)).unwrap().role = MemberRole::Observer;
    (1..=4).for_each(|id| world.add_server(id, members.clone()));
    world.hold(|_, to, message| to != 4 && is_proposal(message));
    (1..=4).for_each(|id| world.start(id));
    world.run_until("the observer has logged the founding", |world| world.disk(4).last() > Zxid::ZERO);
    (1..=3).for_each(|id| world.crash(id));
    world.heal();
    assert_eq!((world.disk(2).last(), world.disk(4).cluster), (Zxid::ZERO, None));

    // The observer can never stand, so to wait for it would be to wait for ever.
    (1..=2).for_each(|id| world.start(id));
    world.settle(&[1, 2, 4]);
    world.create(4, "/founded");
}

#[test]
fn restored_data_is_never_replaced_by_a_cluster_that_was_founded_empty() {
    let mut world = World::new(3, 1);
    (2..=3).for_each(|id| world.start(id));
    world.settle(&[2, 3]);
    restore(&mut world, 1);
    world.checker.corrupted = Some(1);

    world.start(1);
    world.run_until("it halts", |world| world.halt(1) == Some(&Halt::FoundedEmpty));
    assert_eq!(world.disk(1).last(), Zxid::new(Epoch(9), 1));
}

#[test]
fn a_snapshot_may_take_longer_to_install_than_the_disk_timeout() {
    let mut world = World::new(3, 1);
    restore(&mut world, 3);
    world.hold_snapshots();
    (2..=3).for_each(|id| world.start(id));
    world.run_until("the epoch is open", |world| world.epoch(3) == Epoch(10));
    world.set_disk_hung(2, true);
    world.heal();
    world.run_for(ms(5000));
    world.set_disk_hung(2, false);
    world.settle(&[2, 3]);
    assert_eq!(world.epoch(2), Epoch(10));
}

#[test]
fn a_wiped_server_whose_file_lists_only_itself_rejoins_the_cluster_that_grew_from_it() {
    let mut world = started(World::new(1, 1));
    for id in [2, 3] {
        world.add_server(id, roster(1..=3));
        world.start(id);
    }
    world.run_for(ms(200));
    let admin = world.connect(1, Caller { is_super: true, ..Caller::default() });
    let change = RosterChange { joining: roster([2, 3]), ..RosterChange::default() };
    world.call(admin, write(Command::Reconfigure(change))).unwrap();
    world.run_until("they are seated", |world| world.is_settled());
    world.create(1, "/precious");

    world.wipe(1);
    world.start(1);
    world.settle(&[1, 2, 3]);
    assert!(world.has(1, "/precious") && world.replica(1).zab().leader() != Some(ServerId(1)));
}

#[test]
fn servers_that_have_all_lost_their_history_stop_and_found_nothing() {
    let mut world = ensemble(3);
    for id in 1..=3 {
        world.wipe(id);
        world.disk_mut(id).cluster = Some(ClusterId(7));
    }
    (1..=2).for_each(|id| world.start(id));
    world.run_for(ms(10_000));
    assert!(world.leader().is_none() && world.halt(1).is_none(), "the third may yet have it");

    world.start(3);
    world.run_until("one halts", |world| (1..=3).any(|id| world.halt(id) == Some(&Halt::HistoryLost)));
}
