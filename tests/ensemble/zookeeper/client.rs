//! A bare client of ZooKeeper's protocol, which retries nothing and hides nothing.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use zabra::{
    internal::{
        api::zookeeper::codes::{Code, EVENT_XID, Opcode},
        jute::{self, Reader, Writer},
    },
    model::{Acl, Stat, Zxid},
};

use crate::harness::DEADLINE;

pub const EPHEMERAL: i32 = 1;
pub const ANY_VERSION: i32 = -1;

/// An opcode and a body.
#[derive(Clone)]
pub struct Request(pub Vec<u8>);

pub fn request(opcode: Opcode, body: impl FnOnce(&mut Writer) -> &mut Writer) -> Request {
    let mut writer = Writer::default();
    body(writer.int(opcode as i32));
    Request(writer.0)
}

pub fn bare(opcode: Opcode) -> Request {
    request(opcode, |body| body)
}

pub fn create(path: &str) -> Request {
    create_with(path, &Acl::default(), 0)
}

pub fn create_with(path: &str, acl: &Acl, flags: i32) -> Request {
    request(Opcode::Create, |body| body.string(path).string("").acl(acl).int(flags))
}

pub fn set(path: &str, data: &str, version: i32) -> Request {
    request(Opcode::SetData, |body| body.string(path).string(data).int(version))
}

pub fn delete(path: &str) -> Request {
    request(Opcode::Delete, |body| body.string(path).int(ANY_VERSION))
}

pub fn get(path: &str) -> Request {
    request(Opcode::GetData, |body| body.string(path).bool(false))
}

/// A read that also arms a watch.
pub fn watch(opcode: Opcode, path: &str) -> Request {
    request(opcode, |body| body.string(path).bool(true))
}

pub fn sync() -> Request {
    request(Opcode::Sync, |body| body.string("/"))
}

pub fn auth(scheme: &str, credential: &str) -> Request {
    request(Opcode::Auth, |body| body.int(0).string(scheme).string(credential))
}

/// A `multi` or a `multiRead`.
pub fn several(opcode: Opcode, requests: &[Request]) -> Request {
    request(opcode, |body| {
        for Request(bytes) in requests {
            let (opcode, fields) = bytes.split_at(4);
            body.0.extend(opcode);
            body.bool(false).int(-1).0.extend(fields);
        }
        body.int(-1).bool(true).int(-1)
    })
}

#[derive(Debug)]
pub struct Reply {
    pub zxid: Zxid,
    pub code: i32,
    body: Vec<u8>,
}

impl Reply {
    #[track_caller]
    pub fn expect(&self, code: Code) -> Reader<'_> {
        assert_eq!(self.code, code as i32, "expected {code:?}");
        Reader(&self.body)
    }

    #[track_caller]
    pub fn ok(&self) -> Reader<'_> {
        self.expect(Code::Ok)
    }

    /// The answer to [`get`].
    #[track_caller]
    pub fn node(&self) -> (String, Stat) {
        let mut body = self.ok();
        (body.string().unwrap().into(), body.stat().unwrap())
    }
}

/// A connect request, and equally its reply, so that a client resumes with what it was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// The newest zxid in any reply.
    pub seen: Zxid,
    pub timeout_ms: i32,
    pub session: i64,
    pub password: Vec<u8>,
    pub read_only: bool,
}

impl Default for Hello {
    fn default() -> Hello {
        Hello { seen: Zxid::ZERO, timeout_ms: 200_000, session: 0, password: vec![0; 16], read_only: false }
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub struct Client {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    sent: i32,
    answered: i32,
    pub hello: Hello,
    events: Vec<String>,
}

impl Client {
    pub async fn connect(address: SocketAddr) -> Client {
        Client::greet(address, Hello::default()).await.expect("the server gives a session")
    }

    /// `None` if the server closes the connection with no reply.
    pub async fn greet(address: SocketAddr, hello: Hello) -> Option<Client> {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Client::over(stream, hello).await
    }

    pub async fn over(stream: impl Stream + 'static, hello: Hello) -> Option<Client> {
        let mut out = Writer::default();
        out.frame(|body| {
            body.int(0).zxid(hello.seen).int(hello.timeout_ms).long(hello.session);
            body.buffer(Some(&hello.password)).bool(hello.read_only)
        });
        let stream = Box::new(stream);
        let mut client =
            Client { stream, input: Vec::new(), sent: 0, answered: 0, hello, events: Vec::new() };
        client.write(&out.0).await;
        let frame = client.frame().await?;
        let (mut welcome, hello) = (Reader(&frame), &mut client.hello);
        assert_eq!(welcome.int(), Ok(0));
        (hello.timeout_ms, hello.session) = (welcome.int().unwrap(), welcome.long().unwrap());
        hello.password = welcome.buffer().unwrap().unwrap().into();
        hello.read_only = welcome.bool().unwrap();
        Some(client)
    }

    pub async fn call(&mut self, request: Request) -> Reply {
        self.pipeline(&[request]).await.remove(0)
    }

    /// Sends all of these in one write, and only then reads their replies.
    pub async fn pipeline(&mut self, requests: &[Request]) -> Vec<Reply> {
        self.send(requests).await;
        let mut replies = Vec::new();
        for _ in requests {
            replies.push(self.reply().await.expect("the connection stays open"));
        }
        replies
    }

    pub async fn must(&mut self, requests: &[Request]) {
        self.pipeline(requests).await.iter().for_each(|reply| _ = reply.ok());
    }

    pub async fn send(&mut self, requests: &[Request]) {
        let mut out = Writer::default();
        for Request(bytes) in requests {
            self.sent += 1;
            out.int(4 + bytes.len() as i32).int(self.sent).0.extend(bytes);
        }
        self.write(&out.0).await;
    }

    /// A connection that the server has closed shows at the next read.
    pub async fn write(&mut self, bytes: &[u8]) {
        let _ = timeout(DEADLINE, self.stream.write_all(bytes)).await.expect("the server reads");
        let _ = self.stream.flush().await;
    }

    /// Tells the server that nothing more will come.
    pub async fn half_close(&mut self) {
        self.stream.shutdown().await.unwrap();
    }

    /// The reply to the oldest unanswered request, or `None` if the connection closes first.
    pub async fn reply(&mut self) -> Option<Reply> {
        loop {
            let frame = self.frame().await?;
            let mut body = Reader(&frame);
            let (xid, zxid, code) = (body.int().unwrap(), body.zxid().unwrap(), body.int().unwrap());
            if xid != EVENT_XID {
                self.answered += 1;
                assert_eq!(xid, self.answered, "replies come in the order of their requests");
                self.hello.seen = self.hello.seen.max(zxid);
                return Some(Reply { zxid, code, body: body.0.into() });
            }
            let kind = ["created", "deleted", "changed", "children"][body.int().unwrap() as usize - 1];
            assert_eq!(body.int(), Ok(3), "an event's state is SyncConnected");
            self.events.push(format!("{kind} {}", body.string().unwrap()));
        }
    }

    /// Takes the events that came before the last reply, such as `changed /a`.
    pub fn events(&mut self) -> Vec<String> {
        std::mem::take(&mut self.events)
    }

    /// Waits for the server to close the connection, with no further reply.
    pub async fn closed(&mut self) {
        let reply = self.reply().await;
        assert!(reply.is_none(), "{reply:?}");
    }

    async fn frame(&mut self) -> Option<Vec<u8>> {
        loop {
            let mut rest = &self.input[..];
            if let Some(frame) = jute::take_frame(&mut rest, usize::MAX).unwrap().map(Vec::from) {
                self.input.drain(..4 + frame.len());
                return Some(frame);
            }
            let read = timeout(DEADLINE, self.stream.read_buf(&mut self.input)).await;
            read.expect("the server answers or closes").ok().filter(|&count| count > 0)?;
        }
    }
}

/// Asks a four-letter word as zktop does: with a newline, and then a half-close.
pub async fn word(address: SocketAddr, word: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("{word}\n").as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();
    timeout(DEADLINE, stream.read_to_string(&mut answer)).await.expect("the server closes").unwrap();
    answer
}
