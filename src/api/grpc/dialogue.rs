//! A node connection that makes one call at a time.

use std::collections::VecDeque;

use super::request;
use crate::{
    model::{Error, Path, SessionId, Zxid},
    node::Connection,
    proto::SessionToken,
    replica::{Call, Output, Reply, Request},
    state::{Answer, Command, Read, Subtree},
};

/// Keeps the events that arrive around a reply for [`Dialogue::news`].
pub(super) struct Dialogue {
    connection: Connection,
    news: VecDeque<Output>,
}

impl Dialogue {
    pub fn new(connection: Connection) -> Dialogue {
        Dialogue { connection, news: VecDeque::new() }
    }

    /// Keeps `permits` until the next call is answered, even if nobody waits for that any more.
    pub fn hold(&mut self, permits: impl Send + Sync + 'static) {
        self.connection.hold(permits);
    }

    /// Makes a call. Even a failure has the zxid at which it was found.
    pub async fn ask(&mut self, call: Call) -> (Zxid, Result<Reply, Error>) {
        if let Some(Output::Closed(error)) = self.news.back() {
            return (Zxid::ZERO, Err(error.clone()));
        }
        let is_write = matches!(call, Call::Write { .. });
        self.connection.submit(vec![Request { tag: 0, call }], 0);
        loop {
            let mut answer = None;
            for output in self.connection.recv().await {
                match output {
                    Output::Reply { zxid, result, .. } => answer = Some((zxid, result)),
                    news => self.news.push_back(news),
                }
            }
            match (answer, self.news.back()) {
                (Some(answer), _) => return answer,
                (None, Some(Output::Closed(_))) if is_write => {
                    return (Zxid::ZERO, Err(Error::OutcomeUnknown));
                }
                (None, Some(Output::Closed(error))) => return (Zxid::ZERO, Err(error.clone())),
                (None, _) => {}
            }
        }
    }

    pub async fn call(&mut self, call: Call) -> Result<(Zxid, Reply), Error> {
        let (zxid, result) = self.ask(call).await;
        Ok((zxid, result?))
    }

    pub async fn write(&mut self, command: Command, request_id: String) -> Result<(Zxid, Reply), Error> {
        self.call(Call::Write { command, retry: request::retry_key(request_id) }).await
    }

    /// Attaches to the session that `token` names. Gives its id, and its timeout in milliseconds.
    pub async fn join(&mut self, token: &str) -> Result<(SessionId, u32), Error> {
        let SessionToken { id, password } = token.parse()?;
        match self.call(Call::Join { id, password }).await? {
            (_, Reply::Joined { timeout_ms }) => Ok((id, timeout_ms)),
            (_, other) => unreachable!("a join gave {other:?}"),
        }
    }

    /// The subtree at `path`, or `None` if there is no such node, and when that was so.
    pub async fn subtree(&mut self, path: &Path, local: bool) -> Result<(Zxid, Option<Subtree>), Error> {
        match self.ask(request::read(Read::Subtree(path.clone()), local)).await {
            (zxid, Ok(Reply::Read(Answer::Subtree(subtree)))) => Ok((zxid, Some(subtree))),
            (zxid, Err(Error::NoNode(_))) => Ok((zxid, None)),
            (_, Err(error)) => Err(error),
            (_, Ok(other)) => unreachable!("reading a subtree gave {other:?}"),
        }
    }

    /// The next output that is not a reply, or why the node closed the connection. It is safe to cancel.
    pub async fn news(&mut self) -> Result<Output, Error> {
        loop {
            if let Some(Output::Closed(error)) = self.news.front() {
                return Err(error.clone());
            }
            match self.news.pop_front() {
                Some(output) => return Ok(output),
                None => self.news = self.connection.recv().await.into(),
            }
        }
    }

    /// Drops the news that has arrived, short of a close.
    pub fn skip_news(&mut self) {
        self.news.retain(|output| matches!(output, Output::Closed(_)));
    }
}
