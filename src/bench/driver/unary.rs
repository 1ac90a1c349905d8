//! A gRPC call for each request, as generated stubs make them.

use std::error::Error as _;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::task::JoinSet;
use tonic::{
    Status, Streaming,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use super::{CONNECT_TIMEOUT, Connection, Request, SESSION_TIMEOUT};
use crate::{
    bench::{Error, Plan, Result, Work, meter::Meter},
    model::{self, Lifetime},
    proto::{
        acl_or_open_to_wire, error_from_status, lifetime_to_wire, root_cause,
        wire::{self, lock_client::LockClient, session_client::SessionClient, tree_client::TreeClient},
    },
};

type Transport = InterceptedService<Channel, Login>;

pub struct Unary {
    transport: Transport,
    local: bool,
    calls: Calls,
    /// The session's token, or empty if the work needs no session.
    session: String,
    /// The task that keeps the session alive. Dropping this stops it.
    keep_alive: JoinSet<()>,
    watch: Option<Streaming<wire::WatchResponse>>,
    /// Events that have come and have not been waited for.
    events: usize,
}

impl Connection for Unary {
    async fn open(plan: &Plan, index: usize) -> Result<Unary> {
        let header = plan
            .target
            .credential()
            .map(|credential| format!("Basic {}", BASE64_STANDARD.encode(credential)));
        let login = Login(header.map(|header| header.try_into().expect("base64 is ASCII")));
        let mut unary = Unary {
            transport: InterceptedService::new(channel(plan, index)?, login),
            local: plan.local,
            calls: Calls::default(),
            session: String::new(),
            keep_alive: JoinSet::new(),
            watch: None,
            events: 0,
        };
        match plan.work {
            Work::Lock | Work::Sessions | Work::Ephemerals | Work::TtlSweep | Work::ContainerSweep => {
                unary.open_session().await?
            }
            _ => _ = unary.tree().sync(wire::SyncRequest {}).await?,
        }
        Ok(unary)
    }

    fn send(&mut self, slot: usize, request: Request) -> Result {
        let (mut tree, local) = (self.tree(), self.local);
        let set =
            |path: &str, data| wire::SetRequest { path: path.into(), data: Some(data), ..Default::default() };
        match request {
            Request::Get(path) => {
                let request = wire::GetRequest { path: path.into(), local };
                self.calls.start(slot, async move { tree.get(request).await });
            }
            Request::GetMany(paths) => {
                self.calls.start(slot, get_many(tree, wire::MultiGetRequest { paths: paths.into(), local }));
            }
            Request::Set(path, data) => {
                let request = set(path, data);
                self.calls.start(slot, async move { tree.set(request).await });
            }
            Request::Create { path, data, acl, ephemeral } => {
                let (path, data, acl) = (path.into(), Some(data), acl_or_open_to_wire(acl));
                let mut request = wire::CreateRequest { path, data, acl, ..Default::default() };
                if ephemeral {
                    request.set_lifetime(wire::Lifetime::Ephemeral);
                    request.session = self.session.clone();
                }
                self.calls.start(slot, async move { tree.create(request).await });
            }
            Request::CreateHeld { path, lifetime, child } => {
                let steps = [(path, lifetime), (child, Lifetime::Ephemeral)].map(|(path, lifetime)| {
                    let (path, (lifetime, ttl_ms)) = (path.into(), lifetime_to_wire(lifetime));
                    let create = wire::CreateRequest { path, lifetime, ttl_ms, ..Default::default() };
                    wire::Step { kind: Some(wire::step::Kind::Create(create)) }
                });
                let (steps, session) = (steps.into(), self.session.clone());
                let request = wire::MultiRequest { steps, session, ..Default::default() };
                self.calls.start(slot, async move { tree.multi(request).await });
            }
            Request::Delete(path) => {
                let request = wire::DeleteRequest { path: path.into(), ..Default::default() };
                self.calls.start(slot, async move { tree.delete(request).await });
            }
            Request::SetMany(paths, data) => {
                let step =
                    |path: &String| wire::Step { kind: Some(wire::step::Kind::Set(set(path, data.clone()))) };
                let request =
                    wire::MultiRequest { steps: paths.iter().map(step).collect(), ..Default::default() };
                self.calls.start(slot, async move { tree.multi(request).await });
            }
            Request::List(path) => {
                let request = wire::ListRequest { path: path.into(), local, ..Default::default() };
                self.calls.start(slot, list_every_page(tree, request));
            }
        }
        Ok(())
    }

    async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        self.calls.receive(free).await
    }

    async fn watch(&mut self, path: &str, recursive: bool) -> Result {
        let scope = if recursive { wire::Scope::Subtree } else { wire::Scope::Node };
        let request = wire::WatchRequest { path: path.into(), scope: scope.into(), ..Default::default() };
        self.watch = Some(self.tree().watch(request).await?.into_inner());
        self.next_events().await.map(drop)
    }

    async fn events(&mut self, count: usize) -> Result {
        while self.events < count {
            self.events += self.next_events().await?;
        }
        self.events -= count;
        Ok(())
    }

    async fn lock_and_release(&mut self, path: &str) -> Result {
        let (mut lock, session) = (LockClient::new(self.transport.clone()), self.session.clone());
        let request =
            wire::AcquireRequest { path: path.into(), session: session.clone(), ..Default::default() };
        let ticket = lock.acquire(request).await?.into_inner().ticket;
        Ok(lock.release(wire::ReleaseRequest { ticket, session }).await.map(drop)?)
    }

    async fn delete_all(&mut self, path: &str, _: &Meter) -> Result {
        let request = wire::DeleteRequest { path: path.into(), recursive: true, ..Default::default() };
        Ok(self.tree().delete(request).await.map(drop)?)
    }

    async fn close(self) -> Result {
        if !self.session.is_empty() {
            SessionClient::new(self.transport).close(wire::CloseRequest { session: self.session }).await?;
        }
        Ok(())
    }
}

impl Unary {
    fn tree(&self) -> TreeClient<Transport> {
        TreeClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    async fn open_session(&mut self) -> Result {
        let mut sessions = SessionClient::new(self.transport.clone());
        let opened =
            sessions.open(wire::OpenRequest { timeout_ms: SESSION_TIMEOUT.as_millis() as u32 }).await?;
        let wire::OpenResponse { session, timeout_ms, .. } = opened.into_inner();
        self.session = session.clone();
        self.keep_alive.spawn(async move {
            loop {
                tokio::time::sleep(std::time::Duration::from_millis(timeout_ms.into()) / 4).await;
                // If the session ends, the next call that needs it says so.
                let _ = sessions.keep_alive(wire::KeepAliveRequest { session: session.clone() }).await;
            }
        });
        Ok(())
    }

    /// How many events the watch's next message has.
    async fn next_events(&mut self) -> Result<usize> {
        let message = self.watch.as_mut().expect("the watch is set first").message().await?;
        Ok(message.ok_or_else(|| Status::unavailable("the server ended a watch"))?.events.len())
    }
}

async fn get_many(mut tree: TreeClient<Transport>, request: wire::MultiGetRequest) -> tonic::Result<()> {
    let results = tree.multi_get(request).await?.into_inner().results;
    let failure = results.into_iter().find_map(|found| found.error);
    failure.map_or(Ok(()), |error| Err(Status::unknown(model::Error::from(error).to_string())))
}

async fn list_every_page(
    mut tree: TreeClient<Transport>,
    mut request: wire::ListRequest,
) -> tonic::Result<()> {
    loop {
        request.page_token = tree.list(request.clone()).await?.into_inner().next_page_token;
        if request.page_token.is_empty() {
            return Ok(());
        }
    }
}

#[derive(Clone)]
struct Login(Option<AsciiMetadataValue>);

impl Interceptor for Login {
    fn call(&mut self, mut request: tonic::Request<()>) -> tonic::Result<tonic::Request<()>> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// The calls in flight on one channel, which finish in any order.
#[derive(Default)]
pub struct Calls(FuturesUnordered<LocalBoxFuture<'static, tonic::Result<usize>>>);

impl Calls {
    pub fn start<T>(&mut self, slot: usize, call: impl Future<Output = tonic::Result<T>> + 'static) {
        self.0.push(async move { call.await.map(|_| slot) }.boxed_local());
    }

    pub async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        let mut next = self.0.next().await;
        while let Some(slot) = next {
            free.push(slot?);
            next = self.0.next().now_or_never().flatten();
        }
        Ok(())
    }
}

/// A channel for the `index`th connection, which connects at its first call.
pub fn channel(plan: &Plan, index: usize) -> Result<Channel> {
    let (server, tls) = (plan.target.server(index), &plan.target.tls);
    let endpoint = match tls {
        Some(tls) => Endpoint::from_shared(format!("https://{server}"))
            .and_then(|plain| plain.tls_config(tls.for_grpc())),
        None => Endpoint::from_shared(format!("http://{server}")),
    };
    let endpoint =
        endpoint.map_err(|error| model::Error::BadRequest(format!("{server:?}: {}", root_cause(&error))))?;
    Ok(endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy())
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        match (error_from_status(&status), status.source()) {
            (Some(error), _) => error.into(),
            (None, Some(cause)) => model::Error::Unavailable(root_cause(cause)).into(),
            (None, None) if status.code() == tonic::Code::Unavailable => {
                model::Error::Unavailable(status.message().into()).into()
            }
            (None, None) => {
                Error::Refused(format!("a call failed as {:?}: {}", status.code(), status.message()))
            }
        }
    }
}
