//! A coordination service: a replicated tree of small values for locks, leader election,
//! membership and configuration.
//!
//! Applications want [`client`] and the value types in [`model`]. The other modules are the server,
//! and are behind the default `server` feature; `docs/architecture.md` tours them.

pub mod client;
mod lock;
pub mod model;
pub mod proto;

#[cfg(feature = "server")]
pub mod api;

#[cfg(feature = "server")]
pub mod bench;

#[cfg(feature = "server")]
pub mod cli;

#[cfg(feature = "server")]
pub mod config;

#[cfg(feature = "server")]
pub mod consensus;

#[cfg(all(feature = "server", debug_assertions))]
mod crash;

#[cfg(feature = "server")]
mod frame;

#[cfg(feature = "server")]
pub mod jute;

#[cfg(feature = "server")]
pub mod limits;

#[cfg(feature = "server")]
pub mod node;

#[cfg(feature = "server")]
pub mod peer;

#[cfg(feature = "server")]
pub mod replica;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "server")]
pub mod snapshot;

#[cfg(feature = "server")]
pub mod state;

#[cfg(feature = "server")]
pub mod storage;

#[cfg(feature = "server")]
pub mod takeover;

#[cfg(feature = "server")]
pub mod tls;

#[cfg(feature = "server")]
pub mod zab;
