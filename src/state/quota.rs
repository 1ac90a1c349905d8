//! Quotas, kept where ZooKeeper's tools look for them.
//!
//! The quota on `/a/b` is the text of the ordinary node `/zookeeper/quota/a/b/zookeeper_limits`.
//! Its sibling `zookeeper_stats` always shows what the subtree holds. Hard limits refuse a write
//! that would grow the subtree past them; soft limits are stored and have no effect.
//!
//! A quota that our own call set always holds. One that was written as nodes, here or in ZooKeeper, holds
//! only with `enforceQuota`, as it does there.

use super::{
    Caller, QUOTA_NODE, SYSTEM_NODE, State,
    node::{Node, Usage},
    subtree::pre_order,
    tree::{Tree, valid_path},
};
use crate::model::{Path, Perms, Quota, Refusal};

pub const LIMITS: &str = "zookeeper_limits";
pub(super) const STATS: &str = "zookeeper_stats";

/// The node that holds the limits and stats of `path`, if that can have a quota.
pub(super) fn directory(path: &Path) -> Result<Path, Refusal> {
    if path.is_root()
        || is_system(path.as_str())
        || path.segments().any(|name| [LIMITS, STATS].contains(&name))
    {
        return Err(Refusal::NoQuotaAllowed(path.clone()));
    }
    Path::parse(&format!("{QUOTA_NODE}{path}"))
}

/// The hard limits on the subtree at `path`.
pub(super) fn of(tree: &Tree, path: &Path) -> Quota {
    directory(path).ok().and_then(|directory| tree.get(directory.as_str())).map(limits).unwrap_or_default()
}

/// A subtree that has a quota, and what it holds.
pub struct QuotaUse {
    pub path: Path,
    pub quota: Quota,
    pub nodes: u64,
    pub bytes: u64,
    /// Whether the limits hold without `enforceQuota`.
    pub always_holds: bool,
}

impl State {
    pub fn quota_uses(&self) -> impl Iterator<Item = QuotaUse> {
        let directories = pre_order(valid_path(QUOTA_NODE), self.tree.permanent(QUOTA_NODE).clone());
        directories.filter_map(|(directory, node)| {
            let quota = Some(limits(&node)).filter(|quota| *quota != Quota::default())?;
            let top = directory.as_str().strip_prefix(QUOTA_NODE).filter(|top| !is_system(top))?;
            let Usage { nodes, bytes, .. } = usage(&self.tree, top);
            Some(QuotaUse {
                path: Path::new(top).ok()?,
                quota,
                nodes,
                bytes,
                always_holds: was_set_by_our_call(&node),
            })
        })
    }

    /// Whether a client with no login could find and read the record of the quota on `top`.
    pub fn is_quota_public(&self, top: &Path) -> bool {
        let Ok(directory) = Path::parse(&format!("{QUOTA_NODE}{top}")) else { return false };
        let way = directory.lineage().take_while(|&path| path != SYSTEM_NODE).map(|path| self.tree.get(path));
        let records = [LIMITS, STATS].map(|name| self.tree.get(directory.as_str())?.child(name));
        way.chain(records).flatten().all(|it| Caller::default().may(Perms::READ, it.acl()))
    }
}

/// The text of a limits node. The stray `=` makes ZooKeeper's older parsers stop there.
pub(super) fn limits_text(quota: Quota) -> String {
    let field = |key: &str, limit: Option<u64>| {
        limit.map(|limit| format!(";{key}={}", limit.min(i64::MAX as u64))).unwrap_or_default()
    };
    format!(
        "count=-1,bytes=-1={}{}",
        field("byteHardLimit", quota.bytes),
        field("countHardLimit", quota.nodes)
    )
}

/// The quotas that cover a path: for each, the top of its subtree, its limits and its present usage.
pub(super) struct Quotas(Vec<(String, Quota, Usage)>);

impl Quotas {
    pub fn at(tree: &Tree, path: &Path, are_waived: bool) -> Quotas {
        Quotas(
            directories(tree, path)
                .filter(|(_, directory)| !are_waived || was_set_by_our_call(directory))
                .map(|(top, directory)| (top.into(), limits(directory), usage(tree, top)))
                .collect(),
        )
    }

    /// Refuses `growth` if that would take any of them past its limits.
    pub fn check(&self, growth: Usage) -> Result<(), Refusal> {
        for (top, quota, before) in &self.0 {
            let after = before.plus(growth);
            let too_many = growth.nodes > 0 && quota.nodes.is_some_and(|limit| after.nodes > limit);
            let too_large = growth.bytes > 0 && quota.bytes.is_some_and(|limit| after.bytes > limit);
            if too_many || too_large {
                return Err(Refusal::QuotaExceeded(valid_path(top)));
            }
        }
        Ok(())
    }
}

/// If `path` is a stats node, the text that it must hold whatever is written to it.
pub(super) fn stats_text(tree: &Tree, path: &str) -> Option<String> {
    let top = path.strip_prefix(QUOTA_NODE)?.strip_suffix(STATS)?.strip_suffix('/')?;
    let Usage { nodes, bytes } = (top.starts_with('/') && !is_system(top)).then(|| usage(tree, top))?;
    Some(format!("count={nodes},bytes={bytes}"))
}

/// Brings up to date the stats of the subtrees that contain `path`.
pub(super) fn refresh(tree: &mut Tree, path: &Path) {
    let measured = directories(tree, path).filter(|(_, directory)| directory.child(STATS).is_some());
    let stale: Vec<_> = measured.map(|(top, _)| format!("{QUOTA_NODE}{top}/{STATS}")).collect();
    stale.iter().for_each(|stats| rewrite(tree, stats));
}

/// Brings up to date the stats of `top` and of the subtrees within it.
pub(super) fn refresh_within(tree: &mut Tree, top: &Path) {
    let Ok(mirror) = Path::parse(format!("{QUOTA_NODE}{top}").trim_end_matches('/')) else { return };
    for (path, _) in
        tree.get(mirror.as_str()).cloned().into_iter().flat_map(|it| pre_order(mirror.clone(), it))
    {
        rewrite(tree, path.as_str());
    }
}

/// As in ZooKeeper, new stats move no version or zxid, and fire no watch.
fn rewrite(tree: &mut Tree, path: &str) {
    if let Some(text) = stats_text(tree, path) {
        tree.edit(path, |node| node.replace_data(path, Some(text.as_bytes())));
    }
}

/// Those of `path` and its ancestors that have a directory under the quota node, each with that directory.
fn directories<'a>(tree: &'a Tree, path: &'a Path) -> impl Iterator<Item = (&'a str, &'a Node)> {
    let (mut end, mut mirror) = (0, tree.quotas().filter(|_| !is_system(path.as_str())));
    let mut names = path.segments();
    std::iter::from_fn(move || {
        let (parent, name) = (mirror?, names.next()?);
        (mirror, end) = (parent.child(name), end + 1 + name.len());
        Some((&path.as_str()[..end], mirror?))
    })
}

/// Our call writes both of a directory's nodes at one zxid, and ZooKeeper's tools write one at a time.
/// So this needs no mark of its own, and is still known after a trip through ZooKeeper.
fn was_set_by_our_call(directory: &Node) -> bool {
    directory.child(LIMITS).zip(directory.child(STATS)).is_some_and(|(text, stats)| {
        text.stored().mzxid == stats.stored().mzxid
            && text.bytes() == Some(limits_text(limits(directory)).as_bytes())
    })
}

/// The hard limits in a directory. What does not parse, such as -1, is no limit.
fn limits(directory: &Node) -> Quota {
    let bytes = directory.child(LIMITS).and_then(|node| node.bytes());
    let text = bytes.and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default();
    let field =
        |key: &str| text.split([',', ';']).find_map(|field| field.strip_prefix(key)?.trim().parse().ok());
    Quota { nodes: field("countHardLimit="), bytes: field("byteHardLimit=") }
}

fn usage(tree: &Tree, path: &str) -> Usage {
    tree.get(path).map(|node| node.usage()).unwrap_or_default()
}

/// No quota covers the system nodes, or else stats would have to count themselves.
fn is_system(path: &str) -> bool {
    path.strip_prefix(SYSTEM_NODE).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
