//! The follower, which is also the observer: whether its acks count is the leader's business.

mod broadcast;
mod discovery;
mod sync;

use super::{
    Candidate, Downstream, Effect, Message, Pace, Reason, Step, StreamId, TaskId, Time, Upstream, core::Core,
};
use crate::model::{Epoch, Role, ServerId, Zxid};

pub(super) struct Follower {
    leader: Candidate,
    stream: StreamId,
    heard_at: Time,
    phase: Phase,
}

enum Phase {
    /// It has sent `FollowerInfo`.
    Introduced,
    /// The disk is saving the promise, after all that earlier roles left it.
    Promising { epoch: Epoch, task_id: TaskId, raised: bool },
    /// It has sent `AckEpoch`.
    Promised { epoch: Epoch },
    /// Its log is a prefix of the leader's.
    Streaming(Streaming),
}

struct Streaming {
    epoch: Epoch,
    /// The sync step's disk task. Nothing is acked before it is done.
    synced: Option<TaskId>,
    acked: Option<Zxid>,
    offered: Zxid,
    serving: bool,
}

impl Streaming {
    fn new(epoch: Epoch, synced: Option<TaskId>) -> Streaming {
        Streaming { epoch, synced, acked: None, offered: Zxid::ZERO, serving: false }
    }
}

impl Follower {
    pub fn new(core: &mut Core, leader: Candidate) -> Follower {
        let follower =
            Follower { leader, stream: core.new_stream(), heard_at: core.now, phase: Phase::Introduced };
        follower.send(core, Upstream::FollowerInfo { accepted: core.accepted, disk: core.disk });
        follower
    }

    pub fn leader(&self) -> ServerId {
        self.leader.id
    }

    pub fn leader_as_elected(&self) -> Candidate {
        self.leader
    }

    pub fn is_on(&self, peer: ServerId, stream: StreamId) -> bool {
        (peer, stream) == (self.leader.id, self.stream)
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Streaming(Streaming { serving: true, .. }))
    }

    pub fn send(&self, core: &mut Core, message: Upstream) {
        core.send(self.leader.id, Message::ToLeader(self.stream, message));
    }

    pub fn receive(&mut self, core: &mut Core, message: Downstream) -> Step {
        self.heard_at = core.now;
        match message {
            Downstream::NewEpoch(epoch) => self.promise(core, epoch)?,
            Downstream::Sync { keep } => self.keep_through(core, keep),
            Downstream::Proposal { batches, committed } => {
                self.append(core, batches)?;
                self.commit(core, committed);
            }
            Downstream::Commit(zxid) => self.commit(core, zxid),
            Downstream::Offer(zxid) => self.take_offer(zxid),
            Downstream::Confirm { id, zxid } => core.effects.push(Effect::Confirmed { id, zxid }),
            Downstream::Ping { round } => {
                self.send(core, Upstream::Pong { round, committed: core.log.committed() })
            }
            Downstream::TakeOver => {
                core.asked_to_lead_at = Some(core.now);
                return Err(Reason::AskedToTakeOver);
            }
            Downstream::Dismiss => return Err(Reason::Dismissed(self.leader.id)),
        }
        Ok(())
    }

    pub fn flush(&mut self, core: &mut Core) -> Step {
        let leader = self.leader.id;
        let vote = core.peers.vote(leader).filter(|_| !core.has_timed_out(self.heard_at));
        let vote = vote.ok_or(Reason::LeaderSilent(leader))?;
        if (vote.role, vote.round) != (Role::Leading, core.round) {
            return Err(Reason::LeaderLeft(leader));
        }
        self.report_promise(core);
        if core.pace == Pace::KeepingUp {
            self.acknowledge(core);
        }
        Ok(())
    }
}
