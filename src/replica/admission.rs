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

    fn admit_roster_change(&self, caller: &Caller, change: &mut RosterChange) -> Result<(), Error> {
        // Asked first, so that a stranger learns nothing of the members from the answer.
        let config = Path::new(CONFIG_NODE)?;
        if !self.state.peek(&config).is_some_and(|(_, acl)| caller.may(Perms::WRITE, acl)) {
            return Err(Error::NoAuth(config));
        }
        if self.state.roster().is_empty() {
            return Err(Error::NoQuorum);
        }
        // A server that began standalone is recorded with no peer port, and may since have got one.
        for (&id, _) in self.state.roster().iter().filter(|(_, recorded)| recorded.peer_port == 0) {
            let Some(line) = self.settings.zab.seed_roster.get(&id).filter(|line| line.peer_port != 0) else {
                let advice = format!("server {id} is standalone: restart it with a server.{id} line first");
                return Err(Error::BadMembership(advice));
            };
            if !change.replace && !change.leaving.contains(&id) {
                change.joining.entry(id).or_insert_with(|| line.clone());
            }
        }
        let roster = change.applied_to(self.state.roster())?;
        if let Some((id, _)) = roster.iter().find(|(_, member)| member.peer_port == 0) {
            return Err(Error::BadMembership(format!("server {id} would have no peer port")));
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
