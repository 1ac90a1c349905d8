//! Nothing applies twice: neither a write that a server sends again, nor one that a client does.

use zabra::{
    internal::state::{Command, Origin, Outcome, REQUEST_WINDOW, RetryKey, SESSION_WINDOW, State},
    model::{Error, Expect, Op, Password, ServerId},
};

use crate::world::*;

fn id(text: impl ToString) -> Option<RetryKey> {
    Some(RetryKey::RequestId(text.to_string()))
}

fn number(number: u64, answered: u64) -> Option<RetryKey> {
    Some(RetryKey::Sequence { number, answered })
}

fn enqueue() -> Command {
    Command::Op(sequential("/"))
}

/// A transaction whose result takes 2.4 MiB.
fn bulky() -> Command {
    Command::Multi(vec![Op::Check { path: path("/"), expect: Expect::Exists }; 20_000])
}

#[test]
fn only_the_next_number_from_an_origin_is_admitted() {
    let mut state = State::default();
    let from = |boot, number| Origin { server: ServerId(1), boot, number };
    assert_eq!([1, 0, 0, 2, 1].map(|number| state.admit(from(9, number))), [false, true, false, false, true]);
    assert_eq!((state.next_number(ServerId(1), 9), state.next_number(ServerId(2), 9)), (2, 0));
    for (boot, remembered) in [(1, 2), (2, 2), (3, 2), (4, 0)] {
        assert!(state.admit(from(boot, 0)));
        assert_eq!(state.next_number(ServerId(1), 9), remembered);
    }
}

#[test]
fn a_repeat_gets_the_first_result_even_from_elsewhere_and_after_a_restart() {
    for key in [id("r"), number(1, 0)] {
        let mut world = World::default();
        let session = world.open_session();
        let first = world.retry(key.clone(), enqueue());
        world.state = build(world.state.records()).unwrap();
        world.session = None;
        world.attach(Command::ResumeSession { id: session.id, password: PASSWORD, timeout_ms: 4000 });
        world.caller.ip = "10.0.0.2".parse().ok();

        let before = world.state.clone();
        assert_eq!(world.retry(key, enqueue()), first);
        assert_eq!((world.state, world.changes), (before, vec![]));
    }
}

#[test]
fn a_write_that_failed_does_not_succeed_when_repeated() {
    for key in [id("r"), number(1, 0)] {
        let mut world = World::default();
        world.open_session();
        let first = world.retry(key.clone(), Command::Op(create("/a/b"))).unwrap_err();
        world.op(create("/a")).unwrap();
        assert_eq!(world.retry(key, Command::Op(create("/a/b"))), Err(first));
    }
}

#[test]
fn a_write_from_a_connection_that_lost_its_session_can_be_made_on_the_new_one() {
    for key in [id("r"), number(1, 0)] {
        let mut world = World::default();
        let old = world.open_session();
        let new = world.attach(Command::ResumeSession { id: old.id, password: PASSWORD, timeout_ms: 4000 });
        world.session = Some(old);
        assert_eq!(world.retry(key.clone(), enqueue()), Err(Error::SessionMoved));
        world.session = Some(new);
        assert!(world.retry(key, enqueue()).is_ok());
    }
}

#[test]
fn a_request_id_serves_one_request_of_one_caller() {
    let mut world = World::default();
    world.retry(id("r"), enqueue()).unwrap();
    assert_eq!(world.retry(id("r"), Command::Op(create("/a"))), Err(Error::RequestIdReused));
    world.caller = user("bob");
    assert_eq!(world.retry(id("r"), enqueue()), Err(Error::RequestIdReused));
    world.caller = Default::default();
    world.open_session();
    assert_eq!(world.retry(id("r"), enqueue()), Err(Error::RequestIdReused));
    assert!(matches!(world.retry(id("r".repeat(257)), enqueue()), Err(Error::OverLimit { limit: 256, .. })));
}

#[test]
fn opening_and_closing_a_session_can_be_repeated() {
    let mut world = World::default();
    let open = |byte| Command::OpenSession { password: Password([byte; 16]), timeout_ms: 4000 };
    let first = world.retry(id("open"), open(1));
    assert_eq!(world.retry(id("open"), open(2)), first);

    let Ok(Outcome::Session { attachment, .. }) = first else { panic!() };
    world.session = Some(attachment);
    for _ in 0..2 {
        assert_eq!(world.retry(id("close"), Command::CloseSession), Ok(Outcome::SessionEnded(attachment.id)));
    }
    world.session = None;
    assert_eq!(world.retry(id("open"), open(3)), Err(Error::SessionExpired));
}

#[test]
fn request_ids_are_forgotten_oldest_first_by_count_and_by_size() {
    for (filler, fits) in [(Command::Sweep, REQUEST_WINDOW - 1), (bulky(), 26)] {
        let mut world = World::default();
        let first = world.retry(id("first"), enqueue());
        (0..fits).for_each(|index| _ = world.retry(id(index), filler.clone()).unwrap());
        assert_eq!(world.retry(id("first"), enqueue()), first);
        world.retry(id("one more"), filler).unwrap();
        assert_ne!(world.retry(id("first"), enqueue()), first);
    }
}

#[test]
fn a_number_whose_result_was_dropped_is_refused_and_not_applied_again() {
    let mut world = World::default();
    assert_eq!(world.retry(number(1, 0), enqueue()), Err(Error::NoSession));
    world.open_session();
    world.retry(number(1, 0), enqueue()).unwrap();
    world.retry(number(2, 1), enqueue()).unwrap();
    assert_eq!(world.retry(number(1, 0), enqueue()), Err(Error::RequestIdReused));

    for (filler, fits) in [(Command::Sweep, SESSION_WINDOW as u64 - 1), (bulky(), 6)] {
        world.open_session();
        let first = world.retry(number(1, 0), enqueue());
        (0..fits).for_each(|index| _ = world.retry(number(2 + index, 0), filler.clone()).unwrap());
        assert_eq!(world.retry(number(1, 0), enqueue()), first);
        world.retry(number(2 + fits, 0), filler).unwrap();
        assert_eq!(world.retry(number(1, 0), enqueue()), Err(Error::RequestIdReused));
    }
}

#[test]
fn a_number_that_never_reached_the_log_cannot_follow_a_later_one() {
    let mut world = World::default();
    world.open_session();
    let results = [1, 3].map(|made| world.retry(number(made, 0), enqueue()).unwrap());
    assert!(matches!(world.retry(number(2, 0), enqueue()), Err(Error::BadRequest(_))));
    assert_eq!([1, 3].map(|made| world.retry(number(made, 0), enqueue()).unwrap()), results);
    assert_eq!(world.stat("/").num_children, 3);
}
