//! The roster: the rules for changing it, and its text in `/zookeeper/config`.

use std::collections::BTreeSet;

use triomphe::Arc;

use super::{CONFIG_NODE, Caller, Change, MAX_MEMBERS, Outcome, RosterChange, State, tree::known};
use crate::model::{Error, MemberRole, Perms, Roster, Zxid};

impl RosterChange {
    /// The roster that this change makes of `roster`, if an ensemble could run with it.
    pub fn applied_to(&self, roster: &Roster) -> Result<Roster, Error> {
        let refuse = |reason: String| Err(Error::BadMembership(reason));
        if let Some(unknown) = self.leaving.iter().find(|id| !roster.contains_key(id)) {
            return refuse(format!("server {unknown} cannot leave, since it is not a member"));
        }
        let mut next = roster.clone();
        next.retain(|id, _| !self.replace && !self.leaving.contains(id));
        next.extend(self.joining.clone());
        if next.len() > MAX_MEMBERS {
            return Err(Error::over_limit("the number of members", MAX_MEMBERS));
        }
        if !next.values().any(|member| member.role == MemberRole::Participant) {
            return refuse("it would leave no participant".into());
        }
        let mut addresses = BTreeSet::new();
        for (id, member) in &next {
            if member.peer_port == 0 && next.len() > 1 {
                return refuse(format!("server {id} has no peer port; give it a server.{id} line first"));
            }
            if !addresses.insert(member.peer_address().to_ascii_lowercase()) {
                return refuse(format!("two members would have the peer address {}", member.peer_address()));
            }
        }
        Ok(next)
    }
}

impl State {
    /// Replaces the roster, with no checks, and publishes it in `/zookeeper/config`.
    pub fn adopt_roster(&mut self, zxid: Zxid, time_ms: i64, roster: Roster, changes: &mut Vec<Change>) {
        let text = config_text(&roster, zxid);
        if self.tree.permanent(CONFIG_NODE).bytes() != Some(text.as_bytes()) {
            self.writer(zxid, time_ms, changes).set_data(known(CONFIG_NODE), Some(text.into()));
        }
        self.roster = Arc::new(roster);
        self.roster_version = zxid;
    }

    pub(super) fn reconfigure(
        &mut self,
        zxid: Zxid,
        time_ms: i64,
        caller: &Caller,
        change: &RosterChange,
        changes: &mut Vec<Change>,
    ) -> Result<Outcome, Error> {
        caller.require(Perms::WRITE, self.tree.permanent(CONFIG_NODE).acl(), CONFIG_NODE)?;
        if let Some(expected) = change.version.filter(|&version| version != self.roster_version) {
            let [expected, actual] = [expected, self.roster_version].map(|zxid| zxid.counter() as i32);
            return Err(Error::BadVersion { path: known(CONFIG_NODE), expected, actual });
        }
        self.adopt_roster(zxid, time_ms, change.applied_to(&self.roster)?, changes);
        let config = self.tree.permanent(CONFIG_NODE);
        Ok(Outcome::Reconfigured { data: config.data(), stat: config.stat() })
    }
}

/// The roster in ZooKeeper's format, which is empty for a standalone server.
///
/// Curator replaces its connect string with the client addresses that it finds here, so there are
/// only those that the operator wrote on a `server.N` line. A wildcard among them is safe: ZooKeeper
/// publishes it too, and Curator reads it as the member's peer host.
fn config_text(roster: &Roster, version: Zxid) -> String {
    if roster.values().all(|member| member.peer_port == 0) {
        return String::new();
    }
    let lines: String = roster.iter().map(|(id, member)| format!("server.{id}={member}\n")).collect();
    format!("{lines}version={:x}", version.0)
}
