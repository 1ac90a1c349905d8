//! The outgoing side: keeps two lanes open to one peer. Each peer has a task of its own, so a dead
//! or slow one delays no other.

use std::{error::Error, io, pin::Pin, sync::Arc, task, time::Duration};

use futures_util::{StreamExt, stream::BoxStream};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_stream::{Stream, wrappers::UnboundedReceiverStream};
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint, Uri},
};

use super::{
    Context, Event, Failure, KEEPALIVE, Lanes, LinkChange, PATIENCE, WINDOW_BYTES, handshake,
    proto::{Frame, Lane, frame::Body, peer_client::PeerClient},
};
use crate::{model::ServerId, tls::server_name};

const LEAST_BACKOFF: Duration = Duration::from_millis(20);
const MOST_BACKOFF: Duration = Duration::from_millis(500);

pub(super) async fn keep_linked(peer: ServerId, retry: Arc<Notify>, context: Arc<Context>) {
    let (mut backoff, mut last_complaint) = (LEAST_BACKOFF, String::new());
    loop {
        match open_lanes(peer, &context).await {
            Ok((lanes, [mut control, mut log])) => {
                tracing::info!("connected to server {peer}");
                (context.report)(Event::Link(peer, LinkChange::Dialled(lanes)));
                tokio::select! {
                    _ = control.message() => {}
                    _ = log.message() => {}
                }
                (context.report)(Event::Link(peer, LinkChange::Dropped));
                tracing::info!("lost the connection to server {peer}");
                (backoff, last_complaint) = (LEAST_BACKOFF, String::new());
            }
            Err(failure) => {
                let complaint = failure.to_string();
                if complaint != last_complaint {
                    tracing::warn!("cannot reach server {peer}: {}", complaint.escape_debug());
                }
                (backoff, last_complaint) = ((backoff * 2).min(MOST_BACKOFF), complaint);
            }
        }
        let _ = timeout(backoff.mul_f64(0.5 + fastrand::f64() / 2.0), retry.notified()).await;
    }
}

async fn open_lanes(
    peer: ServerId,
    context: &Arc<Context>,
) -> Result<(Lanes, [Streaming<Frame>; 2]), Failure> {
    let open = |lane| async move {
        let (sender, frames) = mpsc::unbounded_channel();
        let end = open_lane(peer, lane, context).await?.carry(UnboundedReceiverStream::new(frames));
        Ok::<_, Failure>((sender, end))
    };
    let ((control, control_end), (log, log_end)) = tokio::try_join!(open(Lane::Control), open(Lane::Log))?;
    Ok((Lanes { control, log }, [control_end, log_end]))
}

/// The frames that a lane sends come in parts: those of the handshake, then those that it is for.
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
) -> Result<OpenLane, Failure> {
    let mut failure = Failure::from("no address is known for it");
    for address in context.addresses.of(peer) {
        match timeout(PATIENCE, open_lane_at(&address, peer, lane, context)).await {
            Ok(Ok(opened)) => return Ok(opened),
            Ok(Err(cause)) => failure = format!("{address}: {}", root_cause(&*cause)).into(),
            Err(_) => failure = format!("{address}: no answer").into(),
        }
    }
    Err(failure)
}

async fn open_lane_at(
    address: &str,
    peer: ServerId,
    lane: Lane,
    context: &Arc<Context>,
) -> Result<OpenLane, Failure> {
    let channel = connect(address, context).await?;
    let (outgoing, parts) = mpsc::unbounded_channel::<Frames>();
    let send = |frame| drop(outgoing.send(Frames(tokio_stream::once(frame).boxed())));
    let hello = handshake::hello(context, peer, lane);
    send(handshake::frame(Body::Hello(hello.clone())));
    let frames = UnboundedReceiverStream::new(parts).flatten();
    let mut incoming = PeerClient::new(channel).link(frames).await?.into_inner();
    handshake::call(context, &hello, &mut incoming, send).await?;
    Ok(OpenLane { outgoing, incoming })
}

async fn connect(address: &str, context: &Context) -> Result<Channel, Failure> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let Some(tls) = &context.tls else { return channel_over(socket).await };
    channel_over(tls.connector().connect(server_name(address)?, socket).await?).await
}

async fn channel_over(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Channel, Failure> {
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
