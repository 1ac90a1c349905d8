//! The outgoing side: keeps two lanes open to one peer. Each peer has a task of its own, so a dead
//! or slow one delays no other.

use std::{
    error::Error,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpStream,
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_stream::{Stream, StreamExt, wrappers::UnboundedReceiverStream};
use tonic::{
    Code, Streaming,
    transport::{Channel, Endpoint, Uri},
};

use super::{
    Context, Event, Failure, KEEPALIVE, Lanes, LinkChange, Source, TIMEOUT, WINDOW_BYTES,
    handshake::{self, Socket},
    proto::{Frame, Lane, frame::Body, peer_client::PeerClient},
    refusal::{LogLimit, Refusal},
};
use crate::{model::ServerId, proto::root_cause};

const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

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
    let (mut backoff, mut last_warning) = (MIN_BACKOFF, String::new());
    let mut log_limit = LogLimit::new(Instant::now());
    loop {
        backoff = (backoff * 2).min(MAX_BACKOFF);
        match open_lanes(peer, &context).await {
            Ok((lanes, [control, mut log])) => {
                tracing::info!("connected to server {peer}");
                (context.report)(Event::Link(peer, LinkChange::OutboundOpened(lanes)));
                tokio::select! {
                    () = learn_members(peer, control, &context) => {}
                    _ = log.message() => {}
                }
                context.addresses.replace(Source::LogOf(peer), []);
                (context.report)(Event::Link(peer, LinkChange::OutboundClosed));
                tracing::info!("lost the connection to server {peer}");
                (backoff, last_warning) = (MIN_BACKOFF, String::new());
            }
            Err(DialError::Handshake(address, refusal)) => {
                if log_limit.allows((), &refusal, Instant::now()) {
                    let address = address.escape_debug();
                    tracing::warn!("the handshake with server {peer} at {address} failed: {refusal}");
                }
                (context.report)(Event::HandshakeFailed(peer));
            }
            Err(failure) => {
                let warning = failure.to_string();
                if warning != last_warning {
                    tracing::warn!("cannot reach server {peer}: {warning}");
                }
                last_warning = warning;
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

async fn open_lanes(peer: ServerId, context: &Context) -> Result<(Lanes, [Streaming<Frame>; 2]), DialError> {
    let new_queue = || {
        let (sender, frames) = mpsc::unbounded_channel();
        (sender, UnboundedReceiverStream::new(frames))
    };
    let open = |lane| open_lane(peer, lane, context, new_queue);
    let ((control, control_end), (log, log_end)) = tokio::try_join!(open(Lane::Control), open(Lane::Log))?;
    Ok((Lanes { control, log }, [control_end, log_end]))
}

/// Tries each of the peer's addresses, looking its name up afresh. Each attempt calls `new_queue` for
/// its outgoing frames. Returns that queue's sender and the callee's replies, which end when the lane does.
pub(super) async fn open_lane<Sender, Frames: Stream<Item = Frame> + Send + 'static>(
    peer: ServerId,
    lane: Lane,
    context: &Context,
    new_queue: impl Fn() -> (Sender, Frames),
) -> Result<(Sender, Streaming<Frame>), DialError> {
    let mut failure = DialError::NoAddress;
    for address in context.addresses.of(peer) {
        let (sender, frames) = new_queue();
        let frames = tokio_stream::once(handshake::hello(context, peer, lane)).chain(frames);
        let attempt = async {
            let unreachable = |error| DialError::Unreachable(address.clone(), error);
            let mut socket = TcpStream::connect(&address).await.map_err(unreachable)?;
            handshake::open(&mut socket, context).await.map_err(unreachable)?;
            let replies = start_stream(socket, peer, frames, context).await;
            replies.map_err(|refusal| DialError::Handshake(address.clone(), refusal))
        };
        let latest = match timeout(TIMEOUT, attempt).await {
            Ok(Ok(replies)) => return Ok((sender, replies)),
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

/// Finishes the handshake, and starts the gRPC stream that sends `frames`.
async fn start_stream(
    socket: TcpStream,
    peer: ServerId,
    frames: impl Stream<Item = Frame> + Send + 'static,
    context: &Context,
) -> Result<Streaming<Frame>, Refusal> {
    let broken = |error: &(dyn Error + 'static)| Refusal::Broken(io::Error::other(root_cause(error)));
    let socket = handshake::call(socket, peer, context).await?;
    let channel = channel_over(socket).await.map_err(|error| broken(&*error))?;
    match PeerClient::new(channel).link(frames).await {
        Ok(accepted) => Ok(accepted.into_inner()),
        Err(status) if status.code() == Code::PermissionDenied => {
            Err(Refusal::Answered(status.message().into()))
        }
        Err(status) => Err(broken(&status)),
    }
}

async fn channel_over(socket: Box<dyn Socket>) -> Result<Channel, Failure> {
    // A lane is one connection, so the channel must not reconnect.
    let mut socket = Some(TokioIo::new(socket));
    let connector = tower::service_fn(move |_: Uri| {
        std::future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let endpoint = Endpoint::from_static("http://peer")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(TIMEOUT);
    Ok(endpoint.connect_with_connector(connector).await?)
}
