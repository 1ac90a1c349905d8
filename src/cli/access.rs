//! ACLs, quotas and digests.

use std::{
    io::{self, Write},
    str::FromStr,
};

use serde_json::json;

use super::{
    Failure, Remote, Result,
    output::{self, stat_json},
};
use crate::{
    api::login,
    model::{Acl, Grant, Identity, Path, Perms, Quota},
};

/// In the order in which ZooKeeper's shell prints them.
const LETTERS: [(char, Perms); 5] = [
    ('c', Perms::CREATE),
    ('d', Perms::DELETE),
    ('r', Perms::READ),
    ('w', Perms::WRITE),
    ('a', Perms::ADMIN),
];

#[derive(clap::Subcommand)]
pub(super) enum AclCommand {
    /// Print a node's grants
    Get { path: Path },
    /// Replace a node's grants
    #[command(after_help = "Example: zabra --login ann:secret acl set /app auth::cdrwa world:anyone:r")]
    Set {
        path: Path,
        /// SCHEME:ID:PERMS, where PERMS has any of c (create children), d (delete children), r (read),
        /// w (write) and a (set the ACL)
        #[arg(required = true, value_name = "GRANT")]
        grants: Vec<Grants>,
        /// Fail unless this is the node's aclVersion
        #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
        version: Option<i32>,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum QuotaCommand {
    /// Print what a subtree holds, and its limits
    Get { path: Path },
    /// Replace a subtree's limits
    #[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
    Set {
        path: Path,
        /// The most nodes, the top one included
        #[arg(short, long, group = "limits", value_name = "N")]
        nodes: Option<u64>,
        /// The most bytes of data
        #[arg(short, long, group = "limits", value_name = "N")]
        bytes: Option<u64>,
    },
    /// Lift a subtree's limits
    Delete { path: Path },
}

/// One grant, or several with commas between, as ZooKeeper's shell takes them.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Grants(Vec<Grant>);

impl AclCommand {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let (client, mut out) = (remote.client().await?, remote.out());
        match self {
            AclCommand::Get { path } => {
                let (acl, stat) = client.get_acl(path).await?;
                let grants: Vec<_> = acl.grants().iter().map(grant_text).collect();
                out.show(|| json!({ "acl": grants, "stat": stat_json(&stat) }), &grants)
            }
            AclCommand::Set { path, grants, version } => {
                let stat = client.set_acl(path, &acl(&grants), version).await?;
                out.quietly(|| json!({ "stat": stat_json(&stat) }))
            }
        }
    }
}

impl QuotaCommand {
    pub async fn run(self, remote: &mut Remote) -> Result {
        let (client, mut out) = (remote.client().await?, remote.out());
        let (path, quota) = match self {
            QuotaCommand::Set { path, nodes, bytes } => (path, Quota { nodes, bytes }),
            QuotaCommand::Delete { path } => (path, Quota::default()),
            QuotaCommand::Get { path } => {
                let usage = client.get_quota(path).await?;
                let (nodes, bytes, quota) = (usage.nodes, usage.bytes, usage.quota);
                let line = |name, used, limit: Option<u64>| match limit {
                    Some(limit) => format!("{name} = {used} of {limit}"),
                    None => format!("{name} = {used}, with no limit"),
                };
                let json = || json!({ "nodes": nodes, "bytes": bytes, "quota": quota });
                return out
                    .show(json, [line("nodes", nodes, quota.nodes), line("bytes", bytes, quota.bytes)]);
            }
        };
        client.set_quota(path, quota).await?;
        out.quietly(|| json!({ "quota": quota }))
    }
}

pub(super) fn digest(mut login: String) -> Result {
    if !login.contains(':') {
        output::hint(format_args!("The password for {login}, which will show:"));
        let password = io::stdin().lines().next().transpose()?.filter(|line| !line.is_empty());
        let password = password.ok_or_else(|| Failure::bad_input("no password was given"))?;
        login = format!("{login}:{password}");
    }
    Ok(writeln!(io::stdout(), "{}", login::digest_id(login.as_bytes()))?)
}

impl FromStr for Grants {
    type Err = &'static str;

    /// A certificate's subject has commas too, so a comma counts only where it ends a grant.
    fn from_str(text: &str) -> Result<Grants, Self::Err> {
        let (mut grants, mut start) = (Vec::new(), 0);
        for end in text.match_indices(',').map(|(at, _)| at).chain([text.len()]) {
            if let Some(grant) = grant(&text[start..end]) {
                grants.push(grant);
                start = end + 1;
            }
        }
        if start <= text.len() {
            return Err("a grant is SCHEME:ID:PERMS, as in world:anyone:r or auth::cdrwa");
        }
        Ok(Grants(grants))
    }
}

pub(super) fn acl(grants: &[Grants]) -> Acl {
    Acl::new(grants.iter().flat_map(|grants| grants.0.clone()).collect())
}

pub(super) fn grant(text: &str) -> Option<Grant> {
    let (scheme, rest) = text.split_once(':')?;
    let (id, letters) = rest.rsplit_once(':')?;
    let add = |perms: Perms, letter| Some(perms.union(LETTERS.iter().find(|(known, _)| *known == letter)?.1));
    Some(Grant { identity: Identity::new(scheme, id), perms: letters.chars().try_fold(Perms(0), add)? })
}

pub(super) fn grant_text(grant: &Grant) -> String {
    let (scheme, id) = grant.identity.parts();
    let letters =
        LETTERS.iter().filter(|(_, perms)| grant.perms.intersects(*perms)).map(|&(letter, _)| letter);
    format!("{scheme}:{id}:{}", letters.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_are_split_at_the_commas_between_them() {
        let texts = ["x509:CN=a,O=b:rw", "digest:ann:aGk=:cdrwa", "ip:::1:r", "auth::a", "world:anyone:"];
        let Grants(grants) = texts.join(",").parse().unwrap();
        assert_eq!(grants.iter().map(grant_text).collect::<Vec<_>>(), texts);
        for bad in ["", "world:anyone", "world:anyone:rx", "world:anyone:r,", "world:anyone:r,ip"] {
            assert!(bad.parse::<Grants>().is_err(), "{bad}");
        }
    }
}
