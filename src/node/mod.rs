//! Runs a replica on tokio, and gives front ends a handle to it.
//!
//! One task (`driver`) owns the replica. Connections, peers and the disk thread (`disk`) all feed
//! one queue; the task takes all that is waiting, flushes once, and carries out the effects.

pub mod call;
mod clients;
mod connection;
mod disk;
mod driver;
mod handle;
pub mod lock;
mod metrics;
mod recovery;

use std::{io, path::PathBuf, sync::Arc};

pub use connection::{Connection, Received, Traffic};
pub use handle::{Election, Handle, Inspection};
pub use metrics::{Latency, Metrics};
pub use recovery::check;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use self::{
    driver::{Driver, Surroundings},
    handle::{Input, Shared},
};
use crate::{
    config::Config,
    model::ServerId,
    peer::Network,
    replica::{self, Halt},
    state, storage, takeover, zab,
};

/// Why a server could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Network(io::Error),
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error("{0}; there is no other server to repair it from, so restore a backup with `zabra restore`")]
    NoOtherCopy(String),
    #[error(
        "{} holds the data of server {owner}, and this is server {id}; check myid, dataDir and dataLogDir, or \
         move it away to start this server empty; nothing was changed",
        directory.display()
    )]
    NotOurs { directory: PathBuf, owner: ServerId, id: ServerId },
    #[error(transparent)]
    Takeover(#[from] takeover::Error),
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error("a task of the server died: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// The life of a server that has started.
pub struct Running {
    node: Handle,
    task: JoinHandle<Result<(), Error>>,
}

/// Opens the data directory, applies what is known to be committed, and looks for a leader.
pub async fn start(config: Arc<Config>) -> Result<(Handle, Running), Error> {
    let (inputs, queue) = mpsc::unbounded_channel();
    let reporter = inputs.clone();
    let report = move |event| drop(reporter.send(Input::Peer(event)));
    let network = Network::start(config.clone(), report).await.map_err(Error::Network)?;

    let life = recovery::open(config.clone()).await?;
    let (status, elections) = (watch::Sender::new(life.replica.status()), watch::Sender::default());
    let node = Handle(Arc::new(Shared {
        inputs,
        status: status.subscribe(),
        elections: elections.subscribe(),
        metrics: Arc::default(),
        next_connection: 1.into(),
        busy_connections: 0.into(),
    }));
    let surroundings = Surroundings { config, node: node.clone(), queue, network, status, elections };
    let task = tokio::spawn(run(life, surroundings));
    Ok((node.clone(), Running { node, task }))
}

/// A replica that finds its state to be wrong starts a new life: from its files if its memory has
/// rotted, and from its peers if they all differ from it.
async fn run(mut life: recovery::Life, mut surroundings: Surroundings) -> Result<(), Error> {
    loop {
        match Driver::new(life, &mut surroundings).run().await {
            Err(Error::Halt(halt @ Halt::Diverged)) => {
                life = recovery::start_over(&surroundings.config, halt).await?
            }
            Err(Error::Storage(rot @ storage::Error::StateCorrupt)) => {
                tracing::error!("{rot}; reading it from the disk again");
                life = recovery::open(surroundings.config.clone()).await?
            }
            ended => return ended,
        }
    }
}

impl Running {
    /// Resolves if the server has to stop. It is safe to cancel.
    pub async fn failed(&mut self) -> Error {
        match (&mut self.task).await {
            Ok(Ok(())) => unreachable!("only `stop` ends a server well"),
            Ok(Err(error)) => error,
            Err(error) => error.into(),
        }
    }

    /// Hands over any leadership, lets the requests in flight finish, and closes the disk.
    pub async fn stop(self) {
        self.node.send(Input::Stop);
        if let Err(error) = self.task.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::error!("{error}");
        }
    }
}

fn settings(config: &Config) -> replica::Settings {
    let zab = zab::Settings {
        id: config.id,
        seed_roster: config.roster.clone(),
        heartbeat: config.heartbeat,
        leader_timeout: config.leader_timeout,
        founding_grace: config.founding_grace,
        bootstrap: config.bootstrap,
        disk_timeout: config.disk_timeout,
        catch_up_bytes: config.catch_up_bytes,
        rules: state::RULES,
        #[cfg(debug_assertions)]
        first_counter: crate::crash::first_counter(),
        #[cfg(not(debug_assertions))]
        first_counter: 1,
    };
    replica::Settings {
        zab,
        quorum_patience: config.quorum_patience,
        session_timeout_ms: config.session_timeout_ms.clone(),
        max_value_bytes: config.max_value_bytes,
        sweep_interval: config.sweep_interval,
        scrub_interval: config.scrub_interval,
        snapshot_log_bytes: config.snapshot_log_bytes,
        watch_history_bytes: config.watch_history_bytes,
        waiting_write_bytes: 256 << 20,
        waiting_events: 4_000_000,
    }
}
