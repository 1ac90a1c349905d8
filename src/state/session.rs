//! Client sessions, and which ephemeral nodes each owns.

use std::{net::IpAddr, ops::Bound};

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};
use triomphe::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Attachment, retry::SessionWindow};
use crate::model::{Error, Password, Path, Refusal, SessionId, Zxid};

/// A live session. Its expiry time is not replicated: only the leader tracks that.
#[derive(Clone, Debug, PartialEq)]
pub struct Session {
    pub password: Password,
    pub timeout_ms: u32,
    /// The zxid that opened it or last resumed it.
    pub generation: Zxid,
    pub details: SessionDetails,
    pub(super) ephemerals: OrdSet<Path>,
    pub(super) window: Arc<SessionWindow>,
}

/// The time and the address are only for operators, and are not in the digest: a session from release 0.1.0
/// has them on the servers that replayed its opening, and not on those that loaded it from a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionDetails {
    pub opened_ms: Option<i64>,
    /// Where it was opened or last resumed from.
    pub ip: Option<IpAddr>,
    pub is_killed: bool,
}

impl Session {
    pub(super) fn new(password: Password, timeout_ms: u32, generation: Zxid) -> Session {
        let (details, ephemerals, window) = Default::default();
        Session { password, timeout_ms, generation, details, ephemerals, window }
    }

    /// Fails if no client may use it.
    pub fn check_usable(&self) -> Result<(), Refusal> {
        if self.details.is_killed { Err(Refusal::SessionKilled) } else { Ok(()) }
    }

    pub fn ephemeral_count(&self) -> usize {
        self.ephemerals.len()
    }

    /// The nodes that it owns, in order.
    pub fn ephemerals(&self) -> impl Iterator<Item = &Path> {
        self.ephemerals.iter()
    }

    /// Those of its nodes whose paths start with `prefix`.
    pub(super) fn ephemerals_from(&self, prefix: &str) -> impl Iterator<Item = &Path> {
        let from_prefix = self.ephemerals.range::<_, str>((Bound::Included(prefix), Bound::Unbounded));
        from_prefix.take_while(move |path| path.as_str().starts_with(prefix))
    }

    /// This session's term in the state's digest.
    pub(super) fn digest(&self, id: SessionId) -> u64 {
        let words = [id.0, self.timeout_ms.into(), self.generation.0].map(u64::to_le_bytes);
        xxh3_64_with_seed(
            words.as_flattened(),
            xxh3_64_with_seed(&self.password.0, self.details.is_killed.into()),
        )
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Sessions {
    live: OrdMap<SessionId, Session>,
    /// The sum of the sessions' digests.
    pub digest: u64,
    /// The sum of their retry windows' digests.
    pub windows_digest: u64,
    pub windows_bytes: u64,
    pub windows_snapshot_bytes: u64,
}

impl Sessions {
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.live.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.live.iter().map(|(&id, session)| (id, session))
    }

    pub fn count(&self) -> u64 {
        self.live.len() as u64
    }

    /// The session that a write was sent on, if its connection still holds it.
    pub fn attached(&self, attachment: Attachment) -> Result<&Session, Error> {
        let session = self.get(attachment.id).ok_or(Error::SessionExpired)?;
        session.check_usable()?;
        match attachment.generation {
            Some(generation) if generation != session.generation => Err(Error::SessionMoved),
            _ => Ok(session),
        }
    }

    /// Adds a session under an id that is free.
    pub fn insert(&mut self, id: SessionId, session: Session) {
        self.digest = self.digest.wrapping_add(session.digest(id));
        self.windows_digest = self.windows_digest.wrapping_add(session.window.digest(id));
        self.windows_bytes += session.window.bytes as u64;
        self.windows_snapshot_bytes += session.window.snapshot_bytes;
        self.live.insert(id, session);
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        let session = self.live.remove(&id)?;
        self.digest = self.digest.wrapping_sub(session.digest(id));
        self.windows_digest = self.windows_digest.wrapping_sub(session.window.digest(id));
        self.windows_bytes -= session.window.bytes as u64;
        self.windows_snapshot_bytes -= session.window.snapshot_bytes;
        Some(session)
    }

    pub fn edit_details(&mut self, id: SessionId, edit: impl FnOnce(&mut SessionDetails)) -> Option<()> {
        let mut session = self.remove(id)?;
        edit(&mut session.details);
        self.insert(id, session);
        Some(())
    }

    /// Does nothing if the session has ended.
    pub fn edit_window(&mut self, id: SessionId, edit: impl FnOnce(&mut SessionWindow)) {
        let Some(Session { window, .. }) = self.live.get_mut(&id) else { return };
        let others = self.windows_digest.wrapping_sub(window.digest(id));
        self.windows_bytes -= window.bytes as u64;
        self.windows_snapshot_bytes -= window.snapshot_bytes;
        edit(Arc::make_mut(window));
        self.windows_bytes += window.bytes as u64;
        self.windows_snapshot_bytes += window.snapshot_bytes;
        self.windows_digest = others.wrapping_add(window.digest(id));
    }

    pub fn ephemerals_mut(&mut self, id: SessionId) -> Option<&mut OrdSet<Path>> {
        self.live.get_mut(&id).map(|session| &mut session.ephemerals)
    }
}
