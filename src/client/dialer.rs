//! Connects to servers, and goes round them until one serves.

use std::{
    error::Error as _,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tokio::{task::JoinSet, time::sleep};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint, Uri},
};

use super::{Options, Result};
use crate::{
    model::Error,
    proto::{
        CLIENT_NAME_KEY, error_from_status, root_cause,
        wire::{
            StatusRequest, admin_client::AdminClient, election_client::ElectionClient,
            tree_client::TreeClient,
        },
    },
};

/// A server that leaves a connection attempt or an HTTP/2 ping unanswered for this long is given up.
const TRANSPORT_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a server has to answer a client's first contact, before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(250);
const WINDOW_BYTES: u32 = 4 << 20;

/// Messages are bounded by the server, from limits that only it knows.
const ANY_SIZE: usize = usize::MAX;

/// A connection of its own to one server, so that a stalled stream holds up no other.
#[derive(Clone)]
pub(super) struct Transport {
    pub server: usize,
    service: Service,
}

type Service = InterceptedService<Channel, Login>;

impl Transport {
    pub fn tree(self) -> TreeClient<Service> {
        TreeClient::new(self.service).max_decoding_message_size(ANY_SIZE)
    }

    pub fn election(self) -> ElectionClient<Service> {
        ElectionClient::new(self.service).max_decoding_message_size(ANY_SIZE)
    }

    pub fn admin(self) -> AdminClient<Service> {
        AdminClient::new(self.service).max_decoding_message_size(ANY_SIZE)
    }
}

#[derive(Clone)]
pub(super) struct Login {
    authorization: Option<AsciiMetadataValue>,
    name: Option<AsciiMetadataValue>,
}

fn authorization(credential: Option<&str>) -> Option<AsciiMetadataValue> {
    credential.map(|credential| {
        let header = format!("Basic {}", BASE64_STANDARD.encode(credential));
        let mut value = AsciiMetadataValue::try_from(header).expect("base64 is ASCII");
        value.set_sensitive(true);
        value
    })
}

impl Interceptor for Login {
    fn call(&mut self, mut request: Request<()>) -> std::result::Result<Request<()>, Status> {
        for (key, value) in [("authorization", &self.authorization), (CLIENT_NAME_KEY, &self.name)] {
            value.clone().map(|value| request.metadata_mut().insert(key, value));
        }
        Ok(request)
    }
}

pub(super) struct Dialer {
    /// There is at least one.
    servers: Vec<(String, Endpoint)>,
    login: Mutex<Login>,
    pub patience: Duration,
    preferred: AtomicUsize,
    /// Until a server has answered, the addresses are probably wrong, and waiting would not help.
    ever_answered: AtomicBool,
}

impl Dialer {
    pub fn new(options: &Options) -> Result<Dialer> {
        let server = |address: &str| Ok((address.to_owned(), endpoint(address, options)?));
        let name =
            options.name.as_ref().map(|name| AsciiMetadataValue::try_from(name.as_bytes())).transpose();
        let name =
            name.map_err(|_| Error::BadRequest("a client's name cannot have control characters".into()))?;
        Ok(Dialer {
            servers: options.servers.split(',').map(str::trim).map(server).collect::<Result<_>>()?,
            login: Mutex::new(Login { authorization: authorization(options.credential.as_deref()), name }),
            patience: options.patience,
            preferred: AtomicUsize::new(0),
            ever_answered: AtomicBool::new(false),
        })
    }

    pub fn server_count(&self) -> usize {
        self.servers.len()
    }

    pub fn address(&self, server: usize) -> &str {
        &self.servers[server].0
    }

    /// The server that is tried first.
    pub fn preferred(&self) -> usize {
        self.preferred.load(Relaxed)
    }

    pub fn prefer(&self, server: usize) {
        self.preferred.store(server, Relaxed);
    }

    pub fn after(&self, server: usize) -> usize {
        (server + 1) % self.server_count()
    }

    /// It connects at its first call.
    pub fn transport(&self, server: usize) -> Transport {
        let channel = self.servers[server].1.connect_lazy();
        let login = self.login.lock().expect("no holder panics").clone();
        Transport { server, service: InterceptedService::new(channel, login) }
    }

    /// Later transports log in with `user:password`, or not at all.
    #[cfg(feature = "server")]
    pub fn change_login(&self, credential: Option<&str>) {
        self.login.lock().expect("no holder panics").authorization = authorization(credential);
    }

    /// A frozen server accepts connections, and only a timeout shows that it will not answer. So the
    /// first contact is a harmless call, which is made to each server in turn without waiting for that.
    async fn first_to_answer(&self) -> Result<Transport> {
        let (count, first) = (self.servers.len(), self.preferred());
        if count == 1 || self.ever_answered.load(Relaxed) {
            return Ok(self.transport(first));
        }
        let (mut unasked, mut calls) = ((first..first + count).map(|server| server % count), JoinSet::new());
        loop {
            if let Some(transport) = unasked.next().map(|server| self.transport(server)) {
                calls.spawn(async {
                    (transport.clone().admin().status(StatusRequest {}).await.err(), transport)
                });
            }
            tokio::select! {
                Some(Ok((failure, transport))) = calls.join_next() => {
                    let Some(status) = failure.filter(|status| error_from_status(status).is_none()) else {
                        self.prefer(transport.server);
                        return Ok(transport);
                    };
                    if calls.is_empty() && unasked.len() == 0 {
                        return Err(self.error(transport.server, &status));
                    }
                }
                () = sleep(HEAD_START) => {}
            }
        }
    }

    /// Makes `attempt` on one server after another, until it succeeds, fails for a reason that
    /// another try would not change, or patience runs out.
    pub async fn retry<T, F>(&self, attempt: impl Fn(Transport) -> F) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Status>>,
    {
        let (start, mut transport, mut failures) = (Instant::now(), self.first_to_answer().await?, 0);
        // An error that a server reported is more useful than a failure to reach another one.
        let mut reported = None;
        loop {
            let server = transport.server;
            let status = match attempt(transport).await {
                Ok(value) => {
                    self.ever_answered.store(true, Relaxed);
                    return Ok(value);
                }
                Err(status) => status,
            };
            match error_from_status(&status) {
                Some(error) if !is_transient(&error) => return Err(error),
                Some(error) if reported != Some(Error::OutcomeUnknown) => reported = Some(error),
                _ => {}
            }
            failures += 1;
            let hopeless = reported.is_none() && !self.ever_answered.load(Relaxed);
            if failures >= self.servers.len() && (hopeless || start.elapsed() >= self.patience) {
                return Err(reported.unwrap_or_else(|| self.error(server, &status)));
            }
            self.back_off(failures).await;
            transport = self.transport(self.after(server));
        }
    }

    /// Pauses after each round in which every server has failed.
    pub async fn back_off(&self, failures: usize) {
        if failures.is_multiple_of(self.servers.len()) {
            let ceiling_ms = 10 << (failures / self.servers.len()).min(5);
            sleep(Duration::from_millis(fastrand::u64(ceiling_ms / 2..ceiling_ms))).await;
        }
    }

    /// What a server reported, or why it could not be reached.
    pub fn error(&self, server: usize, status: &Status) -> Error {
        error_from_status(status).unwrap_or_else(|| {
            Error::Unavailable(format!("{}: {}", self.address(server), root_cause(status)))
        })
    }
}

/// Whether the same request may succeed later, or on another server.
pub(super) fn is_transient(error: &Error) -> bool {
    matches!(error, Error::NoQuorum | Error::Unavailable(_) | Error::OutcomeUnknown | Error::SessionMoved)
}

fn endpoint(address: &str, options: &Options) -> Result<Endpoint> {
    let scheme = if options.tls.is_some() { "https" } else { "http" };
    let uri = Uri::builder().scheme(scheme).authority(address).path_and_query("/").build();
    let Some(uri) = uri.ok().filter(|uri| uri.port().is_some()) else {
        return Err(Error::BadRequest(format!("the server address {address:?} is not host:port")));
    };
    let endpoint = Endpoint::from(uri)
        .connect_timeout(TRANSPORT_TIMEOUT)
        .http2_keep_alive_interval(Duration::from_secs(1))
        .keep_alive_timeout(TRANSPORT_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES);
    let Some(tls) = &options.tls else { return Ok(endpoint) };
    endpoint.tls_config(tls.clone().timeout(TRANSPORT_TIMEOUT)).map_err(|error| {
        let cause = error.source().unwrap_or(&error);
        Error::BadRequest(format!("the TLS settings cannot be used: {cause}"))
    })
}
