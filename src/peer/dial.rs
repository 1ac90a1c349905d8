//! The outgoing side: keeps two lanes open to one peer. Each peer has a task of its own, so a dead
//! or slow one delays no other.

use std::{
    error::Error,
    io,
    pin::Pin,
    sync::Arc,
    task,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::BoxStream};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_stream::{Stream, wrappers::UnboundedReceiverStream};
use tonic::{
    Code, Status, Streaming,
    transport::{Channel, Endpoint, Uri},
};

use super::{
    Context, Event, Failure, KEEPALIVE, Lanes, LinkChange, PATIENCE, Source, WINDOW_BYTES,
    handshake::{self, Socket},
    proto::{Frame, Lane, frame::Body, peer_client::PeerClient},
    refusal::{LogLimit, Refusal},
};
use crate::model::ServerId;

const LEAST_BACKOFF: Duration = Duration::from_millis(20);
const MOST_BACKOFF: Duration = Duration::from_millis(500);

/// Why a lane could not be opened, and at which address.
#[derive(Debug, thiserror::Error)]
pub(super) enum DialError {
    #[error("no address is known for it")]
    NoAddress,
    #[error("{}: {}", .0.escape_debug(), .1)]
    Unreachable(String, io::Error),
    /// Something answered there.
    #[error("{}: {}", .0.escape_debug(), .1)]
    Handshake(String, Refusal),
}

pub(super) async fn keep_linked(peer: ServerId, retry: Arc<Notify>, context: Arc<Context>) {
    let (mut backoff, mut last_complaint) = (LEAST_BACKOFF, String::new());
    let mut log_limit = LogLimit::new(Instant::now());
    loop {
        backoff = (backoff * 2).min(MOST_BACKOFF);
        match open_lanes(peer, &context).await {
            Ok((lanes, [control, mut log])) => {
                tracing::info!("connected to server {peer}");
                (context.report)(Event::Link(peer, LinkChange::Dialled(lanes)));
                tokio::select! {
                    () = learn_members(peer, control, &context) => {}
                    _ = log.message() => {}
                }
                context.addresses.replace(Source::LogOf(peer), []);
                (context.report)(Event::Link(peer, LinkChange::Dropped));
                tracing::info!("lost the connection to server {peer}");
                (backoff, last_complaint) = (LEAST_BACKOFF, String::new());
            }
            Err(DialError::Handshake(address, refusal)) => {
                if log_limit.allows((), &refusal, Instant::now()) {
                    let address = address.escape_debug();
                    tracing::warn!("the handshake with server {peer} at {address} failed: {refusal}");
                }
                (context.report)(Event::HandshakeFailed(peer));
            }
            Err(failure) => {
                let complaint = failure.to_string();
                if complaint != last_complaint {
                    tracing::warn!("cannot reach server {peer}: {complaint}");
                }
                last_complaint = complaint;
            }
        }
        let _ = timeout(backoff.mul_f64(0.5 + fastrand::f64() / 2.0), retry.notified()).await;
    }
}

/// Notes what the peer's log says of the members, until the control lane ends.
async fn learn_members(peer: ServerId, mut control: Streaming<Frame>, context: &Context) {
    while let Ok(Some(Frame { body: Some(Body::Members(members)), .. })) = control.message().await {
        let addresses = members.addresses.into_iter().map(|(id, address)| (ServerId(id), address));
        context.addresses.replace(Source::LogOf(peer), addresses);
    }
}

async fn open_lanes(
    peer: ServerId,
    context: &Arc<Context>,
) -> Result<(Lanes, [Streaming<Frame>; 2]), DialError> {
    let open = |lane| async move {
        let (sender, frames) = mpsc::unbounded_channel();
        let end = open_lane(peer, lane, context).await?.carry(UnboundedReceiverStream::new(frames));
        Ok::<_, DialError>((sender, end))
    };
    let ((control, control_end), (log, log_end)) = tokio::try_join!(open(Lane::Control), open(Lane::Log))?;
    Ok((Lanes { control, log }, [control_end, log_end]))
}

/// The frames that a lane sends come in parts: its `Hello`, then those that it is for.
struct Frames(BoxStream<'static, Frame>);

/// A lane whose far end has proved itself.
pub(super) struct OpenLane {
    outgoing: mpsc::UnboundedSender<Frames>,
    incoming: Streaming<Frame>,
}

impl Stream for Frames {
    type Item = Frame;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> task::Poll<Option<Frame>> {
        self.0.poll_next_unpin(cx)
    }
}

impl OpenLane {
    /// Sends `frames`. What is returned ends, with the callee's verdict, when the lane does.
    pub fn carry(self, frames: impl Stream<Item = Frame> + Send + 'static) -> Streaming<Frame> {
        let _ = self.outgoing.send(Frames(frames.boxed()));
        self.incoming
    }
}

/// Tries each of the peer's addresses, looking its name up afresh.
pub(super) async fn open_lane(
    peer: ServerId,
    lane: Lane,
    context: &Arc<Context>,
) -> Result<OpenLane, DialError> {
    let mut failure = DialError::NoAddress;
    for address in context.addresses.of(peer) {
        let latest = match timeout(PATIENCE, open_lane_at(&address, peer, lane, context)).await {
            Ok(Ok(opened)) => return Ok(opened),
            Ok(Err(error)) => error,
            Err(_) => DialError::Unreachable(address, io::Error::other("no answer")),
        };
        // A stale address where nothing listens must not hide one that answered.
        if !matches!(failure, DialError::Handshake(..)) {
            failure = latest;
        }
    }
    Err(failure)
}

async fn open_lane_at(
    address: &str,
    peer: ServerId,
    lane: Lane,
    context: &Arc<Context>,
) -> Result<OpenLane, DialError> {
    let unreachable = |error| DialError::Unreachable(address.into(), error);
    let mut socket = TcpStream::connect(address).await.map_err(unreachable)?;
    handshake::open(&mut socket, context).await.map_err(unreachable)?;
    greet(socket, peer, lane, context).await.map_err(|refusal| DialError::Handshake(address.into(), refusal))
}

async fn greet(
    socket: TcpStream,
    peer: ServerId,
    lane: Lane,
    context: &Context,
) -> Result<OpenLane, Refusal> {
    let broken = |error: &(dyn Error + 'static)| Refusal::Broken(io::Error::other(root_cause(error)));
    let socket = handshake::call(socket, peer, context).await?;
    let channel = channel_over(socket).await.map_err(|error| broken(&*error))?;
    let (outgoing, parts) = mpsc::unbounded_channel::<Frames>();
    let hello = Frame { stream: 0, body: Some(Body::Hello(handshake::hello(context, peer, lane))) };
    let _ = outgoing.send(Frames(tokio_stream::once(hello).boxed()));
    match PeerClient::new(channel).link(UnboundedReceiverStream::new(parts).flatten()).await {
        Ok(accepted) => Ok(OpenLane { outgoing, incoming: accepted.into_inner() }),
        Err(status) if status.code() == Code::PermissionDenied => {
            Err(Refusal::Answered(status.message().into()))
        }
        Err(status) => Err(broken(&status)),
    }
}

async fn channel_over(socket: Box<dyn Socket>) -> Result<Channel, Failure> {
    // A lane is one connection, so the channel gets no second.
    let mut socket = Some(TokioIo::new(socket));
    let connector = tower::service_fn(move |_: Uri| {
        std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_static("http://peer")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(PATIENCE);
    Ok(endpoint.connect_with_connector(connector).await?)
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    root.downcast_ref::<Status>().map_or_else(|| root.to_string(), |status| status.message().into())
}
