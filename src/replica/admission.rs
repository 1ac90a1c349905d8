//! The checks that depend on this server's settings or on what it can see. `apply` may read
//! neither, so they are made here, before a write is numbered.

use super::Replica;
use crate::{
    model::{Create, Error, Health, MemberRole, Op, Path, Perms},
    state::{CONFIG_NODE, Caller, Command, RosterChange},
};

impl Replica {
    /// Returns the command as it is to be logged.
    pub(super) fn admit(&self, caller: &Caller, mut command: Command) -> Result<Command, Error> {
        match &mut command {
            Command::Op(op) => self.admit_op(op)?,
            Command::Multi(ops) => {
                for (index, op) in (0..).zip(ops) {
                    self.admit_op(op).map_err(|cause| cause.at_step(index))?;
                }
            }
            Command::OpenSession { timeout_ms, .. } | Command::ResumeSession { timeout_ms, .. } => {
                let allowed = &self.settings.session_timeout_ms;
                *timeout_ms = (*timeout_ms).clamp(*allowed.start(), *allowed.end());
            }
            Command::Reconfigure(change) => self.admit_roster_change(caller, change)?,
            Command::ExpireSession(_) | Command::Sweep => {
                return Err(Error::BadRequest("only the leader decides that".into()));
            }
            Command::CloseSession | Command::RaiseSequence { .. } => {}
        }
        Ok(command)
    }

    fn admit_op(&self, op: &Op) -> Result<(), Error> {
        let (Op::Create(Create { data, .. }) | Op::Set { data, .. }) = op else { return Ok(()) };
        let limit = self.settings.max_value_bytes;
        if data.as_ref().is_some_and(|data| data.len() > limit) {
            return Err(Error::over_limit("the size of the value in bytes", limit));
        }
        if self.audit.a_disk_is_low() { Err(Error::DiskFull) } else { Ok(()) }
    }

    fn admit_roster_change(&self, caller: &Caller, change: &RosterChange) -> Result<(), Error> {
        // Asked first, so that a stranger learns nothing of the members from the answer.
        let config = Path::new(CONFIG_NODE)?;
        if !self.state.peek(&config).is_some_and(|(_, acl)| caller.may(Perms::WRITE, acl)) {
            return Err(Error::NoAuth(config));
        }
        if self.state.roster().is_empty() {
            return Err(Error::NoQuorum);
        }
        let roster = change.applied_to(self.state.roster())?;
        if roster.values().any(|member| member.peer_port == 0) {
            let advice = "a standalone server has no peer port; give it a server.N line, then recover it";
            return Err(Error::BadMembership(advice.into()));
        }
        let participants = roster.iter().filter(|(_, member)| member.role == MemberRole::Participant);
        let (up, down): (Vec<_>, Vec<_>) =
            participants.map(|(&id, _)| id).partition(|&id| self.zab.health(id) == Health::Up);
        if up.len() <= down.len() {
            let down: Vec<_> = down.iter().map(ToString::to_string).collect();
            let (up, all, down) = (up.len(), up.len() + down.len(), down.join(", "));
            return Err(Error::WouldLoseQuorum(format!(
                "only {up} of its {all} voters are up; start {down} first"
            )));
        }
        Ok(())
    }
}
