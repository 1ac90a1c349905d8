//! The task that owns consensus: it takes input from the peers, the disk and the replica, steps, and
//! carries out the effects.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::{mpsc, oneshot, watch};

use super::{
    burst::Burst,
    clock::{Clock, wall_ms},
    disk::Disk,
    handle::Handle,
    outages::Outages,
    queues::{ConsensusInput, ReplicaInput},
};
use crate::{
    config::Config,
    consensus::{Consensus, Effect, FromReplica, Halt, Input, ToReplica},
    logging,
    model::{MemberStatus, Role, Roster, Status},
    peer::{self, Network, Source},
    replica,
    zab::Transition,
};

/// Bounds the work of one step, and so how long a heartbeat can wait.
const INPUTS_AT_ONCE: usize = 256;
/// Servers that are started together pass through several reasons to wait, which are not worth logging.
const REASON_DELAY: Duration = Duration::from_millis(500);

/// It lasts as long as the process, even if the server has to start again from its disk.
pub(super) struct ConsensusTask {
    pub config: Arc<Config>,
    pub node: Handle,
    pub queue: mpsc::UnboundedReceiver<ConsensusInput>,
    pub network: Network,
    pub status: watch::Sender<Status>,
    pub outages: watch::Sender<Outages>,
    /// When to log the reason for not being ready, if it has not changed by then.
    pub reason_due: Option<Instant>,
    pub is_stopping: bool,
    /// Keeps the snapshot that is arriving from being abandoned.
    pub transfer: Option<oneshot::Sender<()>>,
    #[cfg(feature = "testing")]
    pub trap: crate::crash::Trap,
}

impl ConsensusTask {
    /// Runs until consensus halts, or with `None` until the disk fails.
    pub async fn run(
        &mut self,
        mut consensus: Consensus,
        mut inputs: Vec<Input>,
        disk: &mut Disk,
        clock: Clock,
    ) -> Option<Halt> {
        let (mut waiting, mut ticks, mut burst) = (Vec::new(), clock.ticks(), Burst::new());
        self.reason_due = Some(Instant::now() + REASON_DELAY);
        inputs.extend(self.is_stopping.then_some(Input::Stop));
        loop {
            if !disk.can_wait() {
                disk.submit();
            }
            burst.poll_until(|| !self.queue.is_empty()).await;
            if self.queue.is_empty() {
                disk.submit();
            }
            tokio::select! {
                biased;
                _ = self.queue.recv_many(&mut waiting, INPUTS_AT_ONCE) => {}
                _ = ticks.tick() => {}
            }
            let has_disk_failed = waiting.iter().any(|input| matches!(input, ConsensusInput::DiskFailed));
            inputs.extend(waiting.drain(..).filter_map(|input| self.take(input, &consensus)));
            if has_disk_failed {
                return None;
            }
            #[cfg(feature = "testing")]
            inputs.iter().for_each(|input| self.trap.on_input(input));
            // The status is renewed only while the replica reports, so a stuck one fails the liveness probe.
            let mut is_news =
                inputs.iter().any(|input| matches!(input, Input::Replica(_, FromReplica::Report(_))));
            let effects = consensus.step(clock.now(), wall_ms(), inputs.drain(..));
            is_news |= effects.iter().any(|effect| matches!(effect, Effect::RoleChanged(_)));
            if let Some(halt) = self.carry_out(effects, disk, &mut burst) {
                return Some(halt);
            }
            if is_news {
                self.publish(consensus.status());
            }
        }
    }

    /// Drops what the disk and the replica of a run that has ended left in the queue.
    pub fn forget_run(&mut self) {
        self.transfer = None;
        let waiting: Vec<_> = std::iter::from_fn(|| self.queue.try_recv().ok()).collect();
        let lasting = waiting
            .into_iter()
            .filter(|it| !matches!(it, ConsensusInput::Peer(peer::Event::Snapshot(..))))
            .filter(|it| matches!(it, ConsensusInput::Peer(_) | ConsensusInput::Step(Input::Stop)));
        lasting.for_each(|input| self.node.0.queues.to_consensus(input));
    }

    fn take(&mut self, input: ConsensusInput, consensus: &Consensus) -> Option<Input> {
        self.is_stopping |= matches!(input, ConsensusInput::Step(Input::Stop));
        match input {
            ConsensusInput::Step(input) => Some(input),
            ConsensusInput::Peer(event) => self.take_from_peer(event, consensus),
            ConsensusInput::DiskFailed => None,
        }
    }

    fn take_from_peer(&mut self, event: peer::Event, consensus: &Consensus) -> Option<Input> {
        match event {
            peer::Event::Message(from, message) => Some(Input::Message(from, message)),
            peer::Event::SnapshotComing(from, stream, wanted) => {
                consensus.awaits_snapshot(from, stream).then(|| {
                    self.transfer = Some(wanted);
                    Input::SnapshotComing(from, stream)
                })
            }
            peer::Event::Snapshot(from, stream, image) => Some(Input::Snapshot(from, stream, image)),
            peer::Event::SnapshotFailed(to, stream) => Some(Input::SnapshotFailed(to, stream)),
            peer::Event::HandshakeFailed(peer) => Some(Input::HandshakeFailed(peer)),
            peer::Event::Link(peer, change) => {
                let is_reset = self.network.update(peer, change);
                is_reset.then(|| Input::LinkReset { peer, is_linked: self.network.is_linked(peer) })
            }
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>, disk: &mut Disk, burst: &mut Burst) -> Option<Halt> {
        #[cfg(feature = "testing")]
        let effects = self.trap.filter(effects);
        let mut halt = None;
        for effect in effects {
            match effect {
                Effect::Send { to, message } => self.network.send(to, message),
                Effect::SendSnapshot { to, stream, image } => self.network.send_snapshot(to, stream, *image),
                Effect::Store(task_id, task) => disk.add(task_id, task),
                Effect::Replica(message) => {
                    if let ToReplica::Committed(batch) = &message {
                        burst.note_commit(batch, Instant::now());
                    }
                    self.node.0.queues.to_replica(ReplicaInput::Step(replica::Input::Consensus(message)));
                }
                Effect::Roster(roster) => {
                    log_differences(&roster, &self.config.roster);
                    self.network.addresses().set_all(Source::Log, &roster);
                    self.network.dial_newcomers();
                }
                Effect::RoleChanged(transition) => self.record(transition),
                Effect::Halt(cause) => halt = Some(cause),
            }
        }
        halt
    }

    fn record(&mut self, transition: Transition) {
        let Transition { role, round, candidate, reason } = &transition;
        self.transfer = None;
        tracing::info!(round, candidate = %candidate.id, zxid = %candidate.zxid, "{role}: {reason}");
        self.node.metrics().elections.fetch_add((*role == Role::Looking).into(), Relaxed);
        self.outages.send_modify(|outages| outages.on_transition(&transition, SystemTime::now()));
    }

    fn publish(&mut self, status: Status) {
        self.outages.send_modify(|outages| outages.on_status(&status, SystemTime::now()));
        let (before, now) = (self.status.send_replace(status.clone()), Instant::now());
        if let (false, true, Some(leader)) = (before.ready, status.ready, status.leader) {
            tracing::info!(epoch = status.epoch.0, %leader, zxid = %status.applied_zxid, "serving as {}", status.role);
        }
        log_shortages(&before, &status, "disk", "minFreeDiskBytes", |it| it.disk_is_low);
        log_shortages(&before, &status, "memory", "maxMemoryBytes", |it| it.memory_is_low);
        // Without a quorum, room is not judged.
        if status.refusal != before.refusal && (status.refusal.is_some() || status.ready) {
            let news =
                status.refusal.as_deref().unwrap_or("this server no longer refuses growth for lack of room");
            logging::warn_limited("refusal", format_args!("{news}"));
        }
        if status.reason != before.reason {
            self.reason_due = Some(now + REASON_DELAY);
        }
        if let (Some(_), Some(reason)) = (self.reason_due.take_if(|due| *due <= now), &status.reason) {
            tracing::warn!("{reason}");
        }
    }
}

fn log_shortages(
    before: &Status,
    now: &Status,
    resource: &'static str,
    setting: &str,
    is_low: fn(&MemberStatus) -> bool,
) {
    let was_low = |id| before.members.iter().any(|it| it.id == id && is_low(it));
    for member in now.members.iter().filter(|it| it.role.is_some() && is_low(it) != was_low(it.id)) {
        let state = match is_low(member) {
            true => format!("is low ({setting}); make room there, or delete nodes"),
            false => "has room again".into(),
        };
        logging::warn_limited(resource, format_args!("the {resource} of server {} {state}", member.id));
    }
}

fn log_differences(members: &Roster, lines: &Roster) {
    for id in members.keys().filter(|id| !lines.contains_key(id)) {
        tracing::warn!("server {id} is a member, and has no server.{id} line here; add one if it is to stay");
    }
    for id in lines.keys().filter(|id| !members.contains_key(id)) {
        tracing::warn!(
            "server {id} is not a member, and its server.{id} line gives it no vote; use `zabra member add`, or remove the line"
        );
    }
}
