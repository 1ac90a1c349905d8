//! Finds which of the differences from ZooKeeper a site's own data would meet.

use std::collections::BTreeMap;

use super::check::Report;
use crate::{
    config::Config,
    model::{Grant, Identity, Path, Perms},
    state::{Caller, MAX_ACL_ENTRIES, NodeKind, NodeRecord, QuotaUse, SEQUENCE_END, State},
    takeover,
};

/// What is to be said of a node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    Differs(String),
    Unsafe(String),
}

pub(super) fn check(config: &Config, state: &State, report: &mut Report) {
    let mut findings = BTreeMap::<Finding, (Path, u64)>::new();
    for node in takeover::nodes(state) {
        let mut of_node = examine(config, &node);
        of_node.sort();
        of_node.dedup();
        of_node
            .into_iter()
            .for_each(|it| findings.entry(it).or_insert_with(|| (node.path.clone(), 0)).1 += 1);
    }
    for (finding, (example, count)) in findings {
        let nodes =
            if count == 1 { example.to_string() } else { format!("{example} and {} more", count - 1) };
        match finding {
            Finding::Differs(text) => report.differs(format_args!("{nodes}: {text}")),
            Finding::Unsafe(text) => report.is_unsafe(format_args!("{nodes}: {text}")),
        }
    }
    let allowed = &config.session_timeout_ms;
    let odd = state.sessions().filter(|(_, session)| !allowed.contains(&session.timeout_ms)).count();
    if odd > 0 {
        let (min, max) = (allowed.start(), allowed.end());
        report.differs(format_args!(
            "{odd} sessions will get another timeout, from {min} to {max} ms, when they resume"
        ));
    }
    for QuotaUse { path: top, quota, nodes, bytes, always_holds } in state.quota_uses() {
        let is_reached = quota.nodes.is_some_and(|limit| nodes >= limit)
            || quota.bytes.is_some_and(|limit| bytes >= limit);
        match (config.enforce_quota, always_holds) {
            (true, _) => {}
            (false, false) => report.found(format_args!("{top}: as in ZooKeeper, its hard quota does not hold without enforceQuota=true")),
            (false, true) if is_reached => report.is_unsafe(format_args!(
                "{top}: zabra will refuse writes, since it has reached a quota in zabra's own form; raise or delete it"
            )),
            (false, true) => report.differs(format_args!("{top}: its quota is in zabra's own form, and will hold")),
        }
    }
}

fn examine(config: &Config, node: &NodeRecord) -> Vec<Finding> {
    let grants = if config.logins.skips_acls { &[] } else { node.acl.grants() };
    let mut findings: Vec<_> = grants.iter().filter_map(|grant| examine_grant(config, grant)).collect();
    let differs = |text: &str| Finding::Differs(text.into());
    if !config.logins.skips_acls && !Caller::default().may(Perms::READ, &node.acl) {
        findings.push(differs("`exists` needs permission to read, as in ZooKeeper from 3.8.4 and 3.9.2"));
    }
    if grants.len() > MAX_ACL_ENTRIES {
        findings.push(Finding::Differs(format!(
            "an ACL of over {MAX_ACL_ENTRIES} entries is kept, but cannot be set"
        )));
    }
    if node.data.as_ref().is_some_and(|data| data.len() > config.max_value_bytes.min(config.max_frame_bytes))
    {
        findings.push(Finding::Unsafe(
            "zabra would refuse to write so large a value; set jute.maxbuffer in the file".into(),
        ));
    }
    if node.children_created >= SEQUENCE_END.into() {
        findings.push(Finding::Unsafe(
            "its sequence numbers have run out, so sequential creates would fail".into(),
        ));
    }
    if matches!(node.kind, NodeKind::Ttl { .. }) && !config.extended_types_enabled {
        findings.push(Finding::Unsafe(
            "clients could make no more TTL nodes; set extendedTypesEnabled=true in the file".into(),
        ));
    }
    if matches!(node.kind, NodeKind::Ttl { .. } | NodeKind::Container) && config.sweep_interval.as_secs() < 60
    {
        findings
            .push(differs("finished container and TTL nodes go sooner than ZooKeeper's default of a minute"));
    }
    findings
}

fn examine_grant(config: &Config, grant: &Grant) -> Option<Finding> {
    Some(match &grant.identity {
        Identity::Other { scheme, .. } => {
            Finding::Unsafe(format!("zabra lacks the ACL scheme {scheme}, so its entries would match nobody"))
        }
        Identity::Sasl(_) if !config.logins.has_sasl() => {
            Finding::Unsafe("the ACL names SASL users, and the settings have no SASL logins".into())
        }
        Identity::Sasl(user)
            if config.logins.kerberos.is_none() && config.logins.sasl_users.password(user).is_none() =>
        {
            Finding::Differs(format!(
                "the ACL names the SASL user {user}, who has no password in the JAAS file"
            ))
        }
        Identity::X509(_) if config.client_tls.is_none() => {
            Finding::Unsafe("the ACL names certificates, and the settings have no TLS for clients".into())
        }
        _ => return None,
    })
}
