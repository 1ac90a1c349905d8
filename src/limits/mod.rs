//! Every bound on what clients can make a server hold, and the permits that enforce them.

mod pool;

pub use pool::{Permit, Pool};

const MIB: usize = 1 << 20;

/// The most that `maxValueBytes` can be.
pub const VALUE_CEILING_BYTES: usize = 64 * MIB;

/// The largest write, encoded: the largest value, and room for its path, ACL and caller.
pub const fn max_write_bytes(max_value_bytes: usize) -> usize {
    max_value_bytes + 3 * MIB
}
