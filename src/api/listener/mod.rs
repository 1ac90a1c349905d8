//! The client ports.
//!
//! One port serves every protocol. The accepting task only counts a connection and spawns its task,
//! so that a slow client holds up nobody else. That task completes the TLS handshake if there is
//! one, reads the `opening` bytes, and hands the stream to the front end that they name.

mod limits;
mod opening;

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use limits::Limits;
use opening::{Opened, Protocol};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tower::ServiceExt;

use super::{Client, Context, grpc, http, login, words, zookeeper};
use crate::{config::Config, state::Caller, tls};

/// How long a client has to show which protocol it speaks, and to send an HTTP request's head.
const OPENING_DEADLINE: Duration = Duration::from_secs(10);
/// How long a connection that is being closed has to take its last bytes.
const LINGER: Duration = Duration::from_secs(1);
/// Room for all the clients of a dead server to arrive at once.
const BACKLOG: u32 = 4096;

const MAX_STREAMS: u32 = 1024;
/// What a stream can send before it is read, and so what a request holds while it waits for the budget.
const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// Every stream's window at once. With less, streams that wait could starve the one that they wait for.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * STREAM_WINDOW_BYTES;
const FRAME_BYTES: u32 = STREAM_WINDOW_BYTES;
/// An HTTP/2 client that has vanished is found out after two of these.
const KEEPALIVE: Duration = Duration::from_secs(15);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address} ({key}): {cause}")]
    Bind { key: &'static str, address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Tls(#[from] tls::Error),
}

/// Ports that are bound, and whose clients wait until [`Listeners::serve`].
pub struct Listeners(Vec<(TcpListener, Security)>);

/// Ports that are being served.
pub struct Serving {
    accepting: JoinSet<()>,
    /// Its last receiver goes with the last connection.
    closing: watch::Sender<bool>,
}

#[derive(Clone)]
enum Security {
    Plain,
    Tls(tls::Reloading),
    /// As each client chooses.
    Either(tls::Reloading),
}

/// What the tasks of all connections share.
struct Shared {
    context: Context,
    routes: Router,
    limits: Limits,
    closing: watch::Receiver<bool>,
}

impl Listeners {
    pub fn bind(config: &Config) -> Result<Listeners, Error> {
        let tls = config.client_tls.as_ref().map(tls::Reloading::new).transpose()?;
        let plain = tls.clone().filter(|_| config.port_unification).map_or(Security::Plain, Security::Either);
        let ports = [
            ("clientPort", config.client_address.zip(Some(plain))),
            ("secureClientPort", config.secure_client_address.zip(tls.map(Security::Tls))),
        ];
        let mut bound = Vec::new();
        for (key, port) in ports {
            let Some((address, security)) = port else { continue };
            bound.push((listen(address).map_err(|cause| Error::Bind { key, address, cause })?, security));
        }
        Ok(Listeners(bound))
    }

    pub fn serve(self, context: Context) -> Serving {
        let (closing, receiver) = watch::channel(false);
        let routes = grpc::routes(&context).reset_fallback().merge(http::routes(&context));
        let limits = Limits::new(&context.config);
        let shared = Arc::new(Shared { context, routes, limits, closing: receiver });
        let accepting = self.0.into_iter().map(|(port, security)| accept(port, security, shared.clone()));
        Serving { accepting: accepting.collect(), closing }
    }
}

impl Serving {
    /// Closes the ports, and tells HTTP clients to start no more calls. Those under way go on.
    pub async fn close(&mut self) {
        self.accepting.shutdown().await;
        self.closing.send_replace(true);
    }

    /// Gives the connections a moment to send their last replies.
    pub async fn drain(self) {
        let _ = timeout(LINGER, self.closing.closed()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // "All interfaces" takes in IPv6, on a host that has it.
    let (socket, address) = match (address, TcpSocket::new_v6()) {
        (_, Ok(socket)) if address.ip().is_unspecified() => {
            (socket, (Ipv6Addr::UNSPECIFIED, address.port()).into())
        }
        (SocketAddr::V6(_), socket) => (socket?, address),
        (SocketAddr::V4(_), _) => (TcpSocket::new_v4()?, address),
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn accept(port: TcpListener, security: Security, shared: Arc<Shared>) {
    loop {
        let (stream, address) = match port.accept().await {
            Ok((stream, address)) => (stream, SocketAddr::new(address.ip().to_canonical(), address.port())),
            Err(error) => {
                shared.limits.complain(format_args!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        let Some(place) = shared.limits.admit() else { continue };
        let (shared, security) = (shared.clone(), security.clone());
        tokio::spawn(async move {
            if let Err(error) = shared.welcome(stream, address, security).await {
                tracing::debug!(client = %address, "closed a connection: {error}");
            }
            drop(place);
        });
    }
}

impl Shared {
    async fn welcome(&self, stream: TcpStream, address: SocketAddr, security: Security) -> io::Result<()> {
        let deadline = Instant::now() + OPENING_DEADLINE;
        stream.set_nodelay(true)?;
        let mut client = Client { address, caller: Caller { ip: Some(address.ip()), ..Caller::default() } };
        let opened = timeout_at(deadline, Opened::read(stream)).await??;
        let tls = match (security, opened.protocol()) {
            (Security::Tls(tls) | Security::Either(tls), Protocol::Tls) => tls,
            (Security::Tls(_), _) => return Err(io::Error::other("this port takes only TLS")),
            _ => return self.dispatch(opened, client).await,
        };
        let stream = timeout_at(deadline, tls.acceptor().accept(opened)).await?.inspect_err(|error| {
            self.limits.complain(format_args!("the TLS handshake with {address} failed: {error}"));
        })?;
        if let Some(subject) =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).and_then(tls::subject)
        {
            login::x509(&self.context.config, &mut client.caller, &subject).map_err(io::Error::other)?;
        }
        // Boxed, so that connections without TLS do not carry room for its state.
        self.dispatch(timeout_at(deadline, Opened::read(Box::new(stream))).await??, client).await
    }

    async fn dispatch(&self, stream: Opened<impl Stream>, client: Client) -> io::Result<()> {
        match stream.protocol() {
            Protocol::ZooKeeper => {
                if let Some(_place) = self.limits.admit_from(client.address.ip()) {
                    Box::pin(zookeeper::serve(stream, client, self.context.clone(), |it| {
                        self.limits.complain(it)
                    }))
                    .await;
                }
                Ok(())
            }
            Protocol::Word(word) => timeout(OPENING_DEADLINE, self.answer(word, stream)).await?,
            Protocol::Http1 | Protocol::Http2 => {
                Box::pin(self.http(stream, client)).await.map_err(io::Error::other)
            }
            Protocol::Tls => Err(io::Error::other("this port does not take TLS")),
            Protocol::Unknown => Err(io::Error::other("its first bytes are of no known protocol")),
        }
    }

    async fn answer(&self, word: [u8; 4], mut stream: impl Stream) -> io::Result<()> {
        stream.write_all(words::answer(word, &self.context).await.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with a newline unread would reset the connection, and the answer could be lost.
        let _ = timeout(LINGER, tokio::io::copy(&mut stream.take(1024), &mut tokio::io::sink())).await;
        Ok(())
    }

    async fn http(&self, stream: Opened<impl Stream>, client: Client) -> hyper::Result<()> {
        let (routes, share) = (self.routes.clone(), Arc::<grpc::Share>::default());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(client.clone());
            request.extensions_mut().insert(share.clone());
            routes.clone().oneshot(request)
        });
        if stream.protocol() == Protocol::Http1 {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(OPENING_DEADLINE).half_close(true);
            let connection = builder.serve_connection(TokioIo::new(stream), service);
            return self.until_closed(connection, |connection| connection.graceful_shutdown()).await;
        }
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .serve_connection(TokioIo::new(stream), service);
        self.until_closed(connection, |connection| connection.graceful_shutdown()).await
    }

    /// Runs a connection to its end, and tells it to `wind_down` if the server closes first.
    async fn until_closed<C: Future>(&self, connection: C, wind_down: fn(Pin<&mut C>)) -> C::Output {
        let (mut connection, mut closing) = (pin!(connection), self.closing.clone());
        tokio::select! {
            biased;
            end = &mut connection => return end,
            _ = closing.wait_for(|&closing| closing) => wind_down(connection.as_mut()),
        }
        connection.await
    }
}
