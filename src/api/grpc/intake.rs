//! Reads gRPC messages off the wire, within the server's and their connection's limits.
//!
//! tonic would allocate a message's declared length at once, keep that buffer for as long as the
//! stream lives, and decode whatever came. So it is given a unary request only once that is whole and
//! counted, and a call with a stream of requests takes them straight from here.

use std::{
    convert::Infallible,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, BodyDataStream},
    extract::Request,
    middleware::Next,
    response::Response,
};
use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream, Fuse},
};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::Status;

use crate::{
    api::{HttpClient, holding},
    limits::{Allowance, Charge, FRAME_BYTES, ITEM_BYTES, Permit, SMALL_BYTES},
    model::Error,
    proto::item_limits::{self, Layout},
    state,
};

/// A flag for compression, and a length.
const HEADER_BYTES: usize = 5;
const _: () = assert!(item_limits::MAX_STEPS == state::MAX_STEPS);

pub(super) struct Message {
    pub bytes: Bytes,
    /// A large message has one, to be held until it is answered.
    pub permit: Option<Permit>,
}

pub(super) type Messages = BoxStream<'static, Result<Message, Status>>;

/// The extension that carries a stream's messages past tonic.
type StreamMessages = Arc<Mutex<Option<Messages>>>;

pub(super) fn messages<T>(request: &tonic::Request<T>) -> Messages {
    let messages = request.extensions().get::<StreamMessages>().and_then(|it| it.lock().take());
    messages.expect("`admit` gives each stream its messages")
}

/// Runs before every method of our services. A large unary request gets its permit as an extension, and
/// a large response brings its own back in the same way.
pub(super) async fn admit(max_bytes: usize, request: Request, next: Next) -> Result<Response, Status> {
    let (mut head, body) = request.into_parts();
    let intake = Intake {
        body: StreamExt::fuse(body.into_data_stream()),
        chunk: Bytes::new(),
        is_stream: matches!(head.uri.path().rsplit_once('/'), Some((_, "Pipeline" | "Hold"))),
        layout: Layout::of(head.uri.path()),
        max_bytes,
        http: HttpClient::of(&head.extensions).clone(),
        unread: Allowance::current().charge(0),
    };
    let mut _message = None;
    let body = if intake.is_stream {
        let messages = stream::try_unfold(intake, Intake::next).boxed();
        head.extensions.insert::<StreamMessages>(Arc::new(Mutex::new(Some(messages))));
        Body::empty()
    } else {
        let (Message { bytes, permit }, _) = intake.next().await?.ok_or_else(cut_short)?;
        _message = Some(Allowance::current().charge(2 * bytes.len()));
        permit.map(|permit| head.extensions.insert(Arc::new(permit)));
        let header = [&[0][..], &(bytes.len() as u32).to_be_bytes()].concat();
        Body::from_stream(stream::iter([header.into(), bytes].map(Ok::<Bytes, Infallible>)))
    };
    Ok(hold_until_sent(next.run(Request::from_parts(head, body)).await))
}

/// Ties a response's permit to its bytes, which HTTP/2 keeps until the client takes them.
fn hold_until_sent(mut response: Response) -> Response {
    let Some(permit) = response.extensions_mut().remove::<Arc<Permit>>() else { return response };
    let hold = move |bytes| holding(bytes, permit.clone());
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

/// The messages of one call.
struct Intake {
    body: Fuse<BodyDataStream>,
    /// What has come from the body and is not yet taken.
    chunk: Bytes,
    is_stream: bool,
    layout: Layout,
    max_bytes: usize,
    http: Arc<HttpClient>,
    /// For the message that is being read, and while nobody reads, for the window that may be filling.
    unread: Charge,
}

impl Intake {
    async fn next(mut self) -> Result<Option<(Message, Intake)>, Status> {
        let Some(length) = self.header().await? else { return Ok(None) };
        let mut arrived = None;
        if length <= SMALL_BYTES {
            let bytes = self.take(self.to_read(length)).await?;
            let weight = self.weigh(&bytes, length)?;
            if weight <= SMALL_BYTES {
                return Ok(Some((Message { bytes, permit: None }, self)));
            }
            arrived = Some((bytes, weight));
        }
        // A pipeline is polled only while its client reads, and other clients' large requests queue
        // behind this one, so it gets a task of its own.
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
        let sender = self.http.client.address.ip();
        let of_connection = self.http.limits.large_requests.take(1).await;
        let large_requests = self.http.limits.server.large_requests.clone();
        let (of_server, bytes) = match arrived {
            Some((bytes, weight)) => (large_requests.admit(weight).await, bytes),
            None => {
                let (mut request, mut buffer) = (large_requests.begin(sender, length), Vec::new());
                let mut read = |cx: &mut Context<'_>, buffer: &mut Vec<u8>| {
                    self.poll_fill(cx, buffer, self.to_read(length))?.map(|()| self.weigh(buffer, length))
                };
                (poll_fn(|cx| request.poll(cx, &mut buffer, &mut read, Status::from)).await?, buffer.into())
            }
        };
        Ok((Message { bytes, permit: Some(of_connection.and(of_server)) }, self))
    }

    /// The length of the next message, unless the client has finished.
    async fn header(&mut self) -> Result<Option<usize>, Status> {
        let mut header = self.take(HEADER_BYTES).await?;
        match header.len() {
            0 => return Ok(None),
            1..HEADER_BYTES => return Err(cut_short()),
            _ if header.get_u8() != 0 => return Err(Status::unimplemented("requests cannot be compressed")),
            _ => {}
        }
        match header.get_u32() as usize {
            length if length <= self.max_bytes => Ok(Some(length)),
            _ => Err(Error::over_limit("the size of the request in bytes", self.max_bytes).into()),
        }
    }

    /// A unary call's stream must end after its message. Asking for one byte more waits for that end.
    fn to_read(&self, length: usize) -> usize {
        length + usize::from(!self.is_stream)
    }

    /// Checks a message that was declared to have `length` bytes, and gives the bytes that it counts for.
    fn weigh(&self, bytes: &[u8], length: usize) -> Result<usize, Status> {
        if bytes.len() < length {
            return Err(cut_short());
        }
        if bytes.len() > length {
            return Err(Error::BadRequest("this call takes one message".into()).into());
        }
        // An item takes at least two bytes, so a short message cannot have too many.
        let items = if length <= 2 * item_limits::MAX_CALLS { 0 } else { self.layout.count_items(bytes)? };
        Ok(length.max(items * ITEM_BYTES))
    }

    /// The next `count` bytes, or fewer if the body ends first. Those within one chunk are not copied.
    async fn take(&mut self, count: usize) -> Result<Bytes, Status> {
        if self.chunk.is_empty() && count > 0 {
            poll_fn(|cx| self.poll_chunk(cx, 0)).await?;
        }
        if self.chunk.len() >= count {
            return Ok(self.chunk.split_to(count));
        }
        let mut buffer = Vec::new();
        poll_fn(|cx| self.poll_fill(cx, &mut buffer, count)).await?;
        Ok(buffer.into())
    }

    /// Ready once `buffer` holds `count` bytes, or the body has ended.
    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        count: usize,
    ) -> Poll<Result<(), Status>> {
        loop {
            buffer.extend_from_slice(&self.chunk.split_to(self.chunk.len().min(count - buffer.len())));
            if buffer.len() == count || !ready!(self.poll_chunk(cx, buffer.capacity()))? {
                return Poll::Ready(Ok(()));
            }
        }
    }

    /// Takes the body's next chunk, and says whether there was one.
    fn poll_chunk(&mut self, cx: &mut Context<'_>, buffered: usize) -> Poll<Result<bool, Status>> {
        let next = self.body.poll_next_unpin(cx);
        let window_bytes = self.unread.allowance().budget().stream_window_bytes();
        self.unread.resize(buffered + if next.is_ready() { window_bytes + FRAME_BYTES as usize } else { 0 });
        let next = ready!(next).transpose();
        let next = next.map_err(|error| Status::from_error(error.into_inner()))?;
        Poll::Ready(Ok(next.map(|chunk| self.chunk = chunk).is_some()))
    }
}

fn cut_short() -> Status {
    Error::BadRequest("the request ends before its message does".into()).into()
}
