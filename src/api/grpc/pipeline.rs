//! The `Pipeline` call: many calls to a message, in both directions.
//!
//! It has no task of its own. HTTP/2 polls it when the client can take a message, and only then does
//! it read calls or take outputs, so each side's pace bounds the other's.

use std::{
    collections::VecDeque,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    vec,
};

use prost::Message;
use tokio_stream::Stream;
use tonic::Status;

use super::{
    intake::{self, Messages},
    reply::{self, SLICE_BYTES, Shape},
    request::{self, Translation},
    watch::Responses,
};
use crate::{
    config::Config,
    model::Error,
    node::Connection,
    proto::wire::{self, reply::Kind},
    replica::{Call, Output, Request, Turn},
    state::RetryKey,
};

pub(super) struct Pipeline {
    config: Arc<Config>,
    connection: Connection,
    /// `None` once the client has finished sending.
    incoming: Option<Messages>,
    /// The rest of the client's last message, the mean size of its calls, and its `answered`.
    calls: vec::IntoIter<wire::Call>,
    call_bytes: usize,
    answered: u64,
    /// One for each call that the node has yet to answer.
    shapes: VecDeque<Shape>,
    /// The id of the latest watch or wait for a turn.
    last_feed: Option<u64>,
    outputs: vec::IntoIter<Output>,
    /// The events being sent, and their watch's id.
    events: Option<(u64, Responses)>,
    /// Why the node closed the connection.
    closed: Option<Error>,
    /// It has done a whole message's work, and other tasks run before it does more.
    must_yield: bool,
}

impl Pipeline {
    pub fn new(config: Arc<Config>, connection: Connection, incoming: Messages) -> Pipeline {
        Pipeline {
            config,
            connection,
            incoming: Some(incoming),
            calls: Vec::new().into_iter(),
            call_bytes: 1,
            answered: 0,
            shapes: VecDeque::new(),
            last_feed: None,
            outputs: Vec::new().into_iter(),
            events: None,
            closed: None,
            must_yield: false,
        }
    }

    /// Hands the node as many calls as have arrived and it has room for.
    fn pull_calls(&mut self, cx: &mut Context<'_>) -> Result<(), Status> {
        while self.connection.has_room() && !self.is_attaching() {
            if !self.calls.as_slice().is_empty() {
                self.submit();
                continue;
            }
            let Some(incoming) = &mut self.incoming else { break };
            let Poll::Ready(message) = Pin::new(incoming).poll_next(cx) else { break };
            match message.transpose()? {
                Some(intake::Message { bytes, pass }) => {
                    let length = bytes.len();
                    let message = wire::PipelineRequest::decode(bytes)
                        .map_err(|error| Error::BadRequest(error.to_string()))?;
                    if let Some(pass) = pass.filter(|_| !message.calls.is_empty()) {
                        self.connection.hold(pass);
                    }
                    self.call_bytes = (length / message.calls.len().max(1)).max(1);
                    self.answered = message.answered;
                    self.calls = message.calls.into_iter();
                }
                None => self.incoming = None,
            }
        }
        Ok(())
    }

    fn is_attaching(&self) -> bool {
        matches!(self.shapes.back(), Some(Shape::Attach))
    }

    fn submit(&mut self) {
        let (room, room_bytes) = self.connection.room();
        let (mut requests, mut bytes) = (Vec::with_capacity(self.calls.len().min(room)), 0);
        while requests.len() < room
            && bytes < room_bytes
            && !self.is_attaching()
            && let Some(call) = self.calls.next()
        {
            let tag = call.id;
            let Translation { call, shape, .. } =
                self.translate(call).unwrap_or_else(|error| Call::Refuse(error).into());
            bytes += self.call_bytes + Connection::surcharge(&call);
            requests.push(Request { tag, call });
            self.shapes.push_back(shape);
        }
        self.connection.submit(requests, bytes);
    }

    fn translate(&mut self, wire::Call { id, sequence, kind }: wire::Call) -> Result<Translation, Error> {
        let refuse = |reason: &str| Err(Error::BadRequest(reason.into()));
        let Some(kind) = kind else { return refuse("the call is empty, or unknown to this server") };
        let mut translation = request::translate(&self.config, id, kind)?;
        if !translation.session.is_empty() {
            return refuse(
                "a call on a pipeline has no `session`; attach the pipeline with `resume_session`",
            );
        }
        match &mut translation.call {
            Call::Write { retry: Some(_), .. } if sequence != 0 => {
                return refuse("a write has a `sequence` or a `request_id`, not both");
            }
            Call::Write { retry, .. } if sequence != 0 => {
                *retry = Some(RetryKey::Sequence { number: sequence, answered: self.answered });
            }
            Call::Subscribe { .. } | Call::AwaitTurn { .. } => {
                if Some(id) <= self.last_feed {
                    return refuse("each `watch` or `await_turn` needs a higher `id` than the one before");
                }
                self.last_feed = Some(id);
            }
            _ => {}
        }
        Ok(translation)
    }

    /// The next reply among the outputs that have been taken from the node.
    fn next_reply(&mut self) -> Option<wire::Reply> {
        let (id, kind) = loop {
            if let Some((id, responses)) = &mut self.events
                && let Some(response) = responses.next()
            {
                break (*id, Kind::Events(response));
            }
            match self.outputs.next()? {
                Output::Reply { tag, zxid, result } => {
                    let shape = self.shapes.pop_front().expect("every reply answers a call");
                    self.must_yield |= shape.is_laborious();
                    let rendered = reply::render(&self.config, shape, zxid, result);
                    break (tag, rendered.unwrap_or_else(|error| Kind::Error(error.into())));
                }
                Output::Events { id, events, through, last } => {
                    self.events = Some((id, Responses::new(events, through, last)));
                }
                Output::Turn { id, turn } => {
                    let fencing_token = match turn {
                        Turn::Granted { token } => Some(token.0),
                        Turn::Gone => None,
                    };
                    break (id, Kind::Turn(wire::reply::Turn { fencing_token }));
                }
                Output::Closed(error) => self.closed = Some(error),
                Output::Notice { .. } => unreachable!("no call on a pipeline arms ZooKeeper's watches"),
            }
        };
        Some(wire::Reply { id, kind: Some(kind) })
    }

    /// Whether the client has sent its last call and has nothing more to hear.
    fn is_finished(&self) -> bool {
        self.incoming.is_none() && self.shapes.is_empty() && self.last_feed.is_none()
    }
}

impl Stream for Pipeline {
    type Item = Result<wire::PipelineResponse, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if std::mem::take(&mut self.must_yield) {
            ready!(pin!(tokio::task::yield_now()).poll(cx));
        }
        loop {
            let replies = &mut std::iter::from_fn(|| if self.must_yield { None } else { self.next_reply() });
            let replies = reply::take_bytes(replies, SLICE_BYTES, Message::encoded_len);
            if !replies.is_empty() {
                self.must_yield |= !self.outputs.as_slice().is_empty();
                return Poll::Ready(Some(Ok(wire::PipelineResponse { replies })));
            }
            if let Some(error) = &self.closed {
                return Poll::Ready(Some(Err(error.clone().into())));
            }
            self.pull_calls(cx)?;
            if self.is_finished() {
                return Poll::Ready(None);
            }
            self.outputs = ready!(self.connection.poll_recv(cx)).into_iter();
        }
    }
}
