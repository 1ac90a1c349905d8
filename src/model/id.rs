//! Identifiers.

use std::{fmt, num::ParseIntError, str::FromStr};

use serde::{Deserialize, Serialize};

/// One leader's term of office. No two leaders ever share an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl Epoch {
    /// The epoch after this one.
    pub fn next(self) -> Epoch {
        Epoch(self.0.checked_add(1).expect("the epochs have run out"))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A write's place in history: `epoch << 32 | counter`. Printed in hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Zxid(pub u64);

impl Zxid {
    /// The place before any write.
    pub const ZERO: Zxid = Zxid(0);
    pub const MAX: Zxid = Zxid(u64::MAX);

    pub const fn new(epoch: Epoch, counter: u32) -> Zxid {
        Zxid((epoch.0 as u64) << 32 | counter as u64)
    }

    pub const fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32)
    }

    pub const fn counter(self) -> u32 {
        self.0 as u32
    }

    /// The zxid `count` later in the same epoch, unless the counter would run out.
    pub fn checked_add(self, count: u32) -> Option<Zxid> {
        Some(Zxid::new(self.epoch(), self.counter().checked_add(count)?))
    }

    /// How many records follow `earlier`, through this one. Across epochs it is a lower bound.
    pub fn records_since(self, earlier: Zxid) -> u64 {
        if earlier.epoch() < self.epoch() {
            u64::from(self.counter()) + 1
        } else {
            self.0.saturating_sub(earlier.0)
        }
    }
}

/// A member of an ensemble: the `N` of `server.N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId(pub u64);

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for ServerId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(ServerId)
    }
}

/// A client session. Printed in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// The cluster id, which tells one ensemble's history from another's. Printed in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterId(pub u64);

/// Prints an id as `0x…`, and parses that or decimal.
macro_rules! hex_id {
    ($($id:ident),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{:#x}", self.0))
            }
        }

        impl fmt::Debug for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $id {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.strip_prefix("0x") {
                    Some(digits) => u64::from_str_radix(digits, 16).map($id),
                    None => text.parse().map($id),
                }
            }
        }
    )*};
}

hex_id!(Zxid, SessionId, ClusterId);

/// The secret that proves a session is the caller's. It compares in constant time and never prints.
#[derive(Clone, Copy, Eq, Serialize, Deserialize)]
pub struct Password(pub [u8; 16]);

impl PartialEq for Password {
    fn eq(&self, other: &Password) -> bool {
        subtle::ConstantTimeEq::ct_eq(&self.0[..], &other.0[..]).into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zxid_is_its_epoch_above_its_counter() {
        let zxid = Zxid::new(Epoch(3), 0x1f);
        assert_eq!(zxid.to_string(), "0x30000001f");
        assert_eq!("0x30000001f".parse(), Ok(zxid));
        assert_eq!("12884901919".parse(), Ok(zxid));
        assert_eq!((zxid.epoch(), zxid.counter()), (Epoch(3), 0x1f));
    }

    #[test]
    fn the_counter_never_carries_into_the_epoch() {
        let last = Zxid::new(Epoch(1), u32::MAX);
        assert_eq!(Zxid::new(Epoch(1), u32::MAX - 1).checked_add(1), Some(last));
        assert_eq!(last.checked_add(1), None);
    }
}
