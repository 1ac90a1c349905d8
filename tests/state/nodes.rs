//! Creating, setting and deleting nodes, alone and in transactions.

use zabra::{
    internal::state::{Caller, Command, MAX_IMPLIED_BYTES, MAX_STEPS, Outcome, Record, SEQUENCE_END},
    model::{Acl, Error, Expect, Op, OpResult, Path, Perms, Stat, Zxid},
};

use crate::world::*;

#[test]
fn each_write_moves_only_its_own_part_of_the_stat() {
    let mut world = World { time_ms: 10, ..World::default() };
    world.op(create("/a")).unwrap();
    let mut stat = Stat {
        czxid: Zxid(1),
        mzxid: Zxid(1),
        pzxid: Zxid(1),
        ctime_ms: 10,
        mtime_ms: 10,
        ..Stat::default()
    };
    assert_eq!(world.stat("/a"), stat);

    world.time_ms = 20;
    stat = Stat { mzxid: Zxid(2), mtime_ms: 20, version: 1, ..stat };
    assert_eq!(world.op(set("/a", "")), Ok(OpResult::Updated(stat)), "the same bytes still count");

    world.op(create("/a/b")).unwrap();
    world.op(set("/a/b", "x")).unwrap();
    assert_eq!(world.stat("/a"), Stat { pzxid: Zxid(3), cversion: 1, num_children: 1, ..stat });
    world.op(delete("/a/b")).unwrap();
    stat = Stat { pzxid: Zxid(5), cversion: 2, ..stat };
    assert_eq!(world.stat("/a"), stat);

    let set_acl = Op::SetAcl { path: path("/a"), acl: Acl::default(), version: Some(0) };
    assert_eq!(world.op(set_acl), Ok(OpResult::Updated(Stat { aversion: 1, ..stat })));
    assert_eq!(world.changes, []);
}

#[test]
fn null_data_is_not_empty_data() {
    let mut world = World::with(&["/empty"]);
    world.op(create_with("/null", |create| create.data = None)).unwrap();
    assert_eq!((world.data("/null"), world.data("/empty")), (None, bytes("")));
}

#[test]
fn a_failure_names_its_cause() {
    let mut world = World::with(&["/a", "/a/b"]);
    assert_eq!(world.refused(create("/a")), Error::NodeExists(path("/a")));
    assert_eq!(world.refused(create("/")), Error::NodeExists(path("/")));
    assert_eq!(world.refused(create("/x/y")), Error::NoParent(path("/x")));
    assert_eq!(world.refused(set("/x", "")), Error::NoNode(path("/x")));
    assert_eq!(world.refused(delete("/x/y")), Error::NoNode(path("/x/y")));
    assert_eq!(world.refused(delete("/a")), Error::NotEmpty(path("/a")));
    let stale = Op::Delete { path: path("/a"), version: Some(-2), recursive: false };
    assert_eq!(world.refused(stale), Error::BadVersion { path: path("/a"), expected: -2, actual: 0 });
}

#[test]
fn the_system_nodes_cannot_be_deleted() {
    let mut world = World { caller: Caller::SUPER, ..World::with(&["/a"]) };
    for system in ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"] {
        assert!(matches!(world.refused(delete(system)), Error::BadRequest(_)));
        assert!(matches!(world.refused(delete_all(system)), Error::BadRequest(_)));
    }
}

#[test]
fn a_sequence_number_counts_every_child_ever_created() {
    let mut world = World::with(&["/q"]);
    assert_eq!(world.made(sequential("/q/a-")), "/q/a-0000000000");
    world.op(create("/q/plain")).unwrap();
    world.op(delete("/q/plain")).unwrap();
    world.refused(create("/q/a-0000000000"));
    assert_eq!(world.made(sequential("/q/")), "/q/0000000002");

    world.op(create("/q/x0000000004")).unwrap();
    for _ in 0..2 {
        assert_eq!(world.refused(sequential("/q/x")), Error::NodeExists(path("/q/x0000000004")));
    }
}

#[test]
fn sequence_numbers_run_out_rather_than_go_negative() {
    let mut world = World::with(&["/q"]);
    world.run(Command::RaiseSequence { path: path("/q"), next: SEQUENCE_END - 1 }).unwrap();
    world.run(Command::RaiseSequence { path: path("/q"), next: 5 }).unwrap();
    assert_eq!(world.made(sequential("/q/")), "/q/2147483646");
    assert!(matches!(world.refused(sequential("/q/")), Error::OverLimit { .. }));
    world.op(create("/q/plain")).unwrap();
    assert!(matches!(world.refused(sequential("/q/")), Error::OverLimit { .. }));
}

#[test]
fn a_version_wraps_past_the_value_that_means_any() {
    for (from, to) in [(i32::MAX, i32::MIN), (-2, 0)] {
        let mut world = World::with(&["/a"]);
        let aged = world.state.records().map(|mut record| {
            if let Record::Node(node) = &mut record {
                (node.stored.version, node.stored.aversion) = (from, from);
            }
            record
        });
        world.state = build(aged).unwrap();
        world.op(Op::Set { path: path("/a"), data: None, version: Some(from) }).unwrap();
        world.op(Op::SetAcl { path: path("/a"), acl: Acl::default(), version: Some(from) }).unwrap();
        assert_eq!((world.stat("/a").version, world.stat("/a").aversion), (to, to));
    }
}

#[test]
fn missing_parents_are_created_first_and_a_subtree_is_deleted_from_below() {
    let mut world = World::with(&["/a"]);
    world.op(with_parents("/a/b/c")).unwrap();
    assert_eq!(world.events(), ["Created /a/b", "Created /a/b/c"]);
    assert_eq!(world.op(delete_all("/a")), Ok(OpResult::Deleted { nodes: 3 }));
    assert_eq!(world.events(), ["Deleted /a/b/c", "Deleted /a/b", "Deleted /a"]);
}

#[test]
fn the_deepest_tree_can_be_built_saved_compared_and_deleted() {
    let mut world = World::default();
    world.op(with_parents(&"/d".repeat(Path::MAX_DEPTH))).unwrap();
    assert_eq!(build(world.state.records()).unwrap(), world.state);
    assert_eq!(world.op(delete_all("/d")), Ok(OpResult::Deleted { nodes: Path::MAX_DEPTH as u64 }));
}

#[test]
fn the_steps_of_a_transaction_see_each_other_and_share_a_zxid() {
    let mut world = World::default();
    let check = |expect| Op::Check { path: path("/a"), expect };
    let steps =
        vec![check(Expect::Absent), create("/a"), set("/a", "1"), check(Expect::Version(1)), set("/a", "22")];
    let Ok(Outcome::Multi(results)) = world.run(Command::Multi(steps)) else { panic!() };
    let [_, _, OpResult::Updated(first), _, OpResult::Updated(second)] = results[..] else { panic!() };
    assert_eq!((first.version, first.data_length, second.version), (1, 1, 2));
    assert_eq!((second.czxid, second.mzxid), (Zxid(1), Zxid(1)));
    assert_eq!(world.events(), ["Created /a", "Changed /a", "Changed /a"]);
}

#[test]
fn a_check_tells_a_node_from_a_later_one_of_the_same_name() {
    let mut world = World::with(&["/a"]);
    let check = Op::Check { path: path("/a"), expect: Expect::Created(Zxid(1)) };
    world.run(Command::Multi(vec![check.clone(), delete("/a"), create("/a")])).unwrap();
    assert_eq!(world.refused(check), Error::NoNode(path("/a")));
}

#[test]
fn a_failed_transaction_leaves_no_trace_and_names_its_first_failure() {
    let mut world = World::with(&["/q"]);
    world.open_session();
    let malformed = Op::Refuse(zabra::model::Refusal::EmptyStep);
    let steps = vec![sequential("/q/"), ephemeral("/e"), delete("/q"), malformed];
    let error = world.refusal(Command::Multi(steps));
    assert_eq!(error, Error::Step { index: 2, cause: Error::NotEmpty(path("/q")).into() });
    assert_eq!(world.made(sequential("/q/")), "/q/0000000000");
}

#[test]
fn a_transaction_has_from_no_steps_up_to_the_limit() {
    let mut world = World::default();
    let checks = |count| Command::Multi(vec![Op::Check { path: path("/"), expect: Expect::Exists }; count]);
    assert_eq!(world.run(checks(0)), Ok(Outcome::Multi(vec![])));
    assert!(world.run(checks(MAX_STEPS)).is_ok());
    assert!(matches!(world.refusal(checks(MAX_STEPS + 1)), Error::OverLimit { limit: 100_000, .. }));
}

#[test]
fn a_small_write_cannot_imply_an_unbounded_amount_of_work() {
    let mut world = World { caller: user(&"u".repeat(1 << 20)), ..World::default() };
    let deep = format!("/{}", "d".repeat(63)).repeat(256);
    world.op(with_parents(&deep)).unwrap();
    let logins = |count| (0..count).map(|bits| ("auth:", Perms(bits))).collect::<Vec<_>>();
    for last in [guarded("/b", &logins(1)), with_parents(&deep.replace('d', "e")), delete_all(&deep[..64])] {
        let error = world.refusal(Command::Multi(vec![guarded("/a", &logins(255)), last]));
        let Error::Step { index: 1, cause } = error else { panic!("{error}") };
        assert!(matches!(*cause, Error::OverLimit { limit, .. } if limit == MAX_IMPLIED_BYTES as u64));
    }
}
