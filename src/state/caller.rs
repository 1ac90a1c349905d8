//! Who is asking, and what ACLs let them do.

use std::{collections::BTreeSet, net::IpAddr, slice};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{
    MAX_ACL_ENTRIES,
    limits::{ImpliedBytes, check_limit},
};
use crate::model::{Acl, Grant, Identity, Limit, Path, Perms, Refusal};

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

impl Caller {
    /// The super user, at no address.
    pub const SUPER: Caller = Caller { ip: None, logins: Vec::new(), is_super: true };

    /// Whether `acl` grants this caller any of `perms`.
    pub fn may(&self, perms: Perms, acl: &Acl) -> bool {
        self.is_super
            || acl.grants().iter().any(|grant| grant.perms.intersects(perms) && self.is(&grant.identity))
    }

    /// Like [`Caller::may`], with an error that names the node whose ACL it is.
    pub(super) fn require(&self, perms: Perms, acl: &Acl, path: &str) -> Result<(), Refusal> {
        if self.may(perms, acl) { Ok(()) } else { Err(Refusal::NoAuth(Path::parse(path)?)) }
    }

    fn is(&self, identity: &Identity) -> bool {
        match identity {
            Identity::Anyone => true,
            Identity::Ip(text) => {
                self.ip.zip(network(text)).is_some_and(|(ip, network)| network.contains(&ip.to_canonical()))
            }
            Identity::Digest(_) | Identity::Sasl(_) | Identity::X509(_) => self.logins.contains(identity),
            Identity::Auth | Identity::Other { .. } => false,
        }
    }

    /// The ACL to store when this caller asks for `acl`: valid, with `auth` replaced by the caller's
    /// logins, and each entry once, in its first place.
    pub(super) fn resolve(&self, acl: &Acl, implied: &mut ImpliedBytes) -> Result<Acl, Refusal> {
        if acl.is_open() {
            return Ok(Acl::default());
        }
        let (mut grants, mut seen) = (Vec::new(), BTreeSet::new());
        for grant in acl.grants() {
            for identity in self.expand(&grant.identity)? {
                if grant.identity == Identity::Auth {
                    implied.add(ImpliedBytes::GRANT_BYTES + identity.parts().1.len())?;
                }
                if seen.insert((identity, grant.perms)) {
                    grants.push(Grant { identity: identity.clone(), perms: grant.perms });
                }
            }
            check_limit(Limit::AclEntries, grants.len(), MAX_ACL_ENTRIES)?;
        }
        if grants.is_empty() {
            return Err(Refusal::EmptyAcl);
        }
        Ok(Acl::new(grants))
    }

    /// The identities that an entry for `identity` stands for.
    fn expand<'a>(&'a self, identity: &'a Identity) -> Result<&'a [Identity], Refusal> {
        match identity {
            Identity::Auth if self.logins.is_empty() => Err(Refusal::AuthWithoutLogin),
            Identity::Auth => Ok(&self.logins),
            Identity::Digest(id) if id.trim_end_matches(':').split(':').count() != 2 => {
                Err(Refusal::BadDigestId)
            }
            Identity::Ip(id) if network(id).is_none() => Err(Refusal::BadIpId),
            Identity::Sasl(id) | Identity::X509(id) if id.is_empty() => Err(Refusal::EmptyId),
            Identity::Other { .. } => Err(Refusal::UnknownScheme),
            _ => Ok(slice::from_ref(identity)),
        }
    }

    /// `acl` as this caller may see it: password hashes are for those with admin permission.
    pub(super) fn view(&self, acl: &Acl) -> Acl {
        if self.may(Perms::ADMIN, acl) {
            return acl.clone();
        }
        Acl::new(acl.grants().iter().map(Grant::masked).collect())
    }
}

fn network(text: &str) -> Option<IpNet> {
    text.parse::<IpAddr>().map(IpNet::from).ok().or_else(|| text.parse().ok())
}
