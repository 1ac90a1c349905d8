//! Joins the protocol to the state: a whole server, less its disk, network and clock.
//!
//! A write is numbered in the `outbox`, proposed, committed by `zab`, applied to `state` on every
//! server (`apply`), and answered by the server that took it. A read waits its turn on its
//! `connection` and, if it is linearizable, for a quorum round (`barrier`). Sessions are kept alive
//! by the same rounds (`lease`) and ended by the leader (`expiry`). Changes fire `watches`.
//!
//! Like `zab`, it takes all the input that is waiting, then [`Replica::flush`], then gives up its
//! [`Effect`]s. The simulator runs exactly this code.

mod admission;
mod apply;
mod audit;
mod barrier;
mod call;
mod calls;
mod connection;
mod effect;
mod expiry;
mod history;
mod lease;
mod outage;
mod outbox;
mod output;
mod status;
mod watches;

use std::{ops::RangeInclusive, time::Duration};

pub use call::*;
pub use effect::{Effect, Halt};
pub use output::BACKLOG_BYTES;

use self::{
    audit::Audit, barrier::Barriers, connection::Connections, expiry::Expiry, history::History,
    lease::Leases, outbox::Outbox, watches::Watches,
};
use crate::{
    model::{Role, Roster, ServerId, Zxid},
    snapshot::{Image, StorageTask},
    state::{Caller, State},
    zab::{self, Base, Message, Recovered, StreamId, TaskId, Time, Zab},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub zab: zab::Settings,
    /// How long requests wait for a quorum before they fail.
    pub quorum_patience: Duration,
    pub session_timeout_ms: RangeInclusive<u32>,
    pub max_value_bytes: usize,
    /// How often the leader looks for container and TTL nodes to delete.
    pub sweep_interval: Duration,
    /// How often the state is offered to the disk thread, to check it and the files.
    pub scrub_interval: Duration,
    /// The least log between two snapshots. A large state waits for about its own size in log.
    pub snapshot_log_bytes: u64,
    pub watch_history_bytes: usize,
    /// The most that the writes which are taken and not yet applied may hold. Each connection's share
    /// keeps them far below it, unless clients hang up on their writes and send more.
    pub waiting_write_bytes: usize,
    /// The most events that wait for one flush, over all connections. One write can fire any number,
    /// if it changes many nodes under many watchers.
    pub waiting_events: usize,
}

pub struct Replica {
    settings: Settings,
    zab: Zab,
    state: State,
    /// The place in the log that `state` stands for.
    applied: Base,
    bytes_since_snapshot: u64,
    /// How much later than the least this server takes its snapshots, so that all do not at once.
    snapshot_delay_percent: u64,

    connections: Connections,
    outbox: Outbox,
    barriers: Barriers,
    leases: Leases,
    watches: Watches,
    history: History,
    audit: Audit,
    /// Only on an established leader.
    expiry: Option<Expiry>,

    now: Time,
    wall_ms: i64,
    next_chores_at: Time,
    next_scrub_at: Time,
    /// Since when there has been no leader to work with.
    stalled_since: Option<Time>,
    disk_is_low: bool,
    halted: bool,
    roster: Roster,
    effects: Vec<Effect>,
}

impl Replica {
    /// Applies what is known to be committed. `state` is the one at `recovered.base`, and `seed`
    /// must differ from run to run.
    pub fn new(settings: Settings, recovered: Recovered, state: State, seed: u64, now: Time) -> Replica {
        let applied = recovered.base.clone();
        let mut replica = Replica {
            zab: Zab::new(settings.zab.clone(), recovered, seed, now),
            state,
            bytes_since_snapshot: 0,
            snapshot_delay_percent: seed % 33,
            connections: Connections::default(),
            outbox: Outbox::new(settings.zab.id, seed),
            barriers: Barriers::default(),
            leases: Leases::default(),
            watches: Watches::default(),
            history: History::new(applied.zxid, settings.watch_history_bytes),
            audit: Audit::default(),
            expiry: None,
            now,
            wall_ms: 0,
            next_chores_at: now,
            next_scrub_at: now + settings.scrub_interval,
            stalled_since: Some(now),
            disk_is_low: false,
            halted: false,
            roster: Roster::new(),
            effects: Vec::new(),
            applied,
            settings,
        };
        replica.check_rules();
        replica.absorb();
        replica
    }

    /// Tells it the time, on the monotonic clock and on the wall. Call it before a run of inputs.
    pub fn advance(&mut self, now: Time, wall_ms: i64) {
        (self.now, self.wall_ms) = (now, wall_ms);
        self.zab.advance(now);
    }

    pub fn open(&mut self, id: ConnectionId, caller: Caller) {
        self.connections.open(id, caller);
    }

    /// The client has gone. Its writes go ahead, and its session lives on.
    pub fn close(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.remove(id) {
            self.release(id, &connection);
        }
    }

    pub fn receive(&mut self, from: ServerId, message: Message) {
        self.zab.receive(from, message);
    }

    /// See [`Zab::link_reset`].
    pub fn link_reset(&mut self, peer: ServerId, is_linked: bool) {
        self.zab.link_reset(peer, is_linked);
    }

    /// See [`Zab::handshake_failed`].
    pub fn handshake_failed(&mut self, peer: ServerId) {
        self.zab.handshake_failed(peer);
    }

    pub fn stored(&mut self, task_id: TaskId) {
        self.zab.stored(task_id);
    }

    pub fn receive_snapshot(&mut self, from: ServerId, stream: StreamId, image: Image) {
        self.absorb();
        if let Some(task_id) = self.zab.accept_snapshot(from, stream, image.base.clone()) {
            self.effects.push(Effect::Store(Some(task_id), StorageTask::Install(image.clone())));
            self.jump_to(image);
        }
    }

    pub fn snapshot_failed(&mut self, to: ServerId, stream: StreamId) {
        self.zab.snapshot_failed(to, stream);
    }

    pub fn transfer_leadership(&mut self, successor: Option<ServerId>) {
        self.zab.transfer_leadership(successor);
    }

    /// Hands over any leadership, and seeks none again: the server is about to stop.
    pub fn retire(&mut self) {
        self.zab.retire();
    }

    /// After [`Replica::retire`]: whether stopping now would hold up nobody.
    pub fn may_stop(&self) -> bool {
        let has_successor = self.zab.membership().voters().any(|id| self.zab.latest_vote(id).is_some());
        let is_settled = self.zab.is_serving() && self.outbox.front().is_none();
        match self.zab.role() {
            // Its vote may be needed to elect the successor.
            Role::Looking => !has_successor || self.has_no_quorum(),
            Role::Leading => is_settled && !has_successor,
            Role::Following | Role::Observing => is_settled,
        }
    }

    /// While any voter's disk is low, every server refuses the writes that would grow the tree.
    /// Deletes free no room until a snapshot is saved, so each report of a low disk asks for one.
    pub fn set_disk_low(&mut self, is_low: bool) {
        self.disk_is_low = is_low;
        if is_low && !self.halted {
            self.effects.push(Effect::Store(None, StorageTask::Compact(self.image())));
        }
    }

    /// Whether clients are served: it has caught up with a leader, and has the same state.
    pub fn is_ready(&self) -> bool {
        self.zab.is_serving() && self.audit.doubt().is_none()
    }

    /// See [`State::snapshot_bytes`].
    pub fn snapshot_bytes(&self) -> u64 {
        self.state.snapshot_bytes()
    }

    /// See [`Zab::mark_committed`].
    pub fn mark_committed(&mut self) {
        self.zab.mark_committed();
    }

    /// The first part of a flush, if the caller wants it sooner: the messages and disk tasks that
    /// the input calls for. The disk can then work while this server applies what has been
    /// committed. No input may come between this and the flush.
    pub fn dispatch(&mut self) -> Vec<Effect> {
        if !self.halted {
            self.send_to_leader();
            self.zab.flush(self.wall_ms);
            let outgoing = self.zab.take_outgoing().collect();
            self.carry_out(outgoing);
        }
        std::mem::take(&mut self.effects)
    }

    /// The second part, which alone may take long: applies what has been committed.
    pub fn absorb(&mut self) {
        let (before, effects) = (self.applied.zxid, self.zab.take_effects());
        self.carry_out(effects);
        if self.applied.zxid > before {
            self.effects.push(Effect::Store(None, StorageTask::NoteCommitted(self.applied.zxid)));
        }
    }

    /// Acts on all the input since the last call. Call it several times in a heartbeat even if
    /// there is none.
    pub fn flush(&mut self) -> Vec<Effect> {
        if !self.halted {
            self.absorb();
            if self.now >= self.next_chores_at {
                self.next_chores_at = self.now + self.settings.zab.heartbeat / 2;
                self.do_chores();
            }
            // Applying a batch can free writes or raise questions, which should not wait for a tick.
            loop {
                self.send_to_leader();
                self.zab.flush(self.wall_ms);
                self.absorb();
                self.fail_if_stalled();
                self.pass_barriers();
                self.emit_outputs();
                if !self.has_more_for_leader() {
                    break;
                }
            }
        }
        std::mem::take(&mut self.effects)
    }

    pub fn image(&self) -> Image {
        Image { base: self.applied.clone(), state: self.state.clone() }
    }

    pub fn zab(&self) -> &Zab {
        &self.zab
    }

    pub fn applied_zxid(&self) -> Zxid {
        self.applied.zxid
    }

    /// Carries out the protocol's effects, or passes them on.
    fn carry_out(&mut self, effects: Vec<zab::Effect>) {
        for effect in effects {
            match effect {
                _ if self.halted => return,
                zab::Effect::Send { to, message } => self.effects.push(Effect::Send { to, message }),
                zab::Effect::Store(task_id, task) => {
                    self.effects.push(Effect::Store(Some(task_id), StorageTask::Log(task)));
                }
                zab::Effect::Deliver(batch) => self.apply(&batch),
                zab::Effect::SendSnapshot { to, stream } => {
                    self.effects.push(Effect::SendSnapshot { to, stream, image: self.image() });
                }
                zab::Effect::Serving => self.resume(),
                zab::Effect::Confirmed { id, zxid } => self.barriers.confirm(id, zxid),
                zab::Effect::Note(note) => self.take_touches(&note),
                zab::Effect::RoleChanged(transition) => {
                    self.expiry = None;
                    self.stalled_since.get_or_insert(self.zab.listening_time());
                    self.effects.push(Effect::RoleChanged(transition));
                }
            }
        }
    }

    /// There is a new stream to a leader, and whatever was sent on the last may be lost.
    fn resume(&mut self) {
        self.stalled_since = None;
        self.outbox.rewind();
        self.barriers.ask_again();
        if self.zab.role() == Role::Leading {
            self.expiry = Some(Expiry::new(&self.state, self.zab.listening_time()));
        }
    }

    fn has_more_for_leader(&self) -> bool {
        self.stalled_since.is_none() && (self.outbox.has_sendable() || self.barriers.has_question())
    }

    fn send_to_leader(&mut self) {
        if self.stalled_since.is_some() {
            return;
        }
        while let Some(payloads) = self.outbox.next_to_send() {
            self.zab.propose(payloads);
        }
        if let Some((id, note)) = self.barriers.next_question(self.now) {
            self.zab.confirm(id, note);
        }
    }

    fn do_chores(&mut self) {
        self.touch_due_sessions();
        self.report_progress();
        self.propose_expiries();
        if self.expiry.is_some() {
            self.zab.reconcile(self.state.roster());
        }
        if self.roster != self.zab.membership().roster {
            self.roster = self.zab.membership().roster.clone();
            self.effects.push(Effect::Roster(self.roster.clone()));
        }
        self.exchange_gossips();
        if self.now >= self.next_scrub_at {
            self.next_scrub_at = self.now + self.settings.scrub_interval;
            self.effects.push(Effect::Store(None, StorageTask::Scrub(self.image())));
        }
        if self.has_no_quorum() {
            if self.zab.history_is_lost() {
                self.halt(Halt::HistoryLost);
            } else if let Some((peer, conflict)) = self.zab.superseded_by() {
                self.halt(Halt::Superseded(peer, conflict));
            }
        }
    }

    fn halt(&mut self, halt: Halt) {
        self.halted = true;
        self.effects.push(Effect::Halt(halt));
    }
}
