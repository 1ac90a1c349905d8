//! The client API on the wire, and its conversions to and from [`model`](crate::model).
//!
//! [`wire`] is generated from `proto/zabra/v1`. Each conversion is written once, here, and serves
//! both the server and the client.

mod error;
pub mod item_limits;
mod reply;
mod status;
mod token;
mod tree;

pub use error::{REASONS, error_from_status, reason_of, root_cause, status_with};
pub use reply::FromReply;
use serde::{Serialize, Serializer};
pub use token::SessionToken;
pub use tree::{
    acl_from_wire, acl_or_open_from_wire, acl_or_open_to_wire, acl_to_wire, lifetime_from_wire,
    lifetime_to_wire,
};

use crate::model::{Error, EventKind, Health, Role, Scope, SessionId};

/// The messages, clients and servers of the package `zabra.v1`.
#[allow(clippy::large_enum_variant, reason = "boxing would cost an allocation for each call")]
pub mod wire {
    tonic::include_proto!("zabra.v1");
}

/// The package's encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/zabra.v1.descriptors"));

/// The metadata by which a pipeline's server states the largest message that it accepts.
pub const MAX_MESSAGE_BYTES_KEY: &str = "zabra-max-message-bytes";

/// The longest that a server leaves a `Watch` or a `Hold` without a message.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(2);

/// The metadata by which a client names itself to operators.
pub const CLIENT_NAME_KEY: &str = "zabra-client-name";

/// The session timeout of a client that asks for none.
pub const DEFAULT_SESSION_TIMEOUT_MS: u32 = 10_000;

/// Converts an enum to and from its number on the wire, whose variants have the same names.
macro_rules! same_variants {
    ($what:literal: $model:ident = $wire:ty { $($variant:ident),* }) => {
        impl From<$model> for i32 {
            fn from(value: $model) -> i32 {
                match value {
                    $($model::$variant => <$wire>::$variant.into(),)*
                }
            }
        }

        impl TryFrom<i32> for $model {
            type Error = Error;

            fn try_from(number: i32) -> Result<$model, Error> {
                match <$wire>::try_from(number) {
                    $(Ok(<$wire>::$variant) => Ok($model::$variant),)*
                    _ => Err(unknown($what, number)),
                }
            }
        }
    };
}

same_variants!("scope": Scope = wire::Scope { Node, Children, Subtree });
same_variants!("kind of event": EventKind = wire::event::Kind { Created, Changed, Deleted });
same_variants!("role": Role = wire::Role { Looking, Following, Leading, Observing });
same_variants!("state of health": Health = wire::Health { Up, Suspicious, Down });

/// Writes a session's id in hex, if a person may read it.
fn session_id<S: Serializer>(
    id: &(impl Into<Option<u64>> + Copy + Serialize),
    out: S,
) -> Result<S::Ok, S::Error> {
    match (*id).into().filter(|_| out.is_human_readable()) {
        Some(id) => out.collect_str(&SessionId(id)),
        None => id.serialize(out),
    }
}

/// Protobuf's enums are open, so a message may hold any number.
fn unknown(what: &str, number: i32) -> Error {
    Error::BadRequest(format!("{number} is not a known {what}"))
}
