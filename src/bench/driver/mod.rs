//! What a job needs of a protocol.

mod etcd;
mod stream;
mod unary;
mod zookeeper;

use bytes::Bytes;
pub use etcd::Etcd;
pub use stream::Stream;
pub use unary::Unary;

use super::{Error, Plan, Result, meter::Meter};
use crate::model::{Acl, Lifetime};
pub use crate::zkclient::ZooKeeper;
use crate::zkclient::{CONNECT_TIMEOUT, SESSION_TIMEOUT};

/// A request that can be pipelined with others.
pub enum Request<'a> {
    Get(&'a str),
    GetMany(&'a [String]),
    Set(&'a str, Bytes),
    Create {
        path: &'a str,
        data: Bytes,
        acl: &'a Acl,
        ephemeral: bool,
    },
    /// Creates an empty TTL node or container, and an ephemeral child of it, in one transaction.
    CreateHeld {
        path: &'a str,
        lifetime: Lifetime,
        child: &'a str,
    },
    Delete(&'a str),
    /// Sets all these paths in one transaction.
    SetMany(&'a [String], Bytes),
    List(&'a str),
}

/// One connection, with a session if the protocol or the work needs one.
pub trait Connection: Sized {
    /// Opens the run's `index`th connection. Its reads, even local ones, see every earlier write.
    async fn open(plan: &Plan, index: usize) -> Result<Self>;

    /// Forgets what is in flight, and goes on with the server of the `index`th connection.
    async fn reconnect(&mut self, plan: &Plan, index: usize) -> Result {
        Self::open(plan, index).await.map(|connection| *self = connection)
    }

    /// Queues a request in a free slot.
    fn send(&mut self, slot: usize, request: Request) -> Result;

    /// Sends what is queued, and waits for at least one answer. Adds the answered slots to `free`,
    /// which is empty. A request that failed is an error. Cancelling it loses nothing.
    async fn receive(&mut self, free: &mut Vec<usize>) -> Result;

    /// Makes a request while nothing else is in flight.
    async fn call(&mut self, request: Request<'_>) -> Result {
        self.send(0, request)?;
        self.receive(&mut Vec::new()).await
    }

    /// Sets a persistent watch. A connection has at most one.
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
