//! Fuzz targets: one for each parser that we wrote, and one for `State::apply`.
//!
//! `tests/fuzz/run` builds this file as a libFuzzer program, in which `FUZZ_TARGET` names the target.
//! Under `cargo test`, each target runs over its seeds and some seeded mutations of them.

#![cfg(feature = "server")]
#![cfg_attr(fuzzing, no_main)]

mod apply;
mod input;
mod jaas;
mod log;
mod snapshot;
mod zookeeper_files;
mod zookeeper_frames;

/// The other tests' generators, which make the seeds.
#[allow(dead_code)]
#[path = ".."]
mod shared {
    #[path = "ensemble/zookeeper/client.rs"]
    pub mod client;
    #[path = "state/takeover/files.rs"]
    pub mod files;
    #[path = "storage/fixture.rs"]
    pub mod fixture;
    #[path = "state/generate.rs"]
    pub mod generate;
    #[path = "state/world.rs"]
    pub mod world;

    /// `client` needs this to compile. No target opens a connection.
    pub mod harness {
        pub const DEADLINE: std::time::Duration = std::time::Duration::ZERO;
    }
}

use shared::{harness, world};

struct Target {
    name: &'static str,
    /// Inputs that are accepted, from which mutation starts.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a bug, and otherwise says whether all of the input was accepted.
    run: fn(&[u8]) -> bool,
}

static TARGETS: [Target; 6] = [
    Target { name: "zookeeper-frames", seeds: zookeeper_frames::seeds, run: zookeeper_frames::run },
    Target { name: "zookeeper-files", seeds: zookeeper_files::seeds, run: zookeeper_files::run },
    Target { name: "log", seeds: log::seeds, run: log::run },
    Target { name: "snapshot", seeds: snapshot::seeds, run: snapshot::run },
    Target { name: "jaas", seeds: jaas::seeds, run: jaas::run },
    Target { name: "apply", seeds: apply::seeds, run: apply::run },
];

#[cfg(fuzzing)]
mod guided {
    use std::{env, fs, path::PathBuf, sync::LazyLock};

    use super::{TARGETS, Target};

    static TARGET: LazyLock<&Target> = LazyLock::new(|| {
        let name = env::var("FUZZ_TARGET").unwrap_or_default();
        let found = TARGETS.iter().find(|target| target.name == name);
        found.unwrap_or_else(|| panic!("{name:?} is not one of {:?}", TARGETS.each_ref().map(|it| it.name)))
    });

    /// Adds the seeds to the corpus in `FUZZ_SEED_DIR`, if that is set.
    fn sow() {
        let Some(corpus) = env::var_os("FUZZ_SEED_DIR").map(PathBuf::from) else { return };
        let seeds = (TARGET.seeds)();
        fs::create_dir_all(&corpus).unwrap();
        for (index, seed) in seeds.iter().enumerate() {
            fs::write(corpus.join(format!("seed-{index}")), seed).unwrap();
        }
    }

    libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| { (TARGET.run)(input); });
}

#[test]
fn every_target_accepts_its_seeds_and_survives_their_mutations() {
    const MUTANTS: usize = 300;
    for Target { name, seeds, run } in &TARGETS {
        let (seeds, mut rng) = (seeds(), fastrand::Rng::with_seed(1));
        for (index, seed) in seeds.iter().enumerate() {
            assert!(run(seed), "{name} refuses seed {index}");
        }
        let mutate = |seed: &Vec<u8>| {
            let (mut mutant, at) = (seed.clone(), rng.usize(..seed.len()));
            match rng.u8(..4) {
                0 => _ = mutant.remove(at),
                1 => mutant.insert(at, rng.u8(..)),
                _ => mutant[at] ^= 1 << rng.u8(..8),
            }
            mutant
        };
        let accepted = seeds.iter().cycle().take(MUTANTS).map(mutate).filter(|mutant| run(mutant)).count();
        // A target whose mutants all stop at a checksum tests nothing behind it.
        assert!((MUTANTS / 20..MUTANTS).contains(&accepted), "{name} accepts {accepted} mutants");
    }
}
