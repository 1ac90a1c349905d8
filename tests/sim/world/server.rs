//! One server: the real consensus and the real replica, each stepped in its own time, as `node` does.

use zabra::{
    internal::{
        consensus::{Consensus, Effect, Halt, Input, Pressure},
        replica::{self, ConnectionId, Output, Replica, Request},
        snapshot::{Image, StorageTask},
        zab::{DiskTask, Reason, TaskId, Time},
    },
    model::{Error, Role, Roster, ServerId, Zxid},
};

use super::{Disk, Event, World, custody, ms};

pub struct Server {
    /// `None` while it is down.
    pub process: Option<Process>,
    pub disk: Disk,
    pub reasons: Vec<Reason>,
    pub halt: Option<Halt>,
    pub site: Site,
    is_frozen: bool,
    /// Its replica is in the middle of a long step.
    is_busy: bool,
    disk_is_hung: bool,
    /// How many tasks the sync in progress covers.
    syncing: Option<usize>,
    /// How long each sync takes, if its disk is slow.
    sync_time: Option<Time>,
    marked_at: Time,
}

pub struct Process {
    pub consensus: Consensus,
    pub replica: Replica,
    consensus_inputs: Vec<Input>,
    replica_inputs: Vec<replica::Input>,
}

/// What a server is started with that may differ from the others.
#[derive(Clone)]
pub struct Site {
    pub lines: Roster,
    pub secret: u8,
    pub bootstrap: bool,
    /// Unless it has the same as the others.
    pub max_state_bytes: Option<u64>,
}

impl Server {
    pub fn new(lines: Roster, disk: Disk) -> Server {
        Server {
            process: None,
            disk,
            reasons: Vec::new(),
            halt: None,
            site: Site { lines, secret: 0, bootstrap: false, max_state_bytes: None },
            is_frozen: false,
            is_busy: false,
            disk_is_hung: false,
            syncing: None,
            sync_time: None,
            marked_at: Time::ZERO,
        }
    }

    /// As a connection's task does, if it has no request on its way to the replica.
    pub fn read_at_once(&self, id: ConnectionId, requests: &[Request], now: Time) -> Option<Vec<Output>> {
        let process = self.process.as_ref().filter(|_| !self.is_frozen && !self.is_busy)?;
        let is_earlier = |input: &_| matches!(input, replica::Input::Requests(from, _) if *from == id);
        if process.replica_inputs.iter().any(is_earlier) {
            return None;
        }
        Some(process.replica.read_at_once(id, requests, now)?.0)
    }

    /// Whether it would dial `peer` before being dialled by it.
    pub fn lists(&self, peer: u64) -> bool {
        let logged = self.process.iter().map(|it| &it.consensus.zab().membership().roster);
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
        let (mut settings, mut replica_settings) = (self.settings.clone(), self.replica_settings.clone());
        let (seed, now) = (self.rng.u64(..), self.now);
        let server = self.server(id);
        (settings.zab.id, settings.zab.seed_roster) = (ServerId(id), server.site.lines.clone());
        (replica_settings.id, replica_settings.lines) = (ServerId(id), server.site.lines.clone());
        settings.zab.bootstrap = server.site.bootstrap;
        settings.max_state_bytes = server.site.max_state_bytes.unwrap_or(settings.max_state_bytes);
        let (recovered, state) = server.disk.recover();
        let replica =
            Replica::new(replica_settings, Image { base: recovered.base.clone(), state }, seed, now);
        let (consensus, committed) = Consensus::new(settings, recovered, seed, now);
        let replica_inputs = committed.into_iter().map(replica::Input::Consensus).collect();
        server.process = Some(Process { consensus, replica, consensus_inputs: Vec::new(), replica_inputs });
        server.halt = None;
        for other in self.ids().into_iter().filter(|&other| other != id) {
            self.dial(id, other);
            self.dial(other, id);
        }
        self.tick(id);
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
        server.process = None;
        server.disk.waiting.clear();
        (server.is_frozen, server.is_busy, server.disk_is_hung, server.syncing) = (false, false, false, None);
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

    /// A step of its replica that lasts until the server is thawed.
    pub fn set_busy(&mut self, id: u64) {
        self.trace(format_args!("busy {id}"));
        self.server(id).is_busy = true;
    }

    pub fn set_disk_hung(&mut self, id: u64, is_hung: bool) {
        self.trace(format_args!("disk hung {id}: {is_hung}"));
        self.server(id).disk_is_hung = is_hung;
        self.schedule(Time::ZERO, Event::DiskDone(id));
    }

    pub fn set_sync_time(&mut self, id: u64, time: Option<Time>) {
        self.trace(format_args!("sync time {id}: {time:?}"));
        self.server(id).sync_time = time;
    }

    /// Steps its consensus directly. The effects are returned, and not carried out.
    pub fn inject(&mut self, id: u64, input: Input) -> Vec<Effect> {
        let now = self.now;
        self.server(id).process.as_mut().unwrap().consensus.step(now, 0, [input])
    }

    pub fn set_disk_low(&mut self, id: u64, is_low: bool) {
        self.set_disk_room(id, if is_low { 0 } else { u64::MAX });
    }

    pub fn set_disk_room(&mut self, id: u64, free_bytes: u64) {
        self.trace(format_args!("disk room {id}: {free_bytes}"));
        self.give(id, Input::DiskRoom { free_bytes, snapshot_room_bytes: free_bytes });
    }

    pub fn set_pressure(&mut self, id: u64, pressure: Pressure) {
        self.give(id, Input::Memory(pressure));
    }

    pub fn transfer_leadership(&mut self, via: u64, successor: Option<u64>) {
        self.give(via, Input::TransferLeadership(successor.map(ServerId)));
    }
}

impl World {
    fn server(&mut self, id: u64) -> &mut Server {
        self.servers.get_mut(&id).unwrap()
    }

    /// Inputs wait a moment, so that they are sometimes taken singly and sometimes together.
    pub(super) fn give(&mut self, id: u64, input: Input) {
        let Some(Process { consensus_inputs, .. }) = &mut self.server(id).process else { return };
        consensus_inputs.push(input);
        if consensus_inputs.len() == 1 {
            let delay = self.up_to(self.network_delay / 4);
            self.schedule(delay, Event::StepConsensus(id));
        }
    }

    pub(super) fn give_replica(&mut self, id: u64, input: replica::Input) {
        let Some(Process { replica_inputs, .. }) = &mut self.server(id).process else { return };
        replica_inputs.push(input);
        if replica_inputs.len() == 1 {
            let delay = self.up_to(self.network_delay / 4);
            self.schedule(delay, Event::StepReplica(id));
        }
    }

    pub(super) fn reset_link(&mut self, at: u64, peer: u64) {
        self.give(at, Input::LinkReset { peer: ServerId(peer), is_linked: self.is_connected(at, peer) });
    }

    pub(super) fn drop_clients(&mut self, id: u64) {
        for (_, outputs) in self.connections.values_mut().filter(|(server, _)| *server == id) {
            outputs.push((self.now, Output::Closed(Error::Unavailable("the server is down".into()))));
        }
    }

    /// As storage does in the background.
    pub(super) fn mark_commit_point(&mut self, id: u64) {
        let (now, server) = (self.now, self.server(id));
        if server.process.is_some() && !server.disk_is_hung && now >= server.marked_at + ms(1000) {
            (server.disk.committed, server.marked_at) = (server.disk.committed.max(server.disk.noted), now);
        }
    }

    pub(super) fn tick(&mut self, id: u64) {
        self.step_replica(id);
        self.step_consensus(id);
    }

    pub(super) fn step_replica(&mut self, id: u64) {
        let (server, now) = (self.servers.get_mut(&id).unwrap(), self.now);
        let Some(process) = server.process.as_mut().filter(|_| !server.is_frozen && !server.is_busy) else {
            return;
        };
        let effects = process.replica.step(|| now, now.as_millis() as i64, process.replica_inputs.drain(..));
        self.checker.on_apply(id, process.replica.image());
        for effect in effects {
            match effect {
                replica::Effect::Output(to, outputs, _) => {
                    if let Some((_, waiting)) = self.connections.get_mut(&to) {
                        waiting.extend(outputs.into_iter().map(|output| (now, output)));
                    }
                }
                replica::Effect::Free(_) => {}
                replica::Effect::Consensus(input) => self.give(id, input),
                replica::Effect::News(_) => {}
            }
        }
    }

    pub(super) fn step_consensus(&mut self, id: u64) {
        let (server, now) = (self.servers.get_mut(&id).unwrap(), self.now);
        let Some(process) = server.process.as_mut().filter(|_| !server.is_frozen) else { return };
        for effect in process.consensus.step(now, now.as_millis() as i64, process.consensus_inputs.drain(..))
        {
            self.carry_out(id, effect);
        }
        let disks = self.servers.iter().map(|(&id, server)| (id, &server.disk));
        self.checker.on_step(id, self.servers[&id].process.as_ref().unwrap().consensus.zab(), disks);
        match self.servers[&id].halt {
            Some(Halt::StateDiscarded) => {
                self.perform(id, self.servers[&id].disk.waiting.len());
                self.crash(id);
                self.start(id);
            }
            Some(_) => self.crash(id),
            None => {}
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
            Effect::Replica(message) => self.give_replica(id, replica::Input::Consensus(message)),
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
            // Only the tasks that are waited for take a sync.
            let needs_sync = server.disk.waiting.iter().any(|(task_id, _)| task_id.is_some());
            let delay =
                server.sync_time.filter(|_| needs_sync).unwrap_or_else(|| self.up_to(self.disk_delay));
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
