//! Why a server could not start, or had to stop.

use std::{io, path::PathBuf};

use crate::{consensus::Halt, model::ServerId, storage, takeover};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Network(io::Error),
    #[error(transparent)]
    Storage(#[from] storage::Error),
    #[error("{0}; there is no other server to repair it from, so restore a backup with `zabra restore`")]
    NoOtherCopy(String),
    #[error(
        "{} holds the data of server {owner}, and this is server {id}; check myid, dataDir and dataLogDir, or \
         move it away to start this server empty; nothing was changed",
        directory.display()
    )]
    NotOurs { directory: PathBuf, owner: ServerId, id: ServerId },
    #[error(transparent)]
    Takeover(#[from] takeover::Error),
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error("a task of the server died: {0}")]
    Task(#[from] tokio::task::JoinError),
}
