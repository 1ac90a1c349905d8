//! Tests on real `zabra` processes. They are one binary, because linking each takes a while.

pub mod cli;
mod grpc;
pub mod harness;
mod ports;
