//! Changing who votes.

use zabra::{
    internal::{
        replica::ConnectionId,
        state::{Caller, Command, RosterChange},
    },
    model::{Error, Member, MemberRole, Role, ServerId, Zxid},
};

use super::{ensemble, is_proposal};
use crate::{
    clients::write,
    world::{World, member, ms, roster},
};

pub(super) fn begin_change(world: &mut World, via: u64, change: RosterChange) -> ConnectionId {
    let admin = world.connect(via, Caller { is_super: true, ..Caller::default() });
    world.send_call(admin, write(Command::Reconfigure(change)));
    admin
}

fn change(world: &mut World, via: u64, change: RosterChange) -> Result<(), Error> {
    let admin = begin_change(world, via, change);
    world.reply(admin)?;
    world.run_until("the change is complete", |world| world.is_settled());
    Ok(())
}

fn leave(ids: &[u64]) -> RosterChange {
    RosterChange { leaving: ids.iter().copied().map(ServerId).collect(), ..RosterChange::default() }
}

/// Starts servers whose files list everyone up to the last of them as voters.
pub(super) fn start_joiners(world: &mut World, ids: &[u64]) {
    for &id in ids {
        world.add_server(id, roster(1..=*ids.last().unwrap()));
        world.start(id);
    }
    world.run_for(ms(200));
}

fn voters(world: &World) -> Vec<u64> {
    world.checker.committed_memberships().last().unwrap().seats.keys().map(|id| id.0).collect()
}

#[test]
fn while_seats_change_neither_the_old_voters_nor_the_new_decide_alone() {
    for (side, other_side) in [([1, 2], [4, 5]), ([4, 5], [1, 2])] {
        let mut world = ensemble(3);
        start_joiners(&mut world, &[4, 5]);
        begin_change(
            &mut world,
            3,
            RosterChange { joining: roster([3, 4, 5]), replace: true, ..RosterChange::default() },
        );
        let is_joint = |world: &World, id| world.zab(id).membership().outgoing.is_some();
        world.run_until("the joint record is proposed", |world| is_joint(world, 3));
        world.set_frozen(3, true);
        world.run_until("all have it", |world| [1, 2, 4, 5].iter().all(|&id| is_joint(world, id)));
        world.crash(3);

        side.iter().for_each(|&a| other_side.iter().for_each(|&b| world.cut(a, b)));
        world.run_for(ms(3000));
        assert_eq!(world.leader(), None);

        world.heal();
        world.run_until("a new leader finishes the change", |world| world.is_settled());
        assert_eq!(voters(&world), [3, 4, 5]);
    }
}

#[test]
fn a_change_that_is_cut_from_the_log_is_undone() {
    let mut world = ensemble(3);
    let admin = begin_change(&mut world, 3, leave(&[1]));
    world.reply(admin).unwrap();
    world.hold(|_, _, message| is_proposal(message));
    world.run_until("3 alone has the joint record", |world| world.zab(3).membership().outgoing.is_some());
    world.run_for(ms(5));
    let joint = world.last(3);
    world.crash(3);
    world.heal();
    world.run_until("the others elect a leader", |world| world.leader().is_some());
    assert!(!world.is_settled(), "without 3, voters 2 and 3 would have no quorum");

    world.start(3);
    world.run_until("the change is made afresh", |world| world.is_settled());
    assert!(!world.disk(3).holds(joint));
    assert_eq!(voters(&world), [2, 3]);
}

#[test]
fn joiners_that_list_each_other_as_voters_form_no_second_cluster_and_have_no_vote() {
    let mut world = ensemble(3);
    world.crash(2);
    world.crash(3);
    start_joiners(&mut world, &[4, 5, 6, 7]);
    world.run_for(ms(10_000));
    assert_eq!(world.leader(), None);

    world.start(2);
    world.settle(&[1, 2, 4, 5, 6, 7]);
    assert_eq!((world.role(7), voters(&world)), (Some(Role::Observing), vec![1, 2, 3]));
}

#[test]
fn a_joiner_is_given_its_vote_only_once_it_has_caught_up() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 4 && is_proposal(message));
    start_joiners(&mut world, &[4]);
    let admin = begin_change(&mut world, 1, RosterChange { joining: roster([4]), ..RosterChange::default() });
    world.reply(admin).unwrap();
    world.run_for(ms(1000));
    assert_eq!(voters(&world), [1, 2, 3]);

    world.heal();
    world.run_until("it is seated", |world| world.is_settled());
    assert_eq!(voters(&world), [1, 2, 3, 4]);
}

#[test]
fn an_observer_serves_and_forwards_and_is_neither_counted_nor_elected() {
    let mut world = ensemble(3);
    start_joiners(&mut world, &[4]);
    let observer = [(ServerId(4), Member { role: MemberRole::Observer, ..member(4) })].into();
    change(&mut world, 1, RosterChange { joining: observer, ..RosterChange::default() }).unwrap();
    world.create(4, "/forwarded");

    world.crash(3);
    assert_eq!(world.settle(&[1, 2, 4]), 2);
    world.crash(1);
    let client = world.begin_create(4, "/with-no-quorum");
    assert_eq!(world.reply(client).unwrap_err(), Error::OutcomeUnknown);
}

#[test]
fn a_removed_leader_finishes_the_change_and_hands_over() {
    let mut world = ensemble(3);
    change(&mut world, 3, leave(&[3])).unwrap();
    assert_eq!(world.settle(&[1, 2]), 2);
    world.crash(3);
    world.create(1, "/without-it");
}

#[test]
fn removed_servers_that_alone_have_the_final_record_finish_the_change_after_a_power_cut() {
    let mut world = ensemble(3);
    begin_change(&mut world, 3, leave(&[2, 3]));
    let is_joint = |world: &World, id| world.zab(id).membership().outgoing.is_some();
    world.run_until("1 has the joint record", |world| is_joint(world, 1));
    world.hold(|_, to, message| to == 1 && is_proposal(message));
    world.run_until("2 and 3 have the final one on disk", |world| {
        [2, 3].iter().all(|&id| !world.zab(id).membership().voters().any(|it| it.0 == id))
            && [2, 3].iter().all(|&id| world.disk(id).last() == world.last(3))
    });
    (1..=3).for_each(|id| world.crash(id));
    assert_eq!(world.disk(2).committed, Zxid::ZERO, "no commit mark was saved");

    world.heal();
    (1..=3).for_each(|id| world.start(id));
    world.run_until("1 leads alone", |world| world.leader() == Some(1) && world.is_settled());
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused_with_the_reason() {
    let mut world = ensemble(3);
    world.crash(1);
    world.run_for(ms(100));
    let refusal = change(&mut world, 3, leave(&[2])).unwrap_err().to_string();
    assert!(refusal.ends_with("only 1 of its 2 voters are up; start 1 first"), "{refusal}");
    change(&mut world, 3, leave(&[1])).unwrap();
}

#[test]
fn seats_are_not_left_to_a_disk_that_is_lost_and_not_yet_missed() {
    let mut world = ensemble(3);
    world.run_for(ms(200));
    world.cut(2, 3);
    world.wipe(2);
    world.start(2);
    let admin = begin_change(&mut world, 3, leave(&[1]));
    world.reply(admin).unwrap();
    world.run_for(ms(1000));
    assert_eq!(voters(&world), [1, 2, 3]);
    world.create(3, "/meanwhile");

    world.heal();
    world.run_until("the change is complete", |world| world.is_settled());
    assert_eq!(voters(&world), [2, 3]);
    world.crash(1);
    world.create(2, "/afterwards");
}
