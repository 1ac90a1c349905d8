//! Apache ZooKeeper's client protocol.
//!
//! A connection opens with a `handshake`, which attaches it to a session. From then on the `pump`
//! moves bytes: each frame becomes exactly one [`Call`](crate::replica::Call) (`request`, `ops`),
//! and each output becomes a frame (`reply`). Even a request that is answered here, such as a
//! malformed one, takes a call through the replica, whose order is then the only order there is.

mod clients;
pub mod codes;
mod handshake;
mod large;
mod ops;
mod pump;
mod reply;
mod request;
mod sasl;

use std::fmt;

pub use clients::{ClientReport, Clients};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

/// For `tests/fuzz`.
#[doc(hidden)]
pub use self::{handshake::Hello, reply::reply, request::Translator};
use super::{Client, Context};
use crate::{
    jute,
    model::{Error, Zxid},
};

/// Serves one client until its connection ends. `complain` logs a warning that a client could
/// repeat without end.
pub async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send,
    client: Client,
    context: Context,
    complain: impl FnOnce(fmt::Arguments<'_>),
) {
    let address = client.address;
    let mut connection = context.node.connect(client.caller.clone());
    let end = match handshake::greet(&mut stream, &mut connection, &context).await {
        Ok(greeted) => pump::run(&mut stream, connection, greeted, client, &context).await,
        Err(end) => end,
    };
    match end {
        End::ClientAhead { .. } => complain(format_args!("refused the client at {address}: {end}")),
        End::BadFrame(_) | End::Stalled(_) => tracing::warn!(client = %address, "closed a connection: {end}"),
        _ => tracing::debug!(client = %address, "closed a connection: {end}"),
    }
    // TLS says goodbye here. A client that is not reading does without.
    let _ = tokio::time::timeout(handshake::DEADLINE, stream.shutdown()).await;
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
enum End {
    #[error("the client has had its last reply")]
    Finished,
    #[error("the client fell silent")]
    Silent,
    #[error(
        "it has seen zxid {seen}, which this cluster, now at {last}, never reached; give it the \
         addresses of its own cluster, or restart it if this one was rebuilt"
    )]
    ClientAhead { seen: Zxid, last: Zxid },
    #[error("the quorum is back, so the client can have a session")]
    Writable,
    #[error("{0}; jute.maxbuffer sets the limit on requests")]
    BadFrame(#[from] jute::BadFrame),
    #[error(transparent)]
    Stalled(Error),
    #[error(transparent)]
    Malformed(#[from] jute::Malformed),
    #[error(transparent)]
    Replica(#[from] Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
