//! The gRPC front end: the services of `proto/zabra/v1`, with reflection and health.
//!
//! A unary call and the same call on a pipeline take one path: [`request`] turns it into the node's
//! typed call, and says how to render the reply. Each unary call or stream has a node connection of its
//! own, whose outputs are taken only as the client reads, so a slow client costs bounded memory.
//! Every request comes in through [`intake`].

mod admin;
mod deadline;
mod hold;
mod intake;
mod lock;
mod outcome;
mod pipeline;
mod reply;
mod request;
mod session;
mod tree;
mod watch;

use axum::{
    Router,
    middleware::{Next, from_fn},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{Context, HttpClient, login};
use crate::{
    limits::{Allowance, BATCH_BYTES, Charge, Footprint, NAME_BYTES, max_write_bytes},
    model::{Error, SessionId},
    node::{Connection, Handle, call::JoinSession},
    proto::{
        CLIENT_NAME_KEY, DESCRIPTORS, SessionToken,
        wire::{admin_server, election_server, lock_server, session_server, tree_server},
    },
    state::Caller,
};

/// Every service, ready to be merged into the client port's router.
pub fn routes(context: &Context) -> Router {
    let limit = max_write_bytes(context.config.max_value_bytes);
    let (reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(report_health(context.node.clone(), reporter));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // So that grpcurl can print an error's details.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let built = "the build made the descriptors";
    let ours = Routes::new(tree_server::TreeServer::new(context.clone()).max_decoding_message_size(limit))
        .add_service(lock_server::LockServer::new(context.clone()).max_decoding_message_size(limit))
        .add_service(election_server::ElectionServer::new(context.clone()).max_decoding_message_size(limit))
        .add_service(session_server::SessionServer::new(context.clone()).max_decoding_message_size(limit))
        .add_service(admin_server::AdminServer::new(context.clone()).max_decoding_message_size(limit))
        .into_axum_router()
        // One layer does all three, since each layer costs every call several allocations.
        .route_layer(from_fn(move |request, next| {
            let admit = move |request| intake::admit(limit, request, next);
            deadline::enforce(request, |request| outcome::note(request, admit))
        }));
    let standard = Routes::new(health.max_decoding_message_size(NAME_BYTES))
        .add_service(reflection().build_v1().expect(built).max_decoding_message_size(NAME_BYTES))
        .add_service(reflection().build_v1alpha().expect(built).max_decoding_message_size(NAME_BYTES))
        .into_axum_router()
        .route_layer(from_fn(|request, next: Next| deadline::enforce(request, |request| next.run(request))));
    ours.merge(standard.reset_fallback())
}

async fn report_health(node: Handle, reporter: HealthReporter) {
    const SERVICES: [&str; 5] = [
        "",
        tree_server::SERVICE_NAME,
        session_server::SERVICE_NAME,
        lock_server::SERVICE_NAME,
        election_server::SERVICE_NAME,
    ];
    let (mut status, mut ready) = (node.status(), false);
    loop {
        for service in SERVICES {
            let health = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            reporter.set_service_status(service, health).await;
        }
        let running = status.wait_for(|status| status.ready != ready).await.is_ok();
        if !running && !ready {
            return;
        }
        ready = !ready;
    }
}

type Rpc<T> = Result<tonic::Response<T>, Status>;

impl Context {
    /// Who makes `request`: the connection's caller, with the logins in its metadata.
    fn caller<T>(&self, request: &Request<T>) -> Result<Caller, Error> {
        let (client, metadata) = (&HttpClient::of(request.extensions()).client, request.metadata().as_ref());
        let caller = login::basic(&self.config, &client.caller, metadata)?;
        let name =
            metadata.get(CLIENT_NAME_KEY).map(|name| login::client_name(name.as_bytes())).transpose()?;
        client.identify(&caller, name.as_deref());
        Ok(caller)
    }

    /// Takes a request's message, and connects to the node as its caller.
    fn accept<T>(&self, request: Request<T>) -> Result<(Connection, T), Error> {
        Ok((node_for(&request).connect(self.caller(&request)?), request.into_inner()))
    }
}

/// The node, for calls that are charged to the client who made `request`.
fn node_for<T>(request: &Request<T>) -> &Handle {
    &HttpClient::of(request.extensions()).client.node
}

/// Attaches `connection` to the session that `token` names. Gives its id, and its timeout in milliseconds.
async fn join(connection: &mut Connection, token: &str) -> Result<(SessionId, u32), Error> {
    let SessionToken { id, password } = token.parse()?;
    Ok((id, connection.call(JoinSession(id, password)).await?))
}

/// The response of a streaming call.
type Streamed<T> = ReceiverStream<Result<T, Status>>;

/// Where a streaming call's messages go.
struct Responses<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Responses<T> {
    /// Waits until the client has room for the message.
    async fn send(&self, message: T) -> Result<(), Status> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}

/// For a walk over so much of the state. It pins that, and has two messages ready besides the one being sent.
fn charge_for_walk(bytes: usize) -> Charge {
    Allowance::current().charge(Footprint { own: bytes.min(4 * BATCH_BYTES), pinned: bytes })
}

/// Streams what `produce` sends, and then its error. It is dropped when the client goes.
fn stream<T, F>(produce: impl FnOnce(Responses<T>) -> F) -> Rpc<Streamed<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    // The error has a place of its own, so that a stream that is cut short never ends as if it were whole.
    let last = sender.clone().try_reserve_owned().expect("the channel is empty");
    let (allowance, producing) = (Allowance::current(), produce(Responses(sender.clone())));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            end = allowance.run(producing) => if let Err(status) = end.unwrap_or(Err(Error::TooSlow.into())) {
                last.send(Err(status));
            }
        }
    });
    Ok(ReceiverStream::new(receiver).into())
}
