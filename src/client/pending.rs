//! The two ways in which the driver hands replies to callers: once, or as a feed.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use tokio::sync::{mpsc, oneshot};

use super::Result;
use crate::{model::Error, proto::wire::reply::Kind};

/// How much a feed holds for a caller who is not reading it.
const MAX_BACKLOG_BYTES: usize = 8 << 20;

/// The result of a call that is already on its way. Dropping it does not cancel the call.
#[must_use = "the call is made whether or not this is awaited, but its error would be lost"]
pub struct Pending<T> {
    reply: oneshot::Receiver<Kind>,
    convert: fn(Kind) -> Result<T>,
}

impl<T> Pending<T> {
    pub(super) fn new(convert: fn(Kind) -> Result<T>) -> (Sink, Pending<T>) {
        let (sender, reply) = oneshot::channel();
        (Sink::Once(sender), Pending { reply, convert })
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let reply = Pin::new(&mut self.reply).poll(cx);
        reply.map(|reply| reply.map_err(|_| Error::SessionExpired).and_then(self.convert))
    }
}

/// Where a call's answer goes.
pub(super) enum Sink {
    Nowhere,
    Once(oneshot::Sender<Kind>),
    Feed(Feeder),
}

impl Sink {
    /// Gives back a feed that the server has accepted, for the events that follow.
    pub fn answer(self, reply: Kind) -> Option<Feeder> {
        match self {
            Sink::Nowhere => None,
            Sink::Once(sender) => {
                // The caller may have stopped waiting.
                let _ = sender.send(reply);
                None
            }
            Sink::Feed(feeder) => {
                let accepted = matches!(reply, Kind::Done(_));
                feeder.send(reply);
                accepted.then_some(feeder)
            }
        }
    }
}

/// The answer to a watch or to a wait for a turn, and then its events. A feed ends if its pipeline
/// fails, perhaps with a `Done` that says how far it got. It also ends if too much of it is left unread.
/// In both cases its owner asks again.
pub(crate) struct Feed {
    replies: mpsc::UnboundedReceiver<(Kind, usize)>,
    backlog_bytes: Arc<AtomicUsize>,
    answered: bool,
}

pub(super) struct Feeder {
    replies: mpsc::UnboundedSender<(Kind, usize)>,
    backlog_bytes: Arc<AtomicUsize>,
}

impl Feed {
    pub(super) fn new() -> (Sink, Feed) {
        let (sender, replies) = mpsc::unbounded_channel();
        let backlog_bytes = Arc::<AtomicUsize>::default();
        let feeder = Feeder { replies: sender, backlog_bytes: backlog_bytes.clone() };
        (Sink::Feed(feeder), Feed { replies, backlog_bytes, answered: false })
    }

    pub fn is_answered(&self) -> bool {
        self.answered
    }

    /// `None` means that it has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Kind>> {
        let Some((reply, bytes)) = self.replies.recv().await else {
            return if self.answered { Ok(None) } else { Err(Error::SessionExpired) };
        };
        self.answered = true;
        self.backlog_bytes.fetch_sub(bytes, Relaxed);
        match reply {
            Kind::Error(error) => Err(error.into()),
            reply => Ok(Some(reply)),
        }
    }
}

impl Feeder {
    pub fn send(&self, reply: Kind) {
        let bytes = size_of::<Kind>() + reply.encoded_len();
        self.backlog_bytes.fetch_add(bytes, Relaxed);
        // The driver looks for abandoned feeds at each tick.
        let _ = self.replies.send((reply, bytes));
    }

    pub fn is_full(&self) -> bool {
        self.backlog_bytes.load(Relaxed) > MAX_BACKLOG_BYTES
    }

    pub fn is_abandoned(&self) -> bool {
        self.replies.is_closed()
    }
}
