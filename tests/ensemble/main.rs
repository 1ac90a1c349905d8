//! Tests on real `zabra` processes. They are one binary, because linking each takes a while.

pub mod harness;
mod serve;
