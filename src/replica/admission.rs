//! The checks that depend on this server's settings or on what it can see. `apply` may read
//! neither, so they are made here, before a write is numbered.

use std::ops::RangeInclusive;

use crate::{
    consensus::{Conditions, Resource},
    limits::{LOCK_RESERVE_BYTES, THROTTLED_REWRITE},
    model::{Create, Error, Lifetime, Member, MemberRole, Op, Path, Perms, Roster},
    state::{CONFIG_NODE, Caller, Command, RosterChange, State, TICKET_BYTES},
};

pub(super) struct Admission {
    conditions: Conditions,
    /// The replica has freed its state, and waits for a snapshot.
    pub is_discarded: bool,
    /// What [`State::lock_bytes`] may grow to during the present shortage.
    max_lock_bytes: Option<u64>,
    /// Just under the size of a state that was already past its limit, as when the limit has fallen. Taking
    /// this for the limit refuses the same growth, and leaves locks their reserve.
    least_limit: u64,
    /// This server's `server.N` lines.
    lines: Roster,
    session_timeout_ms: RangeInclusive<u32>,
    max_value_bytes: usize,
}

impl Admission {
    pub fn new(lines: Roster, session_timeout_ms: RangeInclusive<u32>, max_value_bytes: usize) -> Admission {
        Admission {
            conditions: Conditions::default(),
            is_discarded: false,
            max_lock_bytes: None,
            least_limit: 0,
            lines,
            session_timeout_ms,
            max_value_bytes,
        }
    }

    pub fn set_conditions(&mut self, conditions: Conditions) {
        if conditions.max_state_bytes != self.conditions.max_state_bytes {
            self.renew_reserve();
        }
        self.conditions = conditions;
    }

    /// The reserve for locks counts from the first state that is served in a shortage, since an earlier one
    /// may be of any age.
    pub fn track_shortage(&mut self, state: &State, is_serving: bool) {
        let fresh = is_serving.then(|| state.lock_bytes() + LOCK_RESERVE_BYTES);
        self.max_lock_bytes = self.conditions.shortage.and(self.max_lock_bytes.or(fresh));
    }

    /// For when a snapshot has replaced the state.
    pub fn note_installed(&mut self) {
        (self.is_discarded, self.max_lock_bytes) = (false, None);
    }

    /// For when the state may have grown under another limit.
    pub fn renew_reserve(&mut self) {
        self.least_limit = u64::MAX;
    }

    /// The limit for the next write to name.
    pub fn max_state_bytes(&mut self, state: &State) -> Option<u64> {
        self.least_limit = self.least_limit.min(state.memory_bytes() / 65 * 64);
        Some(self.conditions.max_state_bytes?.max(self.least_limit))
    }

    /// The bytes that may be proposed in a second, unless there is no limit.
    pub fn write_rate(&self) -> Option<f64> {
        let limit = self.conditions.max_state_bytes.filter(|_| self.conditions.is_throttled)?;
        Some(limit as f64 / THROTTLED_REWRITE.as_secs_f64())
    }

    pub fn check_has_state(&self) -> Result<(), Error> {
        let absent = || Error::Unavailable("this server is catching up by snapshot".into());
        if self.is_discarded { Err(absent()) } else { Ok(()) }
    }

    /// Fails if no request at all may be served from this server's state.
    pub fn check_state(&self) -> Result<(), Error> {
        self.check_has_state()?;
        self.conditions.doubt.clone().map_or(Ok(()), |doubt| Err(Error::Unavailable(doubt)))
    }

    /// Returns the command as it is to be logged.
    pub fn admit(&self, state: &State, caller: &Caller, mut command: Command) -> Result<Command, Error> {
        match &mut command {
            Command::Op(op) => self.admit_op(state, op)?,
            Command::Multi(ops) => {
                for (index, op) in (0..).zip(ops) {
                    self.admit_op(state, op).map_err(|cause| cause.at_step(index))?;
                }
            }
            Command::OpenSession { timeout_ms, .. } | Command::ResumeSession { timeout_ms, .. } => {
                let allowed = &self.session_timeout_ms;
                *timeout_ms = (*timeout_ms).clamp(*allowed.start(), *allowed.end());
            }
            Command::Reconfigure(change) => self.admit_roster_change(state, caller, change)?,
            Command::ExpireSession(_) | Command::Sweep | Command::Imported(_) => {
                return Err(Error::BadRequest("only the leader decides that".into()));
            }
            Command::ResumeSessionV1 { .. } => {
                return Err(Error::BadRequest("that is only in old logs".into()));
            }
            Command::KillSession(_) if !caller.is_super => return Err(Error::NotSuperUser),
            Command::CloseSession | Command::KillSession(_) | Command::RaiseSequence { .. } => {}
        }
        Ok(command)
    }

    fn admit_op(&self, state: &State, op: &Op) -> Result<(), Error> {
        let Some(bytes) = value_bytes(op) else { return Ok(()) };
        if bytes > self.max_value_bytes {
            return Err(Error::over_limit("the size of the value in bytes", self.max_value_bytes));
        }
        let Some(shortage) = self.conditions.shortage else { return Ok(()) };
        if self.max_lock_bytes.is_none_or(|most| state.lock_bytes() < most)
            && may_be_for_a_lock(state, op, bytes)
        {
            return Ok(());
        }
        Err(match shortage {
            Resource::Disk => Error::DiskFull,
            Resource::Memory => Error::MemoryFull,
        })
    }

    fn admit_roster_change(
        &self,
        state: &State,
        caller: &Caller,
        change: &mut RosterChange,
    ) -> Result<(), Error> {
        // Asked first, so that a stranger learns nothing of the members from the answer.
        let config = Path::new(CONFIG_NODE)?;
        if !state.peek(&config).is_some_and(|(_, acl)| caller.may(Perms::WRITE, acl)) {
            return Err(Error::NoAuth(config));
        }
        if state.roster().is_empty() {
            return Err(Error::NoQuorum);
        }
        // A server that began standalone is recorded with no peer port, and may since have got one.
        for (&id, _) in state.roster().iter().filter(|(_, recorded)| recorded.peer_port == 0) {
            let Some(line) = self.lines.get(&id).filter(|line| line.peer_port != 0) else {
                let advice = format!("server {id} is standalone: restart it with a server.{id} line first");
                return Err(Error::BadMembership(advice));
            };
            if !change.replace && !change.leaving.contains(&id) {
                change.joining.entry(id).or_insert_with(|| line.clone());
            }
        }
        let roster = change.applied_to(state.roster())?;
        if let Some((id, _)) = roster.iter().find(|(_, it)| it.peer_port == 0 && **it != Member::standalone())
        {
            return Err(Error::BadMembership(format!("server {id} would have no peer port")));
        }
        let participants = roster.iter().filter(|(_, member)| member.role == MemberRole::Participant);
        let (up, down): (Vec<_>, Vec<_>) =
            participants.map(|(&id, _)| id).partition(|id| self.conditions.up.contains(id));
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

fn value_bytes(op: &Op) -> Option<usize> {
    let (Op::Create(Create { data, .. }) | Op::Set { data, .. }) = op else { return None };
    Some(data.as_ref().map_or(0, |data| data.len()))
}

/// Every recipe's ticket is an ephemeral node, and Curator's keeps its tickets in containers.
fn may_be_for_a_lock(state: &State, op: &Op, value_bytes: usize) -> bool {
    match op {
        _ if value_bytes > TICKET_BYTES => false,
        Op::Create(node) => matches!(node.lifetime, Lifetime::Ephemeral | Lifetime::Container),
        Op::Set { path, .. } => state.peek(path).is_some_and(|(stat, _)| stat.ephemeral_owner.is_some()),
        _ => false,
    }
}
