//! Who this server's clients are, and how much each has asked of it.
//!
//! Each client's socket has an [`Account`]. Its counters rise once for each batch of requests, on the
//! client's own task, so they cost the replica nothing.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use super::load::{Counts, Window};
use crate::{model::SessionId, replica::Request, state::Caller};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    ZooKeeper,
    Grpc,
    Http,
}

impl Protocol {
    pub const ALL: [Protocol; 3] = [Protocol::ZooKeeper, Protocol::Grpc, Protocol::Http];

    pub fn name(self) -> &'static str {
        match self {
            Protocol::ZooKeeper => "zookeeper",
            Protocol::Grpc => "grpc",
            Protocol::Http => "http",
        }
    }
}

pub struct Account {
    pub id: u64,
    pub address: SocketAddr,
    profile: Mutex<Profile>,
    pub counts: Counts<AtomicU64>,
}

/// What is known of a client, as of its latest request.
#[derive(Clone, Default)]
pub struct Profile {
    /// `None` until its first bytes have come.
    pub protocol: Option<Protocol>,
    pub caller: Caller,
    /// What it calls itself, if anything.
    pub name: String,
    pub session: Option<SessionId>,
}

/// The accounts of the sockets that are open.
#[derive(Default)]
pub struct Accounts {
    next_id: AtomicU64,
    open: Mutex<BTreeMap<u64, Arc<Account>>>,
    /// The measurements in progress. Whoever needs both locks takes `open` first.
    windows: Mutex<BTreeMap<u64, Window<Arc<Account>>>>,
    is_measuring: AtomicBool,
}

pub struct Measurement {
    pub took: Duration,
    /// The accounts that were open at its end, each with its counts during the window.
    pub open: Vec<(Arc<Account>, Counts)>,
    pub window: Window<Arc<Account>>,
}

/// Ends a window, even if its measurement is cancelled.
struct Measuring<'a>(&'a Accounts, u64);

/// Keeps an account among the open ones.
pub struct OpenAccount(Arc<Accounts>, Arc<Account>);

impl Account {
    /// It is the same for connections that differ only in their ports and sessions.
    fn kind(&self) -> u64 {
        let Profile { protocol, caller, name, .. } = &*self.profile();
        let logins = Vec::from_iter(caller.logins.iter().map(|login| login.parts()));
        BuildHasherDefault::<DefaultHasher>::new().hash_one((
            self.address.ip(),
            protocol.map(Protocol::name),
            logins,
            name,
        ))
    }

    fn counted(&self) -> Counts {
        self.counts.zip(&self.counts, |count, _| count.load(Relaxed))
    }

    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        self.profile.lock()
    }
}

impl Accounts {
    pub fn open(self: &Arc<Self>, address: SocketAddr) -> OpenAccount {
        let id = self.next_id.fetch_add(1, Relaxed);
        let account = Arc::new(Account { id, address, profile: Mutex::default(), counts: Counts::default() });
        self.open.lock().insert(id, account.clone());
        OpenAccount(self.clone(), account)
    }

    pub fn is_open(&self, account: &Account) -> bool {
        self.open.lock().contains_key(&account.id)
    }

    /// Counts a batch of requests, of which so many are `reads` and `writes`.
    pub(super) fn charge(&self, account: &Account, requests: &[Request], reads: u64, writes: u64) {
        account.counts.requests.fetch_add(requests.len() as u64, Relaxed);
        account.counts.reads.fetch_add(reads, Relaxed);
        account.counts.writes.fetch_add(writes, Relaxed);
        if self.is_measuring.load(Relaxed) {
            for window in self.windows.lock().values_mut() {
                requests.iter().for_each(|request| window.paths.offer(&request.call));
            }
        }
    }

    pub async fn measure(&self, duration: Duration) -> Measurement {
        let (measuring, started) = (Measuring(self, self.next_id.fetch_add(1, Relaxed)), Instant::now());
        {
            let (open, mut windows) = (self.open.lock(), self.windows.lock());
            windows
                .insert(measuring.1, Window::new(open.iter().map(|(&id, it)| (id, it.counted())).collect()));
            self.is_measuring.store(true, Relaxed);
        }
        tokio::time::sleep(duration).await;
        let open = self.open.lock();
        let window = measuring.end().expect("only its measurement ends a window");
        let open = open.values().map(|it| (it.clone(), window.share(it.id, it.counted()))).collect();
        Measurement { took: started.elapsed(), open, window }
    }

    pub fn count(&self, protocol: Protocol) -> usize {
        self.open.lock().values().filter(|account| account.profile().protocol == Some(protocol)).count()
    }
}

impl Deref for OpenAccount {
    type Target = Arc<Account>;

    fn deref(&self) -> &Arc<Account> {
        &self.1
    }
}

impl Drop for OpenAccount {
    fn drop(&mut self) {
        let OpenAccount(accounts, account) = self;
        let mut open = accounts.open.lock();
        open.remove(&account.id);
        for window in accounts.windows.lock().values_mut() {
            window.close(account.id, account.kind(), account.clone(), account.counted());
        }
    }
}

impl Measuring<'_> {
    fn end(&self) -> Option<Window<Arc<Account>>> {
        let mut windows = self.0.windows.lock();
        let window = windows.remove(&self.1);
        self.0.is_measuring.store(!windows.is_empty(), Relaxed);
        window
    }
}

impl Drop for Measuring<'_> {
    fn drop(&mut self) {
        self.end();
    }
}
