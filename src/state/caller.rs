//! Who is asking.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::Identity;

/// What a server has established about a client. It travels with each write, so that every
/// replica checks ACLs against the same facts. It holds no password.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub ip: Option<IpAddr>,
    /// Digest, SASL and certificate identities, each once.
    pub logins: Vec<Identity>,
    /// Passes every ACL.
    pub is_super: bool,
}
