//! Moves requests from a socket to the replica, and outputs back.
//!
//! All that one read gives is submitted at once, if there is room, and all outputs that are ready go
//! out in one write. While replies are stuck, pings are still heard, until [`STUCK_REQUESTS`] are
//! unanswered. Memory is bounded by the connection's window on the way in, and by [`BATCH_BYTES`] on
//! the way out. A [`Large`] frame is read by itself, once the server has room for it.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{self, Poll, ready},
    time::{Duration, Instant},
    vec,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    time::{Interval, MissedTickBehavior},
};

use super::{
    End,
    clients::{Answered, Registration},
    codes::Code,
    handshake::Greeted,
    large::Large,
    reply,
    request::{Pending, Translator},
};
use crate::{
    api::{Client, Context, budget::Budget},
    jute::{self, Writer},
    node::Connection,
    replica::{Output, Request},
};

/// The read buffer starts at this size, and doubles whenever a read fills it.
const MIN_READ_BYTES: usize = 1 << 10;
/// About the most that is read or encoded in one go, and that a buffer keeps once it is empty.
const BATCH_BYTES: usize = 256 << 10;
/// While output is stuck, no request is taken behind this many. Their answers keep values alive that
/// the tree has since let go.
const STUCK_REQUESTS: usize = 32;

pub async fn run(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: Connection,
    greeted: Greeted,
    client: Client,
    context: &Context,
) -> End {
    let read_only = greeted.session.is_none();
    let timeout = Duration::from_millis(greeted.timeout_ms.into());
    let mut patience = tokio::time::interval_at(tokio::time::Instant::now() + timeout, timeout);
    patience.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut pump = Pump {
        stream,
        registration: context.zookeeper_clients.register(client.address, &connection, &greeted),
        connection,
        translator: Translator::new(&context.config, client.caller, read_only),
        max_frame_bytes: context.config.max_frame_bytes,
        budget: &context.budget,
        address: client.address,
        has_complained: false,
        large: None,
        must_yield: false,
        input: greeted.input,
        taken: 0,
        input_end: None,
        pending: VecDeque::new(),
        outputs: Vec::new().into_iter(),
        output: Writer::default(),
        written: 0,
        output_end: None,
        patience,
        active: true,
    };
    let pumping = poll_fn(|cx| pump.poll(cx));
    if !read_only {
        return pumping.await;
    }
    let mut status = context.node.status();
    tokio::select! {
        end = pumping => end,
        _ = status.wait_for(|status| status.ready) => End::Writable,
    }
}

struct Pump<'a, S> {
    stream: S,
    connection: Connection,
    registration: Registration<'a>,
    translator: Translator<'a>,
    max_frame_bytes: usize,
    budget: &'a Budget,
    address: SocketAddr,
    /// The protocol cannot say why a request is bad, so the log does, once for each connection.
    has_complained: bool,

    /// What has been read, of which the first `taken` bytes are submitted.
    input: Vec<u8>,
    taken: usize,
    /// Set while `input` is the start of a large frame.
    large: Option<Large<'a>>,
    /// Set once no more requests are taken. Those already taken are still answered.
    input_end: Option<End>,
    /// One for each unanswered call, oldest first, with the time at which it was read.
    pending: VecDeque<(Pending, Instant)>,

    /// Taken from the connection, and not yet encoded.
    outputs: vec::IntoIter<Output>,
    /// Encoded, and not yet written and flushed.
    output: Writer,
    written: usize,
    /// Set once no more outputs are taken. Those already encoded are still written.
    output_end: Option<End>,
    /// A whole batch has just been written, and other tasks run before the next is encoded.
    must_yield: bool,

    /// Ticks once for each session timeout.
    patience: Interval,
    /// Whether a byte has moved since the last tick.
    active: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Pump<'_, S> {
    fn poll(&mut self, cx: &mut task::Context) -> Poll<End> {
        loop {
            match self.turn(cx) {
                Ok(_) if std::mem::take(&mut self.must_yield) => {
                    ready!(pin!(tokio::task::yield_now()).poll(cx))
                }
                Ok(true) => {}
                Ok(false) => return self.poll_patience(cx),
                Err(end) => return Poll::Ready(end),
            }
        }
    }

    /// Does what can be done in each direction, and says whether that was anything.
    fn turn(&mut self, cx: &mut task::Context) -> Result<bool, End> {
        let read = self.read(cx)?;
        let answered = self.encode(cx);
        let wrote = self.write(cx)?;
        if self.output.0.is_empty() {
            let answered_all = self.pending.is_empty();
            let end = self.output_end.take().or_else(|| self.input_end.take_if(|_| answered_all));
            end.map_or(Ok(()), Err)?;
        }
        Ok(read || answered || wrote)
    }

    fn read(&mut self, cx: &mut task::Context) -> io::Result<bool> {
        if self.input_end.is_some() || self.output_end.is_some() {
            self.large = None;
            return Ok(false);
        }
        if self.large.is_some() {
            return Ok(self.read_large(cx));
        }
        if self.has_whole_batch() && self.pending.len() >= STUCK_REQUESTS {
            return Ok(false);
        }
        let room @ (1.., 1..) = self.connection.room() else { return Ok(false) };
        if self.submit(room) {
            return Ok(true);
        }
        self.input.drain(..std::mem::take(&mut self.taken));
        self.large = Large::begun(self.budget, self.address.ip(), &self.input);
        if self.large.is_some() {
            return Ok(true);
        }
        if self.input.is_empty() {
            self.input.shrink_to(BATCH_BYTES);
        }
        self.input.reserve(MIN_READ_BYTES);
        let Poll::Ready(count) = pin!(self.stream.read_buf(&mut self.input)).poll(cx)? else {
            return Ok(false);
        };
        if count == 0 {
            self.input_end = Some(End::Finished);
        }
        if self.input.len() == self.input.capacity() && self.input.len() < BATCH_BYTES {
            self.input.reserve(self.input.len());
        }
        self.active = true;
        Ok(true)
    }

    /// Says whether the large frame is done with.
    fn read_large(&mut self, cx: &mut task::Context) -> bool {
        let Some(large) = &mut self.large else { return false };
        let before = self.input.len();
        let outcome = large.poll(cx, &mut self.stream, &mut self.input);
        self.active |= self.input.len() > before;
        match outcome {
            Poll::Pending => return false,
            Poll::Ready(Err(end)) => self.input_end = Some(end),
            Poll::Ready(Ok(turn)) => {
                self.connection.hold(turn);
                self.submit((1, 1));
            }
        }
        (self.large, self.input, self.taken) = (None, Vec::new(), 0);
        true
    }

    /// Submits the whole frames that there is room for. Says whether it got anywhere.
    fn submit(&mut self, (room, room_bytes): (usize, usize)) -> bool {
        let waiting = &self.input[self.taken..];
        if waiting.is_empty() {
            return false;
        }
        let (mut rest, mut requests, now) = (waiting, Vec::new(), Instant::now());
        let mut surcharge = 0;
        while self.input_end.is_none()
            && requests.len() < room
            && waiting.len() - rest.len() + surcharge < room_bytes
        {
            let translated = match jute::take_frame(&mut rest, self.max_frame_bytes) {
                Ok(Some(frame)) => self.translator.translate(frame).map_err(End::from),
                Ok(None) => break,
                Err(error) => Err(error.into()),
            };
            match translated {
                Ok((call, pending)) => {
                    self.input_end = pending.is_last().then_some(End::Finished);
                    surcharge += Connection::surcharge(&call);
                    requests.push(Request { tag: 0, call });
                    self.pending.push_back((pending, now));
                }
                Err(end) => self.input_end = Some(end),
            }
        }
        let taken = waiting.len() - rest.len();
        self.connection.submit(requests, taken + surcharge);
        self.taken += taken;
        taken > 0 || self.input_end.is_some()
    }

    /// A reply that was given up for its size leaves nothing but capacity, and took as long as any.
    fn has_whole_batch(&self) -> bool {
        self.output.0.len() >= BATCH_BYTES || self.output.0.capacity() > 2 * BATCH_BYTES
    }

    /// Says whether it answered a request, which makes room to read more.
    fn encode(&mut self, cx: &mut task::Context) -> bool {
        let mut newest = None;
        while self.output_end.is_none() && !self.has_whole_batch() {
            match self.outputs.next() {
                Some(Output::Reply { zxid, result, .. }) => {
                    let (request, read_at) = self.pending.pop_front().expect("every reply answers a request");
                    if let Err(error) = &result
                        && Code::of(error) == Some(Code::BadArguments)
                        && !std::mem::replace(&mut self.has_complained, true)
                    {
                        tracing::warn!(client = %self.address, "refused a request: {:?}", error.to_string());
                    }
                    if let Err(error) = reply::reply(&mut self.output, &request, zxid, result) {
                        self.output_end = Some(error.into());
                    }
                    newest = Some(Answered { opcode: request.opcode, xid: request.xid, zxid, read_at });
                }
                Some(Output::Notice { zxid, kind, path }) => {
                    reply::notice(&mut self.output, zxid, kind, &path)
                }
                Some(Output::Closed(error)) => self.output_end = Some(error.into()),
                Some(other) => unreachable!("a ZooKeeper client cannot ask for {other:?}"),
                None => match self.connection.poll_recv(cx) {
                    Poll::Ready(outputs) => self.outputs = outputs.into_iter(),
                    Poll::Pending => break,
                },
            }
        }
        newest.map(|newest| self.registration.record(newest)).is_some()
    }

    /// Says whether all of the output has just gone, which makes room for more.
    fn write(&mut self, cx: &mut task::Context) -> io::Result<bool> {
        if self.output.0.is_empty() {
            return Ok(false);
        }
        while self.written < self.output.0.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &self.output.0[self.written..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => self.written += count,
                Poll::Pending => return Ok(false),
            }
            self.active = true;
        }
        if Pin::new(&mut self.stream).poll_flush(cx)?.is_pending() {
            return Ok(false);
        }
        self.must_yield = self.has_whole_batch();
        self.written = 0;
        self.output.0.clear();
        self.output.0.shrink_to(2 * BATCH_BYTES);
        Ok(true)
    }

    /// The replica ends a silent session, but its word cannot get past output that the client does
    /// not read, and a read-only client has no session. So silence is noticed here too.
    fn poll_patience(&mut self, cx: &mut task::Context) -> Poll<End> {
        while self.patience.poll_tick(cx).is_ready() {
            if !std::mem::take(&mut self.active) {
                return Poll::Ready(End::Silent);
            }
            // A burst leaves no large buffers behind.
            self.input.shrink_to(MIN_READ_BYTES);
            self.output.0.shrink_to_fit();
            self.pending.shrink_to_fit();
        }
        Poll::Pending
    }
}
