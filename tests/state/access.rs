//! ACLs.

use zabra::{
    internal::state::{Answer, Caller, Command, MAX_ACL_ENTRIES, Read},
    model::{Acl, Error, Expect, Identity, Op, Perms},
};

use crate::world::*;

const ALL: Perms = Perms::ALL;

fn acl_of(world: &World, at: &str) -> Acl {
    match world.read(Read::Acl(path(at))) {
        Ok(Answer::Acl(acl, _)) => acl,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_stranger_is_refused_before_learning_anything_else() {
    let mut world = World { caller: user("ann"), ..World::default() };
    world.op(guarded("/p", &[("auth:", ALL)])).unwrap();
    world.op(create("/p/child")).unwrap();

    world.caller = user("bob");
    let (at, denied) = (path("/p"), Error::NoAuth(path("/p")));
    for op in [
        create("/p/child"),
        with_parents("/p/x/y"),
        delete("/p/missing"),
        Op::Set { path: at.clone(), data: None, version: Some(9) },
        Op::SetAcl { path: at.clone(), acl: Acl::default(), version: Some(9) },
        Op::Check { path: at.clone(), expect: Expect::Absent },
    ] {
        assert_eq!(world.refused(op), denied);
    }
    assert_eq!(world.refusal(Command::RaiseSequence { path: at.clone(), next: 9 }), denied);
    for read in [Read::Data, Read::Stat, Read::Acl, Read::Subtree, Read::Quota] {
        assert_eq!(world.read(read(at.clone())).unwrap_err(), denied);
    }
    assert_eq!(world.data("/p/child"), bytes(""), "an ACL is not inherited");
    world.caller = Caller::SUPER;
    assert_eq!(world.data("/p"), bytes(""));
}

#[test]
fn a_delete_asks_only_the_parent() {
    let mut world = World::default();
    world.op(guarded("/locked", &[("world:anyone", Perms(0))])).unwrap();
    world.op(delete("/locked")).unwrap();
}

#[test]
fn a_recursive_delete_needs_permission_at_every_level_or_deletes_nothing() {
    for lacking in [Perms::DELETE, Perms::READ] {
        let mut world = World::with(&["/a", "/a/first"]);
        world.op(guarded("/a/kept", &[("world:anyone", Perms(ALL.0 ^ lacking.0))])).unwrap();
        world.op(create("/a/kept/leaf")).unwrap();
        assert_eq!(world.refused(delete_all("/a")), Error::NoAuth(path("/a/kept")));
    }
}

#[test]
fn parents_are_not_left_behind_when_their_own_acl_refuses_the_child() {
    let mut world = World::default();
    let read_only = acl(&[("world:anyone", Perms::READ)]);
    let op = create_with("/a/b", |create| (create.parents, create.acl) = (true, read_only));
    assert_eq!(world.refused(op), Error::NoAuth(path("/a")));
}

#[test]
fn an_invalid_acl_is_refused_before_the_parent_is_looked_for() {
    let mut world = World::default();
    assert!(matches!(world.refused(guarded("/x/y", &[])), Error::InvalidAcl(_)));
    for who in [
        "no:x",
        "world:me",
        "auth:",
        "digest:u",
        "digest:u:",
        "digest:u:h:h",
        "ip:host",
        "ip:1.2.3.4/33",
        "sasl:",
    ] {
        let op = guarded("/x/y", &[("world:anyone", ALL), (who, ALL)]);
        assert!(matches!(world.refused(op), Error::InvalidAcl(_)), "{who}");
    }
}

#[test]
fn an_acl_is_stored_with_auth_expanded_and_without_repeats() {
    let mut world = World { caller: user("ann"), ..World::default() };
    world.caller.logins.push(Identity::Sasl("bob".into()));
    world.caller.ip = "10.0.0.1".parse().ok();
    let anyone = ("world:anyone", Perms::READ);
    world.op(guarded("/a", &[anyone, ("auth:", ALL), anyone, ("sasl:bob", ALL)])).unwrap();
    assert_eq!(acl_of(&world, "/a"), acl(&[anyone, ("digest:ann:hash", ALL), ("sasl:bob", ALL)]));
}

#[test]
fn an_acl_has_a_limit_on_its_entries() {
    let mut world = World::default();
    let entries: Vec<_> = (0..=MAX_ACL_ENTRIES as u32).map(|bits| ("world:anyone", Perms(bits))).collect();
    assert!(matches!(world.refused(guarded("/a", &entries)), Error::OverLimit { limit: 1024, .. }));
    world.op(guarded("/a", &entries[1..])).unwrap();
}

#[test]
fn password_hashes_are_shown_only_with_admin_permission() {
    let mut world = World::default();
    let anyone = ("world:anyone", Perms::READ);
    world.op(guarded("/a", &[("digest:ann:hash", Perms::ADMIN), anyone])).unwrap();
    assert_eq!(acl_of(&world, "/a"), acl(&[("digest:ann:x", Perms::ADMIN), anyone]));
    world.caller = user("ann");
    assert_eq!(acl_of(&world, "/a"), acl(&[("digest:ann:hash", Perms::ADMIN), anyone]));
}

#[test]
fn an_ip_entry_matches_an_address_or_a_block() {
    for (entry, address, matches) in [
        ("ip:10.1.2.3", "10.1.2.3", true),
        ("ip:10.1.2.3", "10.1.2.4", false),
        ("ip:10.1.2.3/16", "10.1.200.7", true),
        ("ip:10.1.0.0/16", "10.2.0.0", false),
        ("ip:10.1.0.0/16", "::ffff:10.1.0.9", true),
        ("ip:fd00::/8", "fd12::1", true),
        ("ip:0.0.0.0/0", "fd12::1", false),
        ("ip:0.0.0.0/0", "no address", false),
    ] {
        let caller = Caller { ip: address.parse().ok(), ..Caller::default() };
        assert_eq!(caller.may(Perms::READ, &acl(&[(entry, ALL)])), matches, "{entry} {address}");
    }
}

#[test]
fn a_change_carries_the_acls_that_decide_who_hears_of_it() {
    let mut world = World::default();
    let (outer, inner) = ([("world:anyone", Perms(15))], [("world:anyone", Perms::WRITE)]);
    world.op(guarded("/a", &outer)).unwrap();
    // New data is no news about the parent.
    let (parent, none) = (acl(&outer), Acl::default());
    for (op, parent_acl) in
        [(guarded("/a/b", &inner), &parent), (set("/a/b", "x"), &none), (delete("/a/b"), &parent)]
    {
        world.op(op).unwrap();
        assert_eq!((&world.changes[0].parent_acl, &world.changes[0].acl), (parent_acl, &acl(&inner)));
    }
}
