//! Runs a replica on tokio, and gives front ends a handle to it.

mod connection;
mod handle;
mod metrics;

pub use connection::{Connection, Traffic};
pub use handle::{Election, Inspection, Node};
pub use metrics::{Latency, Metrics};
