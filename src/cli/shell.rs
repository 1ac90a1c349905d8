//! `zabra shell`.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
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

use super::{ClientCommand, Failure, Manner, Remote, Result, exit, input, output::escape, signals::Signals};
use crate::client::Client;

const HISTORY_FILE: &str = ".zabra_history";
/// The keyboard is dead while a completion is fetched.
const COMPLETION_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Parser)]
#[command(name = "", no_binary_name = true, about = None, override_usage = "COMMAND [OPTIONS]")]
struct Line {
    #[command(subcommand)]
    command: ShellCommand,
    #[command(flatten)]
    manner: Manner,
}

#[derive(clap::Subcommand)]
enum ShellCommand {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Leave, which ends the session
    #[command(alias = "quit")]
    Exit,
}

/// Whether to read another line.
enum Flow {
    Continue,
    Exit,
}

pub(super) fn run(mut remote: Remote, runtime: &Runtime) -> Result {
    remote.in_shell = true;
    let outcome =
        if io::stdin().is_terminal() { converse(&mut remote, runtime) } else { script(&mut remote, runtime) };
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
            if let Flow::Exit = execute(&line, remote).await? {
                return Ok(());
            }
        }
    })
}

/// The lines of standard input. Any other reader, such as `-f -` or a command under a lock, then finds
/// it empty, and so cannot take a piece out of the script.
fn take_stdin() -> io::Result<mpsc::Receiver<io::Result<String>>> {
    let script = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || script.lines().try_for_each(|line| sender.blocking_send(line)));
    Ok(lines)
}

fn converse(remote: &mut Remote, runtime: &Runtime) -> Result {
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .auto_add_history(true);
    let mut editor = Editor::with_config(config.build()).map_err(Failure::new)?;
    let history = env::home_dir().unwrap_or_default().join(HISTORY_FILE);
    // History is a convenience, which a read-only home does without.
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
            Ok(Flow::Exit) => return Ok(()),
            // The session may be over, and the next turn opens another.
            Err(exit::LOST) => runtime.block_on(remote.close_if_expired()),
            Ok(Flow::Continue) | Err(_) => {}
        }
    }
}

async fn execute(line: &str, remote: &mut Remote) -> Result<Flow> {
    let (command, manner) = match input::command(&mut Line::command(), line) {
        Ok(Some(Line { command: ShellCommand::Client(command), manner })) => (*command, manner),
        Ok(Some(Line { command: ShellCommand::Exit, .. })) => return Ok(Flow::Exit),
        Ok(None) => return Ok(Flow::Continue),
        Err(error) => {
            error.print()?;
            return if error.use_stderr() {
                Err(Failure::silent(exit::BAD_INPUT))
            } else {
                Ok(Flow::Continue)
            };
        }
    };
    let usual = remote.manner.clone();
    remote.manner = Manner { json: usual.json || manner.json, local: usual.local || manner.local };
    let outcome = match command {
        // These pass signals on to their own command.
        ClientCommand::Lock(_) | ClientCommand::Elect(_) => command.run(remote).await,
        _ => Signals::catch()?.interrupt(command.run(remote)).await,
    };
    remote.manner = usual;
    outcome.map(|()| Flow::Continue)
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
            timeout(COMPLETION_PATIENCE, client.list(if parent.is_empty() { "/" } else { parent })).await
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

/// Unlike quotes, backslashes leave a path that can be typed on.
fn with_backslashes(path: &str) -> String {
    path.chars().flat_map(|c| " \\'\"".contains(c).then_some('\\').into_iter().chain([c])).collect()
}
