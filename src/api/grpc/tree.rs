//! The `Tree` service.

use tonic::{Request, Streaming};

use super::{
    Api, Rpc, Share, Streamed,
    intake::{Handover, Pass},
    max_message_bytes,
    pipeline::Pipeline,
    reply,
    request::{self, Translation},
    stream, watch,
};
use crate::{
    api::budget::SMALL_BYTES,
    model::{Error, Path, Scope},
    proto::{
        FromReply, MAX_MESSAGE_BYTES_KEY,
        wire::{self, call::Kind, tree_server::Tree},
    },
    replica::{Call, Freshness},
};

impl Api {
    /// Answers a request as a pipeline would answer the call `kind` that holds it.
    pub(super) async fn unary<Q, R: FromReply>(
        &self,
        mut request: Request<Q>,
        kind: fn(Q) -> Kind,
    ) -> Rpc<R> {
        let (share, pass) = (Share::of(request.extensions()), request.extensions_mut().remove::<Pass>());
        let (mut dialogue, message) = self.accept(request)?;
        let Translation { call, shape, session } =
            request::translate(&self.context.config, 0, kind(message))?;
        // An answer that waits to be sent keeps values alive that the tree has since let go.
        drop(share.reply().await);
        // A local read must not wait behind calls that wait for a quorum, and a large call has queued already.
        let is_queued = pass.is_none() && !matches!(call, Call::Read { freshness: Freshness::Local, .. });
        let place = if is_queued { Some(share.call(&self.common_calls).await) } else { None };
        if !session.is_empty() {
            dialogue.join(&session).await?;
        }
        dialogue.hold((place, pass));
        let (zxid, result) = dialogue.ask(call).await;

        // An answer shares the tree's memory, and a reply copies it.
        let place = share.reply().await;
        let reply = reply::render(&self.context.config, shape, zxid, result)?;
        let is_large = reply.encoded_len() > SMALL_BYTES;
        let mut response = tonic::Response::new(R::from_reply(reply)?);
        if is_large {
            response.extensions_mut().insert(place);
        }
        Ok(response)
    }
}

#[tonic::async_trait]
impl Tree for Api {
    async fn create(&self, request: Request<wire::CreateRequest>) -> Rpc<wire::CreateResponse> {
        self.unary(request, Kind::Create).await
    }

    async fn get(&self, request: Request<wire::GetRequest>) -> Rpc<wire::GetResponse> {
        self.unary(request, Kind::Get).await
    }

    async fn set(&self, request: Request<wire::SetRequest>) -> Rpc<wire::SetResponse> {
        self.unary(request, Kind::Set).await
    }

    async fn delete(&self, request: Request<wire::DeleteRequest>) -> Rpc<wire::DeleteResponse> {
        self.unary(request, Kind::Delete).await
    }

    async fn list(&self, request: Request<wire::ListRequest>) -> Rpc<wire::ListResponse> {
        self.unary(request, Kind::List).await
    }

    async fn exists(&self, request: Request<wire::GetRequest>) -> Rpc<wire::ExistsResponse> {
        self.unary(request, Kind::Exists).await
    }

    async fn get_acl(&self, request: Request<wire::GetRequest>) -> Rpc<wire::GetAclResponse> {
        self.unary(request, Kind::GetAcl).await
    }

    async fn set_acl(&self, request: Request<wire::SetAclRequest>) -> Rpc<wire::SetResponse> {
        self.unary(request, Kind::SetAcl).await
    }

    async fn get_quota(&self, request: Request<wire::GetRequest>) -> Rpc<wire::GetQuotaResponse> {
        self.unary(request, Kind::GetQuota).await
    }

    async fn set_quota(&self, request: Request<wire::SetQuotaRequest>) -> Rpc<wire::Done> {
        self.unary(request, Kind::SetQuota).await
    }

    async fn raise_sequence(&self, request: Request<wire::RaiseSequenceRequest>) -> Rpc<wire::Done> {
        self.unary(request, Kind::RaiseSequence).await
    }

    async fn multi(&self, request: Request<wire::MultiRequest>) -> Rpc<wire::MultiResponse> {
        self.unary(request, Kind::Multi).await
    }

    async fn multi_get(&self, request: Request<wire::MultiGetRequest>) -> Rpc<wire::MultiGetResponse> {
        self.unary(request, Kind::MultiGet).await
    }

    async fn sync(&self, request: Request<wire::SyncRequest>) -> Rpc<wire::Done> {
        self.unary(request, Kind::Sync).await
    }

    type ScanStream = Streamed<wire::ScanResponse>;

    async fn scan(&self, request: Request<wire::ScanRequest>) -> Rpc<Self::ScanStream> {
        let (mut dialogue, request) = self.accept(request)?;
        let path = Path::new(&request.path)?;
        let scope = request.scope.map_or(Ok(Scope::Subtree), Scope::try_from)?;
        let (zxid, subtree) = dialogue.subtree(&path, request.local).await?;
        let mut walk = subtree.ok_or(Error::NoNode(path))?.walk(scope, None);
        stream(|outlet| async move {
            let mut told = 0;
            while let Some(entries) = reply::next_entries(&mut walk).await {
                told = walk.hidden();
                outlet.send(wire::ScanResponse { entries, zxid: zxid.0, hidden: told }).await?;
            }
            if walk.hidden() > told {
                outlet
                    .send(wire::ScanResponse { entries: Vec::new(), zxid: zxid.0, hidden: walk.hidden() })
                    .await?;
            }
            Ok(())
        })
    }

    type WatchStream = Streamed<wire::WatchResponse>;

    async fn watch(&self, request: Request<wire::WatchRequest>) -> Rpc<Self::WatchStream> {
        let (dialogue, request) = self.accept(request)?;
        watch::serve(dialogue, request).await
    }

    type PipelineStream = Pipeline;

    async fn pipeline(&self, request: Request<Streaming<wire::PipelineRequest>>) -> Rpc<Pipeline> {
        let connection = self.context.node.connect(self.caller(&request)?);
        let mut response = tonic::Response::new(Pipeline::new(
            self.context.config.clone(),
            connection,
            Handover::take(&request),
        ));
        response.metadata_mut().insert(MAX_MESSAGE_BYTES_KEY, max_message_bytes(&self.context.config).into());
        Ok(response)
    }
}
