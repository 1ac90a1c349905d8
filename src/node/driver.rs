//! The task that owns the replica: inputs in, effects out.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use tokio::{
    sync::{mpsc, watch},
    task::yield_now,
    time::{MissedTickBehavior, interval},
};

use super::{
    Election, Error, Handle, Inspection,
    clients::Clients,
    connection::Delivery,
    disk::{Disk, Report, Work},
    handle::Input,
    recovery::Life,
};
use crate::{
    config::Config,
    model::{Role, Status},
    peer::{self, Network, Source},
    replica::{Effect, Halt, Replica},
    zab::Transition,
};

/// Bounds the work between two flushes, and so how long a heartbeat can wait.
const INPUTS_AT_ONCE: usize = 256;
const TICKS_IN_A_HEARTBEAT: u32 = 4;
const ELECTIONS_KEPT: usize = 64;
/// Servers that are started together pass through several reasons to wait, which are not worth logging.
const REASON_DELAY: Duration = Duration::from_millis(500);

/// What outlasts one life of the replica.
pub(super) struct Surroundings {
    pub config: Arc<Config>,
    pub node: Handle,
    pub queue: mpsc::UnboundedReceiver<Input>,
    pub network: Network,
    pub status: watch::Sender<Status>,
    pub elections: watch::Sender<VecDeque<Election>>,
}

pub(super) struct Driver<'a> {
    around: &'a mut Surroundings,
    replica: Replica,
    disk: Disk,
    born: Instant,
    clients: Clients,
    status_due: Instant,
    /// When to log the reason for not being ready, if it has not changed by then.
    reason_due: Option<Instant>,
    /// Once asked to stop: when to stop waiting for a handover and for requests in flight.
    stop_by: Option<Instant>,
    #[cfg(debug_assertions)]
    trap: crate::crash::Trap,
}

enum End {
    Stopped,
    DiskFailed,
    Halted(Halt),
}

impl<'a> Driver<'a> {
    pub fn new(Life { replica, directory, born }: Life, around: &'a mut Surroundings) -> Driver<'a> {
        Driver {
            disk: Disk::start(directory, around.node.clone()),
            around,
            replica,
            born,
            clients: Clients::default(),
            status_due: Instant::now(),
            reason_due: Some(Instant::now() + REASON_DELAY),
            stop_by: None,
            #[cfg(debug_assertions)]
            trap: crate::crash::Trap::from_environment(),
        }
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let pulse = self.around.network.pulse().map_err(Error::Network)?;
        let mut ticks = interval(self.around.config.heartbeat / TICKS_IN_A_HEARTBEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut inputs = Vec::with_capacity(INPUTS_AT_ONCE);
        let end = loop {
            tokio::select! {
                biased;
                _ = self.around.queue.recv_many(&mut inputs, INPUTS_AT_ONCE) => {}
                _ = ticks.tick() => {}
            }
            if let Err(end) = self.step(&mut inputs) {
                break end;
            }
            pulse.step();
            // What this step produced should be on the wire before the next begins.
            yield_now().await;
        };
        drop(pulse);
        self.around.status.send_modify(|status| status.ready = false);
        drop(self.clients);
        let closed = self.disk.close().await;
        // A next life numbers its task ids afresh, so no report may be left for it to find.
        while self.around.queue.try_recv().map(|input| inputs.push(input)).is_ok() {}
        let others = inputs.into_iter().filter(|input| !matches!(input, Input::Disk(_)));
        others.for_each(|input| self.around.node.send(input));
        match end {
            End::Stopped | End::DiskFailed => closed,
            End::Halted(halt) => closed.and(Err(halt.into())),
        }
    }

    fn step(&mut self, inputs: &mut Vec<Input>) -> Result<(), End> {
        self.tell_the_time();
        inputs.drain(..).try_for_each(|input| self.take(input))?;
        let urgent = self.replica.dispatch();
        self.carry_out(urgent)?;
        self.replica.absorb();
        // A session's lease is judged by this reading, so it must not be an old one.
        let now = self.tell_the_time();
        let is_done = self.stop_by.is_some_and(|deadline| now >= deadline || self.replica.may_stop());
        if is_done {
            self.replica.mark_committed();
        }
        let effects = self.replica.flush();
        self.carry_out(effects)?;
        self.publish_status(now);
        if is_done { Err(End::Stopped) } else { Ok(()) }
    }

    fn tell_the_time(&mut self) -> Instant {
        let now = Instant::now();
        let wall_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
        self.replica.advance(now - self.born, wall_ms);
        now
    }

    fn take(&mut self, input: Input) -> Result<(), End> {
        match input {
            Input::Open { id, caller, client } => {
                self.clients.insert(id, client);
                self.replica.open(id, caller);
            }
            Input::Requests { id, requests } if self.stop_by.is_none() => self.replica.submit(id, requests),
            // They are never looked at, and their connection closes when the server stops.
            Input::Requests { .. } => {}
            Input::Close(id) => {
                self.clients.remove(id);
                self.replica.close(id);
            }
            Input::Inspect(reply) => {
                let (image, connections) = (self.replica.image(), self.replica.connection_reports());
                let _ = reply.send(Inspection { image, connections });
            }
            Input::TransferLeadership(successor) => self.replica.transfer_leadership(successor),
            Input::Peer(event) => self.take_from_peer(event),
            Input::Disk(Report::Stored(task_id)) => {
                #[cfg(debug_assertions)]
                self.trap.on_stored(task_id);
                self.replica.stored(task_id);
            }
            Input::Disk(Report::Usage(usage)) => {
                // Only a snapshot frees room, so the room for one is not there to be spent.
                let after_snapshot = usage.snapshot_room_bytes.saturating_sub(self.replica.snapshot_bytes());
                self.replica
                    .set_disk_low(usage.free_bytes.min(after_snapshot) < self.around.config.min_free_bytes)
            }
            Input::Disk(Report::Failed) => return Err(End::DiskFailed),
            Input::Stop => {
                self.stop_by = Some(Instant::now() + 2 * self.around.config.leader_timeout);
                self.replica.retire();
            }
        }
        Ok(())
    }

    fn take_from_peer(&mut self, event: peer::Event) {
        match event {
            peer::Event::Message(from, message) => {
                #[cfg(debug_assertions)]
                self.trap.on_message(from, &message);
                self.replica.receive(from, message);
            }
            peer::Event::Snapshot(from, stream, image) => self.replica.receive_snapshot(from, stream, *image),
            peer::Event::SnapshotFailed(to, stream) => self.replica.snapshot_failed(to, stream),
            peer::Event::HandshakeFailed(peer) => self.replica.handshake_failed(peer),
            peer::Event::Link(peer, change) => {
                if self.around.network.update(peer, change) {
                    self.replica.link_reset(peer, self.around.network.is_linked(peer));
                }
            }
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>) -> Result<(), End> {
        #[cfg(debug_assertions)]
        let effects = self.trap.filter(effects);
        let mut work = Work::default();
        for effect in effects {
            match effect {
                Effect::Send { to, message } => self.around.network.send(to, message),
                Effect::SendSnapshot { to, stream, image } => {
                    self.around.network.send_snapshot(to, stream, image)
                }
                Effect::Store(task_id, task) => {
                    work.tasks.push(task);
                    work.task_id = task_id.or(work.task_id);
                }
                Effect::Output { to, outputs, event_bytes } => {
                    if !self.clients.deliver(to, Delivery { outputs, event_bytes }) {
                        self.replica.close(to);
                    }
                }
                Effect::Roster(roster) => {
                    if !roster.keys().eq(self.around.config.roster.keys()) {
                        let members: Vec<_> = roster.keys().map(|id| id.0).collect();
                        tracing::warn!(
                            "the members are {members:?}; the server.N lines differ, and give no votes"
                        );
                    }
                    self.around.network.addresses().set_all(Source::Log, &roster);
                    self.around.network.dial_newcomers();
                }
                Effect::RoleChanged(transition) => self.record(transition),
                Effect::Halt(halt) => return Err(End::Halted(halt)),
            }
        }
        self.disk.submit(work);
        Ok(())
    }

    fn record(&mut self, Transition { role, round, candidate, reason }: Transition) {
        tracing::info!(round, candidate = %candidate.id, zxid = %candidate.zxid, "{role}: {reason}");
        let is_looking = role == Role::Looking;
        self.around.node.metrics().elections.fetch_add(is_looking.into(), Relaxed);
        let leader = (!is_looking).then_some(candidate.id);
        self.around.elections.send_modify(|elections| {
            if elections.len() == ELECTIONS_KEPT {
                elections.pop_front();
            }
            elections.push_back(Election {
                at: SystemTime::now(),
                role,
                round,
                leader,
                reason: reason.to_string(),
            });
        });
        self.status_due = self.born;
    }

    fn publish_status(&mut self, now: Instant) {
        let (was_ready, is_ready) = (self.around.status.borrow().ready, self.replica.is_ready());
        if now < self.status_due && was_ready == is_ready {
            return;
        }
        self.status_due = now + self.around.config.heartbeat;
        self.clients.review();
        let status = self.replica.status();
        if let (false, true, Some(leader)) = (was_ready, is_ready, status.leader) {
            tracing::info!(epoch = status.epoch.0, %leader, zxid = %status.applied_zxid, "serving as {}", status.role);
        }
        if status.reason != self.around.status.borrow().reason {
            self.reason_due = Some(now + REASON_DELAY);
        }
        if let (Some(_), Some(reason)) = (self.reason_due.take_if(|due| *due <= now), &status.reason) {
            tracing::warn!("{reason}");
        }
        self.around.status.send_replace(status);
    }
}
