//! The load generator behind `zabra bench`.
//!
//! Each kind of [`Work`] is written once (`jobs`), against a small trait that every protocol
//! implements (`driver`), so zabra, ZooKeeper and etcd all get the same load. The load is a closed
//! loop: a connection keeps a fixed number of requests in flight, and sends the next when one is
//! answered. With a rate it is an open loop instead, in which the `pacer` says when to send. All of
//! the work runs in one task, and leaves the other cores to the servers.

mod driver;
mod jobs;
mod meter;
mod nodes;
mod pacer;
mod work;

use std::time::Duration;

use indicatif::ProgressBar;
pub use meter::{Limit, Report};
use tokio::task::coop::unconstrained;
pub use work::Work;

use self::jobs::Job;
use crate::model;
pub use crate::zkclient::Target;

/// A protocol to send the work in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    /// ZooKeeper's protocol, to zabra or to ZooKeeper
    Zookeeper,
    /// The Rust client, which pipelines calls over one gRPC stream
    Stream,
    /// A gRPC call for each request
    Unary,
    /// A call to etcd's KV service for each request
    Etcd,
}

/// One measurement. Every number except `value_bytes` is at least 1.
pub struct Plan {
    pub target: Target,
    pub work: Work,
    pub driver: Driver,
    pub connections: usize,
    /// The requests in flight on each connection.
    pub in_flight: usize,
    /// Requests a second, over all connections, for an open loop.
    pub rate: Option<u32>,
    /// The SIZE in the description of the work.
    pub size: usize,
    pub keys: usize,
    pub value_bytes: usize,
    /// Whether gRPC reads are local instead of linearizable. Reads in ZooKeeper's protocol always are.
    pub local: bool,
    pub warm_up: Duration,
    pub limit: Limit,
    /// Whether to leave the nodes in place afterwards.
    pub keep: bool,
}

/// Why a run has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Request(#[from] model::Error),
    #[error("{0}")]
    Refused(String),
    #[error("this driver does not support {0}")]
    Unsupported(&'static str),
    #[error("nothing was answered for {} seconds", meter::STALL_TIMEOUT.as_secs())]
    Stalled,
    #[error("interrupted")]
    Interrupted,
    #[error("{cause}; nodes may be left under {root}")]
    CleanUp { root: String, cause: Box<Error> },
}

type Result<T = ()> = std::result::Result<T, Error>;

/// Makes nodes under a fresh root, measures the work on them, and deletes them. Any error fails the
/// run, and so does `interrupt` when it completes. If it completes again, the clean-up stops too.
pub async fn run(plan: &Plan, bar: &ProgressBar, interrupt: impl AsyncFnMut()) -> Result<Report> {
    let job = Job::new(plan, bar);
    // Tokio's budget would make this one task yield after every 128 sockets, with thousands ready.
    unconstrained(async {
        match plan.driver {
            Driver::Zookeeper => job.run::<driver::ZooKeeper>(interrupt).await,
            Driver::Stream => job.run::<driver::Stream>(interrupt).await,
            Driver::Unary => job.run::<driver::Unary>(interrupt).await,
            Driver::Etcd => job.run::<driver::Etcd>(interrupt).await,
        }
    })
    .await
}
