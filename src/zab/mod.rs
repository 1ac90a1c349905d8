//! ZAB.

mod batch;
mod disk;
mod membership;

pub use batch::{Batch, Body, Payloads};
pub use disk::{Base, DiskTask, Recovered, Ticket};
pub use membership::{DiskId, Membership, Seats};
