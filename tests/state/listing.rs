//! Listing children and subtrees, and finding the head of a queue.

use zabra::{
    internal::state::{Answer, Read, Subtree},
    model::{Error, Lifetime, Perms, Scope},
};

use crate::world::*;

fn subtree(world: &World, at: &str) -> Subtree {
    match world.read(Read::Subtree(path(at))) {
        Ok(Answer::Subtree(subtree)) => subtree,
        other => panic!("{other:?}"),
    }
}

fn walk(subtree: &Subtree, scope: Scope, after: Option<&str>) -> Vec<String> {
    subtree.walk(scope, after.map(path).as_ref()).map(|entry| entry.path.to_string()).collect()
}

/// In the order of a walk, which is not that of the paths as text.
const NODES: [&str; 6] = ["/t", "/t/a", "/t/a/x", "/t/a/x/y", "/t/a-b", "/t/c"];

#[test]
fn a_view_does_not_change_when_the_tree_does() {
    let mut world = World::with(&NODES);
    let view = subtree(&world, "/t");
    world.op(delete_all("/t")).unwrap();
    assert_eq!(view.descendants(), 5);
    assert_eq!(view.children(None).collect::<Vec<_>>(), ["a", "a-b", "c"]);
    assert_eq!(view.children(Some("a")).collect::<Vec<_>>(), ["a-b", "c"]);
    assert_eq!(walk(&view, Scope::Subtree, None), NODES);
    assert_eq!(walk(&view, Scope::Children, None), ["/t", "/t/a", "/t/a-b", "/t/c"]);
    assert_eq!(walk(&view, Scope::Node, None), ["/t"]);
}

#[test]
fn a_walk_resumes_after_any_path_whether_or_not_it_exists() {
    let view = subtree(&World::with(&NODES), "/t");
    for (index, after) in NODES.into_iter().enumerate() {
        assert_eq!(walk(&view, Scope::Subtree, Some(after)), NODES[index + 1..]);
    }
    for (after, skipped) in
        [("/", 0), ("/s", 0), ("/t/a/gone/deep", 2), ("/t/a/z", 4), ("/t/b", 5), ("/u", 6)]
    {
        assert_eq!(walk(&view, Scope::Subtree, Some(after)), NODES[skipped..], "{after}");
    }
    assert_eq!(walk(&view, Scope::Children, Some("/t/a/gone")), ["/t/a-b", "/t/c"]);
    assert!(walk(&view, Scope::Node, Some("/t")).is_empty());
}

#[test]
fn a_walk_shows_nothing_that_a_read_would_not() {
    let mut world = World::with(&["/t"]);
    world.op(guarded("/t/secret", &[("world:anyone", Perms::CREATE)])).unwrap();
    world.op(create("/t/secret/open")).unwrap();
    world.op(guarded("/t/shown", &[("world:anyone", Perms::READ), ("digest:ann:hash", Perms::ALL)])).unwrap();
    let view = subtree(&world, "/t");

    let mut entries = view.walk(Scope::Subtree, None);
    let shown = entries.nth(1).unwrap();
    assert_eq!((shown.path.as_str(), entries.next(), entries.hidden()), ("/t/shown", None, 1));
    assert_eq!(shown.acl, acl(&[("world:anyone", Perms::READ), ("digest:ann:x", Perms::ALL)]));
    for after in ["/t/secret", "/t/secret/a"] {
        assert_eq!(walk(&view, Scope::Subtree, Some(after)), ["/t/shown"]);
    }
}

#[test]
fn each_of_several_reads_fails_alone() {
    let reads = Read::Multi(vec![Read::Stat(path("/x")), Read::Stat(path("/"))]);
    let Ok(Answer::Multi(answers)) = World::default().read(reads) else { panic!() };
    assert!(matches!(answers[..], [Err(Error::NoNode(_)), Ok(Answer::Stat(_))]));
}

#[test]
fn a_lock_is_held_by_the_lowest_ticket_of_any_recipe() {
    let mut world = World::with(&["/a", "/q", "/z"]);
    world.open_session();
    for prefix in ["/a/lock-", "/z/lock-", "/q/job-", "/q/write-", "/q/n_", "/q/x-1-"] {
        world.made(sequential(prefix));
    }
    let mut take = |prefix| {
        world.made(create_with(&format!("/q/{prefix}0000000000"), |create| {
            (create.lifetime, create.sequential) = (Lifetime::Ephemeral, true);
        }))
    };
    let _bystanders = ["", "worker-", "block-", "thread-", "run_", "x-ray-"].map(&mut take);
    let prefixes = [
        "x-72057594037927937-",
        "x--42-",
        "x-01000a3bc0de0000-",
        "write-",
        "ab12-read-",
        "n_",
        "lock-",
        "f0__lock__",
        "e1__rlock__",
        "_c_9-a-lock-",
        "_c_8-b-latch-",
        "_c_7-c-__READ__",
        "_c_6-d-__WRIT__",
    ];
    let mut tickets = prefixes.map(take).to_vec();
    tickets.extend(["/q/0a__lock__", "/q/lock-"].map(|prefix| world.made(sequential(prefix))));

    let ours = path(tickets.last().unwrap());
    for ticket in &tickets {
        world.op(set(ticket, "changed")).unwrap();
        assert_eq!(world.state.first_ticket(&ours), Some((path(ticket), world.stat(ticket))));
        let restored = build(world.state.records()).unwrap();
        assert_eq!(restored.first_ticket(&ours), world.state.first_ticket(&ours));
        world.op(delete(ticket)).unwrap();
    }
    assert_eq!(world.state.first_ticket(&ours), None);
}

#[test]
fn the_first_ticket_is_the_lowest_with_the_same_prefix() {
    let mut world =
        World::with(&["/q", "/q/a0000000000", "/q/t", "/q/t0", "/q/t00000000000", "/q/t000000000x"]);
    let [first, second] = [(); 2].map(|()| world.made(sequential("/q/t")));
    let head = |world: &World| world.state.first_ticket(&path(&second));
    assert_eq!(head(&world), Some((path(&first), world.stat(&first))));
    world.op(delete(&second)).unwrap();
    assert_eq!(head(&world), Some((path(&first), world.stat(&first))));
    world.op(delete(&first)).unwrap();
    assert_eq!(head(&world), None);
    assert_eq!(world.state.first_ticket(&path("/q/t")), None);
}
