//! The leader. Each of its duties has a file; this one holds its state and routes its messages.

mod broadcast;
mod confirm;
mod discovery;
mod handover;
mod offer;
mod reconfig;
mod sync;

use std::collections::{BTreeMap, VecDeque};

use self::{
    broadcast::OpenBatch, confirm::Rounds, discovery::Promises, handover::Handover, offer::Offer,
    reconfig::Goal,
};
use super::{
    DiskId, Downstream, LogOutline, Message, Pace, Question, Reason, Step, StreamId, Time, Upstream,
    core::Core,
};
use crate::model::{Epoch, ServerId, Zxid};

pub(super) struct Leader {
    phase: Phase,
    since: Time,
    /// When a quorum was last known to be following.
    quorum_at: Time,
    learners: BTreeMap<ServerId, Learner>,
    open: OpenBatch,
    /// When the last batch of writes was proposed.
    sealed_at: Time,
    offers: Vec<Offer>,
    rounds: Rounds,
    handover: Option<Handover>,
    /// Since when this server's own disk has been holding up its commits.
    disk_lags_since: Option<Time>,
    goal: Goal,
}

enum Phase {
    /// Waiting to hear a quorum's accepted epochs.
    Gathering,
    /// Waiting for a quorum to promise the new one.
    Promising(Promises),
    /// `(epoch, 0)` is logged.
    Syncing(Epoch),
    /// `(epoch, 0)` is committed, and with it all the history before it.
    Established(Epoch),
}

/// A follower or observer, as its leader sees it. It lasts as long as its stream, and so do its acks.
struct Learner {
    stream: StreamId,
    disk: DiskId,
    heard_at: Time,
    /// The last round of pings that it answered.
    answered: u64,
    /// The zxid of the last write that it forwarded.
    forwarded: Zxid,
    stage: Stage,
}

enum Stage {
    Introduced {
        accepted: Epoch,
    },
    /// It was sent `NewEpoch`.
    Invited,
    Promised(LogOutline),
    /// It is being sent the snapshot at this zxid.
    Loading(Zxid),
    Streaming(Cursor),
}

/// A learner's place in the leader's log.
struct Cursor {
    sent: Zxid,
    /// Never after `sent`.
    acked: Zxid,
    told_committed: Option<Zxid>,
    /// The end and the size of each proposal after `acked`, and their sum. The log cannot say, as
    /// it lets go of what has been sent.
    unacked: VecDeque<(Zxid, usize)>,
    unacked_bytes: usize,
}

impl Leader {
    pub fn new(core: &Core) -> Leader {
        Leader {
            phase: Phase::Gathering,
            since: core.now,
            quorum_at: core.now,
            learners: BTreeMap::new(),
            open: OpenBatch::default(),
            sealed_at: core.now,
            offers: Vec::new(),
            rounds: Rounds::default(),
            handover: None,
            disk_lags_since: None,
            goal: Goal::default(),
        }
    }

    pub fn is_established(&self) -> bool {
        matches!(self.phase, Phase::Established(_))
    }

    /// How much of the log the learner has said is on its disk, once it is being sent the log.
    pub fn acked_by(&self, peer: ServerId) -> Option<Zxid> {
        self.learners.get(&peer)?.acked()
    }

    pub fn is_on(&self, peer: ServerId, stream: StreamId) -> bool {
        self.learners.get(&peer).is_some_and(|learner| learner.stream == stream)
    }

    pub fn receive(&mut self, core: &mut Core, from: ServerId, stream: StreamId, message: Upstream) -> Step {
        if let Upstream::FollowerInfo { accepted, disk } = message {
            let stage = Stage::Introduced { accepted };
            let (heard_at, answered, forwarded) = (core.now, 0, Zxid::ZERO);
            self.learners.insert(from, Learner { stream, disk, heard_at, answered, forwarded, stage });
            return Ok(());
        }
        let Some(learner) = self.learners.get_mut(&from).filter(|learner| learner.stream == stream) else {
            core.send(from, Message::ToFollower(stream, Downstream::Dismiss));
            return Ok(());
        };
        learner.heard_at = core.now;
        match message {
            Upstream::FollowerInfo { .. } => unreachable!("handled above"),
            Upstream::AckEpoch { raised, history } => self.count_promise(core, from, raised, history)?,
            Upstream::Ack(zxid) => learner.acknowledge(zxid),
            Upstream::Forward(payloads) => {
                self.propose(core, payloads);
                let last = self.last_proposed(core);
                self.learners.entry(from).and_modify(|learner| learner.forwarded = last);
            }
            Upstream::Ask { id, note, committed } => {
                // The note is then judged by a state that is no older than the asker's.
                self.catch_up_with(core, (from, stream), committed);
                self.ask(core, Question { asker: Some((from, stream)), id }, note);
            }
            Upstream::Pong { round, committed } => {
                learner.answered = round;
                self.catch_up_with(core, (from, stream), committed);
            }
            Upstream::Resign { successor } => self.resign(core, successor),
        }
        Ok(())
    }

    pub fn flush(&mut self, core: &mut Core) -> Step {
        self.dismiss_lost_learners(core);
        self.discover(core)?;
        self.check_quorum(core)?;
        self.sync_learners(core);
        let waits_for_disk = self.waits_for_disk(core);
        if !self.is_established() || (core.pace == Pace::KeepingUp && !waits_for_disk) {
            self.commit(core);
            self.offer(core);
        }
        self.seal_if_due(core);
        self.replicate(core);
        self.confirm(core);
        self.hand_over(core)
    }

    /// Ends a learner's stream. It is free to start another.
    pub fn dismiss(&mut self, core: &mut Core, peer: ServerId) {
        if let Some(learner) = self.learners.remove(&peer) {
            learner.send(core, peer, Downstream::Dismiss);
        }
    }

    /// The oldest place in the log that a learner still needs.
    pub fn oldest_cursor(&self) -> Option<Zxid> {
        self.learners.values().filter_map(Learner::next_needed).min()
    }

    /// Dismisses the learners that are silent, or so far behind that the log has moved on.
    fn dismiss_lost_learners(&mut self, core: &mut Core) {
        let is_lost = |core: &Core, learner: &Learner| {
            core.has_timed_out(learner.heard_at)
                || learner.next_needed().is_some_and(|zxid| !core.log.continues_from(zxid))
        };
        while let Some((&peer, _)) = self.learners.iter().find(|(_, learner)| is_lost(core, learner)) {
            self.dismiss(core, peer);
        }
    }

    /// The followers can commit without this server's disk, so only this bounds the queue for it. A
    /// handover takes no new writes, and need not wait.
    fn waits_for_disk(&mut self, core: &Core) -> bool {
        let (lag, most) = (core.disk_lag_bytes(), core.settings.disk_lag_bytes);
        // A disk that is always close to the bound holds up commits again and again.
        self.disk_lags_since =
            self.disk_lags_since.filter(|_| lag > most / 2).or((lag > most).then_some(core.now));
        lag > most && self.handover.is_none()
    }

    /// A learner whose link has only just broken gets the time to come back.
    fn check_quorum(&mut self, core: &Core) -> Step {
        let is_discovering = matches!(self.phase, Phase::Gathering | Phase::Promising(_));
        let can_confirm =
            self.has_quorum(core, |_, learner| learner.has_promised()) && !self.has_lost_an_offer(core);
        if is_discovering || can_confirm {
            self.quorum_at = core.now;
        }
        // On poor links the timeout is long, and word of a successor may come much sooner.
        let is_replaced =
            core.peers.all().any(|(_, vote)| vote.established && vote.history.last.epoch() > core.accepted);
        if core.has_timed_out(self.quorum_at) || (is_replaced && self.is_established()) {
            Err(Reason::QuorumLost)
        } else {
            Ok(())
        }
    }

    /// Whether this server and the learners that pass `test` are a quorum.
    fn has_quorum(&self, core: &Core, test: impl Fn(ServerId, &Learner) -> bool) -> bool {
        core.is_quorum_with(|id| self.learners.get(&id).filter(|learner| test(id, learner)).map(|it| it.disk))
    }
}

impl Learner {
    fn send(&self, core: &mut Core, id: ServerId, message: Downstream) {
        core.send(id, Message::ToFollower(self.stream, message));
    }

    fn has_promised(&self) -> bool {
        !matches!(self.stage, Stage::Introduced { .. } | Stage::Invited)
    }

    fn acked(&self) -> Option<Zxid> {
        match &self.stage {
            Stage::Streaming(cursor) => Some(cursor.acked),
            _ => None,
        }
    }

    /// The zxid after which it has yet to be sent the log.
    fn next_needed(&self) -> Option<Zxid> {
        match &self.stage {
            Stage::Loading(zxid) => Some(*zxid),
            Stage::Streaming(cursor) => Some(cursor.sent),
            _ => None,
        }
    }
}
