//! `zabra serve`.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process, thread,
    time::Duration,
};

use tokio::{runtime::Builder, sync::oneshot};
use tracing_subscriber::EnvFilter;

use super::{Failure, Result, exit, signals::Signals};
use crate::{
    config::{self, Config, Settings},
    limits, logging, node, peer, server, tls,
};

#[derive(clap::Args)]
pub(super) struct Serve {
    #[command(flatten)]
    config: ConfigArgs,
    /// Check the settings, the files that they name and the data directories, and start nothing
    #[arg(long)]
    check: bool,
    /// Let a majority of empty servers found a new ensemble, without waiting for every voter
    #[arg(long)]
    bootstrap: bool,
    /// While ZooKeeper has this server's ports, follow its files, and take over when it stops
    #[arg(long, conflicts_with_all = ["check", "bootstrap"])]
    standby: bool,
    /// What to log: a level, or a filter such as info,zabra::zab=debug
    #[arg(long, env = "ZABRA_LOG", default_value = "info", value_name = "FILTER")]
    log: String,
    /// How to write the log, which goes to standard error
    #[arg(long, env = "ZABRA_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// Stop when standard input ends, as it does when the parent that holds it dies
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

/// Names a server's configuration, for any command that works on one.
#[derive(clap::Args)]
pub(super) struct ConfigArgs {
    /// A zoo.cfg. Without one, a single server on 127.0.0.1:2181
    #[arg(short, long, env = "ZABRA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override any setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
    /// This server's number, instead of dataDir/myid
    #[arg(long, value_name = "N")]
    id: Option<String>,
    /// Override dataDir
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Override clientPort
    #[arg(long, value_name = "PORT")]
    client_port: Option<String>,
    /// Override clientPortAddress
    #[arg(long, value_name = "HOST")]
    client_address: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub fn run(self) -> Result {
        self.start_logging()?;
        let outcome =
            self.load().and_then(|config| if self.check { check(&config) } else { self.serve(config) });
        let code = outcome.as_ref().map_or_else(|failure| failure.code, |()| 0);
        logging::finish(move || process::exit(code.into()));
        match (outcome, self.log_format) {
            (Err(Failure { code, message: Some(message), .. }), LogFormat::Json) => {
                // This line must not be dropped, so it does not go through the queue.
                let logger = tracing_subscriber::fmt().with_writer(io::stderr).json().flatten_event(true);
                tracing::subscriber::with_default(logger.finish(), || tracing::error!("{message}"));
                Err(Failure::silent(code))
            }
            (outcome, _) => outcome,
        }
    }

    /// A new host's name can reach DNS some time after the host has started, so a server waits for it.
    fn load(&self) -> Result<Config> {
        let mut has_warned = false;
        loop {
            let mut settings = self.config.settings().map_err(Failure::bad_input)?;
            match Config::new(&mut settings) {
                Err(error) if error.is_unresolved() && !self.check => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!("{error}; trying again every second");
                    }
                    thread::sleep(Duration::from_secs(1));
                }
                config => {
                    #[cfg(feature = "kerberos")]
                    config
                        .iter()
                        .flat_map(|it| &it.logins.kerberos)
                        .try_for_each(super::kerberos::prepare)?;
                    return report(&settings, config);
                }
            }
        }
    }

    fn serve(&self, config: Config) -> Result {
        stop_on_any_panic();
        if self.standby {
            // Once ZooKeeper has stopped, it is too late to find that these are wrong.
            check_certificates(&config)?;
        }
        // A server with peers leaves a core to consensus.
        let cores = thread::available_parallelism()?.get() - usize::from(!config.is_standalone());
        let workers = cores.clamp(1, limits::workers(config.max_memory_bytes));
        let runtime =
            Builder::new_multi_thread().worker_threads(workers).thread_name("zabra").enable_all().build()?;
        let outcome = runtime.block_on(async {
            let stop = asked_to_stop(Signals::catch()?, self.stop_with_stdin);
            server::run(Config { bootstrap: self.bootstrap, stands_by: self.standby, ..config }, stop)
                .await
                .map_err(Failure::new)
        });
        runtime.shutdown_background();
        outcome
    }

    fn start_logging(&self) -> Result {
        // A misspelt level parses as a module name, and would silence everything without the `info` here.
        let filter = EnvFilter::try_new(format!("info,{}", self.log))
            .map_err(|error| Failure::bad_input(format!("--log: {error}")))?;
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(logging::writer());
        match self.log_format {
            LogFormat::Text => logger
                .with_target(false)
                .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
                .init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        Ok(())
    }
}

impl ConfigArgs {
    pub fn load(&self) -> Result<Config> {
        let mut settings = self.settings().map_err(Failure::bad_input)?;
        let config = Config::new(&mut settings);
        report(&settings, config)
    }

    pub fn settings(&self) -> Result<Settings, config::Error> {
        let mut settings = self.config.as_deref().map(Settings::from_file).transpose()?.unwrap_or_default();
        let lossy = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        settings.add_variables(env::vars_os().map(|(name, value)| (lossy(name), lossy(value))));
        self.set.iter().for_each(|(key, value)| settings.set(key, value));
        for (key, value) in [
            ("myid", &self.id),
            ("dataDir", &self.data_dir),
            ("clientPort", &self.client_port),
            ("clientPortAddress", &self.client_address),
        ] {
            value.iter().for_each(|value| settings.set(key, value));
        }
        Ok(settings)
    }
}

fn report(settings: &Settings, config: Result<Config, config::Error>) -> Result<Config> {
    settings.notes().iter().for_each(|note| tracing::info!("{note}"));
    settings.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    config.map_err(Failure::bad_input)
}

pub(super) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it has no =")?;
    Ok((key.trim().into(), value.into()))
}

/// A panic is a broken invariant, and tokio would let the server limp on without that task.
fn stop_on_any_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        logging::finish(|| process::abort());
        report(panic);
        process::abort();
    }));
}

pub(super) fn check_certificates(config: &Config) -> Result {
    let admin_tls = config.admin_server.iter().flat_map(|admin| &admin.tls);
    for files in config.client_tls.iter().chain(&config.peer_tls).chain(admin_tls) {
        tls::Reloading::new(files).map_err(Failure::bad_input)?;
    }
    peer::check_own_certificate(config).map_err(Failure::bad_input)
}

fn check(config: &Config) -> Result {
    check_certificates(config)?;
    let data = node::check(config).map_err(Failure::new)?;
    let (mut out, id, dir) = (io::stdout(), config.id, config.data_dir.display());
    writeln!(out, "The settings are valid. This is server {id}, with its data in {dir}. {data}")?;
    for (id, member) in config.roster.iter().filter(|_| !config.is_standalone()) {
        writeln!(out, "server.{id}={member}")?;
    }
    Ok(())
}

/// Resolves at the first request to stop. A second one ends the process at once, which is as safe as a crash.
async fn asked_to_stop(mut signals: Signals, with_stdin: bool) {
    tokio::select! {
        _ = signals.next() => {}
        () = end_of_stdin(), if with_stdin => {}
    }
    tokio::spawn(async move {
        signals.next().await;
        process::exit(exit::FAILED.into());
    });
}

async fn end_of_stdin() {
    let (reading, ended) = oneshot::channel::<()>();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(reading);
    });
    let _ = ended.await;
}
