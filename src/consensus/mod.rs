//! A server's part in its ensemble: [`zab`](crate::zab), and all that is said to peers and disks.
//!
//! It never touches the state, which the [replica](crate::replica) owns. So every step is short, and
//! heartbeats, acks and commits go on while the replica applies a long write. The server and the
//! simulator both drive it through [`Consensus::step`].

mod audit;
mod gossip;
mod interface;
mod room;
mod status;

use std::{collections::BTreeMap, time::Duration};

pub use gossip::Resource;
pub use interface::*;
pub use room::Pressure;

use self::{audit::Audit, gossip::Gossip, room::Room};
use crate::{
    limits::UNAPPLIED_BYTES,
    model::{Role, Roster, ServerId, Status},
    snapshot::{Image, StorageTask},
    zab::{self, Batch, Body, Membership, Pace, Recovered, StreamId, Time, Zab},
};

/// A replica that has not reported for this long is taken to be stuck, and the server steps aside.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);

/// The most disk space that installing a snapshot is taken to need, besides the snapshot.
const INSTALL_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub zab: zab::Settings,
    /// How long requests wait for a quorum before they fail.
    pub quorum_patience: Duration,
    /// The least log between two snapshots. A large state waits for about its own size in log.
    pub snapshot_log_bytes: u64,
    /// How often the state is offered to the disk thread, to check it and the files.
    pub scrub_interval: Duration,
    pub min_free_bytes: u64,
    pub max_state_bytes: u64,
    /// A larger state is freed before the leader's snapshot is read, so that there are never two.
    pub discard_bytes: u64,
}

pub struct Consensus {
    settings: Settings,
    zab: Zab,
    audit: Audit,
    room: Room,
    /// When an established leader was last in sight.
    leader_seen_at: Time,
    /// The latest change of quorum, and when it came.
    quorum: (Generation, Quorum),
    quorum_since: Time,
    /// An image from an earlier generation is of a state that a snapshot has since replaced.
    /// It is [`Generation::NEVER`] while the replica has discarded its state.
    installed_in: Generation,
    /// The replica's latest report, the generation that it was made in, and when it came.
    report: (Generation, Report),
    reported_at: Time,
    /// That report was overdue, so the replica may be applying more slowly than the ensemble commits.
    was_report_late: bool,
    /// The size of all the batches that were delivered, and of the log since the last snapshot.
    delivered_bytes: u64,
    unsaved_bytes: u64,
    /// How much later than the least this server takes its snapshots, so that all do not at once.
    snapshot_delay_percent: u64,
    next_chores_at: Time,
    next_scrub_at: Time,
    stop_by: Option<Time>,
    /// These two are as they were last announced.
    roster: Roster,
    conditions: Conditions,
    effects: Vec<Effect>,
}

impl Consensus {
    /// Also gives what is known to be committed, which the replica must apply before it serves anyone.
    /// `seed` must differ from run to run.
    pub fn new(
        settings: Settings,
        recovered: Recovered,
        seed: u64,
        now: Time,
    ) -> (Consensus, Vec<ToReplica>) {
        let membership = recovered.base.membership.clone();
        let mut consensus = Consensus {
            zab: Zab::new(settings.zab.clone(), recovered, seed, now),
            audit: Audit::default(),
            room: Room::new(settings.max_state_bytes),
            leader_seen_at: now,
            quorum: (Generation::default(), Quorum::Electing),
            quorum_since: now,
            report: Default::default(),
            reported_at: now,
            was_report_late: false,
            installed_in: Generation::default(),
            delivered_bytes: 0,
            unsaved_bytes: 0,
            snapshot_delay_percent: seed % 33,
            next_chores_at: now,
            next_scrub_at: now + settings.scrub_interval,
            stop_by: None,
            roster: Roster::new(),
            conditions: Conditions::default(),
            effects: Vec::new(),
            settings,
        };
        consensus.check_rules(membership.as_ref());
        consensus.take_effects();
        let mut committed = Vec::new();
        for effect in consensus.effects_until_halt() {
            match effect {
                Effect::Replica(message) => committed.push(message),
                other => consensus.effects.push(other),
            }
        }
        (consensus, committed)
    }

    /// Acts on all the input that is waiting. Call it several times in a heartbeat even if there is
    /// none, and never again after an [`Effect::Halt`]. New batches are stamped with `wall_ms`.
    pub fn step(&mut self, now: Time, wall_ms: i64, inputs: impl IntoIterator<Item = Input>) -> Vec<Effect> {
        self.zab.advance(now, wall_ms);
        inputs.into_iter().for_each(|input| self.take(input));
        self.take_effects();
        if self.zab.listening_time() >= self.next_chores_at {
            self.do_chores();
        }
        self.zab.flush(self.pace());
        self.take_effects();
        self.effects_until_halt()
    }

    /// Counts the log that was applied before [`Consensus::new`] towards the next snapshot.
    pub fn count_unsaved(&mut self, bytes: u64) {
        self.unsaved_bytes += bytes;
    }

    pub fn awaits_snapshot(&self, from: ServerId, stream: StreamId) -> bool {
        self.zab.awaits_snapshot(from, stream)
    }

    #[cfg(feature = "testing")]
    pub fn zab(&self) -> &Zab {
        &self.zab
    }

    pub fn status(&self) -> Status {
        let reason = self.audit.doubt().or_else(|| self.room.reason());
        let limit = self.conditions.max_state_bytes.unwrap_or(self.settings.max_state_bytes);
        status::of(&self.zab, &self.report.1, self.gossip(), reason, limit)
    }

    fn gossip(&self) -> Gossip {
        Gossip {
            version: env!("CARGO_PKG_VERSION").into(),
            ready: self.zab.is_serving() && self.report.0 == self.quorum.0 && self.audit.doubt().is_none(),
            abstains: self.zab.abstains(),
            progress: gossip::Progress::of(&self.zab),
            audit: self.audit.claim(),
            room: self.room.claim(),
        }
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Message(from, message) => {
                // A vote may change what the replica is to be told.
                if matches!(message, zab::Message::Vote(_)) {
                    self.next_chores_at = Time::ZERO;
                }
                self.zab.receive(from, message);
            }
            Input::LinkReset { peer, is_linked } => self.zab.link_reset(peer, is_linked),
            Input::HandshakeFailed(peer) => self.zab.handshake_failed(peer),
            Input::SnapshotComing(from, stream) => {
                self.take_effects();
                let bytes =
                    Gossip::of(&self.zab, from).and_then(|it| it.room.tree.get(&Resource::Disk).copied());
                if self.wants_snapshot(from, stream, bytes.unwrap_or(0))
                    && self.report.1.memory_bytes > self.settings.discard_bytes
                {
                    self.installed_in = Generation::NEVER;
                    self.effects.push(Effect::Store(None, StorageTask::AbandonSnapshot));
                    self.tell(ToReplica::Discard);
                }
            }
            Input::Snapshot(from, stream, image) => {
                self.take_effects();
                if self.wants_snapshot(from, stream, image.state.snapshot_bytes())
                    && let Some(task_id) = self.zab.accept_snapshot(from, stream, image.base.clone())
                {
                    self.effects.push(Effect::Store(Some(task_id), StorageTask::Install(image.clone())));
                    self.install(image);
                }
            }
            Input::SnapshotFailed(to, stream) => self.zab.snapshot_failed(to, stream),
            Input::Stored(task_id) => self.zab.stored(task_id),
            Input::DiskRoom { free_bytes, snapshot_room_bytes } => {
                self.measure_disk(free_bytes, snapshot_room_bytes)
            }
            Input::Memory(pressure) => self.room.set_pressure(pressure, self.report.1.memory_bytes),
            Input::TransferLeadership(successor) => self.zab.transfer_leadership(successor),
            Input::Stop => {
                self.stop_by = Some(self.zab.listening_time() + 2 * self.settings.zab.leader_timeout);
                self.zab.retire();
                self.tell(ToReplica::Stop);
            }
            Input::Replica(generation, message) => self.take_from_replica(generation, message),
        }
    }

    fn wants_snapshot(&mut self, from: ServerId, stream: StreamId, bytes: u64) -> bool {
        self.next_chores_at = Time::ZERO;
        self.awaits_snapshot(from, stream) && !self.room.declines(from, bytes, self.zab.listening_time())
    }

    fn measure_disk(&mut self, free_bytes: u64, snapshot_room_bytes: u64) {
        // Only a snapshot frees room, so the room for one is not there to be spent.
        let capacity =
            |reserve| if free_bytes < reserve { 0 } else { snapshot_room_bytes.saturating_sub(reserve) };
        let reserve = self.settings.min_free_bytes;
        // An install starts a segment too, and a tree's size is an estimate.
        let margin = (reserve / 16).min(INSTALL_BYTES + snapshot_room_bytes / 16);
        self.room.set_disk(capacity(reserve), snapshot_room_bytes.saturating_sub(margin));
        // A little early, so that a server does not step aside for room that it can free by itself.
        if self.room.needed(Resource::Disk) >= capacity(reserve.saturating_add(reserve / 4)) {
            self.store_image(StorageTask::Compact);
        }
        self.next_chores_at = Time::ZERO;
    }

    fn take_from_replica(&mut self, generation: Generation, message: FromReplica) {
        let is_current = generation == self.quorum.0;
        match message {
            FromReplica::Report(report) => {
                if is_current {
                    self.audit.record(&report);
                    self.zab.reconcile(&report.roster);
                }
                let now = self.zab.listening_time();
                self.was_report_late = now > self.reported_at + 2 * self.settings.zab.heartbeat;
                (self.report, self.reported_at) = ((generation, *report), now);
                self.snapshot_if_due();
            }
            // The follower waits for it as long as its stream lasts, and drops it after that.
            FromReplica::Image(Purpose::Send(to, stream), image) => {
                self.effects.push(Effect::SendSnapshot { to, stream, image });
            }
            FromReplica::Image(Purpose::Store(task), image) if generation >= self.installed_in => {
                self.effects.push(Effect::Store(None, task(image)))
            }
            FromReplica::Image(..) => {}
            _ if !is_current => {}
            FromReplica::Propose(payloads) => self.zab.propose(payloads),
            FromReplica::Confirm { id, note } => self.zab.confirm(id, note),
            FromReplica::Noted { question, is_expiring } => self.zab.noted(question, is_expiring),
        }
    }

    /// Carries out the protocol's effects, or passes them on.
    fn take_effects(&mut self) {
        let delivered = self.delivered_bytes;
        for effect in self.zab.take_effects() {
            match effect {
                zab::Effect::Send { to, message } => self.effects.push(Effect::Send { to, message }),
                zab::Effect::Store(id, task) => {
                    self.effects.push(Effect::Store(Some(id), StorageTask::Log(task)))
                }
                zab::Effect::Deliver(batch) => self.deliver(batch),
                zab::Effect::SendSnapshot { to, stream } => {
                    self.tell(ToReplica::ImageWanted(Purpose::Send(to, stream)))
                }
                zab::Effect::Serving { is_leader: true } => self.enter(Quorum::Leading),
                zab::Effect::Serving { is_leader: false } => self.enter(Quorum::Following),
                zab::Effect::Confirmed { id, zxid } => self.tell(ToReplica::Confirmed { id, zxid }),
                zab::Effect::Note(question, note) => self.tell(ToReplica::Note(question, note)),
                zab::Effect::RoleChanged(_) if self.installed_in == Generation::NEVER => {
                    self.effects.push(Effect::Halt(Halt::StateDiscarded))
                }
                zab::Effect::RoleChanged(transition) => {
                    if self.quorum.1.is_serving() {
                        self.enter(Quorum::Electing);
                    }
                    self.effects.push(Effect::RoleChanged(transition));
                }
            }
        }
        if self.delivered_bytes > delivered {
            self.effects.push(Effect::Store(None, StorageTask::NoteCommitted(self.zab.committed())));
        }
    }

    fn deliver(&mut self, batch: Batch) {
        if let Body::Membership(membership) = &batch.body {
            self.check_rules(Some(membership));
        }
        self.delivered_bytes += batch.bytes() as u64;
        self.unsaved_bytes += batch.bytes() as u64;
        self.tell(ToReplica::Committed(batch));
    }

    /// Snapshots are spaced so that they cost about as much to write as the log that they retire.
    fn snapshot_if_due(&mut self) {
        let least = self.settings.snapshot_log_bytes.max(self.report.1.snapshot_bytes / 4 * 3);
        let due = least.saturating_add(least / 100 * self.snapshot_delay_percent);
        if self.unsaved_bytes >= due {
            self.store_image(StorageTask::Snapshot);
            self.unsaved_bytes = 0;
        }
    }

    fn install(&mut self, image: Box<Image>) {
        self.check_rules(image.base.membership.as_ref());
        self.tell(ToReplica::Installed(image));
        self.unsaved_bytes = 0;
        self.audit = Audit::default();
        // No image or digest of the old state may be used from here on.
        self.announce(self.quorum.1);
        self.installed_in = self.quorum.0;
    }

    fn check_rules(&mut self, membership: Option<&Membership>) {
        if let Some(rules) = membership.map(|it| it.rules).filter(|&rules| rules > self.settings.zab.rules) {
            self.effects.push(Effect::Halt(Halt::UnknownRules(rules)));
        }
    }

    fn pace(&self) -> Pace {
        let allowed_lag = if self.was_report_late { 0 } else { UNAPPLIED_BYTES };
        if self.zab.listening_time() > self.reported_at + REPLICA_TIMEOUT {
            Pace::Stuck
        } else if self.delivered_bytes - self.report.1.applied_bytes > allowed_lag {
            Pace::Behind
        } else {
            Pace::KeepingUp
        }
    }

    fn do_chores(&mut self) {
        let now = self.zab.listening_time();
        self.next_chores_at = now + self.settings.zab.heartbeat / 2;
        let heard = Gossip::heard(&self.zab);
        let is_outvoted = self.exchange_gossip(&heard);
        // The clients of a server that is aside have no election to wait for.
        let patience = if self.room.is_aside() { self.settings.zab.leader_timeout } else { Duration::MAX };
        let patience = patience.min(self.settings.quorum_patience);
        if self.quorum.1 == Quorum::Electing && now >= self.quorum_since + patience {
            self.enter(Quorum::Lost);
        }
        if self.roster != self.zab.membership().roster {
            self.roster = self.zab.membership().roster.clone();
            self.effects.push(Effect::Roster(self.roster.clone()));
        }
        if now >= self.next_scrub_at {
            self.next_scrub_at = now + self.settings.scrub_interval;
            self.store_image(StorageTask::Scrub);
        }
        let conditions = Conditions {
            doubt: self.audit.doubt(),
            shortage: self.room.refusal(),
            max_state_bytes: Some(self.room.max_state_bytes(&self.zab, &heard)),
            is_throttled: self.room.is_throttled(&heard),
            up: self.zab.servers_up(),
        };
        if conditions != self.conditions {
            self.conditions = conditions.clone();
            self.tell(ToReplica::Conditions(conditions));
        }
        if let Some(halt) = is_outvoted.then_some(Halt::Diverged).or_else(|| self.reason_to_halt()) {
            self.effects.push(Effect::Halt(halt));
        }
    }

    /// Acts on the peers' gossip, and renews our own. Returns whether a quorum's state differs from ours.
    fn exchange_gossip(&mut self, heard: &BTreeMap<ServerId, Gossip>) -> bool {
        let now = self.zab.listening_time();
        if self.zab.established_leader().is_some() {
            self.leader_seen_at = now;
        }
        let is_stalled = now > self.leader_seen_at + self.settings.quorum_patience;
        self.room.review(&mut self.zab, heard, self.report.1.amounts(), is_stalled);
        let is_outvoted = self.audit.review(&self.zab, heard);
        self.gossip().spread(&mut self.zab);
        is_outvoted
    }

    fn reason_to_halt(&self) -> Option<Halt> {
        if self.stop_by.is_some_and(|deadline| self.zab.listening_time() >= deadline || self.may_stop()) {
            Some(Halt::Stopped)
        } else if self.quorum.1 != Quorum::Lost {
            None
        } else if self.zab.history_is_lost() {
            Some(Halt::HistoryLost)
        } else {
            self.zab.superseded_by().map(|(peer, conflict)| Halt::Superseded(peer, conflict))
        }
    }

    /// Whether stopping now would hold up nobody.
    fn may_stop(&self) -> bool {
        let has_successor = self.zab.membership().voters().any(|id| self.zab.latest_vote(id).is_some());
        let is_settled = self.zab.is_serving() && self.report.1.is_drained;
        match self.zab.role() {
            // Its vote may be needed to elect the successor.
            Role::Looking => !has_successor || self.quorum.1 == Quorum::Lost,
            Role::Leading => is_settled && !has_successor,
            Role::Following | Role::Observing => is_settled,
        }
    }

    fn enter(&mut self, quorum: Quorum) {
        self.quorum_since = self.zab.listening_time();
        self.announce(quorum);
    }

    fn announce(&mut self, quorum: Quorum) {
        self.quorum = (Generation(self.quorum.0.0 + 1), quorum);
        self.tell(ToReplica::Quorum(self.quorum.0, quorum));
    }

    fn store_image(&mut self, task: fn(Box<Image>) -> StorageTask) {
        self.tell(ToReplica::ImageWanted(Purpose::Store(task)));
    }

    fn effects_until_halt(&mut self) -> Vec<Effect> {
        let halt = self.effects.iter().position(|effect| matches!(effect, Effect::Halt(_)));
        self.effects.truncate(halt.map_or(usize::MAX, |index| index + 1));
        std::mem::take(&mut self.effects)
    }

    fn tell(&mut self, message: ToReplica) {
        self.effects.push(Effect::Replica(message));
    }
}
