//! The open connections, as the four-letter words list them.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use super::{codes::Opcode, handshake::Accepted, reply::Pending};
use crate::{
    model::{SessionId, Zxid},
    node::{Connection, Traffic},
    replica::ConnectionId,
};

/// The clients that speak ZooKeeper's protocol to this server.
#[derive(Default)]
pub struct Clients(Mutex<BTreeMap<ConnectionId, Arc<ClientReport>>>);

/// One connection. Its counts are since the last reset.
pub struct ClientReport {
    pub address: SocketAddr,
    /// `None` on a read-only connection.
    pub session: Option<SessionId>,
    pub timeout_ms: u32,
    pub established: SystemTime,
    pub traffic: Arc<Traffic>,
    activity: Mutex<Activity>,
}

/// A connection's latest reply, and its latencies. The last reply of each batch is the sample.
#[derive(Default)]
pub struct Activity {
    pub opcode: Option<Opcode>,
    /// The last xid that the client chose for itself.
    pub xid: i32,
    pub zxid: Zxid,
    pub answered_at: Option<Instant>,
    pub last: Duration,
    pub min: Option<Duration>,
    pub max: Duration,
    pub total: Duration,
    pub samples: u64,
}

/// Keeps a connection listed.
pub(super) struct Registration<'a> {
    clients: &'a Clients,
    id: ConnectionId,
    report: Arc<ClientReport>,
}

impl Clients {
    pub(super) fn register<C>(
        &self,
        address: SocketAddr,
        connection: &Connection<C>,
        accepted: &Accepted,
    ) -> Registration<'_> {
        let report = Arc::new(ClientReport {
            address,
            session: accepted.session,
            timeout_ms: accepted.timeout_ms,
            established: SystemTime::now(),
            traffic: connection.traffic().clone(),
            activity: Mutex::default(),
        });
        lock(&self.0).insert(connection.id(), report.clone());
        Registration { clients: self, id: connection.id(), report }
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Oldest first.
    pub fn reports(&self) -> Vec<Arc<ClientReport>> {
        lock(&self.0).values().cloned().collect()
    }

    pub fn reset(&self) {
        for report in lock(&self.0).values() {
            report.traffic.received.store(0, Relaxed);
            report.traffic.sent.store(0, Relaxed);
            *report.activity() = Activity::default();
        }
    }
}

impl ClientReport {
    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        lock(&self.activity)
    }
}

impl Registration<'_> {
    pub fn record(&self, Pending { opcode, xid, .. }: Pending, read_at: Instant, zxid: Zxid) {
        let now = Instant::now();
        let latency = now - read_at;
        let mut activity = self.report.activity();
        *activity = Activity {
            opcode,
            xid: if xid < 0 { activity.xid } else { xid },
            zxid,
            answered_at: Some(now),
            last: latency,
            min: Some(activity.min.map_or(latency, |min| min.min(latency))),
            max: activity.max.max(latency),
            total: activity.total + latency,
            samples: activity.samples + 1,
        };
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        lock(&self.clients.0).remove(&self.id);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics while it holds this lock")
}
