//! Disks that hang, fill, forget or lie.

use zabra::{
    internal::{consensus::Halt, replica::Call, state::Txn, zab::Reason},
    model::{ClusterId, Role, Zxid},
};

use super::ensemble;
use crate::{
    clients::create,
    world::{World, ms},
};

#[test]
fn a_lagging_server_and_a_wiped_one_cannot_erase_a_committed_write() {
    let mut world = ensemble(3);
    world.crash(1);
    world.create(3, "/precious");
    world.crash(3);
    world.wipe(2);

    world.start(1);
    world.start(2);
    world.run_for(ms(10_000));
    assert_eq!(world.leader(), None);

    world.start(3);
    world.settle(&[1, 2, 3]);
    assert!((1..=3).all(|id| world.has(id, "/precious")));
}

#[test]
fn a_wiped_server_has_no_vote_until_the_leader_restores_its_seat() {
    let mut world = ensemble(3);
    world.wipe(1);
    world.start(1);
    world.run_until("it observes", |world| world.role(1) == Some(Role::Observing));
    world.run_until("it votes", |world| world.role(1) == Some(Role::Following) && world.is_serving(1));
    world.run_for(ms(100));

    world.crash(3);
    world.create(1, "/with-its-vote");
}

#[test]
fn a_new_disk_is_sent_nothing_by_a_leader_whose_quorum_it_was_part_of() {
    let mut world = ensemble(3);
    world.crash(2);
    world.wipe(1);
    world.start(1);
    world.run_until("it follows", |world| world.zab(1).leader().is_some());
    world.run_for(ms(3000));
    assert_eq!(world.disk(1).last(), Zxid::ZERO);
}

#[test]
fn two_wiped_servers_found_nothing_while_the_third_has_history() {
    let mut world = ensemble(3);
    world.create(3, "/precious");
    for id in [1, 2] {
        world.wipe(id);
    }
    for id in [1, 2] {
        world.start(id);
    }
    world.run_for(ms(10_000));
    assert_eq!(world.leader(), None);
    assert!(world.has(3, "/precious"));
}

#[test]
fn a_server_of_another_cluster_is_refused_and_keeps_its_data() {
    let mut world = ensemble(3);
    world.crash(1);
    world.disk_mut(1).cluster = Some(ClusterId(99));
    let before = world.disk(1).batches.clone();
    world.create(3, "/ours");

    world.start(1);
    world.run_for(ms(3000));
    assert_eq!((world.role(1), &world.disk(1).batches), (Some(Role::Looking), &before));
    assert!(world.agree(&[2, 3]));
}

#[test]
fn a_leader_whose_disk_hangs_gives_up_leading_and_does_not_stand_again() {
    let mut world = ensemble(3);
    world.set_disk_hung(3, true);
    world.create(3, "/on-the-followers-disks");
    world.run_until("2 leads", |world| world.leader() == Some(2));
    assert_eq!(world.reasons(3).last(), Some(&Reason::DiskStuck));
    world.run_for(ms(3000));
    assert_eq!(world.role(3), Some(Role::Looking));

    world.set_disk_hung(3, false);
    assert_eq!(world.settle(&[1, 2, 3]), 2);
}

#[test]
fn a_server_that_lacks_a_quorum_names_the_peer_whose_disk_hangs() {
    let mut world = ensemble(3);
    world.set_disk_hung(1, true);
    world.create(3, "/a");
    world.run_until("1 gives up", |world| world.reasons(1).last() == Some(&Reason::DiskStuck));
    world.run_for(ms(200));
    assert_eq!(world.status(2).reason, None);
    world.crash(3);
    world.run_for(ms(1000));
    assert!(world.status(2).reason.unwrap().starts_with("no quorum without server 1"));
}

#[test]
fn the_leaders_own_ack_counts_only_after_its_sync() {
    let mut world = ensemble(3);
    world.crash(1);
    world.set_disk_hung(3, true);
    let client = world.begin_create(3, "/on-one-disk");
    world.run_for(ms(500));
    assert!(!world.is_answered(client));

    world.set_disk_hung(3, false);
    world.reply(client).unwrap();
}

#[test]
fn a_wiped_server_is_shown_as_voting_only_once_it_can_stand_in_for_another() {
    let mut world = ensemble(3);
    world.wipe(1);
    world.start(1);
    world.run_until("it serves", |world| world.is_serving(1));
    world.run_until("it is shown as voting", |world| world.status(3).members[0].voting);
    world.crash(2);
    world.create(1, "/by-two");
}

#[test]
fn a_server_whose_state_differs_halts_and_the_others_carry_on() {
    for odd_one in [1, 3] {
        let mut world = ensemble(3);
        world.crash(odd_one);
        corrupt(&mut world, odd_one);
        world.start(odd_one);
        world.run_until("it halts", |world| world.halt(odd_one) == Some(&Halt::Diverged));
        world.run_for(ms(1000));
        world.create(2, "/carries-on");
    }
}

#[test]
fn two_servers_that_differ_do_not_guess_which_is_wrong() {
    let mut world = ensemble(3);
    world.crash(1);
    world.crash(2);
    corrupt(&mut world, 1);
    world.start(1);
    world.run_for(ms(3000));
    assert!(world.agree(&[1, 3]));

    // The follower turns its clients away, and still makes the leader's quorum.
    let (leader, client) = (world.leader().unwrap(), world.client(4 - world.leader().unwrap()));
    assert!(world.status(leader).ready && !world.status(4 - leader).ready);
    let refusal = world.call(client, Call::Ping).unwrap_err().to_string();
    assert!(refusal.contains(&format!("differs from that of server {leader}")), "{refusal}");
    world.create(leader, "/carries-on");

    world.start(2);
    world
        .run_until("the odd one is found", |world| (1..=3).any(|id| world.halt(id) == Some(&Halt::Diverged)));
}

#[test]
fn a_server_halts_on_rules_that_it_does_not_know() {
    let mut world = ensemble(3);
    let known = world.settings.zab.rules;
    let logged_rules = |world: &World| world.checker.committed_memberships().last().unwrap().rules;

    // A rolling upgrade raises the rules only once every member knows them.
    world.settings.zab.rules = known + 1;
    for id in 1..=3 {
        world.run_for(ms(500));
        assert_eq!(logged_rules(&world), known);
        world.crash(id);
        world.start(id);
        world.settle(&[1, 2, 3]);
    }
    world.run_until("the rules rise", |world| logged_rules(world) == known + 1);

    world.settings.zab.rules = known;
    world.crash(1);
    world.start(1);
    world.run_until("it halts", |world| world.halt(1) == Some(&Halt::UnknownRules(known + 1)));
}

/// Puts a node that no write made into a server's snapshot.
fn corrupt(world: &mut World, id: u64) {
    world.checker.corrupted = Some(id);
    let txn = Txn::from(create("/rot"));
    let image = &mut world.disk_mut(id).snapshot;
    image.state.apply(image.base.zxid, 0, txn, &mut Vec::new()).unwrap();
}

#[test]
fn writes_that_their_clients_hang_up_on_cannot_pile_up_behind_slow_disks() {
    let mut world = World::new(3, 1);
    world.replica_settings.waiting_write_bytes = 1000;
    let mut world = super::started(world);
    world.ids().into_iter().for_each(|id| world.set_disk_hung(id, true));
    for number in 0..100 {
        let client = world.begin_create(1, &format!("/{number}"));
        world.hang_up(client);
    }
    let late = world.begin_create(1, "/late");
    assert!(world.reply(late).unwrap_err().to_string().contains("limit of 1000 bytes"));

    world.ids().into_iter().for_each(|id| world.set_disk_hung(id, false));
    world.run_for(ms(50));
    world.create(1, "/late");
    assert!(world.has(1, "/0") && !world.has(1, "/99"));
}
