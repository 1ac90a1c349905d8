//! The roster, and `/zookeeper/config`.

use zabra::{
    internal::state::{CONFIG_NODE, Caller, Command, Outcome, RosterChange},
    model::{Error, Roster, ServerId, Zxid},
};

use crate::world::*;

fn roster(members: &[(u64, &str)]) -> Roster {
    members.iter().map(|(id, line)| (ServerId(*id), line.parse().unwrap())).collect()
}

fn founded(members: &[(u64, &str)]) -> World {
    let mut world = World { zxid: Zxid(0x1_0000_0000), ..World::default() };
    world.state.adopt_roster(world.zxid, 0, roster(members), &mut world.changes);
    world
}

#[test]
fn the_config_node_shows_the_roster_as_zookeeper_would() {
    let mut world = founded(&[(1, "a:2888:3888"), (2, "b:2888:3888:observer;2181")]);
    let text =
        "server.1=a:2888:3888:participant\nserver.2=b:2888:3888:observer;0.0.0.0:2181\nversion=100000000";
    assert_eq!(world.data(CONFIG_NODE), bytes(text));
    assert_eq!(world.events(), ["Changed /zookeeper/config"]);
    assert_eq!(founded(&[(1, "localhost:0")]).data(CONFIG_NODE), bytes(""));

    assert_eq!(world.refused(set(CONFIG_NODE, "")), Error::NoAuth(path(CONFIG_NODE)));
    world.caller = Caller::SUPER;
    assert!(matches!(world.refused(set(CONFIG_NODE, "")), Error::BadRequest(_)));
}

#[test]
fn a_change_needs_permission_and_the_current_version() {
    let mut world = founded(&[(1, "a:1"), (2, "b:1")]);
    let swap = |version| {
        let (joining, leaving) = (roster(&[(3, "b:1")]), vec![ServerId(2)]);
        Command::Reconfigure(RosterChange { joining, leaving, replace: false, version: Some(Zxid(version)) })
    };
    assert_eq!(world.refusal(swap(0x1_0000_0000)), Error::NoAuth(path(CONFIG_NODE)));
    world.caller = Caller::SUPER;
    assert!(matches!(world.refusal(swap(0x2_0000_0000)), Error::BadVersion { .. }));

    let outcome = world.run(swap(0x1_0000_0000));
    assert_eq!(
        outcome,
        Ok(Outcome::Reconfigured { data: world.data(CONFIG_NODE), stat: world.stat(CONFIG_NODE) })
    );
    assert_eq!(world.state.roster(), &roster(&[(1, "a:1"), (3, "b:1")]));
    assert_eq!(world.state.roster_version(), world.zxid);
}

#[test]
fn a_roster_that_could_not_run_is_refused() {
    let current = roster(&[(1, "a:1")]);
    let change = |joining, leaving: &[u64], replace| {
        let leaving = leaving.iter().copied().map(ServerId).collect();
        RosterChange { joining: roster(joining), leaving, replace, version: None }
    };
    for (change, reason) in [
        (change(&[], &[9], false), "not a member"),
        (change(&[], &[1], false), "no participant"),
        (change(&[(2, "b:1:observer")], &[], true), "no participant"),
        (change(&[(2, "A:1")], &[], false), "peer address"),
        (change(&[(2, "b:0")], &[], false), "no peer port"),
    ] {
        let message = Error::from(change.applied_to(&current).unwrap_err()).to_string();
        assert!(message.contains(reason), "{message}");
    }
    assert_eq!(change(&[(2, "b:1")], &[], true).applied_to(&current), Ok(roster(&[(2, "b:1")])));
}
