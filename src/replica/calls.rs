//! Answers the calls that are not writes, once their turn has come.

use super::{Call, ConnectionId, Output, Replica, Reply, WatchKind};
use crate::{
    model::{Error, Password, SessionId},
    state::{Attachment, Read},
};

impl Replica {
    pub(super) fn answer(&mut self, id: ConnectionId, tag: u64, call: Call) {
        let stream = match &call {
            Call::Subscribe { id, .. } | Call::AwaitTurn { id, .. } => Some(*id),
            _ => None,
        };
        let result = self.perform(id, call);
        let started = stream.filter(|_| result.is_ok());
        let zxid = self.applied_zxid();
        if let Some(connection) = self.connections.wake(id) {
            connection.send(Output::Reply { tag, zxid, result }, zxid);
        }
        if let Some(stream) = started {
            self.catch_up(id, stream);
        }
    }

    fn perform(&mut self, id: ConnectionId, call: Call) -> Result<Reply, Error> {
        match call {
            Call::Write { .. } => unreachable!("writes are answered when they are applied"),
            Call::Read { read, watch, .. } => return self.read(id, read, watch),
            Call::Join { id: session, password } => return self.join(id, session, password),
            Call::Sync | Call::Ping | Call::Identify(_) => {}
            Call::Refuse(error) => return Err(error),
            Call::AddWatch { path, kind } => self.arm(id, path, kind)?,
            Call::FindWatch { path, kinds, remove } => self.find_watch(id, path, kinds, remove)?,
            Call::RestoreWatches(rearm) => self.restore_watches(id, *rearm)?,
            Call::Subscribe { id: stream, subscription } => self.subscribe(id, stream, subscription)?,
            Call::AwaitTurn { id: stream, ticket } => self.await_turn(id, stream, ticket)?,
            Call::Unsubscribe { id: stream } => self.unsubscribe(id, stream),
        }
        Ok(Reply::Done)
    }

    /// Reading and arming are one step, so no change can fall between them.
    fn read(&mut self, id: ConnectionId, read: Read, watch: bool) -> Result<Reply, Error> {
        let connection = self.connections.get(id).ok_or(Error::NoQuorum)?;
        let answer = self.state.read(&connection.caller, connection.session.map(|it| it.id), &read);
        match (read, &answer) {
            _ if !watch => {}
            (Read::Data(path), Ok(_)) | (Read::Stat(path), Ok(_) | Err(Error::NoNode(_))) => {
                self.arm(id, path, WatchKind::Data)?;
            }
            (Read::Subtree(path), Ok(_)) => self.arm(id, path, WatchKind::Children)?,
            _ => {}
        }
        answer.map(Reply::Read)
    }

    fn join(&mut self, id: ConnectionId, session: SessionId, password: Password) -> Result<Reply, Error> {
        let found = self.state.session(session).filter(|found| found.password == password);
        let timeout_ms = found.ok_or(Error::SessionExpired)?.timeout_ms;
        self.attach(id, Attachment { id: session, generation: None }, timeout_ms);
        Ok(Reply::Joined { timeout_ms })
    }
}
