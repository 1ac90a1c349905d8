//! The `Session` service.

use tonic::Request;

use super::{Api, Rpc};
use crate::{
    proto::wire::{self, call::Kind, session_server::Session},
    state::Command,
};

#[tonic::async_trait]
impl Session for Api {
    async fn open(&self, request: Request<wire::OpenRequest>) -> Rpc<wire::OpenResponse> {
        self.unary(request, Kind::OpenSession).await
    }

    async fn keep_alive(&self, request: Request<wire::KeepAliveRequest>) -> Rpc<wire::KeepAliveResponse> {
        let (mut dialogue, request) = self.accept(request)?;
        let (_, timeout_ms) = dialogue.join(&request.session).await?;
        Ok(wire::KeepAliveResponse { timeout_ms }.into())
    }

    async fn close(&self, request: Request<wire::CloseRequest>) -> Rpc<wire::Done> {
        let (mut dialogue, request) = self.accept(request)?;
        dialogue.join(&request.session).await?;
        let (zxid, _) = dialogue.write(Command::CloseSession, String::new()).await?;
        Ok(wire::Done { zxid: zxid.0 }.into())
    }
}
