//! The front ends. Each translates its protocol to and from the node's typed calls. The rules are
//! in the node and the bounds in `limits`.

pub mod grpc;
pub mod http;
pub mod listener;
pub mod login;
pub mod words;
pub mod zookeeper;

use std::{net::SocketAddr, sync::Arc, time::SystemTime};

use crate::{config::Config, limits::ServerLimits, node::Handle, state::Caller};

/// What the front ends of one server share. It is cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub node: Handle,
    pub config: Arc<Config>,
    pub zookeeper_clients: Arc<zookeeper::Clients>,
    pub word_baseline: Arc<words::Baseline>,
    limits: Arc<ServerLimits>,
}

impl Context {
    pub fn new(node: Handle, config: Arc<Config>) -> Context {
        let limits = Arc::new(ServerLimits::new(config.max_connections, config.max_connections_per_ip));
        Context { node, config, zookeeper_clients: Arc::default(), word_baseline: Arc::default(), limits }
    }
}

/// The other end of a connection, as it was accepted.
#[derive(Clone, Debug)]
pub struct Client {
    pub address: SocketAddr,
    /// Its IP address, and its certificate's login if it showed one.
    pub caller: Caller,
}

fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
