//! A command, and all that it starts, which must not outlive the lock that it runs under.
//!
//! They run in a process group of their own. Its leader is a second `zabra`, the guard, which kills
//! the group when its standard input closes. So the group ends even if we die by `kill -9`.

use std::{
    env,
    io::{self, IsTerminal, Read, Write},
    os::unix::process::CommandExt,
    process::{self, ExitStatus, Stdio},
    thread,
};

use nix::sys::signal::{SigSet, Signal::*};
use rustix::{
    process::{Pid, Signal, getpgrp, getpid, kill_current_process_group, kill_process_group},
    termios::{tcgetpgrp, tcsetpgrp},
};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use super::{Failure, Result, exit};

pub(super) const GUARD_COMMAND: &str = "guard-group";

/// Dropping it kills the whole group.
pub(super) struct Group {
    guard: Guard,
    command: Child,
}

struct Guard {
    /// It is reaped last, so that the group's id cannot be reused while we may still signal it.
    process: process::Child,
    has_terminal: bool,
}

impl Group {
    pub fn start(mut command: Command) -> Result<Group> {
        // If Ctrl-Z suspended us, the lock would lapse while the command ran on.
        drop(signal(SignalKind::from_raw(SIGTSTP as i32))?);
        let guard = Guard::start()?;
        let command = command.process_group(guard.group().as_raw_pid()).spawn().map_err(|error| {
            let program = command.as_std().get_program().display();
            Failure::with_code(exit::CANNOT_RUN, format!("cannot run {program}: {error}"))
        })?;
        Ok(Group { guard, command })
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process_group(self.guard.group(), signal);
    }

    /// Waits for the command itself. It is safe to cancel.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.command.wait().await
    }
}

impl Guard {
    fn start() -> io::Result<Guard> {
        let mut command = process::Command::new(env::current_exe()?);
        command.arg(GUARD_COMMAND).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut guard = Guard { process: command.spawn()?, has_terminal: false };
        // It writes a line once signals can no longer end it.
        guard.process.stdout.as_mut().expect("it is piped").read_exact(&mut [0])?;
        // Only the group in the foreground may read the terminal. In a pipeline, others may need to.
        if io::stdout().is_terminal() && tcgetpgrp(io::stdin()) == Ok(getpgrp()) {
            tcsetpgrp(io::stdin(), guard.group())?;
            guard.has_terminal = true;
        }
        Ok(guard)
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.process)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group(), Signal::KILL);
        // Taking the terminal from the background raises SIGTTOU, unless that is blocked.
        let ttou = SigSet::from(SIGTTOU);
        if self.has_terminal && ttou.thread_block().is_ok() {
            let _ = tcsetpgrp(io::stdin(), getpgrp());
            let _ = ttou.thread_unblock();
        }
        let _ = self.process.wait();
    }
}

/// The guard process's main function.
pub(super) fn guard() -> Result {
    if getpgrp() != getpid() {
        return Err(Failure::bad_input("only `zabra lock` runs this command"));
    }
    SigSet::all().thread_block().map_err(io::Error::from)?;
    // A command that Ctrl-Z suspended would keep the terminal and the lock for ever.
    thread::spawn(|| {
        while SigSet::from(SIGTSTP).wait().is_ok() {
            let _ = kill_current_process_group(Signal::CONT);
        }
    });
    let _ = writeln!(io::stdout());
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    Ok(kill_current_process_group(Signal::KILL).map_err(io::Error::from)?)
}
