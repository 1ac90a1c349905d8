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

use super::{Handle, clients::Client, handle::Input};
use crate::{
    model::{Error, Zxid},
    replica::{Call, ConnectionId, Output, Reply, Request, Subscription},
    state::{Caller, Read},
};

/// How many requests, and how many bytes of them, a server works on at once. Its busy connections
/// share these equally, so a client that floods it waits in its own socket, and not in front of others.
const WINDOW_REQUESTS: usize = 1024;
const WINDOW_BYTES: usize = 2 << 20;
/// No share is smaller, since batches need something to be made of.
const LEAST_SHARE_REQUESTS: usize = 32;

/// Carries a client's requests to the replica and its outputs back. Dropping it ends the client's
/// watches, but not its session.
pub struct Connection {
    id: ConnectionId,
    node: Handle,
    outputs: mpsc::UnboundedReceiver<Delivery>,
    traffic: Arc<Traffic>,
    /// Oldest first, as replies come.
    unanswered: VecDeque<Submission>,
    unanswered_requests: usize,
    unanswered_bytes: usize,
    /// For the next submission.
    permits: Option<Permits>,
    /// The replica has closed it, and will answer nothing more.
    is_closed: bool,
}

type Permits = Box<dyn Send + Sync>;

struct Submission {
    at: Instant,
    requests: usize,
    bytes: usize,
    permits: Option<Permits>,
}

/// Outputs on their way to a connection.
pub(super) struct Delivery {
    pub outputs: Vec<Output>,
    /// Their share of [`Traffic::backlog_bytes`].
    pub event_bytes: u64,
}

/// A connection's counters.
#[derive(Debug, Default)]
pub struct Traffic {
    pub received: AtomicU64,
    pub sent: AtomicU64,
    pub outstanding: AtomicU64,
    /// Events that the front end has yet to take.
    pub backlog_bytes: AtomicU64,
    /// Those that it took last, until it comes back for more.
    pub sending_bytes: AtomicU64,
}

impl Connection {
    pub(super) fn open(node: Handle, id: ConnectionId, caller: Caller) -> Connection {
        let (sender, outputs) = mpsc::unbounded_channel();
        let traffic = Arc::<Traffic>::default();
        node.send(Input::Open { id, caller, client: Client { outputs: sender, traffic: traffic.clone() } });
        let unanswered = VecDeque::new();
        Connection {
            id,
            node,
            outputs,
            traffic,
            unanswered,
            unanswered_requests: 0,
            unanswered_bytes: 0,
            permits: None,
            is_closed: false,
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    /// How many more requests, and bytes of them, to take from the client; the last may overshoot.
    /// Heeding this is what bounds a server's memory.
    pub fn room(&self) -> (usize, usize) {
        let busy = self.node.0.busy_connections.load(Relaxed) + usize::from(self.unanswered.is_empty());
        let (requests, bytes) =
            ((WINDOW_REQUESTS / busy).max(LEAST_SHARE_REQUESTS), WINDOW_BYTES.div_ceil(busy));
        (requests.saturating_sub(self.unanswered_requests), bytes.saturating_sub(self.unanswered_bytes))
    }

    pub fn has_room(&self) -> bool {
        matches!(self.room(), (1.., 1..))
    }

    /// The bytes that a call counts for beyond its own. Most answers share the tree's memory, but these
    /// are copies of any size, so that few of them may be under way.
    pub fn surcharge(call: &Call) -> usize {
        match call {
            Call::Read { read: Read::Ephemerals { .. }, .. } => WINDOW_BYTES,
            Call::Read { read: Read::Acl(_), .. }
            | Call::Subscribe { subscription: Subscription { after: Some(_), .. }, .. } => WINDOW_BYTES / 32,
            _ => 0,
        }
    }

    /// Keeps `permits` until the next submission is answered, even if the connection is dropped first:
    /// a write takes its memory and its time whether or not its client waits.
    pub fn hold(&mut self, permits: impl Send + Sync + 'static) {
        self.permits = Some(Box::new(permits));
    }

    /// Hands over all the requests that one read gave, which count for `bytes`.
    pub fn submit(&mut self, requests: Vec<Request>, bytes: usize) {
        if requests.is_empty() {
            return;
        }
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

        self.node.0.busy_connections.fetch_add(self.unanswered.is_empty().into(), Relaxed);
        let permits = self.permits.take();
        self.unanswered.push_back(Submission {
            at: Instant::now(),
            requests: requests.len(),
            bytes,
            permits,
        });
        self.unanswered_requests += requests.len();
        self.unanswered_bytes += bytes;
        self.traffic.outstanding.store(self.unanswered_requests as u64, Relaxed);
        self.node.send(Input::Requests { id: self.id, requests });
    }

    /// The next outputs, of which there is at least one. It is safe to cancel.
    pub async fn recv(&mut self) -> Vec<Output> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    pub fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Vec<Output>> {
        self.traffic.sending_bytes.store(0, Relaxed);
        let Some(Delivery { outputs, event_bytes }) = ready!(self.outputs.poll_recv(cx)) else {
            return Poll::Ready(vec![Output::Closed(Handle::stopped())]);
        };
        self.is_closed |= matches!(outputs.last(), Some(Output::Closed(_)));
        self.traffic.sending_bytes.store(event_bytes, Relaxed);
        self.traffic.backlog_bytes.fetch_sub(event_bytes, Relaxed);
        self.traffic.sent.fetch_add(outputs.len() as u64, Relaxed);
        self.node.metrics().sent.fetch_add(outputs.len() as u64, Relaxed);
        self.count_replies(replies_in(&outputs));
        Poll::Ready(outputs)
    }

    /// Makes one call on a connection that has nothing unanswered and watches nothing.
    pub async fn call(&mut self, call: Call) -> Result<(Zxid, Reply), Error> {
        let is_write = matches!(call, Call::Write { .. });
        self.submit(vec![Request { tag: 0, call }], 0);
        match self.recv().await.swap_remove(0) {
            Output::Reply { zxid, result, .. } => Ok((zxid, result?)),
            Output::Closed(_) if is_write => Err(Error::OutcomeUnknown),
            Output::Closed(error) => Err(error),
            event => unreachable!("a connection that watches nothing got {event:?}"),
        }
    }

    fn count_replies(&mut self, mut replies: usize) {
        let (metrics, now) = (self.node.metrics(), Instant::now());
        metrics.outstanding.fetch_sub(replies as u64, Relaxed);
        self.unanswered_requests -= replies;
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

fn replies_in(outputs: &[Output]) -> usize {
    outputs.iter().filter(|output| matches!(output, Output::Reply { .. })).count()
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.node.metrics().outstanding.fetch_sub(self.unanswered_requests as u64, Relaxed);
        self.node.0.busy_connections.fetch_sub((!self.unanswered.is_empty()).into(), Relaxed);
        let permits: Vec<_> = self.unanswered.drain(..).filter_map(|submission| submission.permits).collect();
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
    use tokio::sync::watch;

    use super::*;
    use crate::{
        config::{Config, Settings},
        node,
        state::Command,
    };

    #[tokio::test]
    async fn permits_are_let_go_when_the_replica_closes_a_connection_in_the_middle_of_a_call() {
        let (directory, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        settings.set("dataDir", directory.path().to_str().unwrap());
        let (node, running) = node::start(Arc::new(Config::new(&mut settings).unwrap())).await.unwrap();
        let mut connection = node.connect(Caller::default());
        let write = |command| Call::Write { command, retry: None };
        let password = crate::model::Password([1; 16]);
        connection.call(write(Command::OpenSession { password, timeout_ms: 40_000 })).await.unwrap();

        // The end of the session closes the connection, with the ping unanswered.
        let (released, permit) = watch::channel(());
        connection.hold(permit);
        let calls = [write(Command::CloseSession), Call::Ping];
        connection.submit(calls.map(|call| Request { tag: 0, call }).into(), 0);
        assert!(matches!(connection.recv().await[..], [Output::Reply { .. }, Output::Closed(_)]));
        drop(connection);
        assert!(released.is_closed());
        running.stop().await;
    }
}
