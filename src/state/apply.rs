//! The path of a committed write: is it a repeat, does its session live, and what does it do?

use super::{
    Attachment, Change, Command, MAX_REQUEST_ID_BYTES, Outcome, RetryKey, Session, State, Txn,
    ops::Author,
    retry::{self, Verdict},
};
use crate::model::{Error, Password, SessionId, Zxid};

impl State {
    /// Applies the write that was committed at `zxid` and stamped with the leader's `time_ms`, and
    /// appends to `changes` what it did to nodes. A write that fails changes no node or session.
    ///
    /// The result depends on the state and the arguments alone. No `txn` can cause a panic: one that
    /// did would stop every server, again at every restart.
    pub fn apply(
        &mut self,
        zxid: Zxid,
        time_ms: i64,
        txn: Txn,
        changes: &mut Vec<Change>,
    ) -> Result<Outcome, Error> {
        let Txn { origin: _, caller, session, retry, command } = txn;
        let author = Author { caller: &caller, session: session.map(|attachment| attachment.id) };
        // A write that its session turns away is not remembered, so that the session's rightful
        // connection can still make it.
        let held = session.map(|attachment| self.sessions.attached(attachment)).transpose();
        match retry {
            None => {
                held?;
                self.execute(zxid, time_ms, author, command, changes)
            }
            Some(RetryKey::RequestId(id)) => {
                if id.len() > MAX_REQUEST_ID_BYTES {
                    return Err(Error::over_limit("the request id's length in bytes", MAX_REQUEST_ID_BYTES));
                }
                let fingerprint = retry::fingerprint(&caller, author.session, &command);
                if let Some(first) = self.requests.recall(&id, fingerprint) {
                    return self.repeat(first);
                }
                held?;
                let verdict = self.execute(zxid, time_ms, author, command, changes);
                self.requests.remember(&id, fingerprint, verdict.clone());
                verdict
            }
            Some(RetryKey::Sequence { number, answered }) => {
                let (id, held) = author.session.zip(held?).ok_or(Error::NoSession)?;
                if let Some(first) = held.window.recall(number) {
                    return self.repeat(first);
                }
                let verdict = self.execute(zxid, time_ms, author, command, changes);
                if let Some(window) = self.sessions.window_mut(id) {
                    window.forget_through(answered.min(number - 1));
                    window.remember(number, verdict.clone());
                }
                verdict
            }
        }
    }

    /// A repeat gets the first result, unless that would hand out a session which has since ended.
    fn repeat(&self, first: Verdict) -> Verdict {
        match first {
            Ok(Outcome::Session { attachment, .. }) if self.session(attachment.id).is_none() => {
                Err(Error::SessionExpired)
            }
            first => first,
        }
    }

    fn execute(
        &mut self,
        zxid: Zxid,
        time_ms: i64,
        author: Author,
        command: Command,
        changes: &mut Vec<Change>,
    ) -> Verdict {
        let mut writer = self.writer(zxid, time_ms, changes);
        match command {
            Command::Op(op) => writer.op(author, op).map(Outcome::Op),
            Command::Multi(ops) => writer.multi(author, ops).map(Outcome::Multi),
            Command::OpenSession { password, timeout_ms } => self.open_session(zxid, password, timeout_ms),
            Command::ResumeSession { id, password, timeout_ms } => {
                self.resume_session(zxid, id, password, timeout_ms)
            }
            Command::CloseSession => {
                let id = author.session.ok_or(Error::NoSession)?;
                writer.end_session(id).map(|()| Outcome::SessionEnded(id))
            }
            Command::ExpireSession(id) => writer.end_session(id).map(|()| Outcome::SessionEnded(id)),
            Command::Sweep => {
                writer.sweep();
                Ok(Outcome::Done)
            }
            Command::Reconfigure(change) => self.reconfigure(zxid, time_ms, author.caller, &change, changes),
            Command::RaiseSequence { path, next } => {
                writer.raise_sequence(author.caller, path, next).map(|()| Outcome::Done)
            }
        }
    }

    fn open_session(&mut self, zxid: Zxid, password: Password, timeout_ms: u32) -> Verdict {
        let id = SessionId(zxid.0);
        // Only a session taken over from ZooKeeper can have an id that is not an earlier zxid.
        if self.session(id).is_some() {
            return Err(Error::Unavailable(format!("the session id {id} is taken; try again")));
        }
        Ok(self.hand_out(id, Session::new(password, timeout_ms, zxid)))
    }

    fn resume_session(&mut self, zxid: Zxid, id: SessionId, password: Password, timeout_ms: u32) -> Verdict {
        self.session(id).filter(|session| session.password == password).ok_or(Error::SessionExpired)?;
        let mut session = self.sessions.remove(id).ok_or(Error::SessionExpired)?;
        (session.generation, session.timeout_ms) = (zxid, timeout_ms);
        Ok(self.hand_out(id, session))
    }

    /// Makes `session` live, and gives its current generation to the connection that asked.
    fn hand_out(&mut self, id: SessionId, session: Session) -> Outcome {
        let Session { password, timeout_ms, generation, .. } = session;
        self.sessions.insert(id, session);
        Outcome::Session { attachment: Attachment { id, generation: Some(generation) }, password, timeout_ms }
    }
}
