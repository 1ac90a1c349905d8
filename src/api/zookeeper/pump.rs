//! Moves requests from a socket to the replica, and outputs back.
//!
//! The requests that one read gives are submitted together, and all outputs that are ready go out in one
//! write. Memory is bounded by the connection's window on the way in, and by [`BATCH_BYTES`] on the way
//! out. A client that does not read its replies can still ping, until [`UNREAD_REPLIES`] are unanswered.
//! A large frame is read by itself, as a [`LargeRequest`].

use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{self, Poll, ready},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    time::{Interval, MissedTickBehavior},
};

use super::{
    End,
    clients::ClientReport,
    codes::Opcode,
    handshake::Accepted,
    reply::{self, Pending},
    request::Translator,
};
use crate::{
    api::{Client, Context},
    jute::{self, Writer},
    limits::{Allowance, BATCH_BYTES, Charge, LargeRequest, SMALL_BYTES, UNREAD_REPLIES, WINDOW_REQUESTS},
    node::{Connection, Received},
    replica::Output,
};

/// The read buffer starts at this size, and doubles whenever a read fills it.
const MIN_READ_BYTES: usize = 1 << 10;

/// A long output waits for its client in pieces. Memory that small nodes and watches have broken up may have
/// no gap for a block of its size, and a resource limit leaves room for only one or two beside that memory.
const PIECE_BYTES: usize = 1 << 20;

pub async fn run(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: Connection<(Pending, Instant)>,
    accepted: Accepted,
    client: &Client,
    context: &Context,
) -> End {
    let read_only = accepted.session.is_none();
    let timeout = Duration::from_millis(accepted.timeout_ms.into());
    let mut idle_checks = tokio::time::interval_at(tokio::time::Instant::now() + timeout, timeout);
    idle_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut pump = Pump {
        stream,
        report: context.zookeeper_clients.register(client.address, connection.traffic().clone(), &accepted),
        connection,
        translator: Translator::new(&context.config, client.caller.clone(), read_only),
        context,
        client,
        buffers: Allowance::current().charge(0),
        large: None,
        must_yield: false,
        replies: 0,
        input: accepted.input,
        taken: 0,
        input_end: None,
        output: Writer::default(),
        later_pieces: VecDeque::new(),
        written: 0,
        output_end: None,
        idle_checks,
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
    /// Each request's context has the time at which it was read.
    connection: Connection<(Pending, Instant)>,
    report: Arc<ClientReport>,
    translator: Translator<'a>,
    context: &'a Context,
    client: &'a Client,
    /// For `input`, `output` and `later_pieces`.
    buffers: Charge,

    /// What has been read, of which the first `taken` bytes are submitted.
    input: Vec<u8>,
    taken: usize,
    /// Set while `input` is the start of a large frame, with that frame's length.
    large: Option<(LargeRequest, usize)>,
    /// Set once no more requests are taken. Those already taken are still answered.
    input_end: Option<End>,

    /// Encoded, and not yet written and flushed.
    output: Writer,
    written: usize,
    /// What follows `output`, which takes nothing more until these have gone.
    later_pieces: VecDeque<Vec<u8>>,
    /// Set once no more outputs are taken. Those already encoded are still written.
    output_end: Option<End>,
    /// A whole batch has just been written, and other tasks run before the next is encoded.
    must_yield: bool,
    /// Since it last yielded. Local reads may never have to wait, so a window of them counts as a batch too.
    replies: usize,

    /// Ticks once for each session timeout.
    idle_checks: Interval,
    /// Whether a byte has moved since the last tick.
    active: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Pump<'_, S> {
    fn poll(&mut self, cx: &mut task::Context) -> Poll<End> {
        loop {
            match self.step(cx) {
                Ok(_) if std::mem::take(&mut self.must_yield) => {
                    self.replies = 0;
                    ready!(pin!(tokio::task::yield_now()).poll(cx))
                }
                Ok(true) => {}
                Ok(false) => return self.poll_idle(cx),
                Err(end) => return Poll::Ready(end),
            }
        }
    }

    /// Does what can be done in each direction, and says whether that was anything.
    fn step(&mut self, cx: &mut task::Context) -> Result<bool, End> {
        let read = self.read(cx)?;
        let answered = self.encode(cx);
        let wrote = self.write(cx)?;
        self.update_charge();
        if self.output.0.is_empty() {
            let answered_all = self.connection.pending() == 0;
            let end = self.output_end.take().or_else(|| self.input_end.take_if(|_| answered_all));
            end.map_or(Ok(()), Err)?;
        }
        Ok(read || answered || wrote)
    }

    fn update_charge(&mut self) {
        let later_bytes = self.later_pieces.len() * PIECE_BYTES;
        self.buffers.resize(self.input.capacity() + self.output.0.capacity() + later_bytes);
    }

    fn read(&mut self, cx: &mut task::Context) -> io::Result<bool> {
        if self.input_end.is_some() || self.output_end.is_some() {
            self.large = None;
            return Ok(false);
        }
        if self.large.is_some() {
            return Ok(self.read_large(cx));
        }
        if !self.connection.has_room()
            || self.has_whole_batch() && self.connection.pending() >= UNREAD_REPLIES
        {
            return Ok(false);
        }
        if self.submit() {
            return Ok(true);
        }
        self.input.drain(..std::mem::take(&mut self.taken));
        // `submit` has already refused a length that is over the limit.
        if let Some(header) = self.input.first_chunk()
            && let length = header.len() + u32::from_be_bytes(*header) as usize
            && length > SMALL_BYTES
        {
            self.large =
                Some((self.context.limits.large_requests.begin(self.report.address.ip(), length), length));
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
        let Some((large, length)) = &mut self.large else { return false };
        let read = |cx: &mut task::Context, input: &mut Vec<u8>| {
            while let missing @ 1.. = (*length - input.len()) as u64 {
                if ready!(pin!((&mut self.stream).take(missing).read_buf(input)).poll(cx))? == 0 {
                    return Poll::Ready(Err(End::Finished));
                }
                self.active = true;
            }
            Poll::Ready(Ok(*length))
        };
        match large.poll(cx, &mut self.input, read, End::Stalled) {
            Poll::Pending => return false,
            Poll::Ready(Err(end)) => self.input_end = Some(end),
            Poll::Ready(Ok(permit)) => {
                self.connection.hold(Some(permit));
                self.submit();
            }
        }
        (self.large, self.input, self.taken) = (None, Vec::new(), 0);
        true
    }

    /// Submits the whole frames that there is room for. Says whether it got anywhere.
    fn submit(&mut self) -> bool {
        if self.taken == self.input.len() {
            return false;
        }
        let (mut rest, before, now) = (&self.input[self.taken..], self.taken, Instant::now());
        self.connection.submit(std::iter::from_fn(|| {
            if self.input_end.is_some() {
                return None;
            }
            let frame = jute::take_frame(&mut rest, self.context.config.max_frame_bytes).transpose()?;
            let translated =
                frame.map_err(End::from).and_then(|frame| Ok(self.translator.translate(frame)?));
            let (call, pending) = translated.map_err(|end| self.input_end = Some(end)).ok()?;
            self.input_end = pending.is_last().then_some(End::Finished);
            let size = self.input.len() - rest.len() - self.taken;
            self.taken += size;
            Some((call, (pending, now), size))
        }));
        self.taken > before || self.input_end.is_some()
    }

    /// Capacity counts too, because a reply that was discarded for its size took as long to encode as any.
    fn has_whole_batch(&self) -> bool {
        self.output.0.len() >= BATCH_BYTES || self.output.0.capacity() > 2 * BATCH_BYTES
    }

    /// Says whether it answered a request, which makes room to read more.
    fn encode(&mut self, cx: &mut task::Context) -> bool {
        let mut newest = None;
        while self.output_end.is_none() && !self.has_whole_batch() {
            match self.connection.take() {
                Some(Received::Reply { context: (request, read_at), zxid, result }) => {
                    if matches!(request.opcode, Some(Opcode::Auth | Opcode::Sasl)) {
                        self.client.identify(&self.translator.caller, self.translator.name.as_deref());
                    }
                    request.failure(&result).inspect(|error| self.client.refused(error));
                    if let Err(error) = reply::reply(&mut self.output, &request, zxid, result) {
                        self.output_end = Some(error.into());
                    }
                    newest = Some((request, read_at, zxid));
                    self.replies += 1;
                }
                Some(Received::Other(Output::Notice { zxid, kind, path })) => {
                    reply::notice(&mut self.output, zxid, kind, &path)
                }
                Some(Received::Other(Output::Closed(error))) => self.output_end = Some(error.into()),
                // A ZooKeeper client has no subscriptions, and waits for no turn.
                Some(Received::Other(_)) => {}
                None if self.connection.poll_recv(cx).is_pending() => break,
                None => {}
            }
        }
        if self.output.0.len() > 2 * PIECE_BYTES {
            self.later_pieces = self.output.0.chunks(PIECE_BYTES).map(Vec::from).collect();
            self.output.0 = self.later_pieces.pop_front().unwrap_or_default();
        }
        newest.map(|(request, read_at, zxid)| self.report.record(request, read_at, zxid)).is_some()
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
        self.must_yield = self.has_whole_batch() || self.replies >= WINDOW_REQUESTS;
        self.written = 0;
        self.output.0.clear();
        self.output.0.shrink_to(2 * BATCH_BYTES);
        if let Some(piece) = self.later_pieces.pop_front() {
            self.output.0 = piece;
        }
        Ok(true)
    }

    /// The replica ends a silent session, but its `Closed` waits behind output that the client does not
    /// read, and a read-only client has no session. So the pump closes a silent connection too.
    fn poll_idle(&mut self, cx: &mut task::Context) -> Poll<End> {
        while self.idle_checks.poll_tick(cx).is_ready() {
            if !std::mem::take(&mut self.active) {
                return Poll::Ready(End::Silent);
            }
            // A burst leaves no large buffers behind.
            self.input.shrink_to(MIN_READ_BYTES);
            self.output.0.shrink_to_fit();
            self.connection.shrink();
            self.update_charge();
        }
        Poll::Pending
    }
}
