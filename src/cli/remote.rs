//! The ensemble that a command talks to.

use std::{fs, path::PathBuf, time::Duration};

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Failure, Result, exit, input, output::Out, signals::Signals, zookeeper::ZooKeeperTree};
use crate::{
    client::{Admin, Client, Options},
    model::{Error, Path, Status},
    tls::ClientPem,
    zkclient::Target,
};

/// How long to try to close the session after a command found the ensemble unavailable. If that fails,
/// the session expires by itself.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long to wait for a server to say why it does not serve.
const REASON_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Client options")]
pub(super) struct ConnectArgs {
    /// The servers to use
    #[arg(
        long,
        global = true,
        env = "ZABRA_SERVER",
        default_value = "127.0.0.1:2181",
        value_name = "HOST:PORT[,...]"
    )]
    server: String,
    /// Log in. Other users of this machine can see flags, so prefer the variable
    #[arg(long, global = true, env = "ZABRA_LOGIN", hide_env_values = true, value_name = "USER:PASSWORD")]
    login: Option<String>,
    /// What `zabra session list` and `zabra top` call this client
    #[arg(long, global = true, env = "ZABRA_CLIENT_NAME", value_name = "NAME")]
    client_name: Option<String>,
    /// How long to wait while no server can serve
    #[arg(long, global = true, env = "ZABRA_TIMEOUT", default_value = "10s", value_name = "TIME", value_parser = input::duration)]
    pub timeout: Duration,
    /// How long locks and ephemeral nodes outlive a silent client
    #[arg(long, global = true, default_value = "10s", value_name = "TIME", value_parser = input::duration)]
    session_timeout: Duration,
    /// Use TLS, and trust the authorities in this PEM file
    #[arg(long, global = true, env = "ZABRA_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show the certificate in this PEM file
    #[arg(long, global = true, env = "ZABRA_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key, if it has a file of its own
    #[arg(long, global = true, env = "ZABRA_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name in the servers' certificates, if it is not their host
    #[arg(long, global = true, env = "ZABRA_TLS_NAME", value_name = "NAME")]
    tls_name: Option<String>,
}

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Client options")]
pub(super) struct ClientFlags {
    /// Print JSON, one value to a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Read one server's own copy, which needs no quorum and may be behind
    #[arg(long, global = true)]
    pub local: bool,
}

pub(super) struct Remote {
    options: Options,
    target: Target,
    /// Connected at first use.
    client: Option<Client>,
    pub flags: ClientFlags,
    has_certificate: bool,
    /// How long to wait while no server can serve.
    pub timeout: Duration,
    /// What paths are relative to. Only the shell has one.
    pub directory: Option<Path>,
}

pub(super) enum Service {
    Zabra(Client),
    ZooKeeper(Box<ZooKeeperTree>),
}

impl ConnectArgs {
    pub fn options(&self) -> Result<Options> {
        let mut options =
            Options::new(&self.server).patience(self.timeout).session_timeout(self.session_timeout);
        if let Some((user, password)) = self.login()? {
            options = options.login(user, password);
        }
        if let Some(name) = &self.client_name {
            options = options.name(name);
        }
        Ok(match self.tls()? {
            Some(tls) => options.tls(tls.for_grpc()),
            None => options,
        })
    }

    pub fn target(&self) -> Result<Target> {
        self.target_at(&self.server)
    }

    /// Other servers, with the same login and TLS.
    pub fn target_at(&self, servers: &str) -> Result<Target> {
        // This checks the addresses, and connects to nothing.
        Options::new(servers).admin()?;
        Ok(Target {
            servers: servers.split(',').map(|server| server.trim().into()).collect(),
            login: self.login()?.map(|(user, password)| (user.into(), password.into())),
            tls: self.tls()?,
        })
    }

    fn login(&self) -> Result<Option<(&str, &str)>> {
        let malformed = || Failure::bad_input("a login is USER:PASSWORD");
        self.login.as_deref().map(|login| login.split_once(':').ok_or_else(malformed)).transpose()
    }

    fn tls(&self) -> Result<Option<ClientPem>> {
        let Some(authorities) = &self.tls_ca else {
            let meant_tls = self.tls_cert.is_some() || self.tls_key.is_some() || self.tls_name.is_some();
            return if meant_tls { Err(Failure::bad_input("TLS needs --tls-ca")) } else { Ok(None) };
        };
        let read = |path: &PathBuf| fs::read(path).map_err(Failure::file("read", path));
        let identity = match &self.tls_cert {
            Some(cert) => Some((read(cert)?, read(self.tls_key.as_ref().unwrap_or(cert))?)),
            None => None,
        };
        let pem = read(authorities)?;
        if !CertificateDer::pem_slice_iter(&pem).any(|certificate| certificate.is_ok()) {
            return Err(Failure::bad_input(format!("{} holds no certificate in PEM", authorities.display())));
        }
        Ok(Some(ClientPem { authorities: pem, identity, name: self.tls_name.clone() }))
    }
}

impl Remote {
    pub fn new(connect: &ConnectArgs, flags: ClientFlags) -> Result<Remote> {
        let (has_certificate, timeout) = (connect.tls_cert.is_some(), connect.timeout);
        Ok(Remote {
            options: connect.options()?,
            target: connect.target()?,
            client: None,
            flags,
            has_certificate,
            timeout,
            directory: None,
        })
    }

    /// The shell keeps one session for all its commands.
    pub fn in_shell(&self) -> bool {
        self.directory.is_some()
    }

    pub fn has_login(&self) -> bool {
        self.has_certificate || self.options.credential.is_some()
    }

    /// Replaces the login with this user and password, or with none. The session goes on.
    pub fn log_in(&mut self, login: Option<(String, String)>) {
        let credential = login.as_ref().map(|(user, password)| format!("{user}:{password}"));
        self.client.iter().for_each(|client| client.change_login(credential.as_deref()));
        (self.options.credential, self.target.login) = (credential, login);
    }

    /// A client. Outside the shell it has no session, since opening and closing one costs two writes.
    pub async fn client(&mut self) -> Result<Client> {
        self.connect(self.in_shell()).await
    }

    pub async fn session(&mut self) -> Result<Client> {
        self.connect(true).await
    }

    /// For a command that works on ZooKeeper too, which is tried if no server speaks gRPC.
    pub async fn zabra_or_zookeeper(&mut self, with_session: bool) -> Result<Service> {
        match self.connect(with_session || self.in_shell()).await {
            Err(failure) if failure.code == exit::UNAVAILABLE => {
                let tree = ZooKeeperTree::connect(&self.target, self.timeout).await;
                tree.map(|tree| Service::ZooKeeper(Box::new(tree)))
                    .map_err(|other| if other.code == exit::UNAVAILABLE { failure } else { other })
            }
            client => client.map(Service::Zabra),
        }
    }

    pub fn admin(&self) -> Result<Admin> {
        Ok(self.options.admin()?)
    }

    pub fn out(&self) -> Out {
        Out::new(self.flags.json)
    }

    /// Adds the next step to a command's failure.
    pub async fn advise(&self, mut failure: Failure, can_be_local: bool) -> Failure {
        match failure.cause {
            Some(Error::NotSuperUser) => {
                if self.has_login() {
                    failure =
                        failure.and("this login is not the super user's, as the servers' superDigest has it");
                }
                failure.and(match self.in_shell() {
                    true => "use `login USER`",
                    false => "put that user's USER:PASSWORD in ZABRA_LOGIN",
                })
            }
            Some(Error::NoQuorum) => {
                let status = async { self.admin().ok()?.status().await.ok() };
                if let Ok(Some(Status { id, reason: Some(reason), .. })) =
                    tokio::time::timeout(REASON_TIMEOUT, status).await
                {
                    failure = Failure::with_code(failure.code, format!("no quorum; server {id}: {reason}"));
                }
                if can_be_local && !self.flags.local {
                    failure = failure.and("--local reads one server's own copy, which may be behind");
                }
                failure
            }
            _ => failure,
        }
    }

    /// Lets the next command open a new session, if this one is over.
    pub async fn close_if_expired(&mut self) {
        if let Some(client) = &self.client
            && client.sync().await == Err(Error::SessionExpired)
        {
            self.client = None;
        }
    }

    /// Ends the session, if there is one, and with it any lock. `outcome` is the last command's.
    pub async fn close(self, outcome: Result) -> Result {
        if let Some(client) = self.client.filter(|client| client.session().is_some()) {
            let unavailable = matches!(
                outcome,
                Err(Failure { code: exit::UNAVAILABLE | exit::OUTCOME_UNKNOWN | exit::LOST, .. })
            );
            let mut signals = Signals::catch()?;
            tokio::select! {
                _ = client.close() => {}
                _ = signals.next() => {}
                () = tokio::time::sleep(CLOSE_TIMEOUT), if unavailable => {}
            }
        }
        outcome
    }

    async fn connect(&mut self, with_session: bool) -> Result<Client> {
        let client = match &self.client {
            Some(client) => client,
            None if with_session => self.client.insert(self.options.connect().await?),
            None => self.client.insert(self.options.clone().without_session().connect().await?),
        };
        Ok(if self.flags.local { client.local() } else { client.clone() })
    }
}
