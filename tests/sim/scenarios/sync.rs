//! DIFF, TRUNC and SNAP.

use zabra::{
    internal::{
        consensus::{Consensus, Effect, Input},
        replica::{self, Replica},
        snapshot::{Image, StorageTask},
        state::Command,
        zab::{Batch, Body, DiskTask, Downstream, Message, Payloads, Reason, StreamId, Time},
    },
    model::{Epoch, Op, ServerId, Zxid},
};

use super::{ensemble, forgetful_ensemble, is_ack, is_commit, is_proposal, started};
use crate::{
    clients::{path, set, write},
    world::{World, ms, roster},
};

#[test]
fn an_old_leader_loses_exactly_the_tail_that_only_it_logged() {
    let mut world = ensemble(3);
    let common = world.create(3, "/common");
    world.settle(&[1, 2, 3]);
    let orphan = world.log_on_leader_alone(3, "/orphan");
    world.crash(3);
    world.heal();
    world.settle(&[1, 2]);
    world.create(2, "/after");

    world.start(3);
    world.settle(&[1, 2, 3]);
    assert!(world.disk(3).holds(common) && !world.disk(3).holds(orphan));
    assert_eq!(world.disk(3).batches, world.disk(2).batches);
    assert!(world.has(3, "/common") && world.has(3, "/after") && !world.has(3, "/orphan"));
}

#[test]
fn a_tail_from_an_epoch_that_the_leader_never_saw_is_cut_back_to_an_earlier_one() {
    let mut world = ensemble(3);
    world.hold(|_, _, message| is_proposal(message));
    world.crash(3);
    world.run_until("2 alone has opened epoch 2", |world| world.disk(2).last().epoch() == Epoch(2));
    world.crash(2);
    world.heal();
    world.start(3);
    world.settle(&[1, 3]);

    world.start(2);
    world.settle(&[1, 2, 3]);
    assert_eq!(world.disk(2).batches, world.disk(3).batches);
    assert!(!world.disk(2).holds(Zxid::new(Epoch(2), 0)));
}

#[test]
fn an_acknowledged_entry_is_kept_when_its_follower_reconnects() {
    let mut world = ensemble(5);
    world.hold(|_, to, message| to != 1 && is_proposal(message));
    let client = world.begin_create(5, "/uncommitted");
    world.run_for(ms(20));
    let zxid = world.last(5);
    assert!(world.disk(1).holds(zxid) && !world.is_answered(client));

    world.break_link(5, 1);
    world.hold(|_, _, message| is_proposal(message));
    world.run_until("1 has left", |world| !world.is_serving(1));
    world.run_until("1 is back", |world| world.is_serving(1));
    assert_eq!((world.last(1), world.disk(1).last()), (zxid, zxid));
}

#[test]
fn an_inherited_entry_on_a_majority_does_not_commit_without_the_new_epochs_record() {
    let mut world = ensemble(3);
    let inherited = world.log_on_leader_alone(3, "/inherited");
    [1, 2, 3].into_iter().for_each(|id| world.crash(id));
    world.heal();

    // Server 1 is given the entry alone, as if the rest of the sync had been cut off.
    let entry = world.disk(3).batches.last().unwrap().clone();
    world.disk_mut(1).batches.push(entry);
    world.hold(|_, _, message| is_proposal(message));
    world.start(1);
    world.start(3);
    world.run_for(ms(300));
    assert_eq!(world.epoch(3), Epoch(2));
    assert!(world.applied(3) < inherited);
}

#[test]
fn an_interrupted_snapshot_leaves_no_false_position() {
    let mut world = forgetful_ensemble();
    world.crash(1);
    let before = world.disk(1).last();
    (0..5).for_each(|n| _ = world.create(3, &format!("/missed-{n}")));

    // The snapshot arrives, and the power goes before the disk has it.
    world.hold_snapshots();
    world.start(1);
    world.run_for(ms(200));
    world.set_disk_hung(1, true);
    world.heal();
    world.hold(|from, _, message| from == 1 && is_ack(message));
    world.run_until("it is in memory", |world| world.has(1, "/missed-4"));
    world.run_for(ms(100));
    assert!(!world.in_flight(1, 3).any(is_ack));
    world.crash(1);
    assert_eq!(world.disk(1).last(), before);

    world.heal();
    world.start(1);
    world.settle(&[1, 2, 3]);
    assert!(world.has(1, "/missed-0") && world.has(1, "/missed-4"));
}

#[test]
fn a_proposal_that_skips_an_entry_is_refused_on_sight() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 1 && is_proposal(message));
    world.create(3, "/skipped");
    let Some(Message::ToFollower(stream, _)) = world.in_flight(3, 1).find(|it| is_proposal(it)).cloned()
    else {
        unreachable!()
    };
    let (have, got) = (world.last(1), world.last(3));

    let effects = world.inject(1, Input::Message(ServerId(3), proposal_after(got, stream)));
    let is_append =
        |effect: &Effect| matches!(effect, Effect::Store(_, StorageTask::Log(DiskTask::Append(_))));
    assert!(!effects.iter().any(is_append));
    assert!(
        effects
            .iter()
            .any(|it| matches!(it, Effect::RoleChanged(to) if to.reason == Reason::Gap { have, got }))
    );
}

fn proposal_after(prev: Zxid, stream: StreamId) -> Message {
    let batch =
        Batch { prev, first: Zxid(prev.0 + 1), time_ms: 0, body: Body::Writes(Payloads::frame(["x"])) };
    Message::ToFollower(stream, Downstream::Proposal { batches: vec![batch], committed: prev })
}

#[test]
fn a_follower_that_joins_amid_writes_applies_each_once() {
    for mut world in [ensemble(3), forgetful_ensemble()] {
        world.create(3, "/counter");
        world.crash(1);
        let client = world.client(2);
        for n in 0..300 {
            if n == 100 {
                world.start(1);
            }
            world.send_call(client, write(set("/counter")));
            world.run_for(ms(1));
        }
        world.run_for(ms(50));
        world.settle(&[1, 2, 3]);
        assert_eq!(world.image(1).state.peek(&path("/counter")).unwrap().0.version, 300);
    }
}

#[test]
fn a_restart_applies_nothing_that_may_yet_be_cut() {
    let mut world = ensemble(3);
    world.create(3, "/committed");
    world.run_for(ms(1100));
    world.log_on_leader_alone(3, "/in-doubt");
    world.crash(3);

    world.start(3);
    world.run_for(ms(1000));
    assert!(world.has(3, "/committed") && !world.has(3, "/in-doubt"));
}

#[test]
fn a_write_whose_commit_reached_one_follower_survives_on_all() {
    let mut world = ensemble(3);
    world.hold(|_, to, message| to == 2 && (is_proposal(message) || is_commit(message)));
    world.create(1, "/acknowledged");
    world.crash(3);
    world.heal();

    assert_eq!(world.settle(&[1, 2]), 1, "the highest zxid beats the highest id");
    assert!(world.has(2, "/acknowledged"));
}

#[test]
fn a_stalled_joiner_holds_up_nobody_and_is_not_judged_by_the_heartbeat() {
    let mut world = forgetful_ensemble();
    world.crash(1);
    (0..5).for_each(|n| _ = world.create(3, &format!("/before-{n}")));
    world.hold_snapshots();
    world.start(1);
    world.run_for(ms(200));
    let reasons = world.reasons(1).len();

    for n in 0..5 {
        world.run_for(ms(1000));
        let asked_at = world.now;
        world.create(2, &format!("/during-{n}"));
        assert!(world.now - asked_at < ms(10));
    }
    world.heal();
    world.settle(&[1, 2, 3]);
    assert_eq!(
        world.reasons(1).len(),
        reasons,
        "the one transfer, and the log pinned behind it, were enough"
    );
    assert_eq!(world.epoch(3), Epoch(1));
}

#[test]
fn a_restart_from_a_snapshot_and_the_log_after_it_gives_the_same_state() {
    let mut world = World::new(3, 1);
    world.settings.snapshot_log_bytes = 1500;
    let mut world = started(world);
    world.open_session(1, 30_000);
    (0..25).for_each(|n| _ = world.create(1 + n % 3, &format!("/a/{n}")));
    world.run_for(ms(1100));
    let before = world.image(1).clone();
    assert!(world.disk(1).snapshot.base.zxid > Zxid::ZERO && !world.disk(1).batches.is_empty());

    world.crash(1);
    let (recovered, state) = world.disk(1).recover();
    let image = Image { base: recovered.base.clone(), state };
    let (_, committed) = Consensus::new(world.settings.clone(), recovered, 0, Time::ZERO);
    let mut replica = Replica::new(world.replica_settings.clone(), image, 0, Time::ZERO);
    replica.step(|| Time::ZERO, 0, committed.into_iter().map(replica::Input::Consensus));
    let after = replica.image().clone();
    assert!(after.state == before.state && after.base == before.base);
}

#[test]
fn a_follower_that_does_not_ack_is_sent_no_more_than_a_window() {
    let mut world = ensemble(3);
    let before = world.create(3, "/large");
    world.settle(&[1, 2, 3]);
    world.set_disk_hung(1, true);
    let (client, data) = (world.client(3), Some(vec![7; 1 << 20].into()));
    let large = Command::Op(Op::Set { path: path("/large"), data, version: None });
    // Far more than the leader's log keeps.
    for _ in 0..20 {
        world.call(client, write(large.clone())).unwrap();
    }
    assert_eq!(world.last(1), Zxid(before.0 + 16));

    world.set_disk_hung(1, false);
    world.settle(&[1, 2, 3]);
}

#[test]
fn a_follower_whose_replica_is_far_behind_acks_no_more() {
    let mut world = ensemble(3);
    world.crash(2);
    world.set_busy(1);
    let writer = world.client(3);
    let set = Op::Set { path: path("/zookeeper"), data: Some(vec![0; 1 << 20].into()), version: None };
    let is_committed = |world: &mut World| {
        world.send_call(writer, write(Command::Op(set.clone())));
        world.run_for(ms(20));
        !world.take_outputs(writer).is_empty()
    };
    assert_eq!((0..100).take_while(|_| is_committed(&mut world)).count(), 64);
    world.set_frozen(1, false);
    world.reply(writer).unwrap();
}

#[test]
fn the_log_in_memory_is_short_until_a_member_falls_behind() {
    let fill = |world: &mut World| {
        for _ in 0..80 {
            let (client, data) = (world.client(3), Some(vec![0; 5000].into()));
            world.call(client, write(Command::Op(Op::Set { path: path("/"), data, version: None }))).unwrap();
        }
        world.run_for(ms(200));
    };
    // A member that crashes needs only what came later. An empty one would need what all others have.
    for is_wiped in [false, true] {
        let mut world = ensemble(3);
        fill(&mut world);
        if is_wiped {
            world.wipe(1)
        } else {
            world.crash(1)
        }
        fill(&mut world);
        world.start(1);
        world.settle(&[1, 2, 3]);
        assert_eq!(world.disk(1).snapshot.base.zxid > Zxid::ZERO, is_wiped);
    }
}

#[test]
fn the_log_is_kept_for_a_server_that_loads_its_snapshot_before_it_is_a_member() {
    let mut world = World::new(3, 1);
    world.settings.zab.catch_up_bytes = 2000;
    let mut world = started(world);
    world.write_for(3, ms(1000));
    world.hold_snapshots();
    world.add_server(4, roster(1..=4));
    world.start(4);
    world.run_for(ms(300));
    let changes = world.reasons(4).len();
    world.write_for(3, ms(1000));
    world.heal();
    world.settle(&[1, 2, 3, 4]);
    assert!(world.disk(4).snapshot.base.zxid > Zxid::ZERO);
    assert_eq!(world.reasons(4).len(), changes);
}
