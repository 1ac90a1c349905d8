//! Tests on real `zabra` processes. They are one binary, because linking each takes a while.

mod grpc;
pub mod harness;
mod serve;
