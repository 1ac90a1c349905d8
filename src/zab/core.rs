//! What a server keeps whatever its role: its log, its promise, its clock and its peers' votes.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;

use super::{
    Base, Batch, Binding, Candidate, Conflict, DiskId, DiskTask, Effect, ListeningClock, Membership, Message,
    Pace, Reason, Recovered, Settings, StreamId, TaskId, Time, Vote, founding,
    links::{Outlook, Stalls},
    log::Log,
    peers::{Peers, Rival},
    writer::Writer,
};
use crate::model::{ClusterId, Epoch, Health, Role, ServerId, Zxid};

/// How many times `catch_up_bytes` of log a leader holds for a follower that is catching up.
const PIN_FACTOR: usize = 8;
/// One part in this many of `catch_up_bytes` is held of what every member has committed, since a member's
/// disk may be behind its commit point when it crashes.
const MARGIN_PARTS: usize = 8;

pub(super) struct Core {
    pub settings: Settings,
    pub disk: DiskId,
    pub cluster: Option<ClusterId>,
    /// No ensemble is founded on a state before this zxid, which some history is known to have reached.
    pub history_seen: Zxid,
    pub is_restored: bool,
    /// The highest epoch promised, which the disk may not have yet. It never falls.
    pub accepted: Epoch,
    /// The highest epoch that a would-be follower is known to have promised.
    pub epoch_floor: Epoch,
    pub log: Log,
    pub writer: Writer,
    pub peers: Peers,
    pub stalls: Stalls,
    /// As of the last vote sent.
    pub outlook: Outlook,
    pub round: u64,
    pub asked_to_lead_at: Option<Time>,
    /// The server is about to stop.
    pub is_retiring: bool,
    pub is_aside: bool,
    pub pace: Pace,
    pub clock: ListeningClock,
    /// The clock's latest reading.
    pub now: Time,
    pub started_at: Time,
    pub wall_ms: i64,
    pub gossip: Bytes,
    pub effects: Vec<Effect>,
    /// The membership with which this server would found an ensemble, on the disks that it has seen.
    seed: Membership,
    last_stream: StreamId,
    vote_due: Time,
}

impl Core {
    pub fn new(settings: Settings, recovered: Recovered, seed: u64, now: Time) -> Core {
        let Recovered { disk, cluster, history_seen, is_restored, accepted, base, batches, committed } =
            recovered;
        let mut log = Log::new(base);
        batches.first().inspect(|first| log.reach_back(first.prev));
        batches.into_iter().for_each(|batch| log.append(batch));
        let mut core = Core {
            disk,
            cluster,
            // A server that belongs to an ensemble founds no other, whatever it has lost.
            history_seen: if cluster.is_some() { Zxid::MAX } else { history_seen },
            is_restored,
            accepted: accepted.max(log.last().epoch()),
            epoch_floor: Epoch::default(),
            writer: Writer::new(log.last()),
            log,
            peers: Peers::new(settings.id),
            round: 0,
            asked_to_lead_at: None,
            is_retiring: false,
            is_aside: false,
            now,
            started_at: now,
            wall_ms: 0,
            gossip: Bytes::new(),
            effects: Vec::new(),
            seed: Membership::founding(
                ClusterId(disk.0 ^ seed),
                settings.seed_roster.clone(),
                settings.rules,
            ),
            last_stream: StreamId(seed),
            pace: Pace::KeepingUp,
            clock: ListeningClock::new(now, settings.heartbeat),
            vote_due: now,
            stalls: Stalls::new(now, settings.heartbeat),
            outlook: Outlook { timeout: settings.leader_timeout, better_connected: Vec::new() },
            settings,
        };
        core.seed.seat(core.id(), disk);
        core.commit(committed);
        core
    }

    pub fn id(&self) -> ServerId {
        self.settings.id
    }

    /// Why this server must neither lead, follow nor vote.
    pub fn reason_to_abstain(&self) -> Option<Reason> {
        if self.writer.waiting_since().is_some_and(|since| self.now > since + self.settings.disk_timeout) {
            Some(Reason::DiskStuck)
        } else if self.pace == Pace::Stuck {
            Some(Reason::StateStuck)
        } else if self.is_aside {
            Some(Reason::SteppedAside)
        } else {
            self.outnumbered_by().map(|_| Reason::Outnumbered)
        }
    }

    pub fn has_timed_out(&self, heard_at: Time) -> bool {
        self.now > heard_at + self.outlook.timeout
    }

    /// How much of what is committed this server's own disk has yet to write.
    pub fn disk_lag_bytes(&self) -> usize {
        self.writer
            .pending_bytes()
            .saturating_sub(self.log.bytes_between(self.log.committed(), self.log.last()))
    }

    pub fn send(&mut self, to: ServerId, message: Message) {
        self.effects.push(Effect::Send { to, message });
    }

    pub fn new_stream(&mut self) -> StreamId {
        self.last_stream.0 = self.last_stream.0.wrapping_add(1);
        self.last_stream
    }

    pub fn membership(&self) -> &Membership {
        self.log.membership().unwrap_or(&self.seed)
    }

    pub fn is_voter(&self) -> bool {
        self.membership().is_voter(self.id(), self.disk)
    }

    /// Whether this server and the peers for which `supporter` gives a disk are a quorum.
    pub fn is_quorum_with(&self, supporter: impl Fn(ServerId) -> Option<DiskId>) -> bool {
        self.membership().is_quorum(|id| if id == self.id() { Some(self.disk) } else { supporter(id) })
    }
}

/// The log and the disk. Memory changes at once, and the disk follows in the same order.
impl Core {
    pub fn promise(&mut self, epoch: Epoch) -> TaskId {
        assert!(epoch >= self.accepted, "a promise never falls");
        self.accepted = epoch;
        self.store(DiskTask::Promise(epoch))
    }

    pub fn append(&mut self, batch: Batch) {
        self.log.append(batch.clone());
        self.store(DiskTask::Append(batch));
    }

    pub fn truncate(&mut self, keep: Zxid) {
        self.log.truncate(keep);
        self.writer.rewind(keep);
        self.store(DiskTask::Truncate(keep));
    }

    pub fn install(&mut self, base: Base) -> TaskId {
        let (ours, theirs) = (self.log.committed(), base.zxid);
        // Only state from before the founding may be rolled back, because no client ever saw it.
        assert!(
            theirs >= ours || self.log.settled_membership().is_none(),
            "the leader's snapshot at {theirs} is behind the commit point {ours}"
        );
        self.log = Log::new(base);
        let task_id = self.writer.issue_install(theirs, self.now);
        self.bind();
        task_id
    }

    /// Delivers the batches that end at or before `zxid`.
    pub fn commit(&mut self, zxid: Zxid) {
        while let Some(batch) = self.log.commit_next(zxid) {
            self.effects.push(Effect::Deliver(batch));
        }
        self.bind();
    }

    /// Trims the log, sparing what lies after `cursor` for as long as it can.
    pub fn trim(&mut self, cursor: Option<Zxid>) {
        let committed = self.log.committed();
        self.log.trim(self.settings.catch_up_bytes, cursor.unwrap_or(committed));
        self.log.trim(self.settings.catch_up_bytes.saturating_mul(PIN_FACTOR), committed);
    }

    /// While every member keeps up, little of the log is of use to any. A learner at `cursor` may be no member.
    pub fn trim_what_all_have(&mut self, cursor: Option<Zxid>) {
        let others = self.membership().roster.keys().filter(|&&id| id != self.id());
        let committed = |&id| self.peers.vote(id).map_or(Zxid::ZERO, |vote| vote.history.committed);
        let shared = others.map(committed).chain(cursor).fold(self.log.committed(), Zxid::min);
        let margin = self.settings.catch_up_bytes / MARGIN_PARTS;
        self.log.trim(self.log.bytes_between(shared, self.log.last()) + margin, shared);
    }

    fn bind(&mut self) {
        if self.cluster.is_none()
            && let Some(cluster) = self.log.settled_membership().map(|membership| membership.cluster)
        {
            self.cluster = Some(cluster);
            self.store(DiskTask::Bind(cluster));
        }
    }

    fn store(&mut self, task: DiskTask) -> TaskId {
        let bytes = if let DiskTask::Append(batch) = &task { batch.bytes() } else { 0 };
        let task_id = self.writer.issue(self.log.last(), bytes, self.now);
        self.effects.push(Effect::Store(task_id, task));
        task_id
    }
}

/// The gossip of votes.
impl Core {
    pub fn hear(&mut self, from: ServerId, vote: Vote, settled: bool) {
        self.stalls.receive(from, vote.interval);
        if let Some(conflict) = self.conflict_with(&vote) {
            if self.peers.refuse(from, conflict, &vote, self.now) {
                tracing::error!("refusing server {from}: {conflict}");
                self.announce();
            }
            return;
        }
        if self.cluster.is_none() {
            self.seed.seat(from, vote.disk);
            let shown = founding::history_shown_by(self, from, &vote);
            if shown > self.history_seen {
                self.history_seen = shown;
                self.store(DiskTask::Witness(shown));
            }
        }
        // Answer a looking peer that is behind at once, so that it need not wait for our next heartbeat.
        let is_behind = vote.role == Role::Looking && (settled || vote.round < self.round);
        if self.peers.record(from, vote, self.now) || is_behind {
            self.announce();
        }
    }

    pub fn forget(&mut self, peer: ServerId) {
        self.peers.forget(peer);
        self.announce();
    }

    pub fn forget_silent_peers(&mut self) {
        self.peers.forget_those_silent_since(self.now.saturating_sub(self.outlook.timeout));
    }

    pub fn health(&self, peer: ServerId) -> Health {
        let is_recent = |at| self.now <= at + self.settings.leader_timeout / 2;
        match self.peers.heard_at(peer) {
            _ if peer == self.id() => Health::Up,
            Some(at) if is_recent(at) && self.peers.reachable(peer).is_some() => Health::Up,
            Some(_) => Health::Suspicious,
            None => Health::Down,
        }
    }

    /// Has the next flush send our vote.
    pub fn announce(&mut self) {
        self.vote_due = self.now;
    }

    pub fn vote_is_due(&self) -> bool {
        self.now >= self.vote_due
    }

    pub fn vote(&self, role: Role, candidate: Option<Candidate>, established: bool) -> Vote {
        let binding = match (self.cluster, self.log.membership()) {
            (Some(cluster), _) => Binding::Bound(cluster),
            (None, Some(membership)) => Binding::Tentative(membership.cluster),
            (None, None) => Binding::Unfounded,
        };
        let is_forked = |(_, rival): &(_, &Rival)| rival.conflict == Conflict::Fork { is_seen_here: true };
        Vote {
            role,
            round: self.round,
            candidate,
            established,
            disk: self.disk,
            binding,
            accepted: self.accepted,
            history: self.log.history(),
            history_seen: self.history_seen,
            bootstrap: self.settings.bootstrap,
            forked: self.peers.rivals().filter(is_forked).map(|(id, rival)| (id, rival.disk)).collect(),
            hears: self.peers.all().map(|(peer, _)| (peer, self.stalls.from(peer))).collect(),
            interval: Duration::ZERO,
            rules: self.settings.rules,
            gossip: self.gossip.clone(),
        }
    }

    pub fn broadcast(&mut self, mut vote: Vote) {
        (vote.interval, self.outlook) = (self.stalls.send(), Outlook::of(self));
        self.vote_due = self.now + self.settings.heartbeat;
        let listed = self.membership().roster.keys().chain(self.seed.roster.keys());
        let mut audience: BTreeSet<_> = listed.chain(vote.hears.keys()).copied().collect();
        audience.extend(self.peers.rivals().map(|(peer, _)| peer));
        audience.remove(&self.id());
        for peer in audience {
            self.send(peer, Message::Vote(Box::new(vote.clone())));
        }
    }
}
