//! How many connections a server takes. One too many is closed without a reply, as in ZooKeeper.

use std::{
    collections::HashMap,
    fmt,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;

/// Descriptors that clients may not have, since storage and peers must never run out.
const RESERVED_FILES: u64 = 256;
/// A flood of bad connections is logged this often.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Limits {
    total: usize,
    places: Arc<Semaphore>,
    per_ip: usize,
    /// No count is zero.
    by_ip: Mutex<HashMap<IpAddr, usize>>,
    last_complaint: Mutex<Option<Instant>>,
}

/// One of an address's connections in ZooKeeper's protocol.
pub(super) struct Place<'a> {
    limits: &'a Limits,
    ip: IpAddr,
}

impl Limits {
    pub fn new(config: &Config) -> Limits {
        let or_any = |limit| if limit == 0 { usize::MAX } else { limit };
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        let spare_files = (files - RESERVED_FILES.min(files / 2)) as usize;
        let total = or_any(config.max_connections).min(spare_files).min(Semaphore::MAX_PERMITS);
        Limits {
            total,
            places: Arc::new(Semaphore::new(total)),
            per_ip: or_any(config.max_connections_per_ip),
            by_ip: Mutex::default(),
            last_complaint: Mutex::default(),
        }
    }

    pub fn admit(&self) -> Option<OwnedSemaphorePermit> {
        let place = self.places.clone().try_acquire_owned().ok();
        if place.is_none() {
            self.complain(format_args!(
                "refused a connection: {} are open, which is all that maxCnxns and the limit on open files allow",
                self.total
            ));
        }
        place
    }

    pub fn admit_from(&self, ip: IpAddr) -> Option<Place<'_>> {
        let mut by_ip = lock(&self.by_ip);
        let open = by_ip.entry(ip).or_default();
        if *open == self.per_ip {
            self.complain(format_args!(
                "refused a connection: {ip} has {open}, which is all that maxClientCnxns allows"
            ));
            return None;
        }
        *open += 1;
        Some(Place { limits: self, ip })
    }

    /// Logs a warning, unless it logged another just now.
    pub fn complain(&self, warning: fmt::Arguments<'_>) {
        let mut last = lock(&self.last_complaint);
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("{warning}");
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut by_ip = lock(&self.limits.by_ip);
        if let Some(open @ 2..) = by_ip.remove(&self.ip) {
            by_ip.insert(self.ip, open - 1);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("counting does not panic")
}
