//! The roster: the rules for changing it, and its text in `/zookeeper/config`.

use std::collections::BTreeSet;

use triomphe::Arc;

use super::{
    CONFIG_NODE, Caller, Change, MAX_MEMBERS, Outcome, RosterChange, State, limits::check_limit,
    tree::valid_path, writer::Writer,
};
use crate::model::{Limit, MemberRole, Perms, Refusal, Roster, Zxid};

impl RosterChange {
    /// The roster that this change makes of `roster`, if an ensemble could run with it.
    pub fn applied_to(&self, roster: &Roster) -> Result<Roster, Refusal> {
        if let Some(unknown) = self.leaving.iter().find(|id| !roster.contains_key(id)) {
            return Err(Refusal::NotAMember(*unknown));
        }
        let mut next = roster.clone();
        next.retain(|id, _| !self.replace && !self.leaving.contains(id));
        next.extend(self.joining.clone());
        check_limit(Limit::Members, next.len(), MAX_MEMBERS)?;
        if !next.values().any(|member| member.role == MemberRole::Participant) {
            return Err(Refusal::NoParticipant);
        }
        let mut addresses = BTreeSet::new();
        for (id, member) in &next {
            if member.peer_port == 0 && next.len() > 1 {
                return Err(Refusal::NoPeerPort(*id));
            }
            if !addresses.insert(member.peer_address().to_ascii_lowercase()) {
                return Err(Refusal::SharedPeerAddress(member.peer_address()));
            }
        }
        Ok(next)
    }
}

impl State {
    /// Replaces the roster, with no checks, and publishes it in `/zookeeper/config`.
    pub fn adopt_roster(&mut self, zxid: Zxid, time_ms: i64, roster: Roster, changes: &mut Vec<Change>) {
        Writer::new(self, zxid, time_ms, changes).set_roster(roster);
    }
}

impl Writer<'_> {
    fn set_roster(&mut self, roster: Roster) {
        let text = config_text(&roster, self.zxid);
        if self.state.tree.permanent(CONFIG_NODE).bytes() != Some(text.as_bytes()) {
            self.set_data(valid_path(CONFIG_NODE), Some(text.into()));
        }
        (self.state.roster, self.state.roster_version) = (Arc::new(roster), self.zxid);
    }

    pub fn reconfigure(&mut self, caller: &Caller, change: &RosterChange) -> Result<Outcome, Refusal> {
        caller.require(Perms::WRITE, self.state.tree.permanent(CONFIG_NODE).acl(), CONFIG_NODE)?;
        if let Some(expected) = change.version.filter(|&version| version != self.state.roster_version) {
            let [expected, actual] = [expected, self.state.roster_version].map(|zxid| zxid.counter() as i32);
            return Err(Refusal::BadVersion { path: valid_path(CONFIG_NODE), expected, actual });
        }
        self.set_roster(change.applied_to(&self.state.roster)?);
        let config = self.state.tree.permanent(CONFIG_NODE);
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
