//! One pipeline to one server.

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::dialer::Transport;
use crate::{
    model::Error,
    proto::{
        FromReply, MAX_MESSAGE_BYTES_KEY,
        wire::{self, call},
    },
};

pub(super) struct Pipeline {
    pub server: usize,
    pub max_message_bytes: usize,
    /// The session that it is attached to, and when it asked for that.
    pub session: Option<(wire::OpenResponse, Instant)>,
    /// The call queue's window bounds it.
    requests: mpsc::UnboundedSender<wire::PipelineRequest>,
    responses: Streaming<wire::PipelineResponse>,
}

impl Pipeline {
    /// Opens a pipeline within `limit`, with the call that opens or resumes its session, if it has one.
    pub async fn open(
        transport: Transport,
        attach: Option<call::Kind>,
        limit: Duration,
    ) -> Result<Pipeline, Status> {
        tokio::time::timeout(limit, Pipeline::connect(transport, attach)).await.map_err(|_| silence())?
    }

    async fn connect(transport: Transport, attach: Option<call::Kind>) -> Result<Pipeline, Status> {
        let (requests, outgoing) = mpsc::unbounded_channel();
        let (server, mut tree) = (transport.server, transport.tree());
        let (metadata, responses, _) =
            tree.pipeline(UnboundedReceiverStream::new(outgoing)).await?.into_parts();
        let limit = metadata.get(MAX_MESSAGE_BYTES_KEY).and_then(|limit| limit.to_str().ok()?.parse().ok());
        let max_message_bytes = limit.ok_or_else(|| Status::unavailable("it is not a zabra server"))?;
        let mut pipeline = Pipeline { server, max_message_bytes, session: None, requests, responses };

        if attach.is_some() {
            let asked_at = Instant::now();
            let calls = vec![wire::Call { id: 0, sequence: 0, kind: attach }];
            pipeline.send(wire::PipelineRequest { calls, answered: 0 });
            let reply = pipeline.receive().await?.pop().and_then(|reply| reply.kind).ok_or_else(silence)?;
            let response = wire::OpenResponse::from_reply(reply).map_err(outage)?;
            pipeline.session = Some((response, asked_at));
        }
        Ok(pipeline)
    }

    pub fn send(&self, request: wire::PipelineRequest) {
        // A broken stream is noticed by `receive`.
        let _ = self.requests.send(request);
    }

    /// It is safe to cancel.
    pub async fn receive(&mut self) -> Result<Vec<wire::Reply>, Status> {
        let response = self.responses.message().await?;
        Ok(response.ok_or_else(|| Status::unavailable("it ended the stream"))?.replies)
    }
}

/// The error to give waiting calls when a pipeline fails. `OutcomeUnknown` is true only of the write that
/// got it, so the others are told that there is no quorum.
pub(super) fn outage(error: Error) -> Error {
    if error == Error::OutcomeUnknown { Error::NoQuorum } else { error }
}

pub(super) fn silence() -> Status {
    Status::unavailable("it did not answer in time")
}
