//! The real storage code, with real sled, against a model of what it has acknowledged.
//!
//! The seeded tests run a few seeds each. `ZABRA_STORAGE_SEEDS=1000` runs more, and
//! `ZABRA_STORAGE_SEED=17` replays one.

#![cfg(feature = "server")]

mod damage;
mod fixture;
mod formats;
mod model;
mod scenarios;

// These stand in for the disk's syncs, which only a debug build allows.
mod placement;
mod power_loss;
mod scrub;
mod syncs;
