//! A deterministic simulator around the real `Replica`, and the tests that use it.
//!
//! `world` stands in for the network, the disks and the clock, and checks the protocol's invariants
//! at every step. `chaos` lets a seed pick faults while `clients` check what they are told.
//! `scenarios` are stories in which the faults are picked by hand.

mod chaos;
mod clients;
mod operator;
mod scenarios;
mod world;

use std::{
    env,
    ops::Range,
    panic::{self, AssertUnwindSafe},
};

/// Runs the seeds in `SIM_SEEDS`, or else those in `default`, and tells how many there were.
fn for_each_seed(default: Range<u64>, mut run: impl FnMut(u64)) -> u64 {
    let seeds = env::var("SIM_SEEDS").map_or(default, |range| {
        let (start, end) = range.split_once("..").expect("SIM_SEEDS is START..END");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let fails = |&seed: &u64| panic::catch_unwind(AssertUnwindSafe(|| run(seed))).is_err();
    let failed: Vec<_> = seeds.clone().filter(fails).collect();
    if let Some(seed) = failed.first() {
        panic!("seeds {failed:?} failed; replay one with SIM_SEEDS={seed}..{} SIM_TRACE=1", seed + 1);
    }
    seeds.end - seeds.start
}
