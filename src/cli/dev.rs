//! `zabra dev`: an ensemble on this machine, of real processes, so that one can be killed.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Write},
    net::{IpAddr, SocketAddr, TcpListener},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::{
    process::{Child, Command},
    sync::mpsc,
    time::{Instant, interval, sleep, timeout},
};

use super::{Failure, Result, serve::key_and_value, signals::Signals};
use crate::{
    api::login,
    model::{Epoch, Role, Status},
    proto::wire::{StatusRequest, admin_client::AdminClient},
};

const SUPER_LOGIN: &str = "admin:admin";
/// A server's peer port is this much above its client port: 2181 has 2881.
const PEER_PORT_OFFSET: u16 = 700;
/// Long enough to look at an ensemble that is one server short.
const RESTART_DELAY: Duration = Duration::from_secs(5);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(super) struct Dev {
    /// How many servers to run
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=9))]
    servers: u16,
    /// The loopback address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = loopback)]
    address: IpAddr,
    /// The first server's client port; the others count up from it
    #[arg(long, default_value_t = 2181, value_parser = clap::value_parser!(u16).range(1..=64000))]
    port: u16,
    /// Where the servers keep their data and logs between runs
    #[arg(long, default_value = "zabra-data", value_name = "DIR")]
    data_dir: PathBuf,
    /// Give every server a setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
}

enum Server {
    /// It stops when its standard input closes, so it cannot outlive us, however we end.
    Running(Child),
    /// It has ended, and starts again at this time.
    Down(Instant),
}

impl Dev {
    pub async fn run(self) -> Result {
        let mut signals = Signals::catch()?;
        for address in self.ids().flat_map(|id| [self.client_address(id), self.peer_address(id)]) {
            TcpListener::bind(address).map_err(|error| {
                Failure::new(format!("cannot listen on {address}: {error}; --port chooses other ports"))
            })?;
        }
        let mut servers = BTreeMap::new();
        let outcome = tokio::select! {
            outcome = self.supervise(&mut servers) => outcome,
            _ = signals.next() => Ok(()),
        };
        join_all(servers.into_values().map(stop)).await;
        outcome?;
        Ok(writeln!(io::stdout(), "Stopped. The data is kept in {}.", self.data_dir.display())?)
    }

    async fn supervise(&self, servers: &mut BTreeMap<u16, Server>) -> Result {
        let (sender, mut leaders) = mpsc::channel(1);
        for id in self.ids() {
            servers.insert(id, self.start(id)?);
            tokio::spawn(follow_status(id, self.client_address(id), sender.clone()));
        }
        let (mut latest, mut poll) = (None, interval(POLL));
        loop {
            tokio::select! {
                _ = poll.tick() => servers.iter_mut().try_for_each(|(&id, server)| self.check_on(id, server))?,
                Some((id, epoch)) = leaders.recv() => {
                    if latest < Some(epoch) && let Some(pid) = servers[&id].pid() {
                        writeln!(io::stdout(), "Server {id} (pid {pid}) leads epoch {epoch}.")?;
                        if latest.replace(epoch).is_none() {
                            self.print_next_steps(pid)?;
                        }
                    }
                }
            }
        }
    }

    /// Restarts a killed server after a delay. A server that exits with an error would only fail again, so
    /// that ends the run.
    fn check_on(&self, id: u16, server: &mut Server) -> Result {
        match server {
            Server::Down(restart) if *restart <= Instant::now() => *server = self.start(id)?,
            Server::Down(_) => {}
            Server::Running(child) => match child.try_wait()? {
                Some(status) if status.code().is_some_and(|code| code != 0) => {
                    return Err(self.failure(id, status));
                }
                Some(status) => {
                    let seconds = RESTART_DELAY.as_secs();
                    writeln!(io::stdout(), "Server {id} ended ({status}), and starts again in {seconds} s.")?;
                    *server = Server::Down(Instant::now() + RESTART_DELAY);
                }
                None => {}
            },
        }
        Ok(())
    }

    fn start(&self, id: u16) -> Result<Server> {
        let (dir, log) = (self.data_dir.join(id.to_string()), self.log_path(id));
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .map_err(Failure::file("make", &dir))?;
        let file = fs::File::options().create(true).append(true).mode(0o600).open(&log);
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--stop-with-stdin", "--id", &id.to_string(), "--data-dir"]).arg(dir);
        for (key, value) in self.settings(id) {
            command.args(["--set", &format!("{key}={value}")]);
        }
        // In a process group of its own, it does not get the terminal's Ctrl-C. We stop it instead.
        command.env_remove("ZABRA_CONFIG").process_group(0).kill_on_drop(true);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(file.map_err(Failure::file("open", &log))?);
        let server = Server::Running(command.spawn()?);
        let (address, pid) = (self.client_address(id), server.pid().unwrap_or_default());
        writeln!(io::stdout(), "Server {id} is on {address}, with pid {pid} and log {}", log.display())?;
        Ok(server)
    }

    fn settings(&self, id: u16) -> impl Iterator<Item = (String, String)> {
        let line = |id| format!("{};{}", self.peer_address(id), self.client_address(id));
        let ours = [
            ("clientPort", self.client_address(id).port().to_string()),
            ("superDigest", login::digest_id(SUPER_LOGIN.as_bytes())),
            ("4lw.commands.whitelist", "*".into()),
            ("maxClientCnxns", "0".into()),
            ("reconfigEnabled", "true".into()),
            ("extendedTypesEnabled", "true".into()),
            ("http.treeBrowser", "true".into()),
        ];
        let members = self.ids().map(move |id| (format!("server.{id}"), line(id)));
        members.chain(ours.map(|(key, value)| (key.into(), value))).chain(self.set.clone())
    }

    fn print_next_steps(&self, leader_pid: u32) -> io::Result<()> {
        let all = self.ids().map(|id| self.client_address(id).to_string()).collect::<Vec<_>>().join(",");
        let (first, zabra) = (self.client_address(1), env::args().next().unwrap_or_default());
        writeln!(
            io::stdout(),
            "
In another terminal, try:

  export ZABRA_SERVER={all}
  {zabra} create /hello world
  {zabra} get -s /hello
  kill -9 {leader_pid}    # the leader
  {zabra} status

gRPC and ZooKeeper clients use the same ports, and so does the status page: http://{first}/
The super user is --login {SUPER_LOGIN}. Ctrl-C stops the servers.
"
        )
    }

    fn failure(&self, id: u16, status: ExitStatus) -> Failure {
        let log = fs::read(self.log_path(id)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let cause = log.lines().next_back().unwrap_or_default().trim_start_matches("error: ");
        Failure::new(format!("server {id} failed ({status}): {cause}"))
    }

    fn ids(&self) -> impl Iterator<Item = u16> + use<> {
        1..=self.servers
    }

    fn client_address(&self, id: u16) -> SocketAddr {
        SocketAddr::new(self.address, self.port + id - 1)
    }

    fn peer_address(&self, id: u16) -> SocketAddr {
        SocketAddr::new(self.address, self.client_address(id).port() + PEER_PORT_OFFSET)
    }

    fn log_path(&self, id: u16) -> PathBuf {
        self.data_dir.join(format!("{id}.log"))
    }
}

impl Server {
    fn pid(&self) -> Option<u32> {
        match self {
            Server::Running(child) => child.id(),
            Server::Down(_) => None,
        }
    }
}

async fn stop(server: Server) {
    // Waiting closes its standard input, which tells it to stop.
    if let Server::Running(mut child) = server
        && timeout(STOP_TIMEOUT, child.wait()).await.is_err()
    {
        let _ = child.kill().await;
    }
}

/// Sends the server's id and epoch whenever it is a ready leader. It reconnects after each restart.
async fn follow_status(id: u16, address: SocketAddr, leaders: mpsc::Sender<(u16, Epoch)>) {
    let follow = async || -> Option<()> {
        let mut admin = AdminClient::connect(format!("http://{address}")).await.ok()?;
        let mut statuses = admin.watch_status(StatusRequest {}).await.ok()?.into_inner();
        loop {
            let status = Status::try_from(statuses.message().await.ok()??).ok()?;
            if status.role == Role::Leading && status.ready {
                leaders.send((id, status.epoch)).await.ok()?;
            }
        }
    };
    loop {
        follow().await;
        sleep(POLL).await;
    }
}

fn loopback(text: &str) -> Result<IpAddr, &'static str> {
    let address = text.parse().ok().filter(IpAddr::is_loopback);
    address.ok_or("it must be a loopback address, since everyone knows the super user's password")
}
