//! One server's life: its ports, its node, and an orderly end.

use std::{
    io,
    net::{SocketAddr, TcpListener, ToSocketAddrs},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    api::{Context, listener, listener::Listeners},
    config::Config,
    node::{self, Standby},
};

/// How often a standby looks whether ZooKeeper has let go of its ports.
const PROBE_INTERVAL: Duration = Duration::from_millis(5);
const BIND_ATTEMPTS: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listener(#[from] listener::Error),
    #[error(transparent)]
    Node(#[from] node::Error),
}

/// Serves until `stop` resolves or the node fails. A standby first waits for any ZooKeeper
/// that has its ports to stop.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (config, mut stop) = (Arc::new(config), pin!(stop));
    allow_many_files();
    // Opening storage can take a while, and a port that is taken should not wait for that to be told.
    let (listeners, standby) = tokio::select! {
        bound = take_ports(&config) => bound?,
        () = &mut stop => return Ok(()),
    };
    let (node, mut running) = tokio::select! {
        started = node::start(config.clone(), standby) => started?,
        () = &mut stop => return Ok(()),
    };
    let mut serving = listeners.serve(Context::new(node, config.clone()));
    announce(&config);

    tokio::select! {
        error = running.failed() => return Err(error.into()),
        () = stop => tracing::info!("stopping"),
    }
    serving.close().await;
    running.stop().await;
    serving.drain().await;
    tracing::info!("stopped");
    Ok(())
}

/// The client ports are the lock between ZooKeeper and zabra. ZooKeeper holds them until its last write
/// is in its files, and cannot start while we hold them.
async fn take_ports(config: &Arc<Config>) -> Result<(Listeners, Option<Standby>), Error> {
    let Some(ports) = config.stands_by.then(|| ZooKeeperPorts::of(config)).filter(|it| it.in_use().is_some())
    else {
        return Ok((Listeners::bind(config)?, None));
    };
    let mut standby = Standby::start(config.clone()).await?;
    let mut attempts = 0;
    loop {
        tokio::select! {
            error = standby.failed() => return Err(error.into()),
            () = tokio::time::sleep(PROBE_INTERVAL) => {}
        }
        match ports.in_use().is_none().then(|| Listeners::bind(config)) {
            None => attempts = 0,
            // ZooKeeper may have started again, or have yet to close its other ports.
            Some(Err(_)) if attempts < BIND_ATTEMPTS => attempts += 1,
            Some(bound) => return Ok((bound?, Some(standby))),
        }
    }
}

/// The addresses that a ZooKeeper with this configuration listens on.
pub struct ZooKeeperPorts(Vec<SocketAddr>);

impl ZooKeeperPorts {
    /// The election port is among them, in case zabra has been given other client ports than ZooKeeper.
    pub fn of(config: &Config) -> ZooKeeperPorts {
        let (me, host) = (&config.roster[&config.id], config.peer_listen_address.rsplit_once(':'));
        let ports = me.election_port.into_iter().chain((!config.is_standalone()).then_some(me.peer_port));
        let peers = ports.filter_map(|port| format!("{}:{port}", host?.0).to_socket_addrs().ok()).flatten();
        let clients = config.client_address.into_iter().chain(config.secure_client_address);
        ZooKeeperPorts(clients.chain(peers).collect())
    }

    pub fn in_use(&self) -> Option<SocketAddr> {
        let is_taken =
            |address: &_| TcpListener::bind(address).is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse);
        self.0.iter().copied().find(is_taken)
    }
}

/// Each client takes a descriptor, and the usual soft limit is only 1024.
pub(crate) fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

fn announce(config: &Config) {
    let plain = config.client_address.map(|address| address.to_string());
    let secure = config.secure_client_address.map(|address| format!("{address} (TLS)"));
    let addresses = plain.into_iter().chain(secure).collect::<Vec<_>>().join(" and ");
    let (version, id, data) = (env!("CARGO_PKG_VERSION"), config.id, config.data_dir.display());
    tracing::info!("zabra {version}: server {id} serves clients on {addresses}, with its data in {data}");
}
