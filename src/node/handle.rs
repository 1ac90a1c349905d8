//! The handle through which front ends reach a running replica.

use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::{
        Arc, RwLock,
        atomic::{AtomicU64, AtomicUsize},
    },
};

use tokio::sync::{oneshot, watch};

use super::{
    accounts::{Account, Accounts},
    clock::Clock,
    metrics::Metrics,
    outages::{Outage, Outages},
    queues::{ConsensusInput, Inspection, Queues, ReplicaInput},
    sessions::{SessionClients, SessionUse},
};
use crate::{
    consensus,
    limits::{Budget, Pool},
    model::{Error, ServerId, SessionId, Status},
    peer::Peers,
    replica::Replica,
    snapshot::Image,
    storage::{LogReader, RetainedLog},
};

/// A running server, and the account that its requests are charged to, if any. It is cheap to clone.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>, Option<Arc<Account>>);

pub(super) struct Shared {
    pub queues: Queues,
    /// The replica's task writes to it for a step, and until it has handed out that step's outputs.
    /// Connections read it, and never wait for the lock.
    pub replica: RwLock<Option<(Replica, Clock)>>,
    pub accounts: Arc<Accounts>,
    pub peers: Peers,
    pub log: watch::Sender<LogReader>,
    pub status: watch::Receiver<Status>,
    pub outages: watch::Receiver<Outages>,
    pub metrics: Arc<Metrics>,
    pub budget: Budget,
    /// Whether every caller passes every ACL.
    pub skips_acls: bool,
    pub next_connection: AtomicU64,
    /// Those with requests that are not yet answered.
    pub busy_connections: AtomicUsize,
    /// The bytes of the requests in the replica's queue, which stay there even if their clients hang up.
    pub queued_requests: Pool,
}

impl Handle {
    pub(super) fn new(shared: Shared) -> Handle {
        Handle(Arc::new(shared), None)
    }

    pub fn charged_to(&self, account: Arc<Account>) -> Handle {
        Handle(self.0.clone(), Some(account))
    }

    pub fn account(&self) -> Option<&Arc<Account>> {
        self.1.as_ref()
    }

    pub fn accounts(&self) -> &Arc<Accounts> {
        &self.0.accounts
    }

    pub fn peers(&self) -> &Peers {
        &self.0.peers
    }

    /// The server's status: renewed at once when its role changes, and otherwise twice in a heartbeat.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// The latest times during which it could not serve, oldest first.
    pub fn outages(&self) -> Vec<Outage> {
        self.0.outages.borrow().0.iter().cloned().collect()
    }

    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub async fn inspect(&self) -> Result<Inspection, Error> {
        self.look(|it, _| Inspection { image: it.image().clone(), connections: it.connection_reports() })
            .await
    }

    /// The state as it is now. It ignores ACLs.
    pub async fn image(&self) -> Result<Image, Error> {
        self.look(|replica, _| replica.image().clone()).await
    }

    /// By the ids of the accounts that have any.
    pub async fn watches_by_account(&self) -> Result<BTreeMap<u64, u64>, Error> {
        self.look(|replica, clients| clients.watches(replica)).await
    }

    /// Those of these sessions that were used here, each with up to `paths` of the paths that it watches.
    pub async fn session_uses(
        &self,
        ids: RangeInclusive<SessionId>,
        paths: usize,
    ) -> Result<BTreeMap<SessionId, SessionUse>, Error> {
        self.look(move |replica, clients| clients.uses(replica, ids, paths)).await
    }

    pub fn retained_log(&self) -> Option<RetainedLog> {
        let reader = self.0.log.borrow().clone();
        reader.retained()
    }

    /// Runs `look` between two steps of the replica, which waits for it.
    async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Replica, &SessionClients) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, seen) = oneshot::channel();
        let answer = |replica: &Replica, clients: &SessionClients| {
            drop(reply.send(replica.check_has_state().map(|()| look(replica, clients))))
        };
        self.0.queues.to_replica(ReplicaInput::Inspect(Box::new(answer)));
        seen.await.map_err(|_| Handle::stopped())?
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
