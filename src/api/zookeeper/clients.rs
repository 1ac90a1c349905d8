//! The open connections, as the four-letter words list them.

use std::{
    net::SocketAddr,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::{Mutex, MutexGuard};

use super::{codes::Opcode, handshake::Accepted, reply::Pending};
use crate::{
    model::{SessionId, Zxid},
    node::Traffic,
};

/// The clients that speak ZooKeeper's protocol to this server, oldest first. Each is listed for as long
/// as its connection keeps its report.
#[derive(Default)]
pub struct Clients(Mutex<Vec<Weak<ClientReport>>>);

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

impl Clients {
    pub(super) fn register(
        &self,
        address: SocketAddr,
        traffic: Arc<Traffic>,
        accepted: &Accepted,
    ) -> Arc<ClientReport> {
        let report = Arc::new(ClientReport {
            address,
            session: accepted.session,
            timeout_ms: accepted.timeout_ms,
            established: SystemTime::now(),
            traffic,
            activity: Mutex::default(),
        });
        let mut all = self.0.lock();
        // Closed connections are swept out when the list is full, and there is then room for as many again.
        if all.len() == all.capacity() {
            all.retain(|report| report.strong_count() > 0);
            let open = all.len();
            all.reserve(open);
        }
        all.push(Arc::downgrade(&report));
        report
    }

    pub fn reports(&self) -> Vec<Arc<ClientReport>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn reset(&self) {
        for report in self.reports() {
            report.traffic.received.store(0, Relaxed);
            report.traffic.sent.store(0, Relaxed);
            *report.activity() = Activity::default();
        }
    }
}

impl ClientReport {
    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock()
    }

    pub(super) fn record(&self, Pending { opcode, xid, .. }: Pending, read_at: Instant, zxid: Zxid) {
        let now = Instant::now();
        let latency = now - read_at;
        let mut activity = self.activity();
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
