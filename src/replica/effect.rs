//! What a replica asks of the world around it.

use super::{ConnectionId, Image, Output, StorageTask};
use crate::{
    model::{Roster, ServerId},
    zab::{Conflict, Message, StreamId, TaskId, Transition},
};

/// What a replica wants done, in order.
#[derive(Debug)]
pub enum Effect {
    Send {
        to: ServerId,
        message: Message,
    },
    SendSnapshot {
        to: ServerId,
        stream: StreamId,
        image: Image,
    },
    /// Report the task id, if there is one, to [`Replica::stored`](super::Replica::stored) once the task is durable.
    Store(Option<TaskId>, StorageTask),
    /// `event_bytes` is roughly the memory that the events among the outputs hold.
    Output {
        to: ConnectionId,
        outputs: Vec<Output>,
        event_bytes: u64,
    },
    /// The servers to keep links to have changed.
    Roster(Roster),
    RoleChanged(Transition),
    /// This server must stop: going on could harm the ensemble or mislead clients.
    Halt(Halt),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the log uses version {0} of the rules, which this release does not know; upgrade it")]
    UnknownRules(u32),
    #[error("this server's state differs from that of a majority, which agree with each other")]
    Diverged,
    #[error("stopping, with this server's files unchanged, because it cannot join server {0}: {1}")]
    Superseded(ServerId, Conflict),
    #[error(
        "every server has lost its history, and no file has been removed; check dataDir and dataLogDir, \
         run `zabra recover` on a server that has a damaged-* directory, or restore a backup into empty \
         directories with `zabra restore`"
    )]
    HistoryLost,
}
