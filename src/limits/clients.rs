//! The pools that a server's clients share, and those that each HTTP connection has to itself.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::{
    BACKUPS, Budget, CONNECTION_BYTES, LARGE_REPLIES, LARGE_REQUESTS, LISTINGS, LargeRequests, Permit, Pool,
    RESERVED_FILES, UNARY_CALLS,
};

/// What all the clients of one server may hold together.
pub struct ServerLimits {
    pub large_requests: Arc<LargeRequests>,
    pub backups: Pool,
    /// Replays of the log, for `zabra history`. They share a scratch directory, so there is only one.
    pub replays: Pool,
    pub listings: Pool,
    unary_calls: Pool,
    connections: Pool,
    /// Connections in ZooKeeper's protocol are also counted by address.
    connections_by_ip: Mutex<HashMap<IpAddr, Pool>>,
    max_per_ip: usize,
}

/// What the streams of one HTTP connection may hold together. Each stream has a node connection of its
/// own, so without this a client's share of the server would grow with the number of its streams.
pub struct ConnectionLimits {
    pub large_requests: Pool,
    pub large_replies: Pool,
    first_call: Pool,
    pub server: Arc<ServerLimits>,
}

impl ServerLimits {
    /// Takes `maxCnxns` and `maxClientCnxns`, for which 0 means no limit.
    pub fn new(max_connections: usize, max_per_ip: usize, budget: &Budget) -> ServerLimits {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into());
        let spare_files = (files - RESERVED_FILES.min(files / 2)) as usize;
        let most = spare_files.min(budget.bytes() / 4 / CONNECTION_BYTES);
        let or_any = |limit: usize| if limit == 0 { most } else { limit.min(most) };
        ServerLimits {
            large_requests: Arc::default(),
            replays: Pool::new(1),
            backups: Pool::new(BACKUPS),
            listings: Pool::new(LISTINGS),
            unary_calls: Pool::new(UNARY_CALLS),
            connections: Pool::new(or_any(max_connections)),
            connections_by_ip: Mutex::default(),
            max_per_ip: or_any(max_per_ip),
        }
    }

    /// Counts a new connection, or says why there are too many.
    pub fn connect(&self) -> Result<Permit, String> {
        self.connections.try_take(1).ok_or_else(|| {
            let open = self.connections.used();
            format!("{open} are open, which is all that maxCnxns, maxMemoryBytes and the limit on open files allow")
        })
    }

    /// Counts a connection against its address as well, or says why that has too many.
    pub fn connect_from(&self, ip: IpAddr) -> Result<Permit, String> {
        let mut by_ip = self.connections_by_ip.lock();
        // Addresses with no connection left are forgotten once they are the majority.
        if by_ip.len() > 2 * self.connections.used() {
            by_ip.retain(|_, pool| pool.used() > 0);
        }
        let permit = by_ip.entry(ip).or_insert_with(|| Pool::new(self.max_per_ip)).try_take(1);
        permit.ok_or_else(|| format!("{ip} has {}, which is all that maxClientCnxns allows", self.max_per_ip))
    }
}

impl ConnectionLimits {
    pub fn new(server: Arc<ServerLimits>) -> ConnectionLimits {
        let [large_requests, large_replies, first_call] = [LARGE_REQUESTS, LARGE_REPLIES, 1].map(Pool::new);
        ConnectionLimits { large_requests, large_replies, first_call, server }
    }

    /// Waits until the connection may make a unary call. It may always have one under way, and further
    /// ones wait for [`UNARY_CALLS`]. So a flood does not delay a client that makes one call at a time.
    pub async fn unary_call(&self) -> Permit {
        tokio::select! {
            biased;
            permit = self.first_call.take(1) => permit,
            permit = self.server.unary_calls.take(1) => permit,
        }
    }
}
