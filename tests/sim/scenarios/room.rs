//! Servers that have too little room for the tree.

use zabra::{
    internal::{
        consensus::{Effect, Input, ToReplica},
        limits,
        state::{Command, RosterChange, TICKET_BYTES},
        zab::Reason,
    },
    model::{Create, Error, Lifetime, Op, Role, ServerId},
};

use super::{
    ensemble,
    membership::{begin_change, start_joiners},
    started,
};
use crate::{
    clients::{create, delete, node, path, set, ticket, write},
    world::{World, ms, roster},
};

impl World {
    pub(super) fn try_write(&mut self, server: u64, command: Command) -> Result<(), Error> {
        let client = self.client(server);
        self.call(client, write(command)).map(drop)
    }

    pub(super) fn is_aside(&self, id: u64) -> bool {
        let status = self.status(id);
        status.role == Role::Looking && status.reason.is_some_and(|reason| reason.contains("stepped aside"))
    }
}

pub(super) fn sized(name: &str, lifetime: Lifetime, bytes: usize) -> Command {
    Command::Op(Op::Create(Create { data: Some(vec![0; bytes].into()), lifetime, ..node(name) }))
}

#[test]
fn a_follower_without_room_steps_aside_and_returns_by_itself() {
    let mut world = ensemble(3);
    let (session, _) = world.open_session(1, 10_000);
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    let logged = world.last(1);
    for number in 0..50 {
        world.create(2 + number % 2, &format!("/{number}"));
        world.run_for(ms(10));
    }
    assert!(world.is_answered(session), "its clients are sent elsewhere");
    assert_eq!(world.last(1), logged);

    world.set_disk_low(1, false);
    world.run_for(ms(2000));
    assert!(world.is_aside(1), "a moment of room does not bring it back");
    assert_eq!((world.settle(&[1, 2, 3]), world.epoch(3).0), (3, 1));
}

#[test]
fn a_leader_without_room_hands_over_to_a_server_that_has_some() {
    let mut world = ensemble(5);
    world.set_disk_low(4, true);
    world.run_for(ms(100));
    world.set_disk_low(5, true);
    for number in 0..100 {
        world.create(1, &format!("/{number}"));
        world.run_for(ms(5));
    }
    let successor = ServerId(world.settle(&[1, 2, 3]));
    assert!(world.reasons(5).contains(&Reason::HandedOver(successor)));
    assert!(world.is_aside(4) && world.is_aside(5));
}

#[test]
fn a_server_that_is_aside_returns_when_the_quorum_needs_it() {
    for victim in [2, 3] {
        let mut world = ensemble(3);
        world.set_disk_low(1, true);
        world.run_until("it is aside", |world| world.is_aside(1));
        world.create(3, "/old");
        world.crash(victim);
        world.settle(&[1, 5 - victim]);
        world.run_for(ms(100));
        assert_eq!(world.try_write(5 - victim, create("/new")), Err(Error::DiskFull));
        world.try_write(1, delete(path("/old"))).unwrap();

        world.start(victim);
        world.run_until("it is aside again", |world| world.is_aside(1));
        world.settle(&[2, 3]);
        world.run_for(ms(100));
        world.create(victim, "/new");
    }
}

#[test]
fn a_server_that_the_quorum_needs_stays_aside_until_the_snapshot_that_it_needs_would_fit() {
    for restarts in [false, true] {
        let mut world = World::new(3, 1);
        (world.settings.zab.catch_up_bytes, world.settings.min_free_bytes) = (200, 160_000);
        let mut world = started(world);
        world.set_disk_low(1, true);
        world.run_until("it is aside", |world| world.is_aside(1));
        let logged = world.last(1);
        world.try_write(3, sized("/large", Lifetime::Persistent, 60_000)).unwrap();
        world.create(3, "/later");
        world.run_for(ms(200));
        world.crash(3);
        if restarts {
            world.crash(1);
            world.start(1);
        }
        // The tree itself would just fit, but a snapshot takes a little more.
        world.set_disk_room(1, 65_000);
        world.run_for(ms(10_000));
        assert_eq!((world.is_aside(1), world.last(1)), (true, logged));
        assert!(world.status(2).members[0].disk_is_low);
        assert!(
            world.status(2).reason.unwrap().starts_with("no quorum without server 1, which stepped aside")
        );

        world.set_disk_room(1, 75_000);
        assert_eq!(world.settle(&[1, 2]), 2);
    }
}

#[test]
fn a_large_minimum_of_free_space_does_not_keep_a_needed_server_from_a_small_snapshot() {
    let mut world = World::new(3, 1);
    (world.settings.zab.catch_up_bytes, world.settings.min_free_bytes) = (200, 16 << 30);
    let mut world = started(world);
    world.inject(1, Input::DiskRoom { free_bytes: 900 << 20, snapshot_room_bytes: 900 << 20 });
    world.run_until("it is aside", |world| world.is_aside(1));
    (0..10).for_each(|number| _ = world.create(3, &format!("/{number}")));
    world.crash(3);
    assert_eq!(world.settle(&[1, 2]), 2);
}

#[test]
fn a_snapshot_that_is_too_large_is_declined_once() {
    for seed in 0..10 {
        let mut world = World::new(5, seed);
        world.settings.zab.catch_up_bytes = 200;
        let mut world = started(world);
        world.set_disk_low(1, true);
        world.run_until("it is aside", |world| world.is_aside(1));
        (0..10).for_each(|number| _ = world.create(3, &format!("/{number}")));
        let transitions = world.reasons(1).len();
        [4, 5].into_iter().for_each(|id| world.crash(id));
        world.run_for(ms(2000));
        let since = &world.reasons(1)[transitions..];
        assert_eq!(
            since.iter().filter(|&it| *it == Reason::SteppedAside).count(),
            1,
            "seed {seed}: {since:?}"
        );
    }
}

#[test]
fn a_server_that_is_aside_returns_when_those_with_room_cannot_reach_each_other() {
    let mut world = ensemble(3);
    world.create(3, "/old");
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    world.cut(2, 3);
    world.run_for(ms(5000));
    world.try_write(world.leader().unwrap(), delete(path("/old"))).unwrap();
}

#[test]
fn a_server_returns_when_deletes_have_made_the_tree_fit() {
    let mut world = ensemble(3);
    world.set_disk_room(1, 50_000);
    world.try_write(3, sized("/large", Lifetime::Persistent, 60_000)).unwrap();
    world.run_until("it is aside", |world| world.is_aside(1));
    world.try_write(3, delete(path("/large"))).unwrap();
    world.settle(&[1, 2, 3]);
}

#[test]
fn a_server_returns_under_a_leader_that_joined_while_it_was_aside() {
    let mut world = ensemble(5);
    world.set_disk_room(1, 50_000);
    world.try_write(5, sized("/large", Lifetime::Persistent, 60_000)).unwrap();
    world.run_until("it is aside", |world| world.is_aside(1));
    start_joiners(&mut world, &[6]);
    let admin = begin_change(&mut world, 5, RosterChange { joining: roster([6]), ..RosterChange::default() });
    world.reply(admin).unwrap();
    world.run_until("it is seated", |world| world.role(6) == Some(Role::Following) && world.is_serving(6));
    world.run_for(ms(200));
    world.transfer_leadership(5, Some(6));
    world.run_until("it leads", |world| world.leader() == Some(6));
    assert!(world.is_aside(1) && !world.zab(1).membership().roster.contains_key(&ServerId(6)));

    world.try_write(6, delete(path("/large"))).unwrap();
    assert_eq!(world.settle(&[1, 2, 3, 4, 5, 6]), 6);
}

#[test]
fn a_server_that_is_aside_frees_room_for_a_tree_that_has_outgrown_its_own() {
    let mut world = ensemble(3);
    world.create(3, "/old");
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    world.try_write(3, sized("/large", Lifetime::Persistent, 60_000)).unwrap();
    world.run_for(ms(200));
    for (free_bytes, is_tight) in [(100_000, false), (50_000, true)] {
        let effects = world.inject(1, Input::DiskRoom { free_bytes, snapshot_room_bytes: free_bytes });
        let compacts = effects.iter().any(|it| matches!(it, Effect::Replica(ToReplica::ImageWanted(_))));
        assert_eq!(compacts, is_tight, "with {free_bytes} bytes free");
    }
}

#[test]
fn a_server_that_has_room_again_does_not_sit_out_an_election() {
    let mut world = ensemble(3);
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    world.set_disk_low(1, false);
    world.run_for(ms(100));
    world.crash(3);
    let gap = world.run_until("it serves", |world| world.is_serving(1));
    assert!(gap < ms(500), "{gap:?}");
}

#[test]
fn a_server_that_cannot_hold_the_leaders_tree_stays_aside_through_a_handover() {
    let mut world = ensemble(3);
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    world.try_write(3, sized("/large", Lifetime::Persistent, 60_000)).unwrap();
    world.run_for(ms(200));
    world.set_disk_room(1, 50_000);
    let transitions = world.reasons(1).len();
    world.transfer_leadership(3, Some(2));
    world.run_for(ms(1000));
    assert_eq!((world.settle(&[2, 3]), &world.reasons(1)[transitions..]), (2, &[][..]));
}

#[test]
fn when_no_majority_has_room_only_growth_is_refused() {
    for low in [&[1, 2][..], &[2, 3], &[1, 2, 3]] {
        let mut world = ensemble(3);
        world.create(1, "/old");
        let (session, _) = world.open_session(1, 10_000);
        low.iter().for_each(|&id| world.set_disk_low(id, true));
        world.run_for(ms(1000));
        world.settle(&[1, 2, 3]);
        for id in 1..=3 {
            assert_eq!(world.try_write(id, create("/new")), Err(Error::DiskFull));
            assert_eq!(world.try_write(id, set("/old")), Err(Error::DiskFull));
            assert!(world.status(id).refusal.unwrap().contains("no majority has enough disk space"));
        }
        world.try_write(2, delete(path("/old"))).unwrap();
        world.open_session(3, 10_000);
        world.call(session, write(ticket())).unwrap();

        low.iter().for_each(|&id| world.set_disk_low(id, false));
        world.run_for(ms(200));
        world.create(1, "/new");
        assert_eq!(world.status(1).refusal, None);
    }
}

#[test]
fn what_a_server_missed_while_it_was_aside_does_not_use_up_the_reserve_for_locks() {
    for catch_up_bytes in [200, 1 << 30] {
        let mut world = World::new(3, 1);
        world.settings.zab.catch_up_bytes = catch_up_bytes;
        let mut world = started(world);
        world.inject(1, Input::DiskRoom { free_bytes: 0, snapshot_room_bytes: u64::MAX });
        world.run_until("it is aside", |world| world.is_aside(1));
        for number in 0..limits::LOCK_RESERVE_BYTES / TICKET_BYTES as u64 {
            world.try_write(3, sized(&format!("/{number}"), Lifetime::Container, TICKET_BYTES)).unwrap();
        }
        world.set_disk_low(2, true);
        world.settle(&[1, 2, 3]);
        world.run_for(ms(200));
        assert_eq!(world.try_write(1, create("/new")), Err(Error::DiskFull));
        let (session, _) = world.open_session(1, 10_000);
        world.call(session, write(ticket())).unwrap();
    }
}

#[test]
fn writes_that_were_in_flight_when_the_disk_filled_do_not_use_up_the_reserve_for_locks() {
    let mut world = ensemble(1);
    let ((session, _), client) = (world.open_session(1, 10_000), world.client(1));
    world.set_disk_hung(1, true);
    for number in 0..=limits::LOCK_RESERVE_BYTES / 1_000_000 {
        world.send_call(client, write(sized(&format!("/{number}"), Lifetime::Persistent, 1_000_000)));
    }
    world.run_for(ms(10));
    world.set_disk_low(1, true);
    world.run_for(ms(10));
    world.set_disk_hung(1, false);
    world.run_until("they are applied", |world| world.status(1).data_bytes > limits::LOCK_RESERVE_BYTES);
    assert_eq!(world.try_write(1, create("/new")), Err(Error::DiskFull));
    world.call(session, write(ticket())).unwrap();
}

#[test]
fn small_sets_that_were_in_flight_do_not_use_up_the_reserve_for_locks() {
    let mut world = ensemble(1);
    let (client, count) = (world.client(1), limits::LOCK_RESERVE_BYTES / TICKET_BYTES as u64 + 1);
    for number in 0..count {
        world.call(client, write(sized(&format!("/old-{number}"), Lifetime::Persistent, 1))).unwrap();
    }
    world.set_disk_hung(1, true);
    for number in 0..count {
        let data = Some(vec![0; TICKET_BYTES].into());
        let grow = Op::Set { path: path(&format!("/old-{number}")), data, version: None };
        world.send_call(client, write(Command::Op(grow)));
    }
    world.run_for(ms(10));
    world.set_disk_low(1, true);
    world.run_for(ms(10));
    world.set_disk_hung(1, false);
    world.run_until("they are applied", |world| world.status(1).data_bytes > limits::LOCK_RESERVE_BYTES);
    check_the_reserve_for_locks(&mut world);
}

#[test]
fn tickets_that_are_deleted_as_the_leader_crashes_give_back_the_reserve_for_locks() {
    let mut world = ensemble(3);
    for number in 0..=limits::LOCK_RESERVE_BYTES / 1_000_000 {
        world.try_write(3, sized(&format!("/{number}"), Lifetime::Persistent, 1_000_000)).unwrap();
    }
    (1..=3).for_each(|id| world.set_disk_low(id, true));
    world.run_for(ms(1000));
    let (session, _) = world.open_session(world.leader().unwrap(), 10_000);
    let own = |number| write(sized(&format!("/old-{number}"), Lifetime::Ephemeral, TICKET_BYTES));
    assert_eq!((0..).find_map(|number| world.call(session, own(number)).err()), Some(Error::DiskFull));

    let (leader, logged) = (world.leader().unwrap(), world.last(1));
    let others: Vec<_> = (1..=3).filter(|&id| id != leader).collect();
    world.set_disk_hung(leader, true);
    world.send_call(session, write(Command::CloseSession));
    world.run_until("the close is logged", |world| others.iter().all(|&id| world.last(id) > logged));
    world.crash(leader);
    assert!(world.status(others[0]).ephemerals > 0, "the close is yet to be applied");
    world.settle(&others);
    let (session, _) = world.open_session(others[0], 10_000);
    (0..100).for_each(|number| _ = world.call(session, own(number)).unwrap());
}

#[test]
fn a_set_whose_ticket_was_deleted_just_before_does_not_widen_the_reserve_for_locks() {
    let mut world = ensemble(1);
    let (session, _) = world.open_session(1, 10_000);
    let op = |command| if let Command::Op(op) = command { op } else { unreachable!() };
    let own = || sized("/own", Lifetime::Ephemeral, 0);
    world.call(session, write(own())).unwrap();
    world.set_disk_low(1, true);
    world.run_for(ms(100));
    let rounds = limits::LOCK_RESERVE_BYTES / (100 * TICKET_BYTES as u64) + 2;
    let refusal = (0..rounds).find_map(|round| {
        let container = |n| sized(&format!("/{round}-{n}"), Lifetime::Container, TICKET_BYTES);
        let steps = [own(), set("/own")].into_iter().chain((0..100).map(container));
        world.send_call(session, write(delete(path("/own"))));
        world.send_call(session, write(Command::Multi(steps.map(op).collect())));
        world.run_for(ms(100));
        world.take_outputs(session);
        world.call(session, write(ticket())).err()
    });
    assert_eq!(refusal, Some(Error::DiskFull));
}

#[test]
fn what_a_server_replays_while_it_catches_up_does_not_widen_the_reserve_for_locks() {
    let mut world = World::new(3, 1);
    world.settings.zab.catch_up_bytes = 1 << 30;
    let mut world = started(world);
    world.set_disk_low(1, true);
    world.run_until("it is aside", |world| world.is_aside(1));
    world.try_write(3, sized("/large", Lifetime::Persistent, 1_000_000)).unwrap();
    world.try_write(3, delete(path("/large"))).unwrap();
    world.set_disk_low(2, true);
    world.settle(&[1, 2, 3]);
    world.run_for(ms(200));
    check_the_reserve_for_locks(&mut world);
}

#[test]
fn what_locks_may_add_to_a_full_tree_is_bounded() {
    let mut world = ensemble(1);
    world.set_disk_low(1, true);
    check_the_reserve_for_locks(&mut world);
}

#[test]
fn the_parents_that_locks_leave_behind_use_up_the_reserve() {
    let mut world = ensemble(1);
    world.set_disk_low(1, true);
    let (session, _) = world.open_session(1, 10_000);
    let refusal = (0..=limits::LOCK_RESERVE_BYTES / 4000).find_map(|number| {
        let name = format!("/{number:04000}/ticket");
        let ticket = Create { lifetime: Lifetime::Ephemeral, parents: true, ..node(&name) };
        let held = world.call(session, write(Command::Op(Op::Create(ticket))));
        held.and_then(|_| world.call(session, write(delete(path(&name))))).err()
    });
    assert_eq!(refusal, Some(Error::DiskFull));
}

fn check_the_reserve_for_locks(world: &mut World) {
    let (session, _) = world.open_session(1, 10_000);
    let mut add = |number: u64, bytes| {
        world.call(session, write(sized(&format!("/{number}"), Lifetime::Ephemeral, bytes))).map(drop)
    };
    assert_eq!(add(0, TICKET_BYTES + 1), Err(Error::DiskFull));
    let most = limits::LOCK_RESERVE_BYTES / TICKET_BYTES as u64;
    let (count, refusal) = (0..=most).find_map(|n| Some((n, add(n, TICKET_BYTES).err()?))).unwrap();
    assert_eq!(refusal, Error::DiskFull);
    assert!(count > most / 2);
}
