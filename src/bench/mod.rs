//! The load generator behind `zabra bench`.
//!
//! Each kind of [`Work`] is written once (`jobs`), against a small trait that every protocol
//! implements (`driver`), so zabra, ZooKeeper and etcd all get the same load. The load is a closed
//! loop: a connection keeps a fixed number of requests in flight, and sends the next when one is
//! answered. All of it runs in one task, and leaves the other cores to the servers.

mod driver;
mod jobs;
mod meter;
mod nodes;
mod work;

use std::time::Duration;

use indicatif::ProgressBar;
pub use meter::{Limit, Report};
use tokio::task::coop::unconstrained;
pub use work::Work;

use self::{
    driver::{Connection, Route},
    jobs::Job,
    meter::Meter,
    nodes::Nodes,
};
use crate::{model, tls::ClientPem};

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

/// The servers to measure.
#[derive(Clone)]
pub struct Target {
    /// Each is `host:port`, and there is at least one.
    pub servers: Vec<String>,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub tls: Option<ClientPem>,
}

/// One measurement. All its numbers but `value_bytes` are at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub work: Work,
    pub driver: Driver,
    pub connections: usize,
    /// On each connection.
    pub in_flight: usize,
    /// What it counts depends on the work.
    pub size: usize,
    pub keys: usize,
    pub value_bytes: usize,
    /// gRPC reads are not linearizable. Those in ZooKeeper's protocol never are.
    pub local: bool,
    pub warm_up: Duration,
    pub limit: Limit,
    /// The nodes are not deleted afterwards.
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
    #[error("nothing was answered for {} seconds", meter::PATIENCE.as_secs())]
    Stalled,
    #[error("interrupted")]
    Interrupted,
    #[error("{cause}; nodes may be left under {root}")]
    Untidy { root: String, cause: Box<Error> },
}

type Result<T = ()> = std::result::Result<T, Error>;

/// Makes nodes under a fresh root, measures the work on them, and deletes them. Any error fails the
/// run. So does `interrupt`, whose second completion also cuts the cleaning up short.
pub async fn run(
    target: &Target,
    plan: Plan,
    bar: &ProgressBar,
    interrupt: impl AsyncFnMut(),
) -> Result<Report> {
    let (route, meter) = (&Route::new(target, plan), &Meter::new(bar));
    // Tokio's budget would make this one task yield after every 128 sockets, with thousands ready.
    unconstrained(async {
        match plan.driver {
            Driver::Zookeeper => run_with::<driver::ZooKeeper>(route, plan, meter, interrupt).await,
            Driver::Stream => run_with::<driver::Stream>(route, plan, meter, interrupt).await,
            Driver::Unary => run_with::<driver::Unary>(route, plan, meter, interrupt).await,
            Driver::Etcd => run_with::<driver::Etcd>(route, plan, meter, interrupt).await,
        }
    })
    .await
}

async fn run_with<C: Connection>(
    route: &Route,
    plan: Plan,
    meter: &Meter,
    mut interrupt: impl AsyncFnMut(),
) -> Result<Report> {
    let nodes = &Nodes::new(plan, route);
    let job = Job { route, plan, nodes, meter };
    let first = meter.supervise(job.create_root::<C>(), interrupt()).await?;
    let report = meter.supervise(job.run(first), interrupt()).await;
    if plan.keep {
        return report;
    }
    match meter.supervise(job.clean_up::<C>(), interrupt()).await {
        Ok(()) => report,
        Err(error) => {
            Err(Error::Untidy { root: nodes.root.clone(), cause: Box::new(report.err().unwrap_or(error)) })
        }
    }
}
