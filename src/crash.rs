//! Crashes a leader at a chosen point of the protocol, for the tests on real processes. This module
//! needs the `testing` feature.
//!
//! `ZAB_CRASH_AT` names a `Point`, in kebab case. Points within a proposal wait for a write that contains
//! `crash-here`. Where a point has one follower, it is the first that the proposal is sent to.
//! The point `long-step` crashes nothing, and holds each replica for three seconds.
//! `ZAB_HANDBACK_STEPS` kills `zabra migrate back` once it has made that many changes.

use std::{
    env,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use clap::ValueEnum;

use crate::{
    consensus::{Effect, Input, ToReplica},
    model::{ServerId, Zxid},
    replica,
    snapshot::StorageTask,
    zab::{Batch, Body, DiskTask, Downstream, Message, TaskId, Upstream},
};

const MARKER: &[u8] = b"crash-here";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Point {
    /// The leader has the write on disk, and has sent it to nobody.
    LoggedByLeader,
    /// The leader and one follower have it on disk, and the leader has not committed it.
    LoggedByOneFollower,
    /// The leader has committed it, and has told nobody.
    AckedByMajority,
    /// The leader has told one follower of the commit.
    CommitSentToOne,
    /// A follower has promised the new epoch.
    Discovery,
    /// A follower has logged the epoch's first record.
    Sync,
    /// Part of a snapshot has been sent.
    Snapshot,
    /// A replica is about to apply the write.
    LongStep,
}

fn point() -> Option<Point> {
    let name = env::var("ZAB_CRASH_AT").ok()?;
    let point = Point::from_str(&name, false);
    Some(point.unwrap_or_else(|_| panic!("ZAB_CRASH_AT names no crash point: {name}")))
}

fn crash(point: impl std::fmt::Debug) -> ! {
    eprintln!("crashing at {point:?}");
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    std::process::abort()
}

/// The counter of each epoch's first write, which `ZAB_FIRST_COUNTER` can put near its end.
pub fn first_counter() -> u32 {
    env::var("ZAB_FIRST_COUNTER").map_or(1, |counter| counter.parse().expect("ZAB_FIRST_COUNTER is a number"))
}

/// Once more chunks have been queued than the queue holds, some have gone to the network.
pub fn snapshot_chunk_queued(queue_length: usize) {
    static QUEUED: AtomicUsize = AtomicUsize::new(0);
    if point() == Some(Point::Snapshot) && QUEUED.fetch_add(1, Relaxed) > queue_length {
        crash(Point::Snapshot);
    }
}

pub fn after_handback_step() {
    static STEPS: AtomicUsize = AtomicUsize::new(1);
    let step = STEPS.fetch_add(1, Relaxed);
    if env::var("ZAB_HANDBACK_STEPS") == Ok(step.to_string()) {
        crash(step);
    }
}

pub fn before_step(input: &replica::Input) {
    if let replica::Input::Consensus(ToReplica::Committed(batch)) = input
        && point() == Some(Point::LongStep)
        && has_marker(batch)
    {
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
}

fn has_marker(batch: &Batch) -> bool {
    matches!(&batch.body, Body::Writes(writes) if writes.framed.windows(MARKER.len()).any(|bytes| bytes == MARKER))
}

/// Watches a server's inputs and effects for the crash point.
#[derive(Default)]
pub struct Trap {
    point: Option<Point>,
    is_leading: bool,
    /// The batch with the marker, or for [`Point::Sync`] the epoch's first.
    batch: Option<(Zxid, TaskId)>,
    /// Whether the leader has logged it, and whether the follower has. Either can come first.
    is_stored: bool,
    is_acked: bool,
    follower: Option<ServerId>,
    /// Whether the follower has been sent the commit.
    is_told: bool,
    has_answered_since: bool,
}

impl Trap {
    pub fn from_environment() -> Trap {
        Trap { point: point().filter(|&point| point != Point::LongStep), ..Trap::default() }
    }

    pub fn on_input(&mut self, input: &Input) {
        match input {
            Input::Stored(task_id) => self.on_stored(*task_id),
            Input::Message(from, message) => self.on_message(*from, message),
            _ => {}
        }
    }

    fn on_stored(&mut self, stored: TaskId) {
        self.is_stored |= self.batch.is_some_and(|(_, task_id)| stored >= task_id);
        match self.point {
            Some(point @ Point::LoggedByLeader) if self.is_stored => crash(point),
            Some(point @ Point::LoggedByOneFollower) if self.is_stored && self.is_acked => crash(point),
            _ => {}
        }
    }

    fn on_message(&mut self, from: ServerId, message: &Message) {
        let (Some(point), Message::ToLeader(_, message)) = (self.point, message) else { return };
        let is_reached = match (point, message) {
            (Point::Discovery, Upstream::AckEpoch { .. }) => true,
            (Point::Sync, Upstream::Ack(acked)) => self.covers(*acked),
            (Point::LoggedByOneFollower, Upstream::Ack(acked)) => {
                self.is_acked |= self.covers(*acked);
                self.is_acked && self.is_stored
            }
            // Wait for two heartbeats, so that the commit has reached the follower.
            (Point::CommitSentToOne, Upstream::Pong { .. })
                if self.is_told && self.follower == Some(from) =>
            {
                std::mem::replace(&mut self.has_answered_since, true)
            }
            _ => false,
        };
        if is_reached {
            crash(point);
        }
    }

    /// Drops the effects that would take the write past the crash point.
    pub fn filter(&mut self, mut effects: Vec<Effect>) -> Vec<Effect> {
        if let Some(point) = self.point {
            effects.retain(|effect| self.lets_through(point, effect));
        }
        effects
    }

    fn lets_through(&mut self, point: Point, effect: &Effect) -> bool {
        match effect {
            Effect::RoleChanged(transition) => {
                self.is_leading = transition.role == crate::model::Role::Leading
            }
            Effect::Store(Some(task_id), StorageTask::Log(DiskTask::Append(batch))) if self.is_leading => {
                let is_target =
                    has_marker(batch) || (point == Point::Sync && matches!(batch.body, Body::Membership(_)));
                self.batch = self.batch.or(is_target.then_some((batch.last(), *task_id)));
            }
            Effect::Replica(ToReplica::Committed(_)) => return self.batch.is_none(),
            Effect::Send { to, message: Message::ToFollower(_, message) } if self.batch.is_some() => {
                return self.lets_out(point, *to, message);
            }
            _ => {}
        }
        true
    }

    fn lets_out(&mut self, point: Point, to: ServerId, message: &Downstream) -> bool {
        let committed = match message {
            Downstream::Proposal { committed, .. } | Downstream::Commit(committed) => committed,
            // It would let a follower commit at a time of its own.
            Downstream::Offer(_) if point != Point::CommitSentToOne => return false,
            Downstream::Offer(offered) => offered,
            _ => return true,
        };
        let (is_the_follower, is_commit) = (*self.follower.get_or_insert(to) == to, self.covers(*committed));
        match point {
            Point::LoggedByLeader => false,
            Point::LoggedByOneFollower => is_the_follower,
            Point::AckedByMajority if is_commit => crash(point),
            Point::CommitSentToOne if is_commit => {
                self.is_told |= is_the_follower;
                is_the_follower
            }
            _ => true,
        }
    }

    fn covers(&self, zxid: Zxid) -> bool {
        self.batch.is_some_and(|(target, _)| zxid >= target)
    }
}
