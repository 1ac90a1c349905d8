//! The handle through which front ends reach a running replica.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
    time::SystemTime,
};

use tokio::sync::{mpsc, oneshot, watch};

use super::{Metrics, clients::Client, disk};
use crate::{
    model::{Error, Role, ServerId, Status},
    peer,
    replica::{ConnectionId, ConnectionReport, Request},
    snapshot::Image,
    state::Caller,
};

/// A running server. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub inputs: mpsc::UnboundedSender<Input>,
    pub status: watch::Receiver<Status>,
    pub elections: watch::Receiver<VecDeque<Election>>,
    pub metrics: Arc<Metrics>,
    pub next_connection: AtomicU64,
    /// Those with requests that are not yet answered.
    pub busy_connections: AtomicUsize,
}

/// All that the replica's task is told. Each sender bounds what it has in the queue.
pub(super) enum Input {
    Open {
        id: ConnectionId,
        caller: Caller,
        client: Client,
    },
    Requests {
        id: ConnectionId,
        requests: Vec<Request>,
    },
    Close(ConnectionId),
    Inspect(oneshot::Sender<Inspection>),
    TransferLeadership(Option<ServerId>),
    Peer(peer::Event),
    Disk(disk::Report),
    /// Hand over, and stop once the writes in flight are answered.
    Stop,
}

/// A server's whole state at one moment. It ignores ACLs.
pub struct Inspection {
    pub image: Image,
    pub connections: Vec<ConnectionReport>,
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
    /// The server's status: renewed at once when its role changes, and otherwise every heartbeat.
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
        self.send(Input::Inspect(reply));
        inspection.await.map_err(|_| Handle::stopped())
    }

    /// Asks the leader to hand over to `successor`, or to its most advanced follower. Watch
    /// [`Handle::status`] for the result.
    pub fn transfer_leadership(&self, successor: Option<ServerId>) {
        self.send(Input::TransferLeadership(successor));
    }

    pub(super) fn send(&self, input: Input) {
        // Once the replica has stopped, senders learn it from their closed reply channels.
        let _ = self.0.inputs.send(input);
    }

    pub(crate) fn stopped() -> Error {
        Error::Unavailable("the server is stopping".into())
    }
}
