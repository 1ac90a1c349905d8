//! The command line: `serve` and `dev` run servers, and the other commands are their clients.

mod access;
mod admin;
mod backup;
#[cfg(feature = "bench")]
mod bench;
mod data;
mod dev;
mod edit;
mod export;
mod failure;
mod group;
mod import;
mod input;
mod inspect;
#[cfg(feature = "kerberos")]
mod kerberos;
mod line;
mod list;
mod lock;
mod member;
mod migrate;
mod multi;
mod output;
mod prune;
mod quota;
mod read;
mod remote;
mod serve;
mod shell;
mod signals;
mod watch;
mod write;
mod zookeeper;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};
use failure::{Failure, Result, exit};
use migrate::MigrateCommand;
use output::Out;
use remote::{ClientFlags, ConnectArgs, Remote};
use signals::Signals;
use tokio::runtime::Runtime;

use crate::model::{Path, ServerId};

/// A coordination service: a replicated tree of small values, for locks, leader election,
/// membership and configuration.
#[derive(Parser)]
#[command(name = "zabra", version, max_term_width = 110, after_help = "To try it, run `zabra dev`.")]
struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    flags: ClientFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run a server
    Serve(serve::Serve),
    /// Run an ensemble on this machine, to try things out
    Dev(dev::Dev),
    /// Check or print a stopped server's files
    #[command(subcommand)]
    Data(data::DataCommand),
    /// Give an empty server the state in a backup or a ZooKeeper snapshot, to found a new ensemble
    Restore(data::Restore),
    /// Found a new ensemble on one stopped server's history, when a quorum is lost for good
    Recover(data::Recover),
    /// Move from ZooKeeper, or back to it
    #[command(subcommand)]
    Migrate(MigrateCommand),
    /// Run commands in one session, with history and completion
    Shell,
    #[command(flatten)]
    Client(ClientCommand),
    /// Measure the throughput and latency of zabra, ZooKeeper or etcd
    #[cfg(feature = "bench")]
    Bench(bench::Bench),
    /// Print the id by which ACLs and superDigest name a login
    Digest {
        /// Without a password here, it is read from standard input
        #[arg(value_name = "USER[:PASSWORD]")]
        login: String,
    },
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true, name = group::GUARD_COMMAND)]
    Guard,
}

/// The commands that `zabra shell` has too.
#[derive(Subcommand)]
enum ClientCommand {
    /// Make a node, and print its path
    Create(write::Create),
    /// Print a node's data
    Get(read::Get),
    /// Replace a node's data
    Set(write::Set),
    /// Change a node's data in $VISUAL or $EDITOR, unless someone else changes it first
    Edit { path: Path },
    /// Delete a node
    #[command(alias = "rm")]
    Delete(write::Delete),
    /// List a node's children
    Ls(list::Ls),
    /// Draw a subtree
    Tree(list::Tree),
    /// Search a subtree by name, data, kind, size or age
    Find(list::Find),
    /// Print a node's metadata
    Stat { path: Path },
    /// Exit with 0 if a node exists, and with 3 if not
    Exists { path: Path },
    /// Make several changes at once: all of them or none
    Multi(multi::Multi),
    /// Print changes as they happen, one to a line
    Watch(watch::Watch),
    /// Run a command while holding a lock
    Lock(lock::Lock),
    /// Stand for election, and run a command while leading
    Elect(lock::Elect),
    /// Print who leads an election, or holds a lock
    Leader(lock::Observe),
    /// Read or replace who may use a node
    #[command(subcommand)]
    Acl(access::AclCommand),
    /// Read or change the limits on a subtree
    #[command(subcommand)]
    Quota(quota::QuotaCommand),
    /// Copy a node or a subtree
    Cp(export::Cp),
    /// Write a subtree as JSON lines
    Export(export::Export),
    /// Make a subtree from an export
    Import(export::Import),
    /// Print the ensemble's leader, and each member's health
    Status(admin::ShowStatus),
    /// Print the busiest clients and paths
    Top(inspect::Top),
    /// See who owns a session, or end it
    #[command(subcommand)]
    Session(inspect::SessionCommand),
    /// Print who changed a node, or tried to, and when
    History(inspect::History),
    /// Print the largest subtrees
    Du(inspect::Du),
    /// Change the ensemble's members
    #[command(subcommand)]
    Member(member::MemberCommand),
    /// Make the leader hand over
    Transfer {
        /// The next leader. By default, the most advanced follower
        id: Option<ServerId>,
    },
    /// Save a snapshot of everything, for `zabra restore`
    Backup {
        /// It is written, or replaced, only once the snapshot is whole and has been checked
        file: PathBuf,
    },
}

pub fn main() -> ExitCode {
    let matches = grammar().get_matches();
    let args = Args::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    refuse_unused_files(&matches).and_then(|()| args.run()).map_or_else(Failure::report, |()| 0).into()
}

/// The client options are global, so that they may go anywhere on the line. This hides them from the help
/// of the commands that do not use them.
fn grammar() -> clap::Command {
    let mut grammar = Args::command();
    grammar.build();
    grammar.mut_subcommands(|command| match command.get_name() {
        name if is_client(name) => command,
        _ => command.mut_args(|arg| if arg.is_global_set() { arg.hide(true) } else { arg }),
    })
}

fn is_client(name: &str) -> bool {
    ClientCommand::has_subcommand(name) || ["shell", "bench", "migrate"].contains(&name)
}

/// `zabra serve --tls-cert FILE` would otherwise serve in plain text, and say nothing.
fn refuse_unused_files(matches: &ArgMatches) -> Result {
    let name = matches.subcommand_name().unwrap_or_default();
    let is_given = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
    match ["tls_ca", "tls_cert", "tls_key"].into_iter().find(is_given) {
        Some(id) if !is_client(name) => Err(Failure::bad_input(format!(
            "--{} is for clients, and `zabra {name}` would not use it; a server takes its certificates from the ssl.* settings",
            id.replace('_', "-")
        ))),
        _ => Ok(()),
    }
}

impl Args {
    fn run(self) -> Result {
        let remote = || Remote::new(&self.connect, self.flags);
        let out = Out::new(self.flags.json);
        if let Command::Data(_)
        | Command::Restore(_)
        | Command::Recover(_)
        | Command::Migrate(MigrateCommand::Back(_)) = self.command
        {
            show_warnings();
        }
        match self.command {
            Command::Serve(serve) => serve.run(),
            Command::Dev(dev) => runtime()?.block_on(dev.run()),
            Command::Data(command) => command.run(out),
            Command::Restore(restore) => restore.run(out),
            Command::Recover(recover) => recover.run(out),
            Command::Migrate(command) => command.run(&self.connect, out),
            Command::Shell => shell::run(remote()?, &runtime()?),
            Command::Client(command) => runtime()?.block_on(async {
                let mut remote = remote()?;
                let outcome = command.run(&mut remote).await;
                remote.close(outcome).await
            }),
            #[cfg(feature = "bench")]
            Command::Bench(bench) => {
                let one_thread = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                one_thread.block_on(bench.run(&self.connect, &self.flags))
            }
            Command::Digest { login } => access::digest(login),
            Command::Completions { shell } => {
                // The generator panics if it cannot write.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Args::command(), "zabra", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Command::Guard => group::guard(),
        }
    }
}

impl ClientCommand {
    async fn run(self, remote: &mut Remote) -> Result {
        use {
            ClientCommand::*,
            inspect::SessionCommand::{List, Show},
        };
        let can_be_local = matches!(self, Du(_) | History(_) | Session(List | Show { .. }) | Backup { .. });
        let Err(failure) = self.dispatch(remote).await else { return Ok(()) };
        Err(remote.advise(failure, can_be_local).await)
    }

    async fn dispatch(self, remote: &mut Remote) -> Result {
        use ClientCommand::*;
        match self {
            Create(command) => command.run(remote).await,
            Get(command) => command.run(remote).await,
            Set(command) => command.run(remote).await,
            Delete(command) => command.run(remote).await,
            Ls(command) => command.run(remote).await,
            Tree(command) => command.run(remote).await,
            Find(command) => command.run(remote).await,
            Edit { path } => edit::edit(remote, path).await,
            Stat { path } => read::stat(remote, path).await,
            Exists { path } => read::exists(remote, path).await,
            Multi(command) => command.run(remote).await,
            Watch(command) => command.run(remote).await,
            Lock(lock::Lock { path, hold }) => hold.run(remote, &path, String::new()).await,
            Elect(lock::Elect { path, value, hold }) => hold.run(remote, &path, value).await,
            Leader(command) => command.run(remote).await,
            Acl(command) => command.run(remote).await,
            Quota(command) => command.run(remote).await,
            Cp(command) => command.run(remote).await,
            Export(command) => command.run(remote).await,
            Import(command) => command.run(remote).await,
            Status(command) => command.run(remote).await,
            Top(command) => command.run(remote).await,
            Session(command) => command.run(remote).await,
            History(command) => command.run(remote).await,
            Du(command) => command.run(remote).await,
            Member(command) => command.run(remote).await,
            Transfer { id } => admin::transfer(remote, id).await,
            Backup { file } => Signals::catch()?.interrupt(backup::save(remote, &file)).await,
        }
    }
}

/// The commands that work on a server's settings and files share its code, which warns through its log.
fn show_warnings() {
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr);
    let logger = logger.without_time().with_target(false).with_ansi(false).finish();
    tracing::subscriber::set_global_default(logger).expect("only `serve` sets another");
}

/// Commands run on the main thread, where they may block on files and pipes. The one worker keeps
/// their session alive meanwhile.
fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grammar_is_sound_and_the_manual_has_every_command() {
        Args::command().debug_assert();
        let manual = include_str!("../../docs/cli.md");
        for command in Args::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            let name = command.get_name();
            assert!(
                manual.contains(&format!("| `{name} ")) || manual.contains(&format!("| `{name}`")),
                "{name}"
            );
        }
    }
}
