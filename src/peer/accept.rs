//! The incoming side: accepts lanes and reports what arrives on them.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Context, Event, FRAME_BYTES, Failure, KEEPALIVE, LinkChange, MESSAGE_BYTES, PATIENCE, Source,
    WINDOW_BYTES, handshake,
    proto::{
        Frame, Lane,
        peer_server::{Peer, PeerServer},
    },
    transfer, wire,
};
use crate::{config::Config, model::ServerId};

/// Far more than any ensemble has lanes. Connections beyond it are closed at once.
const MAX_CONNECTIONS: usize = 1024;

pub(super) async fn bind(config: &Config) -> io::Result<TcpListener> {
    let address = &config.peer_listen_address;
    let listener = TcpListener::bind(address).await;
    listener.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen for peers on {address}: {error}"))
    })
}

pub(super) async fn run(listener: TcpListener, context: Arc<Context>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
            Ok((socket, from)) => {
                let callee = Callee { context: context.clone(), from, proved: Arc::default() };
                connections.spawn(async move {
                    if let Err(failure) = callee.serve(socket).await {
                        tracing::debug!("a peer connection from {from} ended: {failure}");
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a peer connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Our end of one connection.
#[derive(Clone)]
struct Callee {
    context: Arc<Context>,
    from: SocketAddr,
    proved: Arc<Notify>,
}

impl Callee {
    async fn serve(&self, socket: TcpStream) -> Result<(), Failure> {
        socket.set_nodelay(true)?;
        let served = async {
            match &self.context.tls {
                Some(tls) => self.speak_grpc(tls.acceptor().accept(socket).await?).await,
                None => self.speak_grpc(socket).await,
            }
        };
        tokio::select! {
            ended = served => ended,
            Err(_) = timeout(PATIENCE, self.proved.notified()) => Err("it did not prove itself in time".into()),
        }
    }

    async fn speak_grpc(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), Failure> {
        let service = PeerServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES);
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(1)
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(PATIENCE)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service))
            .await?;
        Ok(())
    }

    async fn run_lane(&self, mut incoming: Streaming<Frame>, send: impl Fn(Frame)) -> Result<(), Status> {
        let context = &*self.context;
        let hello = handshake::answer(context, &mut incoming, send).await.inspect_err(|refusal| {
            tracing::debug!("refused a peer at {}: {}", self.from, refusal.message());
        })?;
        self.proved.notify_one();
        let peer = ServerId(hello.from);
        match hello.lane() {
            Lane::Snapshot => return transfer::receive(peer, incoming, context).await,
            Lane::Pulse => return relay(peer, incoming, context).await,
            Lane::Control | Lane::Log => {}
        }
        context.addresses.set(peer, Source::Greeting, hello.address);
        (context.report)(Event::Link(peer, LinkChange::Greeted));
        let ended = relay(peer, incoming, context).await;
        (context.report)(Event::Link(peer, LinkChange::HungUp));
        ended
    }
}

async fn relay(peer: ServerId, mut incoming: Streaming<Frame>, context: &Context) -> Result<(), Status> {
    while let Some(frame) = incoming.message().await? {
        let message = wire::decode(peer, frame).ok_or_else(|| {
            tracing::warn!("server {peer} sent a malformed message");
            Status::invalid_argument("a malformed message")
        })?;
        (context.report)(Event::Message(peer, message));
    }
    Ok(())
}

#[tonic::async_trait]
impl Peer for Callee {
    type LinkStream = UnboundedReceiverStream<Result<Frame, Status>>;

    async fn link(&self, request: Request<Streaming<Frame>>) -> Result<Response<Self::LinkStream>, Status> {
        let (replies, outgoing) = mpsc::unbounded_channel();
        let callee = self.clone();
        tokio::spawn(async move {
            if let Err(status) =
                callee.run_lane(request.into_inner(), |frame| drop(replies.send(Ok(frame)))).await
            {
                let _ = replies.send(Err(status));
            }
        });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing)))
    }
}
