//! `zabra shell`.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal},
    ops::ControlFlow,
    os::fd::AsFd,
    process, thread,
    time::Duration,
};

use clap::CommandFactory;
use rustyline::{
    CompletionType, Config, Editor, Helper,
    completion::{Completer, Pair},
    error::ReadlineError,
    highlight::Highlighter,
    hint::Hinter,
    validate::Validator,
};
use serde_json::json;
use tokio::{
    runtime::{Handle, Runtime},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};

use super::{
    ClientCommand, ClientFlags, Failure, Remote, Result, exit, input, line, output::escape, signals::Signals,
};
use crate::{
    client::Client,
    model::{Error, Path},
};

const HISTORY_FILE: &str = ".zabra_history";
/// Short, because the shell ignores the keyboard while it fetches completions.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Parser)]
#[command(name = "", no_binary_name = true, about = None, override_usage = "COMMAND [OPTIONS]")]
struct Line {
    #[command(subcommand)]
    command: ShellCommand,
    #[command(flatten)]
    flags: ClientFlags,
}

#[derive(clap::Subcommand)]
enum ShellCommand {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Make later paths relative to this node, or to /
    Cd { path: Option<Path> },
    /// Print the node that paths are relative to
    Pwd,
    /// Change the login, and keep the session
    Login {
        /// Without a password here, it is asked for
        #[arg(value_name = "USER[:PASSWORD]")]
        login: String,
    },
    /// Drop the login, and keep the session
    Logout,
    /// Leave, which ends the session
    #[command(alias = "quit")]
    Exit,
}

pub(super) fn run(mut remote: Remote, runtime: &Runtime) -> Result {
    remote.directory = Some(Path::root());
    let outcome = if io::stdin().is_terminal() {
        interactive(&mut remote, runtime)
    } else {
        script(&mut remote, runtime)
    };
    runtime.block_on(remote.close(outcome))
}

/// Runs each line of standard input as it arrives, until one fails.
fn script(remote: &mut Remote, runtime: &Runtime) -> Result {
    let mut lines = take_stdin()?;
    runtime.block_on(async {
        // Commands catch signals, and a signal once caught no longer ends the process by itself.
        let (mut signals, mut is_empty) = (Signals::catch()?, true);
        loop {
            let line = tokio::select! {
                biased;
                signal = signals.next() => return Err(Failure::signalled(signal.as_raw())),
                line = lines.recv() => line.transpose()?,
            };
            let Some(line) = line else {
                return if is_empty { Err(Failure::bad_input("the script has no commands")) } else { Ok(()) };
            };
            is_empty &= line::is_blank(&line);
            if execute(&line, remote).await?.is_break() {
                return Ok(());
            }
        }
    })
}

/// Takes over standard input, and returns its lines. A command under a lock then finds it empty, and so
/// cannot consume part of the script.
fn take_stdin() -> Result<mpsc::Receiver<Result<String>>> {
    input::claim_stdin()?;
    let script = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?).map_err(io::Error::from)?;
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || input::lines(script).try_for_each(|line| sender.blocking_send(line).ok()));
    Ok(lines)
}

fn interactive(remote: &mut Remote, runtime: &Runtime) -> Result {
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let mut editor = Editor::with_config(config.build()).map_err(Failure::new)?;
    let history = env::home_dir().unwrap_or_default().join(HISTORY_FILE);
    // The shell works without history, as when the home directory is read-only.
    let _ = editor.load_history(&history);
    // Commands catch signals, and a signal once caught no longer ends the process by itself.
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    runtime.spawn(async move { terminate.recv().await.map(|()| process::exit(exit::FAILED.into())) });
    loop {
        let client = runtime.block_on(remote.session())?;
        let directory = remote.directory.clone().unwrap_or_else(Path::root);
        let prompt = if directory.is_root() { "zabra> ".into() } else { format!("zabra {directory}> ") };
        editor.set_helper(Some(Completions { client, directory, runtime: runtime.handle().clone() }));
        let line = match editor.readline(&escape(prompt.as_bytes(), &[])) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Failure::new(error)),
        };
        // A login may have a password in it.
        if !line::words(&line).any(|word| word.text == "login" || word.text.starts_with("--login")) {
            let _ = editor.add_history_entry(&line).and_then(|_| editor.append_history(&history));
        }
        match runtime.block_on(execute(&line, remote)).map_err(Failure::report) {
            Ok(ControlFlow::Break(())) => return Ok(()),
            // The session may be over, in which case the next prompt opens another.
            Err(exit::LOST) => runtime.block_on(remote.close_if_expired()),
            _ => {}
        }
    }
}

/// Runs one line. `Break` means that the shell should exit.
async fn execute(line: &str, remote: &mut Remote) -> Result<ControlFlow<()>> {
    let (command, flags) = match line::parse(&mut line::grammar::<Line>(remote.directory.as_ref()), line) {
        Ok(Some(Line { command: ShellCommand::Exit, .. })) => return Ok(ControlFlow::Break(())),
        Ok(Some(Line { command, flags })) => (command, flags),
        Ok(None) => return Ok(ControlFlow::Continue(())),
        Err(error) => {
            error.print()?;
            if error.use_stderr() {
                return Err(Failure::silent(exit::BAD_INPUT));
            }
            return Ok(ControlFlow::Continue(()));
        }
    };
    let usual = remote.flags;
    remote.flags = ClientFlags { json: usual.json || flags.json, local: usual.local || flags.local };
    let outcome = command.run(remote).await;
    remote.flags = usual;
    outcome.map(ControlFlow::Continue)
}

impl ShellCommand {
    async fn run(self, remote: &mut Remote) -> Result {
        match self {
            ShellCommand::Client(command) => match *command {
                // These leave signals to the program that they run.
                ClientCommand::Lock(_) | ClientCommand::Elect(_) | ClientCommand::Edit { .. } => {
                    command.run(remote).await?
                }
                _ => Signals::catch()?.interrupt(command.run(remote)).await?,
            },
            ShellCommand::Cd { path } => {
                Signals::catch()?.interrupt(enter(remote, path.unwrap_or_else(Path::root))).await?
            }
            ShellCommand::Pwd => {
                remote.out().show(|| json!({ "path": remote.directory }), &remote.directory)?
            }
            ShellCommand::Login { login } => remote.log_in(Some(input::login(&login)?)),
            ShellCommand::Logout => remote.log_in(None),
            ShellCommand::Exit => {}
        }
        Ok(())
    }
}

async fn enter(remote: &mut Remote, path: Path) -> Result {
    match remote.client().await?.stat(&path).await {
        Ok(None) => return Err(Error::NoNode(path).into()),
        // What is below a node has ACLs of its own.
        Ok(Some(_)) | Err(Error::NoAuth(_)) => remote.directory = Some(path),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// Completes the names of commands, and paths.
struct Completions {
    client: Client,
    directory: Path,
    runtime: Handle,
}

impl Completions {
    fn paths(&self, typed: &str) -> Option<Vec<Pair>> {
        let (parent, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
        let path = line::path(&self.directory, if parent.is_empty() { "." } else { parent }).ok()?;
        let client = self.client.local();
        let listing = async { timeout(COMPLETION_TIMEOUT, client.list(path)).await };
        let names =
            self.runtime.block_on(listing).ok()?.ok()?.into_iter().filter(|name| name.starts_with(start));
        let pair = |name: String| Pair {
            display: escape(name.as_bytes(), &[]),
            replacement: with_opening_quote(format!("{parent}{name}")),
        };
        Some(names.map(pair).collect())
    }

    /// `None` if the earlier words already name a whole command.
    fn commands(earlier: &str, typed: &str) -> Option<Vec<Pair>> {
        let top = Line::command();
        let parent = earlier.split_whitespace().try_fold(&top, |command, word| command.find_subcommand(word));
        let parent = parent.filter(|parent| parent.has_subcommands())?;
        let names =
            parent.get_subcommands().map(clap::Command::get_name).filter(|name| name.starts_with(typed));
        Some(names.map(|name| Pair { display: name.into(), replacement: format!("{name} ") }).collect())
    }
}

impl Completer for Completions {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let line = &line[..cursor];
        let word = line::words(line).last().filter(|word| word.fault.is_some() || !line.ends_with(' '));
        let (start, typed) = word.map_or((cursor, String::new()), |word| (word.start, word.text));
        let found = Completions::commands(&line[..start], &typed).or_else(|| self.paths(&typed));
        Ok((start, found.unwrap_or_default()))
    }
}

impl Hinter for Completions {
    type Hint = String;
}

impl Highlighter for Completions {}
impl Validator for Completions {}
impl Helper for Completions {}

/// A path that needs quotes gets only the first, so that the user can go on typing it.
fn with_opening_quote(path: String) -> String {
    if path.contains(' ') || path.starts_with(['"', '\'']) {
        format!("'{}", path.replace('\'', "''"))
    } else {
        path
    }
}
