//! Clients that work through the faults, and check every promise that is made to them.

mod locker;
mod observers;
mod session;
mod writers;

use zabra::{
    internal::{
        replica::{Call, ConnectionId, Freshness, Output, Request},
        state::{Caller, Command, Read},
        zab::Time,
    },
    model::{Acl, Create, Lifetime, Op, Path},
};

use self::{
    locker::Locker,
    observers::{Reader, Watcher},
    writers::{PipelinedWriter, RetryingWriter},
};
use crate::world::{World, ms};

pub struct Clients {
    pipelined: Vec<PipelinedWriter>,
    retrying: RetryingWriter,
    reader: Reader,
    watcher: Watcher,
    lockers: Vec<Locker>,
}

impl Clients {
    pub fn new() -> Clients {
        Clients {
            pipelined: (0..2).map(PipelinedWriter::new).collect(),
            retrying: RetryingWriter::default(),
            reader: Reader::default(),
            watcher: Watcher::default(),
            lockers: (0..3).map(|_| Locker::default()).collect(),
        }
    }

    /// While `is_busy`, they start new work as well as finishing the old.
    pub fn step(&mut self, world: &mut World, is_busy: bool) {
        self.pipelined.iter_mut().for_each(|writer| writer.step(world, is_busy));
        self.retrying.step(world, is_busy);
        self.reader.step(world, is_busy);
        self.watcher.step(world);
        self.lockers.iter_mut().for_each(|locker| locker.step(world, is_busy));
        locker::check_exclusion(&self.lockers, world.now);
    }

    pub fn are_done(&self, world: &World) -> bool {
        self.pipelined.iter().all(PipelinedWriter::is_done)
            && self.retrying.is_done(world)
            && self.watcher.is_done(world)
            && self.lockers.iter().all(Locker::is_done)
    }

    /// How many writes were acknowledged, and how many times the lock was granted.
    pub fn progress(&self) -> (u64, u64) {
        (
            self.pipelined.iter().map(PipelinedWriter::acknowledged).sum(),
            self.lockers.iter().map(|it| it.grants).sum(),
        )
    }
}

pub fn path(text: &str) -> Path {
    Path::new(text).unwrap()
}

pub fn node(name: &str) -> Create {
    Create {
        path: path(name),
        data: None,
        acl: Acl::default(),
        lifetime: Lifetime::Persistent,
        sequential: false,
        parents: true,
    }
}

pub fn create(name: &str) -> Command {
    Command::Op(Op::Create(node(name)))
}

pub fn set(name: &str) -> Command {
    Command::Op(Op::Set { path: path(name), data: Some("value".into()), version: None })
}

pub fn delete(path: Path) -> Command {
    Command::Op(Op::Delete { path, version: None, recursive: false })
}

/// A place in the queue for `/lock`.
pub fn ticket() -> Command {
    let ticket =
        Create { lifetime: Lifetime::Ephemeral, sequential: true, ..node("/lock/ticket-0000000000") };
    Command::Op(Op::Create(ticket))
}

pub fn write(command: Command) -> Call {
    Call::Write { command, retry: None }
}

pub fn stat(name: &str, freshness: Freshness) -> Call {
    Call::Read { read: Read::Stat(path(name)), freshness, watch: false }
}

/// A connection to any server, given up when it is closed or keeps its client waiting.
#[derive(Default)]
struct Line {
    connection: Option<ConnectionId>,
    unanswered: usize,
    heard_at: Time,
}

impl Line {
    /// Returns whether the connection is new.
    fn ensure_open(&mut self, world: &mut World) -> bool {
        if self.unanswered > 0 && world.now > self.heard_at + ms(700) {
            self.close(world);
        }
        if self.connection.is_some() {
            return false;
        }
        let ids = world.ids();
        let server = ids[world.rng.usize(..ids.len())];
        *self = Line { connection: Some(world.connect(server, Caller::default())), ..Line::default() };
        true
    }

    fn send(&mut self, world: &mut World, requests: impl IntoIterator<Item = (u64, Call)>) {
        let requests: Vec<_> = requests.into_iter().map(|(tag, call)| Request { tag, call }).collect();
        if let Some(connection) = self.connection.filter(|_| !requests.is_empty()) {
            if self.unanswered == 0 {
                self.heard_at = world.now;
            }
            self.unanswered += requests.len();
            world.submit(connection, requests);
        }
    }

    /// The outputs that have come. A close ends the line, and is not among them.
    fn receive(&mut self, world: &mut World) -> Vec<(Time, Output)> {
        let mut outputs = self.connection.map_or_else(Vec::new, |connection| world.take_outputs(connection));
        if let Some(end) = outputs.iter().position(|(_, output)| matches!(output, Output::Closed(_))) {
            outputs.truncate(end);
            self.close(world);
        } else if let Some(&(at, _)) = outputs.last() {
            self.unanswered -= outputs.iter().filter(|(_, it)| matches!(it, Output::Reply { .. })).count();
            self.heard_at = at;
        }
        outputs
    }

    fn close(&mut self, world: &mut World) {
        if let Some(connection) = self.connection.take() {
            world.hang_up(connection);
        }
        self.unanswered = 0;
    }
}
