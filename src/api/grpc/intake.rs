//! Reads requests off the wire, within the server's [`Budget`] and their connection's [`Share`].
//!
//! tonic would allocate a message's declared length at once, keep that buffer for as long as the
//! stream lives, and decode whatever came. So it is given a unary request only once that is whole and
//! counted, and a pipeline takes its messages straight from here.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::IpAddr,
    sync::{Arc, Mutex},
    task::{Poll, ready},
};

use axum::{
    body::{Body, BodyDataStream},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{sync::OwnedSemaphorePermit, task::JoinSet};
use tonic::Status;

use super::{Api, Share, max_message_bytes, share};
use crate::{
    api::{
        Client,
        budget::{Budget, Room, SMALL_BYTES, Turn},
    },
    model::Error,
    proto::census::{self, Layout},
    state,
};

/// A flag for compression, and a length.
const HEADER_BYTES: usize = 5;
/// What an item of a list counts for. A short message with very many is a large one.
const ITEM_BYTES: usize = 64;
const _: () = assert!(census::MAX_STEPS == state::MAX_STEPS);

pub(super) struct Message {
    pub bytes: Bytes,
    pub pass: Option<Pass>,
}

/// What a large message holds until it is answered. A unary request has it as an extension.
#[derive(Clone)]
pub(super) struct Pass {
    _held: Arc<(OwnedSemaphorePermit, Turn)>,
}

pub(super) type Messages = BoxStream<'static, Result<Message, Status>>;

/// The extension that carries a pipeline's messages past tonic.
#[derive(Clone)]
pub(super) struct Handover(Arc<Mutex<Option<Messages>>>);

impl Handover {
    pub fn take<T>(request: &tonic::Request<T>) -> Messages {
        let messages = request.extensions().get::<Handover>().and_then(|it| it.0.lock().ok()?.take());
        messages.expect("`admit` gives each pipeline its messages")
    }
}

/// Stands in front of every method of ours.
pub(super) async fn admit(
    State(api): State<Api>,
    request: Request,
    next: Next,
) -> Result<Response, Response> {
    let (mut head, body) = request.into_parts();
    let client = head.extensions.get::<Client>().expect("the listener names each request's client");
    let intake = Intake {
        body: body.into_data_stream(),
        chunk: Bytes::new(),
        is_pipeline: head.uri.path() == "/zabra.v1.Tree/Pipeline",
        layout: Layout::of(head.uri.path()),
        limit: max_message_bytes(&api.context.config),
        sender: client.address.ip(),
        share: Share::of(&head.extensions),
        budget: api.context.budget.clone(),
    };
    let body = if intake.is_pipeline {
        let messages = stream::try_unfold(intake, Intake::next).boxed();
        head.extensions.insert(Handover(Arc::new(Mutex::new(Some(messages)))));
        Body::empty()
    } else {
        let first = intake.next().await.and_then(|first| first.ok_or_else(cut_short));
        let (Message { bytes, pass }, _) = first.map_err(Status::into_http)?;
        pass.map(|pass| head.extensions.insert(pass));
        let header = [&[0][..], &(bytes.len() as u32).to_be_bytes()].concat();
        Body::from_stream(stream::iter([header.into(), bytes].map(Ok::<Bytes, Infallible>)))
    };
    Ok(share::hold_until_sent(next.run(Request::from_parts(head, body)).await))
}

/// The messages of one call.
struct Intake {
    body: BodyDataStream,
    /// What has come from the body and is not yet taken.
    chunk: Bytes,
    is_pipeline: bool,
    layout: Layout,
    limit: usize,
    sender: IpAddr,
    share: Arc<Share>,
    budget: Arc<Budget>,
}

impl Intake {
    async fn next(mut self) -> Result<Option<(Message, Intake)>, Status> {
        let Some(length) = self.header().await? else { return Ok(None) };
        let mut arrived = None;
        if length <= SMALL_BYTES {
            let (bytes, weight) = self.message(length, None).await?;
            if weight <= SMALL_BYTES {
                return Ok(Some((Message { bytes, pass: None }, self)));
            }
            arrived = Some((bytes, weight));
        }
        // A pipeline is polled only while its client reads, and the budget must not wait for that.
        let mut task = JoinSet::new();
        task.spawn(self.large(length, arrived));
        let done = task.join_next().await.and_then(Result::ok);
        done.ok_or_else(|| Status::unavailable("the server is stopping"))?.map(Some)
    }

    async fn large(
        mut self,
        length: usize,
        arrived: Option<(Bytes, usize)>,
    ) -> Result<(Message, Intake), Status> {
        let place = self.share.large_request().await;
        let mut room = None;
        let (bytes, weight) = match arrived {
            Some(arrived) => arrived,
            None => {
                let room = room.insert(self.budget.room(self.sender, length).await);
                self.message(length, Some(room)).await?
            }
        };
        let turn = self.budget.turn(weight).await;
        Ok((Message { bytes, pass: Some(Pass { _held: Arc::new((place, turn)) }) }, self))
    }

    /// The length of the next message, unless the client has finished.
    async fn header(&mut self) -> Result<Option<usize>, Status> {
        let mut header = self.take(HEADER_BYTES, None).await?;
        match header.len() {
            0 => return Ok(None),
            1..HEADER_BYTES => return Err(cut_short()),
            _ if header.get_u8() != 0 => return Err(Status::unimplemented("requests cannot be compressed")),
            _ => {}
        }
        match header.get_u32() as usize {
            length if length <= self.limit => Ok(Some(length)),
            _ => Err(Error::over_limit("the size of the request in bytes", self.limit).into()),
        }
    }

    /// A message, and the bytes that it counts for.
    async fn message(&mut self, length: usize, room: Option<&mut Room>) -> Result<(Bytes, usize), Status> {
        // Asking for a byte too many waits for the stream's end, which a lone message must be at.
        let bytes = self.take(length + usize::from(!self.is_pipeline), room).await?;
        if bytes.len() < length {
            return Err(cut_short());
        }
        if bytes.len() > length {
            return Err(Error::BadRequest("this call takes one message".into()).into());
        }
        // An item takes at least two bytes, so a short message cannot have too many.
        let items = if length <= 2 * census::MAX_CALLS { 0 } else { self.layout.census(&bytes)? };
        Ok((bytes, length.max(items * ITEM_BYTES)))
    }

    /// The next `count` bytes, or fewer if the body ends first. Those within one chunk are not copied.
    async fn take(&mut self, count: usize, mut room: Option<&mut Room>) -> Result<Bytes, Status> {
        let mut taken = Vec::with_capacity(if room.is_some() { count } else { 0 });
        loop {
            if taken.is_empty() && self.chunk.len() >= count {
                return Ok(self.chunk.split_to(count));
            }
            taken.extend_from_slice(&self.chunk.split_to(self.chunk.len().min(count - taken.len())));
            if taken.len() == count {
                return Ok(taken.into());
            }
            let next = poll_fn(|cx| match (self.body.poll_next_unpin(cx), &mut room) {
                (Poll::Pending, Some(room)) => {
                    Poll::Ready(Err(ready!(room.poll_stalled(cx, taken.len())).into()))
                }
                (next, _) => {
                    next.map(|next| next.transpose().map_err(|it| Status::from_error(it.into_inner())))
                }
            });
            match next.await? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(taken.into()),
            }
        }
    }
}

fn cut_short() -> Status {
    Error::BadRequest("the request ends before its message does".into()).into()
}
