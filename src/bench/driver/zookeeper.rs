//! ZooKeeper's protocol, with no allocation for a request and one system call for a batch.
//!
//! Servers echo a request's xid. We put the slot and the opcode in it, and so need no table of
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

use super::{CONNECT_TIMEOUT, Connection, Request, SESSION_TIMEOUT};
use crate::{
    api::zookeeper::codes::{Code, EVENT_XID, Opcode},
    bench::{Error, Plan, Result, meter::Meter},
    jute::{self, Malformed, Reader, Writer},
    model::{self, Acl, Zxid},
    tls::ClientPem,
};

const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;
const OPCODE_BITS: u32 = 8;
const ANY_VERSION: i32 = -1;
const EPHEMERAL: i32 = 1;
const EPHEMERAL_SEQUENTIAL: i32 = 3;
/// The opcode that ends a transaction's list of steps. If a step fails, every result has it too.
const NO_STEP: i32 = -1;
const MAX_REPLY_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 16 << 10;
const DELETING_AT_ONCE: usize = 1000;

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

struct Reply<'a> {
    xid: i32,
    code: i32,
    body: Reader<'a>,
}

impl Connection for ZooKeeper {
    async fn open(plan: &Plan, index: usize) -> Result<ZooKeeper> {
        ZooKeeper::attach(plan, index, Session::default()).await
    }

    async fn reconnect(&mut self, plan: &Plan, index: usize) -> Result {
        ZooKeeper::attach(plan, index, self.session).await.map(|connection| *self = connection)
    }

    fn send(&mut self, slot: usize, request: Request) -> Result {
        match request {
            Request::Get(path) => self.queue(slot, Opcode::GetData, |body| body.string(path).bool(false)),
            Request::Set(path, data) => self.queue(slot, Opcode::SetData, |body| set(body, path, &data)),
            Request::Create { path, data, acl, ephemeral } => self.queue(slot, Opcode::Create, |body| {
                body.string(path).buffer(Some(&data)).acl(acl).int(if ephemeral { EPHEMERAL } else { 0 })
            }),
            Request::Delete(path) => {
                self.queue(slot, Opcode::Delete, |body| body.string(path).int(ANY_VERSION))
            }
            Request::SetMany(paths, data) => self.queue(slot, Opcode::Multi, |body| {
                for path in paths {
                    set(body.int(Opcode::SetData as i32).bool(false).int(-1), path, &data);
                }
                body.int(NO_STEP).bool(true).int(-1)
            }),
            Request::List(path) => {
                self.queue(slot, Opcode::GetChildren, |body| body.string(path).bool(false))
            }
        }
        Ok(())
    }

    async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        while free.is_empty() {
            self.exchange().await?;
            while let Some(reply) = self.take_reply()? {
                free.push((reply.xid >> OPCODE_BITS) as usize);
                reply.success()?;
            }
        }
        Ok(())
    }

    async fn watch(&mut self, path: &str, recursive: bool) -> Result {
        self.queue(0, Opcode::AddWatch, |body| body.string(path).int(recursive.into()));
        self.reply(|reply| reply.success().map(drop)).await
    }

    async fn events(&mut self, count: usize) -> Result {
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

    /// ZooKeeper's recipe: take a ticket, and watch the one before it until there is none.
    async fn lock_and_release(&mut self, path: &str) -> Result {
        self.queue(0, Opcode::Create, |body| {
            body.string(&format!("{path}/lock-")).buffer(None).acl(&Acl::default()).int(EPHEMERAL_SEQUENTIAL)
        });
        let ticket = self.reply(|reply| Ok(reply.success()?.string()?.into_owned())).await?;
        while let Some(before) = self.children(path).await?.into_iter().filter(|other| *other < ticket).max()
        {
            self.queue(0, Opcode::GetData, |body| body.string(&before).bool(true));
            if !self.reply(|reply| reply.failed_with(Code::NoNode)).await? {
                self.events(1).await?;
            }
        }
        self.call(Request::Delete(&ticket)).await
    }

    /// Most nodes are leaves, so it lists only those that it could not delete.
    async fn delete_all(&mut self, path: &str, meter: &Meter) -> Result {
        let mut levels = vec![vec![path.to_owned()]];
        while let Some(level) = levels.pop() {
            let (mut parents, mut children) = (Vec::new(), Vec::new());
            for batch in level.chunks(DELETING_AT_ONCE) {
                for parent in self.delete_leaves(batch).await? {
                    children.extend(self.children(parent).await?);
                    parents.push(parent.to_owned());
                }
                meter.note_answer();
            }
            if !parents.is_empty() {
                levels.extend([parents, children]);
            }
        }
        Ok(())
    }

    async fn close(mut self) -> Result {
        self.output.frame(|frame| frame.int(1).int(Opcode::CloseSession as i32));
        self.reply(|reply| reply.success().map(drop)).await
    }
}

impl ZooKeeper {
    async fn attach(plan: &Plan, index: usize, mut session: Session) -> Result<ZooKeeper> {
        let server = plan.target.server(index);
        let response = timeout(CONNECT_TIMEOUT, handshake(server, plan.target.tls.as_ref(), session))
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
        if let Some(credential) = plan.target.credential() {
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

    fn queue(&mut self, slot: usize, opcode: Opcode, body: impl FnOnce(&mut Writer) -> &mut Writer) {
        let xid = (slot as i32) << OPCODE_BITS | opcode as i32;
        self.output.frame(|frame| body(frame.int(xid).int(opcode as i32)));
    }

    /// Writes what is queued, and returns once more input has arrived. It reads even while writing is
    /// blocked, because a server stops reading from a client that leaves its replies unread.
    async fn exchange(&mut self) -> Result {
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
    fn take_reply(&mut self) -> Result<Option<Reply<'_>>> {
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
    async fn reply<T>(&mut self, read: impl FnOnce(Reply) -> Result<T>) -> Result<T> {
        loop {
            match self.take_reply()? {
                Some(reply) => return read(reply),
                None => self.exchange().await?,
            }
        }
    }

    /// Tries to delete each path. Returns those that remain because they have children.
    async fn delete_leaves<'a>(&mut self, paths: &'a [String]) -> Result<Vec<&'a str>> {
        paths.iter().try_for_each(|path| self.send(0, Request::Delete(path)))?;
        let has_children =
            |reply: Reply| Ok(reply.code != Code::NoNode as i32 && reply.failed_with(Code::NotEmpty)?);
        let mut parents = Vec::new();
        for path in paths {
            if self.reply(has_children).await? {
                parents.push(path.as_str());
            }
        }
        Ok(parents)
    }

    /// The full paths of a node's children.
    async fn children(&mut self, path: &str) -> Result<Vec<String>> {
        self.send(0, Request::List(path))?;
        self.reply(|reply| Ok(reply.success()?.list(|names| Ok(format!("{path}/{}", names.string()?)))?))
            .await
    }
}

impl<'a> Reply<'a> {
    /// The body, unless the request failed.
    fn success(self) -> Result<Reader<'a>> {
        let refused = |what| Err(Error::Refused(what));
        match self.code {
            0 if self.xid & ((1 << OPCODE_BITS) - 1) != Opcode::Multi as i32 => Ok(self.body),
            0 if self.body.clone().int()? != NO_STEP => Ok(self.body),
            0 => refused("a transaction failed".into()),
            code => refused(format!("a request failed with ZooKeeper's error code {code}")),
        }
    }

    /// Whether the request failed in this way. Any other failure is an error.
    fn failed_with(self, code: Code) -> Result<bool> {
        if self.code == code as i32 { Ok(true) } else { self.success().map(|_| false) }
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

fn set<'a>(body: &'a mut Writer, path: &str, data: &[u8]) -> &'a mut Writer {
    body.string(path).buffer(Some(data)).int(ANY_VERSION)
}

fn lost(cause: impl fmt::Display) -> Error {
    model::Error::Unavailable(cause.to_string()).into()
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Error {
        Error::Refused("the server sent something that is not the expected reply".into())
    }
}
