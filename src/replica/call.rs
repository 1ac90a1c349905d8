//! The one request type that every front end translates to, and what comes back.

use std::ops::Add;

use crate::{
    limits::{Footprint, REQUEST_BYTES},
    model::{Error, Event, EventKind, Password, Path, Scope, SessionId, Zxid},
    state::{Answer, Caller, Command, Outcome, Read, RetryKey, acl_bytes},
};

/// A client connection, or a single unary call. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Requests take effect, and are answered, in the order in which their connection made them.
#[derive(Clone, Debug)]
pub struct Request {
    /// Echoed in the reply. The simulator checks the order of replies by it.
    pub tag: u64,
    pub call: Call,
}

#[derive(Clone, Debug)]
pub enum Call {
    /// Gives [`Reply::Written`]. Opening or resuming a session attaches the connection to it: wait
    /// for that reply before sending more. The timeout asked for is clamped to the server's range.
    Write { command: Command, retry: Option<RetryKey> },
    /// Gives [`Reply::Read`]. With `watch`, it also arms ZooKeeper's one-shot watch for that read:
    /// on the children for a `Subtree`, on the data for `Data`, and for `Stat` even on a missing node.
    Read { read: Read, freshness: Freshness, watch: bool },
    /// Attaches the connection to a session without taking it from any other, for callers who show
    /// the password with each call. Wait for the reply before sending more. Gives [`Reply::Joined`].
    Join { id: SessionId, password: Password },
    /// Waits until this server has every write that completed before the call.
    Sync,
    /// Only shows that the client is alive, as any call does.
    Ping,
    /// Replaces the caller, after a login.
    Identify(Caller),
    /// Gives this error, in its turn.
    Refuse(Error),

    /// Arms one of ZooKeeper's watches, which report through [`Output::Notice`].
    AddWatch { path: Path, kind: WatchKind },
    /// Fails with `NoWatcher` unless one of these kinds is armed; with `remove`, disarms them.
    FindWatch { path: Path, kinds: &'static [WatchKind], remove: bool },
    /// Arms ZooKeeper's watches again after a reconnect, first firing those that changed meanwhile.
    RestoreWatches(Box<Rearm>),

    /// Starts a stream of [`Output::Events`] under `id`, which must be new to the connection. The
    /// reply comes first; without `after`, the events are those after the reply's zxid.
    Subscribe { id: u64, subscription: Subscription },
    /// Starts reporting [`Output::Turn`] under `id` for a ticket: a sequential node, whose turn
    /// comes when it is the [first](crate::state::State::first_ticket). Fails if it does not exist.
    AwaitTurn { id: u64, ticket: Path },
    /// Ends a subscription or a wait for a turn. An unknown id is no error.
    Unsubscribe { id: u64 },
}

impl Call {
    /// The read, if it takes only one lookup, needs no quorum and arms no watch.
    pub(super) fn quick_read(&self) -> Option<&Read> {
        match self {
            Call::Read {
                read: read @ (Read::Data(_) | Read::Stat(_) | Read::Subtree(_)),
                freshness: Freshness::Local,
                watch: false,
            } => Some(read),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freshness {
    /// Reflects every write that completed before the call.
    #[default]
    Linearizable,
    /// Reflects what this server has applied, which includes the connection's own writes.
    Local,
}

/// ZooKeeper's watch modes. Those on one path are independent of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchKind {
    /// Fires once, when the node is created, set or deleted.
    Data,
    /// Fires once, when the node's children change or it is deleted.
    Children,
    /// Both of the above, every time.
    Persistent,
    /// Fires whenever the node or any below it is created, set or deleted.
    Recursive,
}

/// The watches that a ZooKeeper client held when it had seen `since`.
#[derive(Clone, Debug, Default)]
pub struct Rearm {
    pub since: Zxid,
    pub data: Vec<Path>,
    /// Data watches on nodes that were missing.
    pub missing: Vec<Path>,
    pub children: Vec<Path>,
    pub persistent: Vec<Path>,
    pub recursive: Vec<Path>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub path: Path,
    pub scope: Scope,
    /// Starts with the changes after this zxid, or fails with `HistoryGone` or `ZxidNotReached`.
    pub after: Option<Zxid>,
    /// Ends with the first zxid that has a matching change.
    pub once: bool,
    /// Events carry the node's new data and stat.
    pub with_node: bool,
}

/// What a server sends on a connection, in order. An event comes before any reply that reveals it.
#[derive(Clone, Debug)]
pub enum Output {
    /// `zxid` is the write's own, or the last one applied when the call was answered.
    #[cfg_attr(not(feature = "testing"), expect(dead_code))]
    Reply { tag: u64, zxid: Zxid, result: Result<Reply, Error> },
    /// One of ZooKeeper's watches fired.
    Notice { zxid: Zxid, kind: NoticeKind, path: Path },
    /// The subscription's next events, after which it has had every one through `through`. A zxid's
    /// events are never split between two of these. An idle subscription gets an empty one now and
    /// then, so that the zxid to resume from stays within the history. `last` ends a `once`.
    Events { id: u64, events: Vec<Event>, through: Zxid, last: bool },
    /// A ticket's turn has come, or the ticket is gone, which ends the reports.
    Turn { id: u64, turn: Turn },
    /// The last output. Requests that are still unanswered have an unknown outcome.
    Closed(Error),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Written(Outcome),
    Read(Answer),
    Joined { timeout_ms: u32 },
    Done,
}

impl Reply {
    /// Leaves out the little that every reply takes, for which its request has been charged.
    pub(super) fn footprint(&self) -> Footprint {
        match self {
            Reply::Read(answer) => footprint(answer),
            Reply::Written(Outcome::Multi(results)) => size_of_val(&results[..]).into(),
            _ => Footprint::default(),
        }
    }
}

fn footprint(answer: &Answer) -> Footprint {
    match answer {
        Answer::Data(Some(data), _) if data.len() > REQUEST_BYTES => Footprint::pinning(data.len()),
        Answer::Subtree(subtree) => Footprint::pinning(subtree.memory_bytes()),
        Answer::Acl(acl, _) => (acl_bytes(acl) as usize).into(),
        Answer::Paths(paths) => size_of_val(&paths[..]).into(),
        Answer::Multi(answers) => {
            answers.iter().flatten().map(footprint).fold((answers.len() * REQUEST_BYTES).into(), Add::add)
        }
        _ => Footprint::default(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    Node(EventKind),
    Children,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// The fencing token is the ticket's czxid, which rises from each holder to the next.
    Granted {
        token: Zxid,
    },
    Gone,
}

/// A connection as monitoring sees it.
#[derive(Clone, Debug)]
pub struct ConnectionReport {
    pub session: Option<SessionId>,
    pub watched: Vec<Path>,
}
