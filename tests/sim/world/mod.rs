//! Servers, and all that is around them. Nothing here depends on anything but the seed.

mod checker;
mod custody;
mod disk;
mod network;
mod server;

use std::{collections::BTreeMap, time::Duration};

pub use checker::Checker;
pub use disk::Disk;
use fastrand::Rng;
use zabra::{
    internal::{
        consensus, limits,
        replica::{self, ConnectionId, Output, Request},
        snapshot::Image,
        state::{self, Caller},
        zab::{self, Message, StreamId, Time, Zab},
    },
    model::{Member, Role, Roster, ServerId, Status, Zxid},
};

use self::{
    network::{Lane, Network},
    server::{Process, Server},
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub checker: Checker,
    /// The longest that a message, and a disk task, takes.
    pub network_delay: Duration,
    pub disk_delay: Duration,
    /// What servers are started with, apart from their ids and rosters.
    pub settings: consensus::Settings,
    pub replica_settings: replica::Settings,
    servers: BTreeMap<u64, Server>,
    network: Network,
    agenda: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
    /// Each connection's server, and the outputs that its client has yet to take.
    connections: BTreeMap<ConnectionId, (u64, Vec<(Time, Output)>)>,
    opened: u64,
    /// The servers that have logged the founding of a cluster, as its leader.
    founders: Vec<u64>,
    is_tracing: bool,
}

enum Event {
    Tick(u64),
    StepConsensus(u64),
    StepReplica(u64),
    DiskDone(u64),
    Arrive { from: u64, to: u64, lane: Lane },
    Redial { from: u64, to: u64 },
    Reset { at: u64, peer: u64 },
    SnapshotComing { from: u64, to: u64, stream: StreamId },
    Snapshot { from: u64, to: u64, stream: StreamId, bytes: Vec<u8>, connection: u64 },
}

pub fn member(id: u64) -> Member {
    format!("server{id}:2888").parse().unwrap()
}

pub fn roster(ids: impl IntoIterator<Item = u64>) -> Roster {
    ids.into_iter().map(|id| (ServerId(id), member(id))).collect()
}

impl World {
    /// Servers 1 to `size`, with empty disks, none of them started.
    pub fn new(size: u64, seed: u64) -> World {
        let zab = zab::Settings {
            id: ServerId(0),
            seed_roster: Roster::new(),
            heartbeat: ms(50),
            leader_timeout: ms(400),
            founding_grace: ms(2000),
            is_exact_import: false,
            bootstrap: false,
            disk_timeout: ms(1500),
            disk_lag_bytes: limits::DISK_LAG_BYTES,
            catch_up_bytes: 1 << 20,
            rules: state::RULES,
            first_counter: 1,
        };
        let replica_settings = replica::Settings {
            id: zab.id,
            lines: Roster::new(),
            heartbeat: zab.heartbeat,
            session_timeout_ms: 1000..=40_000,
            max_value_bytes: 1 << 20,
            enforce_quota: true,
            sweep_interval: ms(1000),
            watch_history_bytes: 1 << 20,
            waiting_write_bytes: 256 << 20,
            budget: limits::Budget::new(1 << 30),
        };
        let settings = consensus::Settings {
            zab,
            quorum_patience: ms(3000),
            snapshot_log_bytes: 1 << 20,
            scrub_interval: ms(10_000),
            min_free_bytes: 1,
            max_state_bytes: 1 << 30,
            discard_bytes: limits::DISCARD_BYTES,
        };
        let mut world = World {
            now: Time::ZERO,
            rng: Rng::with_seed(seed),
            checker: Checker::new(),
            network_delay: ms(1),
            disk_delay: ms(1),
            settings,
            replica_settings,
            servers: BTreeMap::new(),
            network: Network::default(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            connections: BTreeMap::new(),
            opened: 0,
            founders: Vec::new(),
            is_tracing: std::env::var_os("SIM_TRACE").is_some(),
        };
        (1..=size).for_each(|id| world.add_server(id, roster(1..=size)));
        world
    }

    pub fn add_server(&mut self, id: u64, seed_roster: Roster) {
        self.servers.insert(id, Server::new(seed_roster, Disk::empty(&mut self.rng)));
        let offset = self.up_to(ms(12));
        self.schedule(offset, Event::Tick(id));
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.agenda.first_key_value().is_some_and(|(&(at, _), _)| at <= end) {
            self.step();
        }
        self.now = end;
    }

    /// Stops at the very event that makes `condition` true, and tells how long that took.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut condition: impl FnMut(&World) -> bool) -> Duration {
        let start = self.now;
        while !condition(self) {
            assert!(self.now < start + ms(30_000), "gave up waiting until {what}\n{}", self.describe());
            self.step();
        }
        self.now - start
    }

    fn step(&mut self) {
        let ((at, _), event) = self.agenda.pop_first().expect("ticks never end");
        self.now = at;
        match event {
            Event::Tick(id) => {
                self.schedule(self.settings.zab.heartbeat / 4, Event::Tick(id));
                self.mark_commit_point(id);
                self.tick(id);
            }
            Event::StepConsensus(id) => self.step_consensus(id),
            Event::StepReplica(id) => self.step_replica(id),
            Event::DiskDone(id) => self.finish_disk_work(id),
            Event::Arrive { from, to, lane } => self.arrive(from, to, lane),
            Event::Redial { from, to } => self.redial(from, to),
            Event::Reset { at, peer } => self.reset_link(at, peer),
            Event::SnapshotComing { from, to, stream } => {
                self.give(to, consensus::Input::SnapshotComing(ServerId(from), stream))
            }
            Event::Snapshot { from, to, stream, bytes, connection } => {
                self.finish_transfer(from, to, stream, bytes, connection);
            }
        }
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), event);
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.u64(..=most.as_micros() as u64))
    }

    /// Prints a line of the story, if `SIM_TRACE` is set.
    pub fn trace(&self, line: std::fmt::Arguments) {
        if self.is_tracing {
            println!("{:10.3} {line}", self.now.as_secs_f64() * 1000.0);
        }
    }
}

/// The clients' side.
impl World {
    /// A connection to a server that is down is closed at once.
    pub fn connect(&mut self, id: u64, caller: Caller) -> ConnectionId {
        self.opened += 1;
        let connection = ConnectionId(self.opened);
        self.connections.insert(connection, (id, Vec::new()));
        if self.is_up(id) {
            self.give_replica(
                id,
                replica::Input::Open(connection, caller, self.replica_settings.budget.allowance()),
            )
        } else {
            self.drop_clients(id)
        }
        connection
    }

    pub fn submit(&mut self, connection: ConnectionId, requests: Vec<Request>) {
        let (id, waiting) = self.connections.get_mut(&connection).unwrap();
        let (id, server) = (*id, &self.servers[id]);
        match server.read_at_once(connection, &requests, self.now) {
            Some(outputs) => waiting.extend(outputs.into_iter().map(|output| (self.now, output))),
            None => self.give_replica(id, replica::Input::Requests(connection, requests)),
        }
    }

    pub fn hang_up(&mut self, connection: ConnectionId) {
        if let Some((id, _)) = self.connections.remove(&connection) {
            self.give_replica(id, replica::Input::Close(connection));
        }
    }

    /// The outputs not yet taken, each with the time that it was sent.
    pub fn outputs(&self, connection: ConnectionId) -> &[(Time, Output)] {
        &self.connections[&connection].1
    }

    pub fn take_outputs(&mut self, connection: ConnectionId) -> Vec<(Time, Output)> {
        std::mem::take(&mut self.connections.get_mut(&connection).unwrap().1)
    }
}

/// What there is to see.
impl World {
    pub fn ids(&self) -> Vec<u64> {
        self.servers.keys().copied().collect()
    }

    pub fn is_up(&self, id: u64) -> bool {
        self.servers[&id].process.is_some()
    }

    #[track_caller]
    fn process(&self, id: u64) -> &Process {
        self.servers[&id].process.as_ref().expect("the server is down")
    }

    pub fn zab(&self, id: u64) -> &Zab {
        self.process(id).consensus.zab()
    }

    pub fn image(&self, id: u64) -> &Image {
        self.process(id).replica.image()
    }

    /// What it says of its state may be half a heartbeat old.
    pub fn status(&self, id: u64) -> Status {
        self.process(id).consensus.status()
    }

    pub fn disk(&self, id: u64) -> &Disk {
        &self.servers[&id].disk
    }

    pub fn role(&self, id: u64) -> Option<Role> {
        self.is_up(id).then(|| self.zab(id).role())
    }

    pub fn is_serving(&self, id: u64) -> bool {
        self.is_up(id) && self.zab(id).is_serving()
    }

    pub fn last(&self, id: u64) -> Zxid {
        self.zab(id).last_zxid()
    }

    pub fn applied(&self, id: u64) -> Zxid {
        self.image(id).base.zxid
    }

    /// The established leader of the highest epoch.
    pub fn leader(&self) -> Option<u64> {
        let leaders =
            self.servers.keys().filter(|&&id| self.role(id) == Some(Role::Leading) && self.is_serving(id));
        leaders.max_by_key(|&&id| self.last(id)).copied()
    }

    /// Whether these servers all serve, under one of them, and have applied all that it has logged.
    pub fn agree(&self, ids: &[u64]) -> bool {
        self.leader().filter(|leader| ids.contains(leader)).is_some_and(|leader| {
            let follows = |id| self.zab(id).leader() == Some(ServerId(leader));
            ids.iter().all(|&id| self.is_serving(id) && follows(id) && self.applied(id) == self.last(leader))
        })
    }

    /// Whether the leader has carried out every change to the roster.
    pub fn is_settled(&self) -> bool {
        let is_settled = |status: Status| {
            status.settled && status.roster_version == self.checker.truth.state.roster_version()
        };
        self.leader().is_some_and(|leader| is_settled(self.status(leader)))
    }

    /// Why each change of a server's role came about, oldest first.
    pub fn reasons(&self, id: u64) -> &[zab::Reason] {
        &self.servers[&id].reasons
    }

    pub fn halt(&self, id: u64) -> Option<&consensus::Halt> {
        self.servers[&id].halt.as_ref()
    }

    pub fn take_founders(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.founders)
    }

    pub fn is_connected(&self, from: u64, to: u64) -> bool {
        self.network.is_connected(from, to)
    }

    /// The messages on their way from one server to another.
    pub fn in_flight(&self, from: u64, to: u64) -> impl Iterator<Item = &Message> {
        self.network.in_flight(from, to)
    }

    pub fn describe(&self) -> String {
        let line = |(id, server): (&u64, &Server)| match &server.process {
            Some(_) => {
                let (zab, applied) = (self.zab(*id), self.applied(*id));
                let (role, leader, last, seats) =
                    (zab.role(), zab.leader(), zab.last_zxid(), zab.membership());
                let (seats, outgoing, reason) =
                    (&seats.seats, &seats.outgoing, (server.reasons.last(), zab.standstill()));
                format!(
                    "{id}: {role} {leader:?} last {last} applied {applied} {reason:?} {seats:?} {outgoing:?}\n"
                )
            }
            None => format!("{id}: down\n"),
        };
        self.servers.iter().map(line).collect()
    }
}
