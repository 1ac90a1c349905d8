//! No message is replicated state, and the messages that 0.1.0 stored are read as codes.
//!
//! `refusals.txt` has a line for each of [`refusals`]: the bytes that 0.1.0 stored for it, the bytes stored
//! now, and the digest of a state that remembers it. Every expectation here comes from that file and none
//! from a message. So rewording a message changes no line, and fails these tests if it changes a stored
//! byte, a digest, a fingerprint or an eviction.

use zabra::{
    internal::state::{Command, Outcome, Record, RetryKey, SESSION_WINDOW_BYTES, State},
    model::{Error, Failure, Limit, Op, OpResult, PathFault, Refusal, ServerId, SessionId, Stat, Zxid},
};

use crate::world::*;

fn refusals() -> Vec<Refusal> {
    use Refusal::*;
    let mut all = vec![BadVersion { path: path("/p"), expected: -2, actual: 300 }, NoSession, SessionExpired];
    all.extend(
        [NoNode, NoParent, NodeExists, NotEmpty, EphemeralParent, NoAuth, QuotaExceeded]
            .map(|it| it(path("/p"))),
    );
    // These values look like parts of the messages around them.
    let (at, quoted) = (path("/a 7 \"b\" is reserved, address U+41"), r#""/\"x\" U+1 \u{1b}""#);
    all.extend([ConfigIsReadOnly, SystemNode, NotNumbered, NoQuotaAllowed].map(|it| it(at.clone())));
    use PathFault::*;
    let faults = [TooLong, TooDeep, Relative, EmptySegment, DotSegment, Forbidden(0x1b)];
    all.extend(faults.map(|fault| BadPath { quoted: quoted.into(), fault }));
    use Limit::*;
    let limits = [Steps, AclEntries, ImpliedBytes, Ephemerals, Sequence, ParentSequence, Members];
    all.extend(limits.map(|what| OverLimit(what, 1000)));
    all.extend([TtlOutOfRange { max_ms: (1 << 40) - 1 }, TtlWithoutLifetime, UnknownLifetime(-9)]);
    all.extend([UnknownCreateMode, EmptyStep, EnvelopeOnStep, SessionIdTaken(SessionId(0x1f))]);
    all.extend([EmptyAcl, AuthWithoutLogin, BadDigestId, BadIpId, EmptyId, UnknownScheme]);
    all.extend([SaslIsOff, X509IsOff, NoParticipant, SharedPeerAddress("[::1]:2888".into())]);
    all.extend([NotAMember(ServerId(9)), NoPeerPort(ServerId(9))]);
    all
}

struct Pinned {
    refusal: Refusal,
    old: Vec<u8>,
    new: Vec<u8>,
    digest: u64,
}

fn pinned() -> Vec<Pinned> {
    let lines: Vec<_> = include_str!("refusals.txt").lines().collect();
    assert_eq!(lines.len(), refusals().len());
    let parse = |(refusal, line): (Refusal, &str)| {
        let [old, new, digest] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let (old, new) = (hex::decode(old).unwrap(), hex::decode(new).unwrap());
        Pinned { refusal, old, new, digest: digest.parse().unwrap() }
    };
    refusals().into_iter().zip(lines).map(parse).collect()
}

fn encoded(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap()
}

fn request_id() -> Option<RetryKey> {
    Some(RetryKey::RequestId("r".into()))
}

/// A refusal as a lone write and as a transaction's only step. Each comes with what 0.1.0 put before
/// the refusal's own bytes, in the command and in the remembered result.
fn writes(refusal: &Refusal) -> [(Command, &'static [u8], &'static [u8]); 2] {
    let op = Op::Refuse(refusal.clone());
    [(Command::Op(op.clone()), &[0, 6], &[1]), (Command::Multi(vec![op]), &[1, 1, 6], &[1, 21, 0])]
}

fn remembering(command: Command) -> State {
    let mut world = World::default();
    world.retry(request_id(), command).unwrap_err();
    world.state
}

#[test]
fn no_stored_byte_or_digest_depends_on_a_message() {
    for Pinned { refusal, new, digest, .. } in pinned() {
        let state = remembering(Command::Multi(vec![Op::Refuse(refusal.clone())]));
        assert_eq!(
            (encoded(&Op::Refuse(refusal.clone())), state.digest()),
            (new.clone(), digest),
            "{refusal:?}"
        );

        let stored = [new, state.records().flat_map(|record| encoded(&record)).collect()].concat();
        let (stored, values) = (String::from_utf8_lossy(&stored), format!("{refusal:?}"));
        for word in Error::from(refusal).to_string().split(|c: char| !c.is_alphabetic()) {
            let is_prose = word.len() > 3 && !values.contains(word) && !"/zookeeper/quota".contains(word);
            assert!(!(is_prose && stored.contains(word)), "{word:?} is stored for {values}");
        }
    }
}

#[test]
fn an_old_snapshot_and_a_replay_of_the_old_log_give_one_state_which_answers_a_retry() {
    for Pinned { refusal, old, .. } in pinned() {
        for (command, before_op, before_result) in writes(&refusal) {
            let logged = [before_op, &old].concat();
            assert_eq!(postcard::from_bytes(&logged), Ok(command.clone()));
            let result: Result<Outcome, Failure> =
                postcard::from_bytes(&[before_result, &old].concat()).unwrap();
            let first = Error::from(result.clone().unwrap_err());
            assert_eq!(World::default().run(command.clone()), Err(first.clone()));
            // Of the errors with no text, 0.1.0 logged only `NoNode`, and never with a request id.
            if !has_text(&old) {
                continue;
            }

            // 0.1.0 hashed the caller, the session and the logged command.
            let fingerprint = xxhash_rust::xxh3::xxh3_64(&[&[0; 4], &logged[..]].concat());
            let record = Record::RequestResult { id: "r".into(), fingerprint, result };
            let state = build(State::default().records().chain([record])).unwrap();
            let replayed = remembering(command.clone());
            assert_eq!((state.digest(), &state), (replayed.digest(), &replayed), "{refusal:?}");
            assert_eq!(World { state, ..World::default() }.retry(request_id(), command), Err(first));
        }
    }
}

fn has_text(old: &[u8]) -> bool {
    [0, 1, 10, 13, 22, 27].contains(&old[0])
}

#[test]
fn a_refusal_is_evicted_at_the_same_byte_as_in_the_first_release() {
    const RESULT_BYTES: usize = 128;
    const FREE_BYTES: usize = 1000;
    let (id, number) = (SessionId(1), |number| Some(RetryKey::Sequence { number, answered: 0 }));
    let created = |bytes: usize| {
        let path = path(&format!("/{}", "n".repeat(bytes - RESULT_BYTES - 1)));
        OpResult::Created { path, stat: Stat::default() }
    };
    let mut filler = vec![created(1 << 15); (SESSION_WINDOW_BYTES >> 15) - 1];
    filler.push(created((1 << 15) - RESULT_BYTES - FREE_BYTES));
    let records = [
        Record::Session { id, password: PASSWORD, timeout_ms: 1, generation: Zxid(1), forgotten: 0 },
        Record::SessionResult { session: id, number: 1, result: Ok(Outcome::Multi(filler)) },
    ];
    let nearly_full = build(State::default().records().chain(records)).unwrap();

    for Pinned { refusal, old, .. } in pinned() {
        for (command, _, before_result) in writes(&refusal) {
            for excess in [0, 1] {
                let mut world = World { state: nearly_full.clone(), ..World::default() };
                world.attach(Command::ResumeSession { id, password: PASSWORD, timeout_ms: 1 });
                world.retry(number(2), command.clone()).unwrap_err();
                let room = FREE_BYTES - (RESULT_BYTES + before_result.len() + old.len()) - RESULT_BYTES;
                let last = create(&format!("/{}", "n".repeat(room + excess - 1)));
                world.retry(number(3), Command::Op(last)).unwrap();
                assert_eq!(world.retry(number(1), Command::Sweep).is_err(), excess == 1, "{refusal:?}");
            }
        }
    }
}

#[test]
fn nested_steps_and_unknown_text_do_not_decode() {
    let decode = |bytes: &[u8]| postcard::from_bytes::<Failure>(bytes).ok();
    let nested = |depth| decode(&[[21, 1].repeat(depth), vec![14]].concat());
    let step = Failure { step: Some(1), refusal: Refusal::NoSession };
    assert_eq!([1_000_000, 2, 1].map(nested), [None, None, Some(step)]);
    assert_eq!(decode(b"\x01\x03a b"), None);
}
