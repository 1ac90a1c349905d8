//! A connection's first exchange, which opens or resumes a session.

use std::time::Duration;

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::End;
use crate::{
    api::{Context, login},
    jute::{self, Malformed, Reader, Writer},
    model::{Error, Password, SessionId, Zxid},
    node::Connection,
    replica::{Call, Reply},
    state::{Command, Outcome},
};

/// How long a client that has no session yet may keep us waiting.
pub const DEADLINE: Duration = Duration::from_secs(10);
/// A real connect request takes 45 bytes.
const MAX_REQUEST_BYTES: usize = 1024;
/// Longer than an election, which should not turn anyone read-only.
const READ_ONLY_GRACE: Duration = Duration::from_secs(1);
const NO_PASSWORD: Password = Password([0; 16]);

/// A connection that is ready for requests.
pub struct Greeted {
    /// `None` on a read-only connection.
    pub session: Option<SessionId>,
    pub timeout_ms: u32,
    /// What the client sent after its connect request.
    pub input: Vec<u8>,
}

pub struct Hello {
    seen: Zxid,
    timeout_ms: u32,
    /// Zero asks for a new one.
    session: SessionId,
    password: Password,
    /// Whether the client would take a read-only connection. Old clients do not say.
    accepts_read_only: Option<bool>,
}

struct Welcome {
    timeout_ms: u32,
    session: SessionId,
    password: Password,
    read_only: bool,
}

impl Hello {
    pub fn parse(frame: &[u8]) -> Result<Hello, Malformed> {
        let mut reader = Reader(frame);
        let _protocol_version = reader.int()?;
        Ok(Hello {
            seen: Zxid(reader.long()?.max(0) as u64),
            timeout_ms: reader.int()?.max(0) as u32,
            session: SessionId(reader.long()? as u64),
            password: reader.buffer()?.and_then(|bytes| bytes.try_into().ok()).map_or(NO_PASSWORD, Password),
            accepts_read_only: reader.bool().ok(),
        })
    }
}

impl Welcome {
    const EXPIRED: Welcome =
        Welcome { timeout_ms: 0, session: SessionId(0), password: NO_PASSWORD, read_only: false };

    async fn send(&self, stream: &mut (impl AsyncWrite + Unpin), hello: &Hello) -> Result<(), End> {
        let mut writer = Writer::default();
        writer.frame(|body| {
            body.int(0)
                .int(self.timeout_ms as i32)
                .long(self.session.0 as i64)
                .buffer(Some(&self.password.0));
            if hello.accepts_read_only.is_some() { body.bool(self.read_only) } else { body }
        });
        stream.write_all(&writer.0).await?;
        Ok(stream.flush().await?)
    }
}

pub async fn greet(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    connection: &mut Connection,
    context: &Context,
) -> Result<Greeted, End> {
    let (hello, input) = timeout(DEADLINE, read_hello(stream)).await.map_err(|_| End::Silent)??;
    let offer_read_only = context.config.read_only_mode && hello.accepts_read_only == Some(true);
    let welcome = if offer_read_only && !regains_quorum(context).await {
        read_only(&hello, context)
    } else {
        attach(&hello, connection, context).await
    };
    if let Err(End::Replica(Error::SessionExpired)) = welcome {
        Welcome::EXPIRED.send(stream, &hello).await?;
    }
    let welcome = welcome?;
    welcome.send(stream, &hello).await?;
    let session = (!welcome.read_only).then_some(welcome.session);
    Ok(Greeted { session, timeout_ms: welcome.timeout_ms, input })
}

async fn read_hello(stream: &mut (impl AsyncRead + Unpin)) -> Result<(Hello, Vec<u8>), End> {
    let mut input = Vec::new();
    loop {
        let mut rest = &input[..];
        if let Some(frame) = jute::take_frame(&mut rest, MAX_REQUEST_BYTES).map_err(|_| Malformed)? {
            return Ok((Hello::parse(frame)?, rest.to_vec()));
        }
        if stream.read_buf(&mut input).await? == 0 {
            return Err(Malformed.into());
        }
    }
}

async fn regains_quorum(context: &Context) -> bool {
    let mut status = context.node.status();
    matches!(timeout(READ_ONLY_GRACE, status.wait_for(|status| status.ready)).await, Ok(Ok(_)))
}

/// Opens or resumes the session. Both are writes, so "expired" is never a lagging server's guess.
async fn attach(hello: &Hello, connection: &mut Connection, context: &Context) -> Result<Welcome, End> {
    let applied = context.node.status().borrow().applied_zxid;
    if hello.seen > applied
        && let (last, _) = connection.call(Call::Sync).await?
        && hello.seen > last
    {
        return Err(End::ClientAhead { seen: hello.seen, last });
    }
    let timeout_ms = hello.timeout_ms;
    let command = match hello.session {
        SessionId(0) => Command::OpenSession { password: login::session_password(), timeout_ms },
        id => Command::ResumeSession { id, password: hello.password, timeout_ms },
    };
    match connection.call(Call::Write { command, retry: None }).await?.1 {
        Reply::Written(Outcome::Session { attachment, password, timeout_ms }) => {
            Ok(Welcome { timeout_ms, session: attachment.id, password, read_only: false })
        }
        other => unreachable!("opening a session gave {other:?}"),
    }
}

/// Grants no session. The client gets its own id and password back, to resume with later.
fn read_only(hello: &Hello, context: &Context) -> Result<Welcome, End> {
    if hello.seen > context.node.status().borrow().applied_zxid {
        return Err(Error::NoQuorum.into());
    }
    let range = &context.config.session_timeout_ms;
    let timeout_ms = hello.timeout_ms.clamp(*range.start(), *range.end());
    Ok(Welcome { timeout_ms, session: hello.session, password: hello.password, read_only: true })
}
