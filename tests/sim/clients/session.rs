//! A client session that moves from server to server, and repeats its writes under their numbers.

use std::{collections::VecDeque, time::Duration};

use zabra::{
    internal::{
        replica::{Call, Output, Reply},
        state::{Command, Outcome, RetryKey},
        zab::Time,
    },
    model::{Error, Password, SessionId, Zxid},
};

use super::{Line, write};
use crate::world::{World, ms};

pub const TIMEOUT: Duration = ms(1500);
const PASSWORD: Password = Password([7; 16]);
const HANDSHAKE: u64 = u64::MAX;
const PING: u64 = u64::MAX - 1;

#[derive(Default)]
pub struct Session {
    line: Line,
    id: Option<SessionId>,
    is_attached: bool,
    /// Calls that are not yet answered, each with its number.
    pending: VecDeque<(u64, Call)>,
    numbered: u64,
    sent_at: Time,
    seen: Zxid,
}

pub enum News {
    /// The session is on a new connection, which has no watches.
    Attached,
    Answer(Call, Result<Reply, Error>),
    Other(Output),
    /// The calls that were pending are forgotten, and a new session will be opened.
    Expired,
}

impl Session {
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn call(&mut self, world: &mut World, mut call: Call) {
        self.numbered += 1;
        if let Call::Write { retry, .. } = &mut call {
            let answered = self.pending.front().map_or(self.numbered, |(number, _)| *number) - 1;
            *retry = Some(RetryKey::Sequence { number: self.numbered, answered });
        }
        self.pending.push_back((self.numbered, call.clone()));
        if self.is_attached {
            self.send(world, [(self.numbered, call)]);
        }
    }

    /// What has come, and when.
    pub fn receive(&mut self, world: &mut World) -> Vec<(Time, News)> {
        let mut news = Vec::new();
        for (at, output) in self.line.receive(world) {
            let Output::Reply { tag, zxid, result } = output else {
                news.push((at, News::Other(output)));
                continue;
            };
            match (tag, result) {
                (HANDSHAKE, Ok(Reply::Written(Outcome::Session { attachment, .. }))) => {
                    (self.id, self.is_attached) = (Some(attachment.id), true);
                    self.send(world, self.pending.clone());
                    news.push((at, News::Attached));
                }
                (HANDSHAKE, Err(Error::SessionExpired)) => {
                    self.line.close(world);
                    *self = Session { seen: self.seen, ..Session::default() };
                    news.push((at, News::Expired));
                }
                (
                    _,
                    Err(
                        Error::NoQuorum | Error::OutcomeUnknown | Error::SessionMoved | Error::SessionExpired,
                    ),
                ) => {
                    self.line.close(world);
                    break;
                }
                (PING, result) => news.push((at, News::Other(Output::Reply { tag, zxid, result }))),
                (_, result) => {
                    let (number, call) = self.pending.pop_front().expect("a reply to no request");
                    assert_eq!(tag, number, "replies are out of order");
                    news.push((at, News::Answer(call, result)));
                }
            }
            assert!(zxid >= self.seen, "a session that had seen {} was shown {zxid}", self.seen);
            self.seen = zxid;
        }
        self.is_attached &= self.line.connection.is_some();
        news
    }

    /// Connects and pings, as needed.
    pub fn keep_alive(&mut self, world: &mut World) {
        let timeout_ms = TIMEOUT.as_millis() as u32;
        if self.line.ensure_open(world) {
            self.is_attached = false;
            let handshake = match self.id {
                Some(id) => Command::ResumeSession { id, password: PASSWORD, timeout_ms },
                None => Command::OpenSession { password: PASSWORD, timeout_ms },
            };
            self.send(world, [(HANDSHAKE, write(handshake))]);
        } else if self.is_attached && world.now >= self.sent_at + TIMEOUT / 3 {
            self.send(world, [(PING, Call::Ping)]);
        }
    }

    fn send(&mut self, world: &mut World, requests: impl IntoIterator<Item = (u64, Call)>) {
        self.sent_at = world.now;
        self.line.send(world, requests);
    }
}
