//! `State::apply`. Each piece is a time and a write, and they take the zxids from 1.

use zabra::{
    internal::{
        snapshot::Image,
        state::{State, Txn},
    },
    model::Zxid,
};

use crate::{
    input::{encoded, join, pieces},
    shared::generate::Generator,
    snapshot::assert_round_trip,
};

pub fn seeds() -> Vec<Vec<u8>> {
    let history = |seed| {
        let mut generator = Generator::wild(seed);
        join((1..=4 + seed / 2).map(|zxid| encoded(generator.txn(Zxid(zxid)))))
    };
    (0..60).map(history).collect()
}

pub fn run(input: &[u8]) -> bool {
    let (mut state, mut accepted) = (State::default(), true);
    for (zxid, piece) in (1..).map(Zxid).zip(pieces(input)) {
        match postcard::from_bytes(piece) {
            Ok((time_ms, txn)) => step(&mut state, zxid, time_ms, txn),
            Err(_) => accepted = false,
        }
    }
    // This computes the digest afresh, so no change can have hidden from the running one.
    assert_round_trip(&Image { state, ..Image::default() });
    accepted
}

/// Applies a write, whether or not its origin is admitted, so that both get exercised.
fn step(state: &mut State, zxid: Zxid, time_ms: i64, txn: Txn) {
    if let Some(origin) = txn.origin {
        state.admit(origin);
    }
    let (before, mut changes) = ((state.digest_without_retries(), state.summary()), Vec::new());
    if let Err(error) = state.apply(zxid, time_ms, txn, &mut changes) {
        assert_eq!(
            ((state.digest_without_retries(), state.summary()), changes),
            (before, vec![]),
            "after {error}"
        );
    }
}
