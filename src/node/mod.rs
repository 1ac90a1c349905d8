//! Runs consensus and the replica on tokio, and gives front ends a handle to them.
//!
//! ```text
//! connections <──> replica <──> consensus <──> peers, disk
//! ```
//!
//! Each of the two has one queue. It takes all that is waiting, steps once, and carries out the effects.
//! Consensus and the peers have a thread to themselves, so that no work for clients delays a heartbeat.

pub mod accounts;
mod audit;
mod burst;
pub mod call;
mod clock;
mod connection;
mod consensus;
mod disk;
mod error;
mod handle;
pub mod load;
pub mod lock;
mod memory;
mod metrics;
mod moves;
mod outages;
mod queues;
mod recovery;
mod replica;
mod sessions;
mod standby;

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
};

pub use connection::{Connection, Received, Traffic};
pub use error::Error;
pub use handle::Handle;
pub use metrics::{Latency, Metrics};
pub use outages::Outage;
pub use queues::Inspection;
pub use recovery::{check, read_stopped};
pub use standby::{Standby, check_takeover};
use tokio::{
    runtime,
    sync::{mpsc, watch},
    task::JoinHandle,
};

use self::{
    consensus::ConsensusTask,
    disk::Disk,
    handle::Shared,
    queues::{ConsensusInput, Queues, ReplicaInput},
    recovery::Opened,
};
pub use crate::storage::RetainedLog;
use crate::{
    config::Config,
    consensus::{Halt, Input},
    limits::{self, Budget, Pool},
    peer::{Network, PeerKey},
    storage,
};

/// A server that has started.
pub struct Running {
    node: Handle,
    task: JoinHandle<Result<(), Error>>,
}

/// Opens the data directory, applies what is known to be committed, and looks for a leader.
/// The replica runs on the caller's runtime, with the connections.
pub async fn start(config: Arc<Config>, standby: Option<Standby>) -> Result<(Handle, Running), Error> {
    let own =
        runtime::Builder::new_current_thread().thread_name("disk").enable_all().build().map_err(Error::Io)?;
    let started = own.spawn(launch(config, standby, runtime::Handle::current()));
    // It ends with the process, since a failed disk may hold one of its blocking threads for ever.
    thread::Builder::new()
        .name("consensus".into())
        .spawn(move || own.block_on(pending::<()>()))
        .map_err(Error::Io)?;
    started.await?
}

async fn launch(
    config: Arc<Config>,
    standby: Option<Standby>,
    clients: runtime::Handle,
) -> Result<(Handle, Running), Error> {
    let ((consensus, queue), (replica, replica_queue)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (reporter, queues) = (consensus.clone(), Queues { consensus, replica });
    let report = move |event| drop(reporter.send(ConsensusInput::Peer(event)));
    let key = match &standby {
        Some(standby) => standby.key.clone(),
        None => PeerKey::derive(&config).await.map_err(Error::Io)?,
    };
    let network = Network::start(config.clone(), key, report).await.map_err(Error::Io)?;

    let budget = Budget::new(config.max_memory_bytes);
    let opened = match standby {
        Some(standby) => standby.take_over(budget.clone()).await?,
        None => recovery::open(config.clone(), budget.clone()).await?,
    };
    let (status, outages) = (watch::Sender::new(opened.consensus.status()), watch::Sender::default());
    let node = Handle::new(Shared {
        accounts: Default::default(),
        peers: network.peers(),
        log: watch::Sender::default(),
        queues,
        replica: Default::default(),
        status: status.subscribe(),
        outages: outages.subscribe(),
        metrics: Arc::default(),
        skips_acls: config.logins.skips_acls,
        next_connection: 1.into(),
        busy_connections: 0.into(),
        queued_requests: Pool::new(limits::waiting_write_bytes(&budget)),
        budget,
    });
    memory::start(Arc::downgrade(&node.0)).map_err(Error::Io)?;
    clients.spawn(moves::record(node.clone(), config.clone()));
    let task = ConsensusTask {
        config,
        node: node.clone(),
        queue,
        network,
        status,
        outages,
        reason_due: None,
        is_stopping: false,
        transfer: None,
        #[cfg(feature = "testing")]
        trap: crate::crash::Trap::from_environment(),
    };
    let task = tokio::spawn(run(opened, task, replica_queue, clients));
    // The first step gives the status what the replica holds.
    let _ = node.status().changed().await;
    Ok((node.clone(), Running { node, task }))
}

/// A server that finds its state to be wrong starts again: from its files if its memory has rotted,
/// and from its peers if they all differ from it.
async fn run(
    mut opened: Opened,
    mut task: ConsensusTask,
    mut queue: mpsc::UnboundedReceiver<ReplicaInput>,
    clients: runtime::Handle,
) -> Result<(), Error> {
    loop {
        let Opened { consensus, first_inputs, replica, audit, directory, clock } = opened;
        let mut disk = Disk::start(directory, task.node.clone());
        let waits_for_audit = audit.as_ref().map(|audit| audit.is_patient.clone());
        let replica = clients.spawn(replica::run(replica, queue, task.node.clone(), audit, clock));
        let halt = task.run(consensus, first_inputs, &mut disk, clock).await;
        task.status.send_modify(|status| status.ready = false);
        task.node.0.queues.to_replica(ReplicaInput::End);
        waits_for_audit.inspect(|waits| waits.store(false, Relaxed));
        queue = replica.await?;
        let closed = disk.close().await;
        task.forget_run();
        let budget = task.node.budget().clone();
        opened = match (closed, halt) {
            (Err(rot @ storage::Error::StateCorrupt), _) => {
                tracing::error!("{rot}; reading it from the disk again");
                recovery::open(task.config.clone(), budget).await?
            }
            (Err(error), _) => return Err(error.into()),
            (Ok(()), Some(halt @ Halt::Diverged)) => recovery::start_over(&task.config, budget, halt).await?,
            (Ok(()), Some(halt @ Halt::StateDiscarded)) => {
                tracing::warn!("{halt}; reading the state from the disk again");
                recovery::open(task.config.clone(), budget).await?
            }
            (Ok(()), None | Some(Halt::Stopped)) => return Ok(()),
            (Ok(()), Some(halt)) => return Err(halt.into()),
        };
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
        self.node.0.queues.to_consensus(ConsensusInput::Step(Input::Stop));
        if let Err(error) = self.task.await.unwrap_or_else(|error| Err(error.into())) {
            tracing::error!("{error}");
        }
    }
}
