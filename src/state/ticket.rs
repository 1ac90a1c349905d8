//! Recognises a lock's tickets: the sequential children by which clients queue for it.
//!
//! Every lock recipe for ZooKeeper queues by sequential nodes, and each names them in its own way.
//! They are recognised by name, because a lock's node may also have numbered children that are not
//! contenders, such as the jobs or the workers that the lock guards.

use super::unnumbered;
use crate::model::Path;

/// The sequence number of the node `name`, if it is a ticket for the lock that its parent names.
pub fn ticket_number(name: &str, is_ephemeral: bool) -> Option<u64> {
    let prefix = unnumbered(name)?;
    let is_ticket = is_distinctive(prefix) || is_ephemeral && is_plain(prefix);
    is_ticket.then(|| name[prefix.len()..].parse().ok())?
}

/// The names of zabra, Curator and kazoo. These count with any lifetime, since kazoo can hold a lock
/// by a persistent node.
fn is_distinctive(prefix: &str) -> bool {
    [Path::TICKET_PREFIX, "latch-"].iter().any(|word| ends_with_word(prefix, word))
        || ["__READ__", "__WRIT__", "__lock__", "__rlock__"].iter().any(|mark| prefix.ends_with(mark))
}

/// The names of ZooKeeper's own recipes. Ordinary nodes could have these too, so only ephemerals count.
fn is_plain(prefix: &str) -> bool {
    let session = prefix.strip_prefix("x-").and_then(|rest| rest.strip_suffix('-'));
    session.is_some_and(|id| id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()))
        || ["read-", "write-", "n_"].iter().any(|word| ends_with_word(prefix, word))
}

/// A recipe may put an id and a dash first, to find its node again after a lost reply.
fn ends_with_word(prefix: &str, word: &str) -> bool {
    prefix.strip_suffix(word).is_some_and(|id| id.is_empty() || id.ends_with('-'))
}
