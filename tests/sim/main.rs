//! A deterministic simulator around the real `Replica`, and the tests that use it.
//!
//! `world` stands in for the network, the disks and the clock, and checks the protocol's invariants
//! at every step. `chaos` lets a seed pick faults while `clients` check what they are told.
//! `scenarios` are stories in which the faults are picked by hand.

mod chaos;
mod clients;
mod scenarios;
mod world;
