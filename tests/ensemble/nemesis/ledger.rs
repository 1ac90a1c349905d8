//! Checks that what the clients see of some registers is linearizable.
//!
//! Every write has a value of its own, and the server says which version it made. So the order of
//! writes is known and needs no search. A history is then linearizable exactly if each version has
//! one value, each value was written and has one version, and no operation comes out before one
//! that had finished when it began.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

pub const REGISTERS: usize = 3;

#[derive(Default)]
pub struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    registers: [Register; REGISTERS],
    tally: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
struct Register {
    /// The highest version that any finished operation has shown.
    floor: i32,
    /// Every value that a client has begun to write, with its version once that is known.
    versions: HashMap<String, Option<i32>>,
    values: HashMap<i32, String>,
}

/// An operation that has begun.
pub struct Begun {
    register: usize,
    least_version: i32,
}

impl Ledger {
    pub fn begin_write(&self, register: usize, value: &str) -> Begun {
        let state = &mut self.0.lock().unwrap().registers[register];
        state.versions.insert(value.into(), None);
        Begun { register, least_version: state.floor + 1 }
    }

    pub fn begin_read(&self, register: usize) -> Begun {
        Begun { register, least_version: self.0.lock().unwrap().registers[register].floor }
    }

    /// A local read or an event, which may be old news, but must be true.
    pub fn begin_glance(&self, register: usize) -> Begun {
        Begun { register, least_version: 0 }
    }

    /// An operation whose outcome is unknown is never finished, and may take effect at any time.
    pub fn finish(&self, begun: Begun, value: &str, version: i32) -> Result<(), String> {
        let state = &mut self.0.lock().unwrap().registers[begun.register];
        if version < begun.least_version {
            return Err(format!("version {version} came out, though {} was due", begun.least_version));
        }
        if version > 0 {
            let known = state.versions.get_mut(value).ok_or(format!("nobody wrote {value:?}"))?;
            if *known.get_or_insert(version) != version {
                return Err(format!("{value:?} was applied twice"));
            }
            if state.values.entry(version).or_insert_with(|| value.into()) != value {
                return Err(format!("version {version} has two values"));
            }
        }
        state.floor = state.floor.max(version);
        Ok(())
    }

    pub fn floors(&self) -> [i32; REGISTERS] {
        self.0.lock().unwrap().registers.each_ref().map(|register| register.floor)
    }

    pub fn count(&self, what: &'static str) {
        *self.0.lock().unwrap().tally.entry(what).or_default() += 1;
    }

    pub fn tally(&self) -> BTreeMap<&'static str, u64> {
        self.0.lock().unwrap().tally.clone()
    }
}

#[test]
fn the_ledger_refuses_histories_that_are_known_to_be_bad() {
    let ledger = Ledger::default();
    let (first, second) = (ledger.begin_write(0, "a"), ledger.begin_write(0, "b"));
    let concurrent_read = ledger.begin_read(0);
    ledger.finish(second, "b", 2).unwrap();
    ledger.finish(first, "a", 1).unwrap();
    ledger.finish(concurrent_read, "", 0).unwrap();

    let verdict = |begun, value, version| ledger.finish(begun, value, version).unwrap_err();
    assert_eq!(verdict(ledger.begin_read(0), "a", 1), "version 1 came out, though 2 was due");
    assert_eq!(verdict(ledger.begin_write(0, "c"), "c", 2), "version 2 came out, though 3 was due");
    assert_eq!(verdict(ledger.begin_read(0), "a", 3), "\"a\" was applied twice");
    assert_eq!(verdict(ledger.begin_glance(0), "c", 1), "version 1 has two values");
    assert_eq!(verdict(ledger.begin_read(0), "z", 3), "nobody wrote \"z\"");
}
