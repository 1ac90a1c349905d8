//! A small client of ZooKeeper's protocol, for the load generator and the commands that read or fill a
//! ZooKeeper. It allocates nothing for a request, and makes one system call for a batch.
//!
//! Servers echo a request's xid. We put the caller's slot and the opcode in it, and so need no table of
//! pending requests.

use std::{
    fmt,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::Poll,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    api::zookeeper::codes::{Code, EVENT_XID, Opcode},
    jute::{self, Malformed, Reader, Writer},
    model::{self, Zxid},
    tls::ClientPem,
};

/// The most that a server grants with `tickTime=2000`.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(40);
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const ANY_VERSION: i32 = -1;
/// The opcode that ends a transaction's list of steps. If a step fails, every result has it too.
pub const NO_STEP: i32 = -1;
const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;
const OPCODE_BITS: u32 = 8;
const MAX_REPLY_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] model::Error),
    #[error("{0}")]
    Refused(String),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The servers to connect to.
#[derive(Clone)]
pub struct Target {
    /// Each is `host:port`, and there is at least one.
    pub servers: Vec<String>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub tls: Option<ClientPem>,
}

impl Target {
    /// The login as `user:password`.
    pub fn credential(&self) -> Option<String> {
        self.login.as_ref().map(|(user, password)| format!("{user}:{password}"))
    }

    /// Connections go to the servers in turn.
    pub fn server(&self, connection: usize) -> &str {
        &self.servers[connection % self.servers.len()]
    }
}

pub struct ZooKeeper {
    socket: Box<dyn Socket>,
    session: Session,
    output: Writer,
    input: Vec<u8>,
    /// How much of `input` has been dealt with.
    taken: usize,
    /// Events that have come and have not been waited for.
    events: usize,
    pinged: Instant,
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

/// The default, all zeros, asks the server for a new session.
#[derive(Clone, Copy, Default)]
struct Session {
    id: i64,
    password: [u8; 16],
    timeout: Duration,
    last_zxid: Zxid,
}

pub struct Reply<'a> {
    xid: i32,
    pub code: i32,
    body: Reader<'a>,
}

impl ZooKeeper {
    /// Opens a session on the server of the `index`th connection.
    pub async fn connect(target: &Target, index: usize) -> Result<ZooKeeper> {
        ZooKeeper::attach(target, index, Session::default()).await
    }

    /// Forgets what is in flight, and moves the session to the server of the `index`th connection.
    pub async fn resume(&mut self, target: &Target, index: usize) -> Result {
        ZooKeeper::attach(target, index, self.session).await.map(|connection| *self = connection)
    }

    /// The zxid of the latest reply.
    pub fn last_zxid(&self) -> Zxid {
        self.session.last_zxid
    }

    pub async fn end_session(mut self) -> Result {
        self.output.frame(|frame| frame.int(1).int(Opcode::CloseSession as i32));
        self.reply(|reply| reply.success().map(drop)).await
    }

    /// Waits for this many more events, while no request is in flight.
    pub async fn await_events(&mut self, count: usize) -> Result {
        if self.pinged.elapsed() > self.session.timeout / 4 {
            self.output.frame(|frame| frame.int(PING_XID).int(Opcode::Ping as i32));
            self.pinged = Instant::now();
        }
        loop {
            if self.take_reply()?.is_some() {
                return Err(Malformed.into());
            }
            if self.events >= count {
                self.events -= count;
                return Ok(());
            }
            self.exchange().await?;
        }
    }

    async fn attach(target: &Target, index: usize, mut session: Session) -> Result<ZooKeeper> {
        let server = target.server(index);
        let response = timeout(CONNECT_TIMEOUT, handshake(server, target.tls.as_ref(), session))
            .await
            .map_err(io::Error::from);
        let (socket, response) =
            response.flatten().map_err(|error| lost(format_args!("{server}: {error}")))?;
        let mut response = Reader(&response);
        let (_version, timeout_ms) = (response.int()?, response.int()?);
        if timeout_ms <= 0 {
            return Err(model::Error::SessionExpired.into());
        }
        (session.timeout, session.id) = (Duration::from_millis(timeout_ms as u64), response.long()?);
        session.password = response.buffer()?.and_then(|bytes| bytes.try_into().ok()).ok_or(Malformed)?;
        let mut output = Writer::default();
        if let Some(credential) = target.credential() {
            output.frame(|frame| {
                frame.int(AUTH_XID).int(Opcode::Auth as i32).int(0).string("digest").string(&credential)
            });
        }
        Ok(ZooKeeper {
            socket,
            session,
            output,
            input: Vec::new(),
            taken: 0,
            events: 0,
            pinged: Instant::now(),
        })
    }

    pub fn queue(&mut self, slot: usize, opcode: Opcode, body: impl FnOnce(&mut Writer) -> &mut Writer) {
        let xid = (slot as i32) << OPCODE_BITS | opcode as i32;
        self.output.frame(|frame| body(frame.int(xid).int(opcode as i32)));
    }

    /// Writes what is queued, and returns once more input has arrived. It reads even while writing is
    /// blocked, because a server stops reading from a client that leaves its replies unread.
    pub async fn exchange(&mut self) -> Result {
        self.input.drain(..std::mem::take(&mut self.taken));
        self.input.reserve(READ_BYTES);
        let read = poll_fn(|cx| {
            let mut socket = Pin::new(&mut self.socket);
            while !self.output.0.is_empty()
                && let Poll::Ready(written) = socket.as_mut().poll_write(cx, &self.output.0)?
            {
                self.output.0.drain(..written);
            }
            let _ = socket.as_mut().poll_flush(cx)?;
            pin!(socket.read_buf(&mut self.input)).poll(cx)
        });
        if read.await.map_err(lost)? == 0 { Err(lost("the server closed a connection")) } else { Ok(()) }
    }

    /// The next reply to a request, if it has been read. Events before it are counted.
    pub fn take_reply(&mut self) -> Result<Option<Reply<'_>>> {
        let mut rest = &self.input[self.taken..];
        while let Some(frame) = jute::take_frame(&mut rest, MAX_REPLY_BYTES).map_err(|_| Malformed)? {
            self.taken = self.input.len() - rest.len();
            let mut body = Reader(frame);
            let (xid, zxid, code) = (body.int()?, body.zxid()?, body.int()?);
            match xid {
                EVENT_XID => self.events += 1,
                AUTH_XID if code != Code::Ok as i32 => return Err(Error::Refused("the login failed".into())),
                PING_XID | AUTH_XID => {}
                _ => {
                    self.session.last_zxid = zxid;
                    return Ok(Some(Reply { xid, code, body }));
                }
            }
        }
        Ok(None)
    }

    /// Waits for the next reply, and decodes it with `read`.
    pub async fn reply<T>(&mut self, read: impl FnOnce(Reply) -> Result<T>) -> Result<T> {
        loop {
            match self.take_reply()? {
                Some(reply) => return read(reply),
                None => self.exchange().await?,
            }
        }
    }
}

impl<'a> Reply<'a> {
    pub fn slot(&self) -> usize {
        (self.xid >> OPCODE_BITS) as usize
    }

    /// The body, unless the request failed.
    pub fn success(self) -> Result<Reader<'a>> {
        let refused = |what| Err(Error::Refused(what));
        let answers = |opcode: Opcode| self.xid & ((1 << OPCODE_BITS) - 1) == opcode as i32;
        match self.code {
            0 if answers(Opcode::Multi) && self.body.clone().int()? == NO_STEP => {
                refused("a transaction failed".into())
            }
            0 if answers(Opcode::MultiRead) && !has_every_node(self.body.clone())? => {
                refused("a multi-read could not get a node".into())
            }
            0 => Ok(self.body),
            code => refused(format!("a request failed with ZooKeeper's error code {code}")),
        }
    }

    /// Whether the request failed in this way. Any other failure is an error.
    pub fn failed_with(self, code: Code) -> Result<bool> {
        if self.code == code as i32 { Ok(true) } else { self.success().map(|_| false) }
    }
}

/// Whether every get in a multi-read succeeded. Each may fail alone.
fn has_every_node(mut results: Reader) -> Result<bool> {
    loop {
        let (opcode, is_end, _code) = (results.int()?, results.bool()?, results.int()?);
        if opcode == NO_STEP {
            return Ok(is_end);
        }
        results.buffer()?;
        results.stat()?;
    }
}

/// Connects and sends the connect request. Returns the socket and the body of the response.
async fn handshake(
    server: &str,
    tls: Option<&ClientPem>,
    session: Session,
) -> io::Result<(Box<dyn Socket>, [u8; 36])> {
    let socket = TcpStream::connect(server).await?;
    socket.set_nodelay(true)?;
    let mut socket: Box<dyn Socket> = match tls {
        Some(tls) => Box::new(tls.connect(server, socket).await?),
        None => Box::new(socket),
    };
    let mut request = Writer::default();
    request.frame(|frame| {
        frame.int(0).zxid(session.last_zxid).int(SESSION_TIMEOUT.as_millis() as i32);
        frame.long(session.id).buffer(Some(&session.password))
    });
    socket.write_all(&request.0).await?;
    socket.flush().await?;
    let mut answer = [0; 40];
    socket.read_exact(&mut answer).await?;
    match answer.split_first_chunk() {
        Some(([0, 0, 0, 36], body)) => Ok((socket, body.try_into().expect("36 bytes are left"))),
        _ => Err(io::Error::other("it does not speak ZooKeeper's protocol")),
    }
}

fn lost(cause: impl fmt::Display) -> Error {
    model::Error::Unavailable(cause.to_string()).into()
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Error {
        Error::Refused("the server sent something that is not the expected reply".into())
    }
}
