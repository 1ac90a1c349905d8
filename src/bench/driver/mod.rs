//! What a job needs of a protocol.

mod etcd;
mod stream;
mod unary;
mod zookeeper;

use std::time::Duration;

use bytes::Bytes;
pub use etcd::Etcd;
pub use stream::Stream;
pub use unary::Unary;
pub use zookeeper::ZooKeeper;

use super::{Error, Plan, Result, Target, Work, meter::Meter};
use crate::model::Acl;

/// The most that ZooKeeper and zabra grant by default.
const SESSION_TIMEOUT: Duration = Duration::from_secs(40);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where and how a run's connections are made.
pub struct Route {
    pub target: Target,
    work: Work,
    local: bool,
}

impl Route {
    pub fn new(target: &Target, plan: Plan) -> Route {
        let mut target = target.clone();
        if plan.work == Work::Acl {
            target.login.get_or_insert_with(|| ("bench".into(), fastrand::u64(..).to_string()));
        }
        Route { target, work: plan.work, local: plan.local }
    }

    /// `user:password`.
    pub fn credential(&self) -> Option<String> {
        self.target.login.as_ref().map(|(user, password)| format!("{user}:{password}"))
    }

    /// Connections go to the servers in turn.
    fn server(&self, connection: usize) -> &str {
        &self.target.servers[connection % self.target.servers.len()]
    }
}

/// What can be in flight beside other requests.
pub enum Request<'a> {
    Get(&'a str),
    Set(&'a str, Bytes),
    Create {
        path: &'a str,
        data: Bytes,
        acl: &'a Acl,
        ephemeral: bool,
    },
    Delete(&'a str),
    /// In one transaction.
    SetMany(&'a [String], Bytes),
    List(&'a str),
}

/// One connection, with a session if the protocol or the work needs one.
pub trait Connection: Sized {
    /// Opens the run's `index`th connection. Even its local reads see all that was written before.
    async fn open(route: &Route, index: usize) -> Result<Self>;

    /// Forgets what is in flight, and goes on with the server of the `index`th connection.
    async fn reconnect(&mut self, route: &Route, index: usize) -> Result {
        Self::open(route, index).await.map(|connection| *self = connection)
    }

    /// Queues a request in a lane that has none.
    fn send(&mut self, lane: usize, request: Request) -> Result;

    /// Sends what is queued, and waits for at least one answer. Adds the answered lanes to `free`,
    /// which is empty. A request that failed is an error.
    async fn receive(&mut self, free: &mut Vec<usize>) -> Result;

    /// Makes a request while nothing else is in flight.
    async fn call(&mut self, request: Request<'_>) -> Result {
        self.send(0, request)?;
        self.receive(&mut Vec::new()).await
    }

    /// Sets the connection's one watch, which lasts.
    async fn watch(&mut self, _path: &str, _recursive: bool) -> Result {
        Err(Error::Unsupported("watches"))
    }

    /// Waits for this many more of the watch's events.
    async fn events(&mut self, _count: usize) -> Result {
        Err(Error::Unsupported("watches"))
    }

    async fn lock_and_release(&mut self, _path: &str) -> Result {
        Err(Error::Unsupported("locks"))
    }

    /// Deletes a subtree. If that takes many requests, it tells `meter` of their answers.
    async fn delete_all(&mut self, path: &str, meter: &Meter) -> Result;

    async fn close(self) -> Result;
}
