//! A front end's side of one client connection.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Instant,
};

use tokio::sync::mpsc;

use super::{
    call::TypedCall,
    handle::{Handle, Shared},
    queues::{Delivery, ReplicaInput},
};
use crate::{
    limits::{
        Allowance, Charge, LEAST_WINDOW_REQUESTS, Permit, REQUEST_BYTES, WINDOW_BYTES, WINDOW_REQUESTS,
    },
    model::{Error, Zxid},
    replica::{Call, ConnectionId, Input, Output, Reply, Request, Subscription},
    state::{Caller, Command, Read},
};

/// Carries a client's requests to the replica and its outputs back. Dropping it ends the client's
/// watches, but not its session.
///
/// A front end either makes one [`call`](Connection::call) at a time, or pipelines: it
/// [submits](Connection::submit) each request with a context `C` of its own, and gets that back with
/// the reply.
pub struct Connection<C = ()> {
    id: ConnectionId,
    node: Handle,
    outputs: mpsc::UnboundedReceiver<Delivery>,
    /// For the reads that it answers itself, which so stay in order with the replica's outputs.
    own_outputs: mpsc::WeakUnboundedSender<Delivery>,
    traffic: Arc<Traffic>,
    /// The batches that the replica has yet to answer in full, oldest first, and their totals.
    unanswered: VecDeque<Batch>,
    unanswered_requests: usize,
    unanswered_bytes: usize,
    /// The last request attaches a session, so no more may follow until it is answered.
    is_attaching: bool,
    /// Goes with the next batch.
    permit: Option<Permit>,
    /// Outputs that have come from the replica, and that the front end has yet to take.
    received: VecDeque<Output>,
    /// One for each submitted request whose reply the front end has yet to take.
    contexts: VecDeque<C>,
    last_zxid: Zxid,
    /// Counts the outputs that it took last, until it comes back for more.
    sending: Option<Charge>,
    /// Counts its requests until their replies are taken.
    charge: Charge,
    /// The replica has closed it, and will answer nothing more.
    is_closed: bool,
}

/// An output on a connection that pipelines.
pub enum Received<C> {
    Reply { context: C, zxid: Zxid, result: Result<Reply, Error> },
    Other(Output),
}

struct Batch {
    at: Instant,
    requests: usize,
    bytes: usize,
    permit: Option<Permit>,
}

/// A connection's counters.
#[derive(Debug, Default)]
pub struct Traffic {
    pub received: AtomicU64,
    pub sent: AtomicU64,
    pub outstanding: AtomicU64,
}

impl Handle {
    fn send(&self, input: Input) {
        self.0.queues.to_replica(ReplicaInput::Step(input));
    }

    /// All that the connection holds counts against the [current](Allowance::current) allowance.
    pub fn connect<C>(&self, mut caller: Caller) -> Connection<C> {
        // The caller is logged with each write, so servers whose settings differ still apply it alike.
        caller.is_super |= self.0.skips_acls;
        let (node, id) = (self.clone(), ConnectionId(self.0.next_connection.fetch_add(1, Relaxed)));
        let (sender, outputs) = mpsc::unbounded_channel();
        let (traffic, own_outputs) = (Arc::<Traffic>::default(), sender.downgrade());
        let allowance = Allowance::current();
        let charge = allowance.charge(0);
        node.0.queues.to_replica(ReplicaInput::Open {
            id,
            caller,
            account: self.account().cloned(),
            allowance,
            outputs: sender,
        });
        Connection {
            id,
            node,
            outputs,
            own_outputs,
            traffic,
            unanswered: VecDeque::new(),
            unanswered_requests: 0,
            unanswered_bytes: 0,
            is_attaching: false,
            permit: None,
            received: VecDeque::new(),
            contexts: VecDeque::new(),
            last_zxid: Zxid::ZERO,
            sending: None,
            charge,
            is_closed: false,
        }
    }
}

impl<C> Connection<C> {
    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    /// Whether to take more requests from the client. Heeding this is what bounds a server's memory.
    pub fn has_room(&self) -> bool {
        !self.is_attaching && matches!(self.room(), (1.., 1..))
    }

    /// How many more requests, and bytes of them, fit in this connection's share of the server's window.
    fn room(&self) -> (usize, usize) {
        let busy = self.node.0.busy_connections.load(Relaxed) + usize::from(self.unanswered.is_empty());
        let (requests, bytes) =
            ((WINDOW_REQUESTS / busy).max(LEAST_WINDOW_REQUESTS), WINDOW_BYTES.div_ceil(busy));
        (requests.saturating_sub(self.unanswered_requests), bytes.saturating_sub(self.unanswered_bytes))
    }

    /// Keeps `permit` until the next batch is answered, even if the connection is dropped first, because
    /// a write takes memory and time whether or not its client waits.
    pub fn hold(&mut self, permit: Option<Permit>) {
        self.permit = permit;
    }

    /// Submits as one batch the first of `calls`, and as many more as there is room for. Each comes with
    /// its context and its size in bytes.
    pub fn submit(&mut self, calls: impl Iterator<Item = (Call, C, usize)>) {
        let (room, room_bytes) = self.room();
        let (mut requests, mut bytes) = (Vec::with_capacity(calls.size_hint().0.min(room)), 0);
        let mut own_bytes = 0;
        for (call, context, size) in calls {
            own_bytes += size;
            bytes += size + surcharge(&call);
            self.is_attaching = matches!(
                call,
                Call::Write { command: Command::OpenSession { .. } | Command::ResumeSession { .. }, .. }
            );
            requests.push(Request { tag: 0, call });
            self.contexts.push_back(context);
            if self.is_attaching || requests.len() >= room || bytes >= room_bytes {
                break;
            }
        }
        if !requests.is_empty() {
            self.send(requests, bytes, own_bytes);
        }
    }

    /// How many submitted requests have a reply that is still to be taken.
    pub fn pending(&self) -> usize {
        self.contexts.len()
    }

    /// The next of the outputs that [`Connection::poll_recv`] has received.
    pub fn take(&mut self) -> Option<Received<C>> {
        Some(match self.received.pop_front()? {
            Output::Reply { zxid, result, .. } => {
                let context = self.contexts.pop_front().expect("every reply answers a request");
                Received::Reply { context, zxid, result }
            }
            other => Received::Other(other),
        })
    }

    pub fn has_received(&self) -> bool {
        !self.received.is_empty()
    }

    /// Frees the memory that a burst of requests has left behind.
    pub fn shrink(&mut self) {
        self.contexts.shrink_to_fit();
    }

    /// Makes one call, on a connection that has no other unanswered.
    pub async fn call<Q: TypedCall>(&mut self, call: Q) -> Result<Q::Reply, Error> {
        self.call_untyped(call.into()).await.map(Q::reply)
    }

    /// The same, for a caller that takes the reply apart later.
    pub async fn call_untyped(&mut self, call: Call) -> Result<Reply, Error> {
        if let Some(Output::Closed(error)) = self.received.back() {
            return Err(error.clone());
        }
        let is_write = matches!(call, Call::Write { .. });
        self.send(vec![Request { tag: 0, call }], 0, 0);
        loop {
            let events = self.received.len();
            poll_fn(|cx| self.poll_recv(cx)).await;
            let reply = self.received.range(events..).position(|it| matches!(it, Output::Reply { .. }));
            match (reply.and_then(|index| self.received.remove(events + index)), self.received.back()) {
                (Some(Output::Reply { zxid, result, .. }), _) => {
                    self.last_zxid = zxid;
                    return result;
                }
                (_, Some(Output::Closed(_))) if is_write => return Err(Error::OutcomeUnknown),
                (_, Some(Output::Closed(error))) => return Err(error.clone()),
                _ => {}
            }
        }
    }

    /// The zxid at which the last [`Connection::call`] was answered, even if it was with an error.
    pub fn last_zxid(&self) -> Zxid {
        self.last_zxid
    }

    /// The next event between calls, or why the replica closed the connection. It is safe to cancel.
    pub async fn next_event(&mut self) -> Result<Output, Error> {
        loop {
            if let Some(Output::Closed(error)) = self.received.front() {
                return Err(error.clone());
            }
            match self.received.pop_front() {
                Some(event) => return Ok(event),
                None => poll_fn(|cx| self.poll_recv(cx)).await,
            }
        }
    }

    /// Drops the events that have been received.
    pub fn skip_events(&mut self) {
        self.received.retain(|output| matches!(output, Output::Closed(_)));
    }

    /// `bytes` is what the requests count for in the window, and `own_bytes` is their real size.
    fn send(&mut self, requests: Vec<Request>, bytes: usize, own_bytes: usize) {
        let count =
            |test: fn(&Call) -> bool| requests.iter().filter(|request| test(&request.call)).count() as u64;
        let reads = count(|call| matches!(call, Call::Read { .. }));
        let writes = count(|call| matches!(call, Call::Write { .. }));
        let all = requests.len() as u64;
        let metrics = self.node.metrics();
        metrics.reads.fetch_add(reads, Relaxed);
        metrics.writes.fetch_add(writes, Relaxed);
        metrics.other_requests.fetch_add(all - reads - writes, Relaxed);
        metrics.outstanding.fetch_add(all, Relaxed);
        self.traffic.received.fetch_add(all, Relaxed);
        self.node.account().inspect(|account| self.node.accounts().charge(account, &requests, reads, writes));

        let was_idle = self.unanswered.is_empty();
        self.node.0.busy_connections.fetch_add(was_idle.into(), Relaxed);
        let permit = self.permit.take();
        self.unanswered.push_back(Batch { at: Instant::now(), requests: requests.len(), bytes, permit });
        self.unanswered_requests += requests.len();
        self.unanswered_bytes += bytes;
        self.traffic.outstanding.store(self.unanswered_requests as u64, Relaxed);
        self.update_charge();
        // One that has filled its share waits for the replica, and so leaves the others their shares meanwhile.
        if was_idle && reads == all && self.has_room() && self.read_at_once(&requests).is_some() {
            return;
        }
        let Shared { queues, queued_requests, .. } = &*self.node.0;
        queues.to_replica(match queued_requests.try_take(own_bytes + size_of_val(&*requests)) {
            Some(permit) => ReplicaInput::Requests(self.id, requests, permit),
            None => ReplicaInput::Step(Input::Overflow(self.id)),
        });
    }

    /// Answers local reads on this task, unless the replica is in a step or has to see them.
    fn read_at_once(&self, requests: &[Request]) -> Option<()> {
        let held = self.node.0.replica.try_read().ok()?;
        let (replica, clock) = held.as_ref()?;
        let (outputs, unread) = replica.read_at_once(self.id, requests, clock.now())?;
        self.own_outputs.upgrade()?.send(Delivery { outputs, unread }).ok()
    }

    fn update_charge(&mut self) {
        // A request is held as it arrived or was decoded, and a write once more as it will be logged.
        self.charge.resize(2 * self.unanswered_bytes + self.contexts.len() * REQUEST_BYTES);
    }

    /// Ready once more outputs have been received.
    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let outputs = ready!(self.poll_delivery(cx));
        if self.received.is_empty() {
            self.received = outputs.into();
        } else {
            self.received.extend(outputs);
        }
        Poll::Ready(())
    }

    fn poll_delivery(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Output>> {
        self.sending = None;
        self.update_charge();
        let Some(Delivery { outputs, unread }) = ready!(self.outputs.poll_recv(cx)) else {
            return Poll::Ready(vec![Output::Closed(Handle::stopped())]);
        };
        self.is_closed |= matches!(outputs.last(), Some(Output::Closed(_)));
        self.sending = unread.charge;
        self.traffic.sent.fetch_add(outputs.len() as u64, Relaxed);
        self.node.metrics().sent.fetch_add(outputs.len() as u64, Relaxed);
        self.count_replies(replies_in(&outputs));
        Poll::Ready(outputs)
    }

    fn count_replies(&mut self, mut replies: usize) {
        let (metrics, now) = (self.node.metrics(), Instant::now());
        metrics.outstanding.fetch_sub(replies as u64, Relaxed);
        self.unanswered_requests -= replies;
        self.is_attaching &= self.unanswered_requests > 0;
        self.traffic.outstanding.store(self.unanswered_requests as u64, Relaxed);
        while replies > 0 {
            let oldest = self.unanswered.front_mut().expect("every reply answers a request");
            let answered = replies.min(oldest.requests);
            metrics.request_latency.record(now - oldest.at, answered as u64);
            replies -= answered;
            oldest.requests -= answered;
            if oldest.requests == 0 {
                self.unanswered_bytes -= oldest.bytes;
                self.unanswered.pop_front();
                self.node.0.busy_connections.fetch_sub(self.unanswered.is_empty().into(), Relaxed);
            }
        }
    }
}

/// The bytes that a call counts for beyond its own. Most replies share the tree's memory. These are
/// copies, which can be of any size, so only a few of them may be under way.
fn surcharge(call: &Call) -> usize {
    match call {
        Call::Read { read: Read::Ephemerals { .. }, .. } => WINDOW_BYTES,
        Call::Read { read: Read::Acl(_), .. }
        | Call::Subscribe { subscription: Subscription { after: Some(_), .. }, .. } => WINDOW_BYTES / 32,
        _ => 0,
    }
}

fn replies_in(outputs: &[Output]) -> usize {
    outputs.iter().filter(|output| matches!(output, Output::Reply { .. })).count()
}

impl<C> Drop for Connection<C> {
    fn drop(&mut self) {
        self.node.metrics().outstanding.fetch_sub(self.unanswered_requests as u64, Relaxed);
        self.node.0.busy_connections.fetch_sub((!self.unanswered.is_empty()).into(), Relaxed);
        let permits: Vec<_> = self.unanswered.drain(..).filter_map(|batch| batch.permit).collect();
        if permits.is_empty() || self.is_closed {
            return self.node.send(Input::Close(self.id));
        }
        let (node, id, mut unanswered) = (self.node.clone(), self.id, self.unanswered_requests);
        let mut deliveries = std::mem::replace(&mut self.outputs, mpsc::unbounded_channel().1);
        tokio::spawn(async move {
            while unanswered > 0
                && let Some(Delivery { outputs, .. }) = deliveries.recv().await
                && !matches!(outputs.last(), Some(Output::Closed(_)))
            {
                unanswered -= replies_in(&outputs);
            }
            drop(permits);
            node.send(Input::Close(id));
        });
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::{
        config::{Config, Settings},
        limits::Pool,
        model::Path,
        node::{self, call},
        replica::Freshness,
    };

    async fn start(directory: &tempfile::TempDir) -> (Handle, node::Running) {
        let mut settings = Settings::default();
        settings.set("dataDir", directory.path().to_str().unwrap());
        settings.set("maxMemoryBytes", "256MiB");
        node::start(Arc::new(Config::new(&mut settings).unwrap()), None).await.unwrap()
    }

    #[tokio::test]
    async fn a_request_that_the_replicas_queue_has_no_room_for_closes_its_connection() {
        let directory = tempfile::tempdir().unwrap();
        let (node, running) = start(&directory).await;
        let _all = node.0.queued_requests.take(usize::MAX).await;
        let error = node.connect::<()>(Caller::default()).call(Call::Ping).await.unwrap_err();
        assert!(error.to_string().contains("limit of 16777216 bytes"), "{error}");
        running.stop().await;
    }

    #[tokio::test]
    async fn reads_are_answered_at_once_unless_they_fill_the_connections_share_of_the_window() {
        let directory = tempfile::tempdir().unwrap();
        let (node, running) = start(&directory).await;
        let read =
            || Call::Read { read: Read::Stat(Path::root()), freshness: Freshness::Local, watch: false };
        for (spare, at_once) in [(1, true), (0, false)] {
            let mut connection = node.connect(Caller::default());
            connection.call(Call::Sync).await.unwrap();
            let reads = connection.room().0 - spare;
            connection.submit((0..reads).map(|_| (read(), (), 0)));
            let answered = connection.poll_recv(&mut Context::from_waker(Waker::noop()));
            assert_eq!(answered.is_ready(), at_once, "{reads} reads");
        }
        running.stop().await;
    }

    #[tokio::test]
    async fn permits_are_let_go_when_the_replica_closes_a_connection_in_the_middle_of_a_call() {
        let directory = tempfile::tempdir().unwrap();
        let (node, running) = start(&directory).await;
        let mut connection = node.connect(Caller::default());
        connection.call(call::OpenSession(None, 40_000)).await.unwrap();

        // The end of the session closes the connection, with the ping unanswered.
        let pool = Pool::new(1);
        connection.hold(pool.try_take(1));
        connection.submit([(call::CLOSE_SESSION, "close", 0), (Call::Ping, "ping", 0)].into_iter());
        poll_fn(|cx| connection.poll_recv(cx)).await;
        assert!(matches!(connection.take(), Some(Received::Reply { context: "close", .. })));
        assert!(matches!(connection.take(), Some(Received::Other(Output::Closed(_)))));
        assert_eq!(pool.used(), 1);
        drop(connection);
        assert_eq!(pool.used(), 0);
        running.stop().await;
    }
}
