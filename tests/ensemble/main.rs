//! Tests on real `zabra` processes. They are one binary, because linking each takes a while.

mod bench;
pub mod cli;
mod data;
mod grpc;
pub mod harness;
mod operations;
mod ports;
mod takeover;
pub mod zookeeper;
