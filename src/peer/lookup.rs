//! Follows a list of peers' addresses that is kept elsewhere: in a file, or on an HTTP server.
//!
//! The list is only advice on where to dial. Whoever answers there must still prove itself, and the
//! membership in the log still says who votes, so a wrong list can do no more than waste a dial.

use std::{fs::File, io::Read, path::PathBuf, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::{StatusCode, Uri};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{Context, Failure, Source, TIMEOUT};
use crate::{
    config::{Config, Lookup},
    model::Roster,
    proto::root_cause,
};

const MAX_LIST_BYTES: usize = 64 << 10;

pub(super) async fn follow(lookup: Lookup, context: Arc<Context>) {
    let mut previous = None;
    loop {
        let found = read(&lookup, &context.config).await.map_err(|failure| root_cause(&*failure));
        if previous.as_ref() != Some(&found) {
            match &found {
                Ok(roster) => {
                    context.addresses.set_all(Source::Lookup, roster);
                    let entries =
                        roster.iter().map(|(id, member)| format!("{id} at {}", member.peer_address()));
                    tracing::info!("{lookup} lists server {}", entries.collect::<Vec<_>>().join(", "));
                }
                Err(fault) => tracing::warn!("cannot use {lookup}, so the last good list stands: {fault}"),
            }
        }
        previous = Some(found);
        sleep(context.config.lookup_interval).await;
    }
}

async fn read(lookup: &Lookup, config: &Config) -> Result<Roster, Failure> {
    let list = match lookup {
        Lookup::MemberFile(path) => read_file(path.clone()).await?,
        Lookup::AddressServer(url) => {
            timeout(TIMEOUT, fetch(url.clone())).await.map_err(|_| "no answer")??
        }
    };
    Ok(config.member_list(&list)?)
}

/// Reading it afresh, unlike a notification, also sees it replaced by a rename or through a link.
async fn read_file(path: PathBuf) -> Result<Bytes, Failure> {
    let mut list = Vec::new();
    let read = move || File::open(path)?.take(MAX_LIST_BYTES as u64 + 1).read_to_end(&mut list).map(|_| list);
    let list = spawn_blocking(read).await??;
    if list.len() > MAX_LIST_BYTES { Err(too_long()) } else { Ok(list.into()) }
}

/// A redirect is not followed, so no host is asked but the one that the operator named.
async fn fetch(url: Uri) -> Result<Bytes, Failure> {
    let response = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>().get(url).await?;
    if response.status() != StatusCode::OK {
        return Err(format!("it answered {}", response.status()).into());
    }
    match Limited::new(response.into_body(), MAX_LIST_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(failure) if failure.is::<LengthLimitError>() => Err(too_long()),
        Err(failure) => Err(failure),
    }
}

fn too_long() -> Failure {
    format!("it is longer than the limit of {MAX_LIST_BYTES} bytes").into()
}
