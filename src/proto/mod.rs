//! The client API on the wire, and its conversions to and from [`model`](crate::model).
//!
//! [`wire`] is generated from `proto/zabra/v1`. Each conversion is written once, here, and serves
//! both the server and the client.

pub mod census;
mod error;
mod reply;
mod status;
mod token;
mod tree;

pub use error::{error_from_status, status_with};
pub use reply::FromReply;
pub use token::SessionToken;
pub use tree::{
    acl_from_wire, acl_or_open_from_wire, acl_or_open_to_wire, acl_to_wire, lifetime_from_wire,
    lifetime_to_wire,
};

use crate::model::{Error, Path};

/// The messages, clients and servers of the package `zabra.v1`.
#[allow(clippy::large_enum_variant, reason = "boxing would cost an allocation for each call")]
pub mod wire {
    tonic::include_proto!("zabra.v1");
}

/// The package's encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/zabra.v1.descriptors"));

/// The metadata by which a pipeline's server states the largest message that it accepts.
pub const MAX_MESSAGE_BYTES_KEY: &str = "zabra-max-message-bytes";

/// What the paths of a lock's tickets start with.
pub fn ticket_prefix(lock: &Path) -> Result<Path, Error> {
    lock.join(Path::TICKET_PREFIX)
}

/// The session timeout of a client that asks for none.
pub const DEFAULT_SESSION_TIMEOUT_MS: u32 = 10_000;

/// Protobuf's enums are open, so a message may hold any number.
fn known<E: TryFrom<i32>>(what: &str, number: i32) -> Result<E, Error> {
    E::try_from(number).map_err(|_| unknown(what, number))
}

fn unknown(what: &str, number: i32) -> Error {
    Error::BadRequest(format!("{number} is not a known {what}"))
}
