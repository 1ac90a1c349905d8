//! ZooKeeper Atomic Broadcast, as a pure state machine over opaque payloads.
//!
//! A server is always in one of three roles, and each role is a type that owns its state:
//!
//! 1. **Election** (`election`). Looking servers gossip votes until a quorum names one candidate.
//!    The election only suggests a leader. Safety never depends on it.
//! 2. **Discovery** (`leader/discovery`, `follower/discovery`). The candidate picks an epoch above
//!    any that a quorum has accepted, and collects durable promises from a quorum whose logs are no
//!    better than its own. So its log holds all that was ever committed.
//! 3. **Sync** (`…/sync`). It logs `(epoch, 0)`, and makes each follower's log a prefix of its own.
//! 4. **Broadcast** (`…/broadcast`). It streams batches, and commits what a quorum has on disk, but
//!    nothing until a quorum has `(epoch, 0)`. A follower may commit by itself what it is *offered*.
//!
//! Time, messages and disk completions come in as arguments. [`Effect`]s go out. A caller gives it
//! all the input that is waiting, then calls [`Zab::flush`], which is what forms batches.
//! `docs/protocol.md` has the full rules.

mod batch;
mod clock;
mod conflict;
mod core;
mod disk;
mod effect;
mod election;
mod follower;
mod founding;
mod leader;
mod lineage;
mod links;
mod log;
mod membership;
mod message;
mod peers;
mod standstill;
mod writer;

use std::time::Duration;

pub use batch::{Batch, Body, Payloads};
use bytes::Bytes;
pub use clock::{ListeningClock, Time};
pub use conflict::Conflict;
pub use disk::{Base, DiskTask, Recovered, TaskId};
pub use effect::{Effect, Question, Reason, Transition};
pub use lineage::{EpochStart, Lineage};
pub use membership::{DiskId, Membership, Seats};
pub use message::{Binding, Candidate, Downstream, LogOutline, Message, StreamId, Upstream, Vote};
#[cfg(feature = "testing")]
pub use standstill::Servers;
pub use standstill::Standstill;

use self::{
    core::Core,
    election::{Decision, Looking},
    follower::Follower,
    leader::Leader,
    peers::Rival,
};
use crate::model::{ClusterId, Health, Role, Roster, ServerId, Zxid};

/// A batch is sealed, and a message closed, once it holds this much. One payload may overshoot it.
pub const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    pub id: ServerId,
    /// Whom to look for. It gives votes only until the log has a membership.
    pub seed_roster: Roster,
    pub heartbeat: Duration,
    /// How long a silent peer takes to count as down, on links that work well.
    pub leader_timeout: Duration,
    /// How long to wait for servers that may hold a history, where the rules allow going on without them.
    pub founding_grace: Duration,
    /// Whether a majority of empty servers may found an ensemble.
    pub bootstrap: bool,
    /// Whether the state that this server starts on is exactly what ZooKeeper had at that zxid, so that
    /// a founder need send it only the writes after that.
    pub is_exact_import: bool,
    /// A server whose disk finishes nothing for this long leaves the protocol until it does.
    pub disk_timeout: Duration,
    /// How much a leader may commit on its followers' disks that its own has yet to write.
    pub disk_lag_bytes: usize,
    /// How much committed log stays in memory. A follower that is further behind gets a snapshot.
    pub catch_up_bytes: usize,
    /// The newest version of the rules for applying writes that this server knows.
    pub rules: u32,
    /// The counter of each epoch's first write: 1, unless a test wants the counter to run out.
    pub first_counter: u32,
}

/// How well the layer above keeps up with the batches that are delivered to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    KeepingUp,
    /// No more is acked, and an established leader commits no more.
    Behind,
    /// The server leaves the protocol too.
    Stuck,
}

/// One server's part in the protocol.
pub struct Zab {
    core: Core,
    state: State,
}

enum State {
    Looking(Looking),
    Following(Follower),
    Leading(Box<Leader>),
}

/// A step of a follower or leader. An error sends the server back to the election.
type Step = Result<(), Reason>;

impl Zab {
    /// Starts looking, after delivering what is known to be committed. `seed` must differ from run
    /// to run.
    pub fn new(settings: Settings, recovered: Recovered, seed: u64, now: Time) -> Zab {
        let core = Core::new(settings, recovered, seed, now);
        let looking = Looking::new(&core, &Reason::Started);
        let mut zab = Zab { core, state: State::Looking(looking) };
        zab.look(Reason::Started);
        zab
    }

    /// Tells it the time. Call it before a run of inputs, and several times in a heartbeat. New
    /// batches are stamped with `wall_ms`.
    pub fn advance(&mut self, now: Time, wall_ms: i64) {
        (self.core.now, self.core.wall_ms) = (self.core.clock.advance(now), wall_ms);
        self.core.stalls.advance(now);
    }

    pub fn receive(&mut self, from: ServerId, message: Message) {
        let core = &mut self.core;
        let step = match (&mut self.state, message) {
            (state, Message::Vote(vote)) => {
                let settled = !matches!(state, State::Looking(_));
                core.hear(from, *vote, settled);
                Ok(())
            }
            (State::Leading(leader), Message::ToLeader(stream, message)) => {
                leader.receive(core, from, stream, message)
            }
            (State::Following(follower), Message::ToFollower(stream, message))
                if follower.is_on(from, stream) =>
            {
                follower.receive(core, message)
            }
            // Left over from an earlier role. Its sender learns ours from our votes.
            _ => Ok(()),
        };
        self.settle(step);
    }

    /// A connection to or from `peer` broke or was made, so messages may have been lost. `is_linked`
    /// is whether ours to it now stands.
    pub fn link_reset(&mut self, peer: ServerId, is_linked: bool) {
        self.core.forget(peer);
        self.core.peers.set_linked(peer, is_linked);
        match &mut self.state {
            State::Following(follower) if follower.leader() == peer => self.look(Reason::LinkBroke(peer)),
            State::Leading(leader) => leader.dismiss(&mut self.core, peer),
            _ => {}
        }
    }

    /// Something answered at the peer's address, and could not prove itself to be that peer.
    pub fn handshake_failed(&mut self, peer: ServerId) {
        self.core.peers.distrust(peer);
    }

    /// The disk has done every task through `task_id`.
    pub fn stored(&mut self, task_id: TaskId) {
        self.core.writer.complete(task_id, self.core.now);
    }

    pub fn awaits_snapshot(&self, from: ServerId, stream: StreamId) -> bool {
        matches!(&self.state, State::Following(it) if it.is_on(from, stream) && it.awaits_sync())
    }

    /// Offers a snapshot that has arrived whole. If it is wanted, the caller must put it in place
    /// of the state, and have the disk install it under the task id returned. Take the effects
    /// first, so that the disk gets its tasks in order.
    pub fn accept_snapshot(&mut self, from: ServerId, stream: StreamId, base: Base) -> Option<TaskId> {
        match &mut self.state {
            State::Following(follower) if follower.is_on(from, stream) => {
                follower.install(&mut self.core, base)
            }
            _ => None,
        }
    }

    /// The transfer that an [`Effect::SendSnapshot`] began has failed.
    pub fn snapshot_failed(&mut self, to: ServerId, stream: StreamId) {
        if let State::Leading(leader) = &mut self.state
            && leader.is_on(to, stream)
        {
            leader.dismiss(&mut self.core, to);
        }
    }

    /// Proposes writes, through the leader if this is not it. They are logged in order. If any is
    /// lost, so are all later ones until the next [`Effect::Serving`].
    pub fn propose(&mut self, payloads: Payloads) {
        match &mut self.state {
            State::Leading(leader) => leader.propose(&mut self.core, payloads),
            State::Following(follower) => follower.send(&mut self.core, Upstream::Forward(payloads)),
            State::Looking(_) => {}
        }
    }

    /// Asks for an [`Effect::Confirmed`]: proof, by a quorum and no clock, that the leader still
    /// led at some moment after this call. A `note` that is not empty is shown to the leader.
    /// Without an answer, ask again after the next [`Effect::Serving`].
    pub fn confirm(&mut self, id: u64, note: Bytes) {
        match &mut self.state {
            State::Leading(leader) => leader.ask(&mut self.core, Question { asker: None, id }, note),
            State::Following(follower) => {
                let committed = self.core.log.committed();
                follower.send(&mut self.core, Upstream::Ask { id, note, committed })
            }
            State::Looking(_) => {}
        }
    }

    /// The note of an [`Effect::Note`] has been taken in, so its question may be answered. If it
    /// `awaits_proposals`, the answer lies after all that has been proposed.
    pub fn noted(&mut self, question: Question, awaits_proposals: bool) {
        if let State::Leading(leader) = &mut self.state {
            leader.noted(&self.core, question, awaits_proposals);
        }
    }

    /// Asks the leader to hand over to `successor`, or else to its most advanced follower.
    pub fn transfer_leadership(&mut self, successor: Option<ServerId>) {
        match &mut self.state {
            State::Leading(leader) => leader.resign(&self.core, successor),
            State::Following(follower) => follower.send(&mut self.core, Upstream::Resign { successor }),
            State::Looking(_) => {}
        }
    }

    /// Hands over to the most advanced of `successors`, if this server leads.
    pub fn hand_over_to_one_of(&mut self, successors: &[ServerId]) {
        if let State::Leading(leader) = &mut self.state {
            leader.resign_among(&self.core, |id| successors.contains(&id));
        }
    }

    /// While a server is aside it neither leads, follows nor votes.
    pub fn set_aside(&mut self, is_aside: bool) {
        self.core.is_aside = is_aside;
    }

    /// Hands over if this server leads, and keeps it from standing again.
    pub fn retire(&mut self) {
        self.core.is_retiring = true;
    }

    /// On the leader, takes the membership's next safe step towards `wanted`, which must reflect
    /// every batch of earlier epochs.
    pub fn reconcile(&mut self, wanted: &Roster) {
        if let State::Leading(leader) = &mut self.state {
            leader.reconcile(&mut self.core, wanted);
        }
    }

    /// Sets what this server's votes tell its peers on behalf of the layer above.
    pub fn set_gossip(&mut self, gossip: Bytes) {
        self.core.gossip = gossip;
    }

    /// Acts on all the input since the last call.
    pub fn flush(&mut self, pace: Pace) {
        self.core.pace = pace;
        self.core.forget_silent_peers();
        let step = self.flush_role();
        self.settle(step);
        if let State::Looking(looking) = &mut self.state
            && let Some(decision) = looking.decide(&mut self.core)
        {
            self.lead_or_follow(decision);
            let step = self.flush_role();
            self.settle(step);
        }
        let cursor = match &self.state {
            State::Leading(leader) => leader.oldest_cursor(),
            _ => None,
        };
        self.core.trim(cursor);
        if self.core.vote_is_due() {
            self.core.trim_what_all_have(cursor);
            let vote = self.vote();
            self.core.broadcast(vote);
        }
    }

    /// What must be done as a result of the calls so far, in order.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.core.effects)
    }

    fn flush_role(&mut self) -> Step {
        match (&mut self.state, self.core.reason_to_abstain()) {
            (State::Looking(_), _) => Ok(()),
            (_, Some(reason)) => Err(reason),
            (State::Following(follower), _) => follower.flush(&mut self.core),
            (State::Leading(leader), _) => leader.flush(&mut self.core),
        }
    }

    fn settle(&mut self, step: Step) {
        if let Err(reason) = step {
            self.look(reason);
        }
    }

    fn look(&mut self, reason: Reason) {
        if let State::Following(follower) = &self.state
            && !matches!(reason, Reason::LeaderLeft(_))
        {
            // Its last vote is stale. We must not follow it again until it sends a new one.
            self.core.forget(follower.leader());
        }
        self.core.round += 1;
        self.enter(State::Looking(Looking::new(&self.core, &reason)), reason);
    }

    fn lead_or_follow(&mut self, decision: Decision) {
        let (state, reason) = match decision {
            Decision::Lead { votes } => {
                (State::Leading(Box::new(Leader::new(&self.core))), Reason::Elected { votes })
            }
            Decision::Follow { leader, round, established } => {
                self.core.round = round;
                let follower = Follower::new(&mut self.core, leader);
                (State::Following(follower), if established { Reason::FoundLeader } else { Reason::Conceded })
            }
        };
        self.enter(state, reason);
    }

    fn enter(&mut self, state: State, reason: Reason) {
        self.state = state;
        self.core.announce();
        let own = Candidate { zxid: self.last_zxid(), favoured: false, id: self.core.id() };
        let candidate = self.vote().candidate.unwrap_or(own);
        let transition = Transition { role: self.role(), round: self.core.round, candidate, reason };
        self.core.effects.push(Effect::RoleChanged(transition));
    }

    fn vote(&self) -> Vote {
        let candidate = match &self.state {
            State::Looking(looking) => looking.choice(),
            State::Following(follower) => Some(follower.leader_as_elected()),
            State::Leading(_) => {
                Some(Candidate { zxid: self.last_zxid(), favoured: false, id: self.core.id() })
            }
        };
        self.core.vote(self.role(), candidate, self.is_serving())
    }
}

/// What it knows.
impl Zab {
    pub fn role(&self) -> Role {
        match &self.state {
            State::Looking(_) => Role::Looking,
            State::Leading(_) => Role::Leading,
            State::Following(_) if self.core.is_voter() => Role::Following,
            State::Following(_) => Role::Observing,
        }
    }

    pub fn leader(&self) -> Option<ServerId> {
        match &self.state {
            State::Looking(_) => None,
            State::Following(follower) => Some(follower.leader()),
            State::Leading(_) => Some(self.core.id()),
        }
    }

    /// The server that leads an established epoch, as far as this one can see. It need not follow it.
    pub fn established_leader(&self) -> Option<ServerId> {
        if self.role() == Role::Leading {
            return self.is_serving().then_some(self.id());
        }
        let leaders =
            self.core.peers.all().filter(|(_, vote)| vote.role == Role::Leading && vote.established);
        leaders.max_by_key(|(_, vote)| vote.accepted).map(|(id, _)| id)
    }

    /// Whether the leader's epoch is established, and this server has caught up with it.
    pub fn is_serving(&self) -> bool {
        match &self.state {
            State::Looking(_) => false,
            State::Following(follower) => follower.is_serving(),
            State::Leading(leader) => leader.is_established(),
        }
    }

    /// See [`ListeningClock`].
    pub fn listening_time(&self) -> Time {
        self.core.now
    }

    pub fn last_zxid(&self) -> Zxid {
        self.core.log.last()
    }

    /// On the leader, the learner's latest ack.
    pub fn acked_by(&self, peer: ServerId) -> Option<Zxid> {
        let State::Leading(leader) = &self.state else { return None };
        leader.acked_by(peer)
    }

    pub fn committed(&self) -> Zxid {
        self.core.log.committed()
    }

    pub fn id(&self) -> ServerId {
        self.core.id()
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.core.cluster
    }

    /// That of this server, or of a peer that is not down.
    pub fn disk_of(&self, id: ServerId) -> Option<DiskId> {
        if id == self.id() { Some(self.core.disk) } else { Some(self.latest_vote(id)?.disk) }
    }

    /// Whether those that pass `test`, of this server and the peers that are up, are a quorum.
    pub fn is_quorum(&self, test: impl Fn(ServerId) -> bool) -> bool {
        self.membership().is_quorum(|id| self.disk_of(id).filter(|_| test(id)))
    }

    /// The membership in force: the last one logged, or else the seed.
    pub fn membership(&self) -> &Membership {
        self.core.membership()
    }

    /// Whether this server has lost its ensemble's history, and so has every other that it knows of.
    pub fn history_is_lost(&self) -> bool {
        let core = &self.core;
        let is_present = |&id: &ServerId| id == core.id() || core.peers.vote(id).is_some();
        core.history_seen == Zxid::MAX
            && core.log.last() == Zxid::ZERO
            && core.membership().roster.keys().all(is_present)
            && core.peers.mute().next().is_none()
            && core.peers.all().all(|(_, vote)| vote.history.last == Zxid::ZERO)
    }

    /// Whether this server neither leads, follows nor votes for now.
    pub fn abstains(&self) -> bool {
        self.core.reason_to_abstain().is_some()
    }

    /// Why there is no leader, if it takes more than an election to have one.
    pub fn standstill(&self) -> Option<Standstill> {
        matches!(self.state, State::Looking(_)).then(|| Standstill::of(&self.core)).flatten()
    }

    /// What was wrong with the peer's history when it last spoke.
    pub fn conflict(&self, peer: ServerId) -> Option<Conflict> {
        self.core.peers.rivals().find(|&(id, _)| id == peer).map(|(_, rival)| rival.conflict)
    }

    /// A peer that is serving clients, and that this server could join only by giving up its data.
    pub fn superseded_by(&self) -> Option<(ServerId, Conflict)> {
        let is_serving = |rival: &Rival| rival.established && !self.core.has_timed_out(rival.heard_at);
        let serving = self.core.peers.rivals().filter(|(_, rival)| is_serving(rival));
        serving
            .map(|(id, rival)| (id, rival.conflict))
            .find(|(_, it)| !matches!(it, Conflict::OtherCluster(_)))
    }

    /// The last vote from a peer that is not down.
    pub fn latest_vote(&self, peer: ServerId) -> Option<&Vote> {
        self.core.peers.vote(peer)
    }

    /// This one included, whether or not they are members.
    pub fn servers_up(&self) -> Vec<ServerId> {
        let heard = self.core.peers.all().map(|(id, _)| id).chain([self.id()]);
        heard.filter(|&id| self.health(id) == Health::Up).collect()
    }

    pub fn health(&self, peer: ServerId) -> Health {
        self.core.health(peer)
    }
}
