//! One server's life: its ports, its node, and an orderly end.

use std::{pin::pin, sync::Arc};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    api::{Context, listener, listener::Listeners},
    config::Config,
    node,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Listener(#[from] listener::Error),
    #[error(transparent)]
    Node(#[from] node::Error),
}

/// Serves until `stop` resolves or the node fails.
pub async fn run(config: Config, stop: impl Future<Output = ()>) -> Result<(), Error> {
    let (config, mut stop) = (Arc::new(config), pin!(stop));
    allow_many_files();
    // Opening storage can take a while, and a port that is taken should not wait for that to be told.
    let listeners = Listeners::bind(&config)?;
    let (node, mut running) = tokio::select! {
        started = node::start(config.clone()) => started?,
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
