//! Tells who did what to which node, for `zabra history` and for the audit log.
//!
//! No entry holds a node's data, a session's password or a login's hash.

pub mod audit;
#[cfg(test)]
mod tests;

use crate::{
    model::{Acl, Create, EventKind, Op, Path, Quota},
    proto::wire::HistoryEntry,
    state::{Applied, CONFIG_NODE, Caller, Change, Command},
};

/// The most of a write's logins, and of its error, that each entry after its first repeats. Otherwise the
/// entries of one transaction could be thousands of times its size.
const REPEATED_BYTES: usize = 256;

/// What an entry is about: an action, its node, and a way to say more.
type Deed<'a> = (&'static str, Option<&'a str>, Box<dyn Fn() -> String + 'a>);

pub fn login_names(caller: &Caller) -> Vec<String> {
    let logins = caller.logins.iter().map(|login| login.parts_without_hash());
    let names = logins.map(|(scheme, user)| format!("{scheme}:{user}"));
    names.chain(caller.is_super.then(|| "super".into())).collect()
}

/// Joins logins or ACL entries for people to read. Clients choose their names, so any that is not plain is
/// quoted, and cannot pass for two.
pub fn quoted_list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || ":@/._-=+".contains(c));
    let quoted = |name: &str| if is_plain(name) { name.into() } else { format!("{name:?}") };
    Vec::from_iter(names.into_iter().map(|name| quoted(name.as_ref()))).join(",")
}

/// One entry for each node that a write changed or failed to, and one for what it did to a session. A
/// recursive delete has one entry.
pub fn entries(applied: &Applied) -> impl Iterator<Item = HistoryEntry> {
    describe(applied, deeds(applied, None))
}

/// How many [`entries`] it has.
pub fn entry_count(applied: &Applied) -> usize {
    deeds(applied, None).count()
}

/// The entries about `top`, and if `is_recursive` about the nodes below it.
pub fn entries_at<'a>(
    applied: &'a Applied,
    top: &'a Path,
    is_recursive: bool,
) -> impl Iterator<Item = HistoryEntry> {
    let is_wanted = move |path: &str| match path.strip_prefix(top.as_str()) {
        Some(rest) => rest.is_empty() || is_recursive && (top.is_root() || rest.starts_with('/')),
        None => false,
    };
    describe(applied, deeds(applied, Some(top)).filter(move |(_, path, _)| path.is_some_and(is_wanted)))
}

fn took_along(change: &Change, path: &Path) -> bool {
    let mut is_found = false;
    if change.descendants.is_some() && path.is_within(&change.path) {
        change.for_each_descendant(|deleted, _| is_found |= deleted == path.as_str());
    }
    is_found
}

/// In the order of the write's steps. A recursive delete that took `subject` along is told as its delete.
fn deeds<'a>(applied: &'a Applied, subject: Option<&'a Path>) -> impl Iterator<Item = Deed<'a>> {
    let (command, has_failed) = (&applied.txn.command, applied.error.is_some());
    // A write that succeeds is told by its changes, which name the sequential nodes and the parents that it made.
    let unseen = move |op: &'a Op| {
        if has_failed || matches!(op, Op::SetAcl { .. } | Op::SetQuota { .. }) { of_op(op) } else { None }
    };
    let steps = if let Command::Multi(ops) = command { ops.len() } else { 1 };
    (0..if has_failed || !applied.is_idle { steps } else { 0 }).flat_map(move |step| {
        let requested = match command {
            Command::Op(op) => unseen(op),
            Command::Multi(ops) => unseen(&ops[step]),
            _ => of_command(command),
        };
        let changes = if let Command::Reconfigure(_) = command { &[] } else { applied.changes_of(step) };
        requested.into_iter().chain(changes.iter().map(move |change| -> Deed<'a> {
            match subject.filter(|subject| took_along(change, subject)) {
                Some(subject) => (
                    "delete",
                    Some(subject.as_str()),
                    Box::new(|| format!("by a recursive delete of {}", change.path)),
                ),
                None => of_change(applied, change),
            }
        }))
    })
}

fn of_op(op: &Op) -> Option<Deed<'_>> {
    let (action, path, detail): (_, _, Box<dyn Fn() -> String>) = match op {
        Op::Create(Create { path, .. }) => ("create", path, Box::new(String::new)),
        Op::Set { path, .. } => ("set", path, Box::new(String::new)),
        Op::Delete { path, .. } => ("delete", path, Box::new(String::new)),
        Op::SetAcl { path, acl, .. } => ("set-acl", path, Box::new(|| acl_text(acl))),
        Op::SetQuota { path, quota } => ("set-quota", path, Box::new(|| quota_text(quota))),
        Op::Check { .. } | Op::Refuse(_) => return None,
    };
    Some((action, Some(path.as_str()), detail))
}

fn of_command(command: &Command) -> Option<Deed<'_>> {
    Some(match command {
        Command::OpenSession { .. } => ("open-session", None, Box::new(String::new)),
        Command::ResumeSession { .. } | Command::ResumeSessionV1 { .. } => {
            ("resume-session", None, Box::new(String::new))
        }
        Command::CloseSession => ("close-session", None, Box::new(String::new)),
        Command::ExpireSession(_) => ("expire-session", None, Box::new(String::new)),
        Command::KillSession(id) => ("kill-session", None, Box::new(|| id.to_string())),
        Command::Reconfigure(change) => {
            let joining = || change.joining.iter().map(|(id, member)| format!("server.{id}={member}"));
            let leaving = || change.leaving.iter().map(|id| format!("server {id} leaves"));
            let detail = move || Vec::from_iter(joining().chain(leaving())).join(", ");
            ("reconfigure", Some(CONFIG_NODE), Box::new(detail))
        }
        Command::RaiseSequence { path, next } => {
            ("raise-sequence", Some(path.as_str()), Box::new(move || format!("to {next}")))
        }
        Command::Op(_) | Command::Multi(_) | Command::Sweep | Command::Imported(_) => return None,
    })
}

fn of_change<'a>(applied: &'a Applied, change: &'a Change) -> Deed<'a> {
    let action = match change.kind {
        EventKind::Created => "create",
        EventKind::Changed => "set",
        EventKind::Deleted => "delete",
    };
    let Change { stat, descendants, .. } = change;
    let detail = move || match (change.kind, &applied.txn.command) {
        (EventKind::Created, _) if stat.ephemeral_owner.is_some() => {
            format!("{} bytes, ephemeral", stat.data_length)
        }
        (EventKind::Created, _) => format!("{} bytes", stat.data_length),
        (EventKind::Changed, _) => format!("{} bytes, version {}", stat.data_length, stat.version),
        (_, Command::CloseSession) => "its session was closed".into(),
        (_, Command::ExpireSession(_)) if applied.expired.is_some_and(|it| it.is_killed) => {
            "its session was killed".into()
        }
        (_, Command::ExpireSession(_)) => "its session expired".into(),
        (_, Command::Sweep) => "an empty container, or past its time to live".into(),
        _ => descendants.as_ref().map_or(String::new(), |all| format!("with {} descendants", all.count())),
    };
    (action, Some(change.path.as_str()), Box::new(detail))
}

fn describe<'a>(
    applied: &'a Applied,
    deeds: impl Iterator<Item = Deed<'a>>,
) -> impl Iterator<Item = HistoryEntry> {
    let mut repeated: Option<HistoryEntry> = None;
    deeds.enumerate().map(move |(index, (action, path, detail))| {
        let common = match index {
            0 => common_part(applied),
            _ => repeated.get_or_insert_with(|| abridged(common_part(applied))).clone(),
        };
        HistoryEntry { action: action.into(), path: path.map(Into::into), detail: detail(), ..common }
    })
}

fn abridged(mut entry: HistoryEntry) -> HistoryEntry {
    if let Some(error) = entry.error.as_mut().filter(|error| error.len() > REPEATED_BYTES) {
        error.replace_range(error.floor_char_boundary(REPEATED_BYTES).., "...");
    }
    let (all, mut room) = (entry.logins.len(), REPEATED_BYTES);
    entry
        .logins
        .retain(|login| login == "super" || room.checked_sub(login.len()).map(|left| room = left).is_some());
    entry.logins.extend((entry.logins.len() < all).then(|| "...".into()));
    entry
}

/// What all the entries of a write say.
fn common_part(applied: &Applied) -> HistoryEntry {
    let Applied { zxid, time_ms, txn, error, expired, .. } = applied;
    let session = match txn.command {
        Command::OpenSession { .. } if error.is_none() => Some(zxid.0),
        Command::ResumeSession { id, .. }
        | Command::ResumeSessionV1 { id, .. }
        | Command::ExpireSession(id) => Some(id.0),
        _ => txn.session.map(|attachment| attachment.id.0),
    };
    HistoryEntry {
        zxid: zxid.0,
        time_ms: *time_ms,
        error: error.as_ref().map(ToString::to_string),
        server: txn.origin.map(|origin| origin.server.0),
        session,
        ip: expired.map_or(txn.caller.ip, |session| session.ip).map(|ip| ip.to_string()),
        logins: login_names(&txn.caller),
        ..HistoryEntry::default()
    }
}

fn acl_text(acl: &Acl) -> String {
    let grants = acl.grants().iter().map(|grant| {
        let (scheme, id) = grant.identity.parts_without_hash();
        format!("{scheme}:{id}:{}", grant.perms)
    });
    quoted_list(grants)
}

fn quota_text(Quota { nodes, bytes }: &Quota) -> String {
    let limit = |limit: &Option<u64>| limit.map_or("any".into(), |limit| limit.to_string());
    format!("{} nodes, {} bytes", limit(nodes), limit(bytes))
}
