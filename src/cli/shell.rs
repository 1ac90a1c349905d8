//! `zabra shell`.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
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
use tokio::{
    runtime::{Handle, Runtime},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};

use super::{
    ClientCommand, ClientFlags, Failure, Remote, Result, exit, input, output::escape, signals::Signals,
};
use crate::client::Client;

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
    /// Leave, which ends the session
    #[command(alias = "quit")]
    Exit,
}

pub(super) fn run(mut remote: Remote, runtime: &Runtime) -> Result {
    remote.in_shell = true;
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
        let mut signals = Signals::catch()?;
        loop {
            let line = tokio::select! {
                biased;
                signal = signals.next() => return Err(Failure::signalled(signal.as_raw())),
                line = lines.recv() => line.transpose()?,
            };
            let Some(line) = line else { return Ok(()) };
            if execute(&line, remote).await?.is_break() {
                return Ok(());
            }
        }
    })
}

/// Takes over standard input, and returns its lines. Any other reader, such as `-f -` or a command under
/// a lock, then finds it empty, and so cannot consume part of the script.
fn take_stdin() -> io::Result<mpsc::Receiver<io::Result<String>>> {
    let script = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || script.lines().try_for_each(|line| sender.blocking_send(line)));
    Ok(lines)
}

fn interactive(remote: &mut Remote, runtime: &Runtime) -> Result {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .auto_add_history(true);
    let mut editor = Editor::with_config(config.build()).map_err(Failure::new)?;
    let history = env::home_dir().unwrap_or_default().join(HISTORY_FILE);
    // The shell works without history, as when the home directory is read-only.
    let _ = editor.load_history(&history);
    // Commands catch signals, and a signal once caught no longer ends the process by itself.
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    runtime.spawn(async move { terminate.recv().await.map(|()| process::exit(exit::FAILED.into())) });
    loop {
        let client = runtime.block_on(remote.session())?;
        editor.set_helper(Some(Completions { client, runtime: runtime.handle().clone() }));
        let line = match editor.readline("zabra> ") {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(Failure::new(error)),
        };
        let _ = editor.append_history(&history);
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
    let (command, flags) = match input::command(&mut Line::command(), line) {
        Ok(Some(Line { command: ShellCommand::Client(command), flags })) => (*command, flags),
        Ok(Some(Line { command: ShellCommand::Exit, .. })) => return Ok(ControlFlow::Break(())),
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
    let outcome = match command {
        // These pass signals on to their own command.
        ClientCommand::Lock(_) | ClientCommand::Elect(_) => command.run(remote).await,
        _ => Signals::catch()?.interrupt(command.run(remote)).await,
    };
    remote.flags = usual;
    outcome.map(ControlFlow::Continue)
}

/// Completes the names of commands, and paths.
struct Completions {
    client: Client,
    runtime: Handle,
}

impl Completions {
    fn paths(&self, typed: &str) -> Option<Vec<Pair>> {
        let (parent, start) = typed.rsplit_once('/')?;
        let client = self.client.local();
        let listing = async {
            timeout(COMPLETION_TIMEOUT, client.list(if parent.is_empty() { "/" } else { parent })).await
        };
        let names =
            self.runtime.block_on(listing).ok()?.ok()?.into_iter().filter(|name| name.starts_with(start));
        let pair = |name: String| Pair {
            display: escape(name.as_bytes(), &[]),
            replacement: with_backslashes(&format!("{parent}/{name}")),
        };
        Some(names.map(pair).collect())
    }

    fn commands(earlier: &str, typed: &str) -> Option<Vec<Pair>> {
        let top = Line::command();
        let parent =
            earlier.split_whitespace().try_fold(&top, |command, word| command.find_subcommand(word))?;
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
        let (start, word) =
            rustyline::completion::extract_word(line, cursor, Some('\\'), char::is_whitespace);
        let typed = shlex::split(word).unwrap_or_default().concat();
        let found = if typed.starts_with('/') {
            self.paths(&typed)
        } else {
            Completions::commands(&line[..start], &typed)
        };
        Ok((start, found.unwrap_or_default()))
    }
}

impl Hinter for Completions {
    type Hint = String;
}

impl Highlighter for Completions {}
impl Validator for Completions {}
impl Helper for Completions {}

/// Escapes with backslashes instead of quotes, so that the user can go on typing the path.
fn with_backslashes(path: &str) -> String {
    path.chars().flat_map(|c| " \\'\"".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
