//! The gRPC front end: the services of `proto/zabra/v1`, with reflection and health.
//!
//! A unary call and the same call on a pipeline take one path: [`request`] turns it into the node's
//! call, and [`reply`] turns the answer back. Each unary call or stream has a node connection of its
//! own, whose outputs are taken only as the client reads, so a slow client costs bounded memory.
//! Every request comes in through [`intake`].

mod admin;
mod dialogue;
mod intake;
mod lock;
mod pipeline;
mod reply;
mod request;
mod session;
mod share;
mod tree;
mod watch;

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Status, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::dialogue::Dialogue;
pub use self::share::Share;
use super::{Client, Context, login};
use crate::{
    config::Config,
    limits::max_write_bytes,
    model::Error,
    node::Handle,
    proto::{
        DESCRIPTORS,
        wire::{admin_server, election_server, lock_server, session_server, tree_server},
    },
    state::Caller,
};

/// The unary calls that the node works on at once, besides one for each connection.
const COMMON_CALLS: usize = 256;
/// The longest request for health or reflection, each of which holds only a name.
const NAME_BYTES: usize = 4 << 10;

/// Every service, ready to be merged into the client port's router.
pub fn routes(context: &Context) -> Router {
    let api = Api { context: context.clone(), common_calls: Arc::new(Semaphore::new(COMMON_CALLS)) };
    let limit = max_message_bytes(&context.config);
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
    let ours = Routes::new(tree_server::TreeServer::new(api.clone()).max_decoding_message_size(limit))
        .add_service(lock_server::LockServer::new(api.clone()).max_decoding_message_size(limit))
        .add_service(election_server::ElectionServer::new(api.clone()).max_decoding_message_size(limit))
        .add_service(session_server::SessionServer::new(api.clone()).max_decoding_message_size(limit))
        .add_service(admin_server::AdminServer::new(api.clone()).max_decoding_message_size(limit))
        .into_axum_router()
        .route_layer(from_fn_with_state(api, intake::admit));
    Routes::from(ours)
        .add_service(health.max_decoding_message_size(NAME_BYTES))
        .add_service(reflection().build_v1().expect(built).max_decoding_message_size(NAME_BYTES))
        .add_service(reflection().build_v1alpha().expect(built).max_decoding_message_size(NAME_BYTES))
        .into_axum_router()
}

/// The largest message that a client may send: a value, and room for a transaction around it.
fn max_message_bytes(config: &Config) -> usize {
    max_write_bytes(config.max_value_bytes)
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

/// Implements every service.
#[derive(Clone)]
struct Api {
    context: Context,
    /// A place for each of the [`COMMON_CALLS`].
    common_calls: Arc<Semaphore>,
}

type Rpc<T> = Result<tonic::Response<T>, Status>;

impl Api {
    /// Who makes `request`: the connection's caller, with the logins in its metadata.
    fn caller<T>(&self, request: &Request<T>) -> Result<Caller, Error> {
        let client = request.extensions().get::<Client>().expect("the listener names each request's client");
        let mut caller = client.caller.clone();
        for value in request.metadata().get_all("authorization") {
            login::basic(&self.context.config, &mut caller, value.as_encoded_bytes())?;
        }
        Ok(caller)
    }

    /// Takes a request's message, and connects to the node as its caller.
    fn accept<T>(&self, request: Request<T>) -> Result<(Dialogue, T), Error> {
        Ok((Dialogue::new(self.context.node.connect(self.caller(&request)?)), request.into_inner()))
    }
}

/// The response of a streaming call.
type Streamed<T> = ReceiverStream<Result<T, Status>>;

/// Where a streaming call's messages go.
struct Outlet<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Outlet<T> {
    /// Waits until the client has room for the message.
    async fn send(&self, message: T) -> Result<(), Status> {
        self.0.send(Ok(message)).await.map_err(|_| Status::cancelled("the client has gone"))
    }
}

/// Streams what `produce` sends, and then its error. It is dropped when the client goes.
fn stream<T, F>(produce: impl FnOnce(Outlet<T>) -> F) -> Rpc<Streamed<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let producing = produce(Outlet(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            result = producing => if let Err(status) = result {
                let _ = sender.send(Err(status)).await;
            }
        }
    });
    Ok(ReceiverStream::new(receiver).into())
}
