//! The incoming side: accepts lanes and reports what arrives on them.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    sync::{Notify, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{
    Context, Event, FRAME_BYTES, Failure, KEEPALIVE, LinkChange, MESSAGE_BYTES, Source, TIMEOUT,
    WINDOW_BYTES,
    handshake::{self, Socket},
    proto::{
        Frame, Hello, Lane, Members,
        frame::Body,
        peer_server::{Peer, PeerServer},
    },
    refusal::{LogLimit, Refusal},
    transfer, wire,
};
use crate::{model::ServerId, socket, tls::Hosts};

/// Far more than any ensemble has lanes. Connections beyond it are closed at once.
const MAX_CONNECTIONS: usize = 1024;

/// Opens the peer port, and gives the future that serves it. If the host is a name that DNS lacks, or
/// still has at another machine, that future keeps trying.
pub(super) async fn start(context: Arc<Context>) -> io::Result<impl Future<Output = ()>> {
    let address = context.config.peer_listen_address.clone();
    let describe = |error: &io::Error| format!("cannot listen for peers on {address}: {error}");
    let mut bound = bind(&address).await;
    if let Err(error) = &bound {
        let is_taken = matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied);
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if is_taken || !has_port || address.parse::<SocketAddr>().is_ok() {
            return Err(io::Error::new(error.kind(), describe(error)));
        }
        tracing::warn!("{}; trying again until DNS gives that name an address of this host", describe(error));
    }
    Ok(async move {
        loop {
            match bound {
                Ok(listener) => return run(listener, context).await,
                Err(_) => sleep(Duration::from_millis(500)).await,
            }
            bound = bind(&address).await.inspect(|_| tracing::info!("listening for peers on {address}"));
        }
    })
}

/// Listens on the first of the name's addresses that it can.
async fn bind(address: &str) -> io::Result<TcpListener> {
    let mut bound = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in lookup_host(address).await? {
        bound = bound.or_else(|_| socket::listen(address));
    }
    bound
}

async fn run(listener: TcpListener, context: Arc<Context>) {
    let mut connections = JoinSet::new();
    let log_limit = Arc::new(Mutex::new(LogLimit::new(Instant::now())));
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
            Ok((socket, from)) => {
                let callee = Callee {
                    context: context.clone(),
                    log_limit: log_limit.clone(),
                    from: from.ip().to_canonical(),
                    claimed: None,
                    hosts: Hosts::default(),
                    admitted: Arc::default(),
                };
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
    log_limit: Arc<Mutex<LogLimit<Caller>>>,
    from: IpAddr,
    /// The id in the caller's opening, which is unverified and used only in log output.
    claimed: Option<ServerId>,
    /// The hosts in the caller's certificate.
    hosts: Hosts,
    /// Notified when the caller's `Hello` is accepted, which ends the handshake's timeout.
    admitted: Arc<Notify>,
}

type Caller = (IpAddr, Option<ServerId>);

impl Callee {
    async fn serve(mut self, mut socket: TcpStream) -> Result<(), Failure> {
        let admitted = self.admitted.clone();
        let served = async {
            handshake::open(&mut socket, &self.context).await?;
            let socket = self.secure(socket).await.inspect_err(|refusal| self.log(refusal))?;
            self.serve_grpc(socket).await
        };
        tokio::select! {
            ended = served => ended,
            Err(_) = timeout(TIMEOUT, admitted.notified()) => Err("it did not prove itself in time".into()),
        }
    }

    async fn secure(&mut self, mut socket: TcpStream) -> Result<Box<dyn Socket>, Refusal> {
        self.claimed = Some(handshake::read_id(&mut socket).await?);
        let (socket, hosts) = handshake::answer(socket, &self.context).await?;
        self.hosts = hosts;
        Ok(socket)
    }

    fn log(&self, refusal: &Refusal) {
        // A caller that hangs up has either died or logged its own reason.
        if matches!(refusal, Refusal::Broken(_)) {
            return;
        }
        let mut limit = self.log_limit.lock();
        if limit.allows((self.from, self.claimed), refusal, Instant::now()) {
            let caller = self.claimed.map_or("a peer".into(), |id| format!("server {id}"));
            tracing::warn!("refused {caller} at {}: {refusal}", self.from);
        }
    }

    async fn serve_grpc(&self, socket: Box<dyn Socket>) -> Result<(), Failure> {
        let service = PeerServer::new(self.clone()).max_decoding_message_size(MESSAGE_BYTES);
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(1)
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(TIMEOUT)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service))
            .await?;
        Ok(())
    }

    async fn run_lane(
        &self,
        hello: Hello,
        incoming: Streaming<Frame>,
        send: impl Fn(Frame),
    ) -> Result<(), Status> {
        let (context, peer, lane) = (&*self.context, ServerId(hello.from), hello.lane());
        if lane == Lane::Snapshot {
            return transfer::receive(peer, incoming, context).await;
        }
        if lane == Lane::Inquiry {
            return super::inquiry::answer(incoming, send, context).await;
        }
        context.addresses.set(peer, Source::Hello, hello.address);
        (context.report)(Event::Link(peer, LinkChange::InboundOpened));
        let tell_members = context.addresses.follow_log(|logged| {
            let addresses = logged.iter().map(|(id, address)| (id.0, address.clone())).collect();
            send(Frame { stream: 0, body: Some(Body::Members(Members { addresses })) });
        });
        let ended = tokio::select! {
            ended = relay(peer, incoming, context) => ended,
            () = tell_members, if lane == Lane::Control => Ok(()),
        };
        (context.report)(Event::Link(peer, LinkChange::InboundClosed));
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
        let mut incoming = request.into_inner();
        let Some(Frame { body: Some(Body::Hello(hello)), .. }) = incoming.message().await? else {
            return Err(Status::invalid_argument("a lane must begin with a Hello"));
        };
        if let Err(refusal) = handshake::check_hello(&hello, &self.hosts, &self.context) {
            self.log(&refusal);
            return Err(Status::permission_denied(refusal.to_string()));
        }
        self.admitted.notify_one();
        let (replies, outgoing) = mpsc::unbounded_channel();
        let callee = self.clone();
        tokio::spawn(async move {
            if let Err(status) = callee.run_lane(hello, incoming, |frame| drop(replies.send(Ok(frame)))).await
            {
                let _ = replies.send(Err(status));
            }
        });
        Ok(Response::new(UnboundedReceiverStream::new(outgoing)))
    }
}
