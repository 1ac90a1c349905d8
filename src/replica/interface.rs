//! What goes into the [`Replica`](super::Replica), and what comes out.

use std::{fmt::Debug, ops::RangeInclusive, time::Duration};

use super::{ConnectionId, Output, Request};
use crate::{
    consensus::{self, ToReplica},
    limits::{Allowance, Budget, Unread},
    model::{Roster, ServerId, SessionId, Zxid},
    state::{Applied, Caller, Session},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub id: ServerId,
    /// This server's `server.N` lines.
    pub lines: Roster,
    pub heartbeat: Duration,
    pub session_timeout_ms: RangeInclusive<u32>,
    pub max_value_bytes: usize,
    pub enforce_quota: bool,
    /// How often the leader looks for container and TTL nodes to delete.
    pub sweep_interval: Duration,
    pub watch_history_bytes: usize,
    /// It is [`crate::limits::waiting_write_bytes`], except in tests.
    pub waiting_write_bytes: usize,
    pub budget: Budget,
}

#[derive(Debug)]
pub enum Input {
    Open(ConnectionId, Caller, Allowance),
    Requests(ConnectionId, Vec<Request>),
    /// Requests were dropped, because too many are waiting.
    Overflow(ConnectionId),
    /// The client has gone. Its writes go ahead, and its session lives on.
    Close(ConnectionId),
    Consensus(ToReplica),
}

#[derive(Debug)]
pub enum Effect {
    Output(ConnectionId, Vec<Output>, Unread),
    /// So many nodes that freeing them would hold up clients.
    Free(Box<dyn Debug + Send + Sync>),
    Consensus(consensus::Input),
    News(News),
}

/// What only an operator needs to hear of.
#[derive(Debug)]
pub enum News {
    Attached(ConnectionId, SessionId),
    /// With the session as it last was.
    Expired(SessionId, Session),
    Killed(SessionId),
    /// Only after [`super::Replica::report_writes`].
    Applied(Box<Applied>),
    /// A snapshot at this zxid has taken the place of the state.
    Installed(Zxid),
}
