//! The handle through which front ends reach a running replica.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
    time::SystemTime,
};

use tokio::sync::{oneshot, watch};

use super::{
    metrics::Metrics,
    queues::{ConsensusInput, Inspection, Queues, ReplicaInput},
};
use crate::{
    consensus,
    limits::Pool,
    model::{Error, Role, ServerId, Status},
};

/// A running server. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub queues: Queues,
    pub status: watch::Receiver<Status>,
    pub elections: watch::Receiver<VecDeque<Election>>,
    pub metrics: Arc<Metrics>,
    pub next_connection: AtomicU64,
    /// Those with requests that are not yet answered.
    pub busy_connections: AtomicUsize,
    /// The bytes of the requests in the replica's queue, which stay there even if their clients hang up.
    pub queued_requests: Pool,
}

/// One change of this server's role.
#[derive(Clone, Debug)]
pub struct Election {
    pub at: SystemTime,
    pub role: Role,
    pub round: u64,
    pub leader: Option<ServerId>,
    pub reason: String,
}

impl Handle {
    /// The server's status: renewed at once when its role changes, and otherwise twice in a heartbeat.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// The latest changes of role, oldest first.
    pub fn elections(&self) -> Vec<Election> {
        self.0.elections.borrow().iter().cloned().collect()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub async fn inspect(&self) -> Result<Inspection, Error> {
        let (reply, inspection) = oneshot::channel();
        self.0.queues.to_replica(ReplicaInput::Inspect(reply));
        inspection.await.map_err(|_| Handle::stopped())
    }

    /// Asks the leader to hand over to `successor`, or to its most advanced follower. Watch
    /// [`Handle::status`] for the result.
    pub fn transfer_leadership(&self, successor: Option<ServerId>) {
        self.0.queues.to_consensus(ConsensusInput::Step(consensus::Input::TransferLeadership(successor)));
    }

    pub(crate) fn stopped() -> Error {
        Error::Unavailable("the server is stopping".into())
    }
}
