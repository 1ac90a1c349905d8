//! One server: the real replica, driven as `node` drives it.

use zabra::{
    model::{Error, Role, Roster, ServerId, Zxid},
    replica::{ConnectionId, Effect, Halt, Output, Replica, Request},
    snapshot::{Image, StorageTask},
    state::Caller,
    zab::{DiskTask, Message, Reason, StreamId, TaskId, Time},
};

use super::{Disk, Event, World, custody};

pub struct Server {
    pub replica: Option<Replica>,
    pub disk: Disk,
    pub reasons: Vec<Reason>,
    pub halt: Option<Halt>,
    pub site: Site,
    inbox: Vec<Input>,
    is_frozen: bool,
    /// While it is frozen, it tells its peers so.
    is_busy: bool,
    disk_is_hung: bool,
    /// How many tasks the sync in progress covers.
    syncing: Option<usize>,
}

/// What a server is started with that may differ from the others.
#[derive(Clone)]
pub struct Site {
    pub lines: Roster,
    pub secret: u8,
    pub bootstrap: bool,
}

pub enum Input {
    Message(u64, Message),
    LinkReset(u64),
    HandshakeFailed(u64),
    Snapshot(u64, StreamId, Box<Image>),
    SnapshotFailed(u64, StreamId),
    Stored(TaskId),
    Open(ConnectionId, Caller),
    Requests(ConnectionId, Vec<Request>),
    Close(ConnectionId),
    TransferLeadership(Option<u64>),
}

impl Server {
    pub fn new(lines: Roster, disk: Disk) -> Server {
        Server {
            replica: None,
            disk,
            reasons: Vec::new(),
            halt: None,
            site: Site { lines, secret: 0, bootstrap: false },
            inbox: Vec::new(),
            is_frozen: false,
            is_busy: false,
            disk_is_hung: false,
            syncing: None,
        }
    }

    /// Whether it would dial `peer` before being dialled by it.
    pub fn lists(&self, peer: u64) -> bool {
        let logged = self.replica.iter().map(|replica| &replica.zab().membership().roster);
        logged.chain([&self.site.lines]).any(|roster| roster.contains_key(&ServerId(peer)))
    }
}

/// Faults.
impl World {
    pub fn start(&mut self, id: u64) {
        if self.is_up(id) {
            return;
        }
        self.trace(format_args!("start {id}"));
        let (mut settings, seed, now) = (self.settings.clone(), self.rng.u64(..), self.now);
        let server = self.server(id);
        (settings.zab.id, settings.zab.seed_roster) = (ServerId(id), server.site.lines.clone());
        settings.zab.bootstrap = server.site.bootstrap;
        let (recovered, state) = server.disk.recover();
        server.replica = Some(Replica::new(settings, recovered, state, seed, now));
        server.halt = None;
        for other in self.ids().into_iter().filter(|&other| other != id) {
            self.dial(id, other);
            self.dial(other, id);
        }
        self.wake(id);
    }

    pub fn bootstrap(&mut self, id: u64) {
        self.site(id).bootstrap = true;
        self.start(id);
        self.site(id).bootstrap = false;
    }

    /// A power cut, which also loses what was written with no sync.
    pub fn cut_power(&mut self, id: u64) {
        self.crash(id);
        self.server(id).disk.noted = Zxid::ZERO;
    }

    /// Every disk task that was not done is lost.
    pub fn crash(&mut self, id: u64) {
        self.trace(format_args!("crash {id}"));
        let server = self.server(id);
        server.replica = None;
        server.inbox.clear();
        server.disk.waiting.clear();
        (server.is_frozen, server.disk_is_hung, server.syncing) = (false, false, None);
        self.drop_clients(id);
        for other in self.ids() {
            self.break_link(id, other);
            self.break_link(other, id);
        }
    }

    /// A power cut that the disk's next `tasks` tasks survive, though the server never learns so.
    pub fn crash_after(&mut self, id: u64, tasks: usize) {
        self.perform(id, tasks);
        self.cut_power(id);
    }

    pub fn wipe(&mut self, id: u64) {
        self.crash(id);
        self.trace(format_args!("wipe {id}"));
        let empty = Disk::empty(&mut self.rng);
        let lost = std::mem::replace(&mut self.server(id).disk, empty);
        self.checker.lost_disks.push((id, lost));
    }

    pub fn site(&mut self, id: u64) -> &mut Site {
        &mut self.server(id).site
    }

    pub fn disk_mut(&mut self, id: u64) -> &mut Disk {
        &mut self.server(id).disk
    }

    pub fn set_frozen(&mut self, id: u64, is_frozen: bool) {
        self.trace(format_args!("frozen {id}: {is_frozen}"));
        let server = self.server(id);
        (server.is_frozen, server.is_busy) = (is_frozen, false);
    }

    /// A step that lasts until the server is thawed.
    pub fn set_busy(&mut self, id: u64) {
        self.set_frozen(id, true);
        self.server(id).is_busy = true;
    }

    pub fn set_disk_hung(&mut self, id: u64, is_hung: bool) {
        self.trace(format_args!("disk hung {id}: {is_hung}"));
        self.server(id).disk_is_hung = is_hung;
        self.schedule(Time::ZERO, Event::DiskDone(id));
    }

    /// Acts on a replica directly. The effects are returned, and not carried out.
    pub fn inject(&mut self, id: u64, act: impl FnOnce(&mut Replica)) -> Vec<Effect> {
        let replica = self.server(id).replica.as_mut().unwrap();
        act(replica);
        replica.flush()
    }

    pub fn transfer_leadership(&mut self, via: u64, successor: Option<u64>) {
        self.give(via, Input::TransferLeadership(successor));
    }
}

impl World {
    fn server(&mut self, id: u64) -> &mut Server {
        self.servers.get_mut(&id).unwrap()
    }

    /// Inputs wait a moment, so that they are sometimes taken singly and sometimes together.
    pub(super) fn give(&mut self, id: u64, input: Input) {
        let server = self.server(id);
        if server.replica.is_some() {
            server.inbox.push(input);
            if server.inbox.len() == 1 {
                let delay = self.up_to(self.network_delay / 4);
                self.schedule(delay, Event::Wake(id));
            }
        }
    }

    pub(super) fn drop_clients(&mut self, id: u64) {
        for (_, outputs) in self.connections.values_mut().filter(|(server, _)| *server == id) {
            outputs.push((self.now, Output::Closed(Error::Unavailable("the server is down".into()))));
        }
    }

    pub(super) fn tick(&mut self, id: u64) {
        if self.is_up(id) && self.server(id).is_frozen && self.server(id).is_busy {
            self.ids().into_iter().for_each(|peer| self.send(id, peer, Message::Busy));
        }
        self.wake(id);
    }

    pub(super) fn wake(&mut self, id: u64) {
        let server = self.servers.get_mut(&id).unwrap();
        let Some(replica) = server.replica.as_mut().filter(|_| !server.is_frozen) else { return };
        replica.advance(self.now, self.now.as_millis() as i64);
        for input in server.inbox.drain(..) {
            match input {
                Input::Message(from, message) => replica.receive(ServerId(from), message),
                Input::LinkReset(peer) => {
                    replica.link_reset(ServerId(peer), self.network.is_connected(id, peer))
                }
                Input::HandshakeFailed(peer) => replica.handshake_failed(ServerId(peer)),
                Input::Snapshot(from, stream, image) => {
                    replica.receive_snapshot(ServerId(from), stream, *image)
                }
                Input::SnapshotFailed(to, stream) => replica.snapshot_failed(ServerId(to), stream),
                Input::Stored(task_id) => replica.stored(task_id),
                Input::Open(connection, caller) => replica.open(connection, caller),
                Input::Requests(connection, requests) => replica.submit(connection, requests),
                Input::Close(connection) => replica.close(connection),
                Input::TransferLeadership(successor) => replica.transfer_leadership(successor.map(ServerId)),
            }
        }
        let mut effects = replica.dispatch();
        effects.extend(replica.flush());
        for effect in effects {
            self.carry_out(id, effect);
        }
        let disks = self.servers.iter().map(|(&id, server)| (id, &server.disk));
        self.checker.on_step(id, self.servers[&id].replica.as_ref().unwrap(), disks);
        if self.servers[&id].halt.is_some() {
            self.crash(id);
        }
        self.start_disk_work(id);
    }

    fn carry_out(&mut self, id: u64, effect: Effect) {
        match effect {
            Effect::Send { to, message } if self.servers.contains_key(&to.0) => self.send(id, to.0, message),
            Effect::SendSnapshot { to, stream, image } => self.start_transfer(id, to.0, stream, &image),
            Effect::Store(task_id, task) => {
                if let StorageTask::Log(DiskTask::Append(batch)) = &task {
                    self.checker.on_append(id, batch);
                    if batch.prev == Zxid::ZERO && self.role(id) == Some(Role::Leading) {
                        self.founders.push(id);
                    }
                }
                self.server(id).disk.waiting.push_back((task_id, task));
            }
            Effect::Output { to, outputs, .. } => {
                if let Some((_, waiting)) = self.connections.get_mut(&to) {
                    waiting.extend(outputs.into_iter().map(|output| (self.now, output)));
                }
            }
            Effect::RoleChanged(transition) => {
                self.trace(format_args!("server {id}: {transition:?}"));
                self.server(id).reasons.push(transition.reason);
            }
            Effect::Halt(halt) => {
                self.trace(format_args!("server {id} halts: {halt:?}"));
                self.server(id).halt = Some(halt);
            }
            Effect::Send { .. } | Effect::Roster(_) => {}
        }
    }

    fn start_disk_work(&mut self, id: u64) {
        let server = self.server(id);
        if server.syncing.is_none() && !server.disk.waiting.is_empty() {
            server.syncing = Some(server.disk.waiting.len());
            let delay = self.up_to(self.disk_delay);
            self.schedule(delay, Event::DiskDone(id));
        }
    }

    pub(super) fn finish_disk_work(&mut self, id: u64) {
        let server = self.server(id);
        if !server.disk_is_hung
            && let Some(tasks) = server.syncing.take()
        {
            if let Some(task_id) = self.perform(id, tasks) {
                self.give(id, Input::Stored(task_id));
            }
            self.start_disk_work(id);
        }
    }

    fn perform(&mut self, id: u64, tasks: usize) -> Option<TaskId> {
        let mut last_task_id = None;
        for _ in 0..tasks {
            let disk = &mut self.servers.get_mut(&id).unwrap().disk;
            if self.checker.is_on {
                let held = self.checker.last_committed_on(disk);
                last_task_id = disk.perform_next().or(last_task_id);
                assert!(
                    disk.holds(held),
                    "durability: server {id} removed the committed {held} from its disk"
                );
            } else {
                let at_risk = custody::at_risk(disk);
                last_task_id = disk.perform_next().or(last_task_id);
                let lost = custody::lost(at_risk, self.servers.values().map(|server| &server.disk));
                assert!(lost.is_empty(), "server {id} destroyed the last copy of {lost:?}");
            }
        }
        last_task_id
    }
}
