//! What happens when a server has too little room for the tree.
//!
//! While a quorum with room can do without it, such a server *steps aside*: it hands over any leadership,
//! and takes no more of the log. Otherwise it stays, and every server refuses to let the tree grow.
//! The leader judges which it is, because only the leader knows who follows it. But a server that needs a
//! snapshot which it could not save is of no use to any quorum, and steps aside in any case.
//!
//! A server that is aside holds its room against the leader's tree and not its own, which is stale. So it
//! also returns when deletes have made the tree small enough.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::gossip::{Amounts, Gossip, Resource, RoomClaim as Claim, Verdict};
use crate::{
    limits,
    model::{Role, ServerId},
    zab::{Time, Zab},
};

/// While a leader can do without it, a server returns only after it has had room for this long, so that
/// one which is on the edge does not keep taking clients and dropping them.
const RETURN_DELAY: Duration = Duration::from_secs(5);

/// A declined snapshot is remembered for this long without news of it, which outlasts a gap in its sender's votes.
const DECLINE_MEMORY: Duration = Duration::from_secs(1);

/// How a server stands against its memory budget, once its greedy clients are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    None,
    /// It has nearly filled the budget, as when writes replace the values that a snapshot still holds.
    Passing,
    /// Slowing the writes down has not helped.
    Lasting,
}

#[derive(Default)]
pub(super) struct Room {
    /// The largest tree that this server could hold. A resource that is not here has no limit.
    capacity: Amounts,
    /// What the leader's tree takes. In an election, a server that is aside keeps that, and others use their own.
    needed: Amounts,
    /// The largest snapshot that the disk could take, if it gave up nearly all of its reserve.
    snapshot_room: Option<u64>,
    /// Who offered a snapshot that was too large for that, and when it last was.
    declined: Option<(ServerId, Time)>,
    is_under_pressure: bool,
    claim: Claim,
    /// Why this server is aside, and when it was last short.
    aside: Option<(Resource, Time)>,
}

impl Room {
    pub fn new(max_state_bytes: u64) -> Room {
        let mut room = Room { claim: Claim { max_state_bytes, ..Claim::default() }, ..Room::default() };
        room.set_pressure(Pressure::None, 0);
        room
    }

    /// Lasting pressure shows that the server has no room for the state that it had then. A server that is
    /// aside frees nothing, so it must return for a smaller one even if the pressure goes on.
    pub fn set_pressure(&mut self, pressure: Pressure, state_bytes: u64) {
        let usual = limits::state_capacity(self.claim.max_state_bytes);
        let capacity = self.capacity.entry(Resource::Memory).or_insert(usual);
        match pressure {
            Pressure::Lasting if *capacity == usual => *capacity = (state_bytes / 8 * 7).min(usual - 1),
            Pressure::None => *capacity = usual,
            _ => {}
        }
        self.is_under_pressure = pressure != Pressure::None;
    }

    pub fn is_throttled(&self, heard: &BTreeMap<ServerId, Gossip>) -> bool {
        self.claim.needs_throttle || heard.values().any(|it| it.room.needs_throttle)
    }

    /// The largest state that a quorum of the servers in sight would allow.
    pub fn max_state_bytes(&self, zab: &Zab, heard: &BTreeMap<ServerId, Gossip>) -> u64 {
        let mut limits: BTreeMap<_, _> =
            heard.iter().map(|(&id, it)| (id, it.room.max_state_bytes)).collect();
        limits.insert(zab.id(), self.claim.max_state_bytes);
        let has_quorum = |limit: &u64| zab.is_quorum(|id| limits.get(&id) >= Some(limit));
        limits.values().copied().filter(has_quorum).max().unwrap_or(self.claim.max_state_bytes)
    }

    pub fn set_disk(&mut self, capacity: u64, snapshot_room: u64) {
        self.capacity.insert(Resource::Disk, capacity);
        self.snapshot_room = Some(snapshot_room);
    }

    /// Whether a snapshot of this size is too large to save. If so, the next review steps aside.
    pub fn declines(&mut self, sender: ServerId, snapshot_bytes: u64, now: Time) -> bool {
        self.declined = self.is_too_large(snapshot_bytes).then_some((sender, now));
        self.declined.is_some()
    }

    fn is_too_large(&self, snapshot_bytes: u64) -> bool {
        self.snapshot_room.is_some_and(|room| snapshot_bytes >= room)
    }

    pub fn needed(&self, resource: Resource) -> u64 {
        self.needed.get(&resource).copied().unwrap_or(0)
    }

    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn refusal(&self) -> Option<Resource> {
        self.claim.verdict.refusal
    }

    pub fn is_aside(&self) -> bool {
        self.aside.is_some()
    }

    /// Why this server serves nobody, if it is aside.
    pub fn reason(&self) -> Option<String> {
        let (resource, _) = self.aside?;
        let delay = RETURN_DELAY.as_secs();
        Some(format!(
            "this server has stepped aside, and returns once it has had enough {resource} for {delay} s"
        ))
    }

    /// Steps aside or returns. `tree` is what this server's own takes. `is_stalled` is whether it
    /// has gone too long without seeing a leader, which shows that the others cannot elect one alone.
    pub fn review(
        &mut self,
        zab: &mut Zab,
        heard: &BTreeMap<ServerId, Gossip>,
        tree: Amounts,
        is_stalled: bool,
    ) {
        // The leader may have joined since this server stepped aside, and so be missing from `heard`.
        let leader = zab.established_leader().and_then(|id| Some(Gossip::of(zab, id)?.room));
        let source = leader.clone().or_else(|| Some(Gossip::of(zab, self.declined?.0)?.room));
        if source.is_some() || !self.is_aside() {
            self.needed.clone_from(source.as_ref().map_or(&tree, |source| &source.tree));
        }
        let now = zab.listening_time();
        if source.is_some() && self.is_too_large(self.needed(Resource::Disk)) {
            self.declined = self.declined.map(|(sender, _)| (sender, now));
        }
        self.declined.take_if(|&mut (_, at)| now >= at + DECLINE_MEMORY);
        let is_short = |(resource, capacity): &(&Resource, &u64)| self.needed.get(resource) >= Some(capacity);
        let shortages: Vec<_> =
            self.capacity.iter().filter(is_short).map(|(&resource, _)| resource).collect();
        let shortage = shortages.first().copied();

        let mut view: View = heard.iter().map(|(&id, it)| (id, it.room.shortages.first().copied())).collect();
        view.insert(zab.id(), shortage);
        let leads = zab.established_leader() == Some(zab.id());
        let verdict = match &leader {
            Some(leader) => leader.verdict,
            None if leads => judge_as_leader(zab, &view),
            None => judge_in_election(zab, &view, is_stalled),
        };
        self.claim = Claim { shortages, tree, verdict, ..self.claim };

        let resting = self.aside.filter(|&(_, short_at)| leader.is_some() && now < short_at + RETURN_DELAY);
        let spared = shortage.map(|resource| (resource, now)).or(resting).filter(|_| verdict.can_spare);
        self.aside = self.declined.map(|_| (Resource::Disk, now)).or(spared);
        if leads && self.aside.take().is_some() {
            let successors = view.keys().copied().filter(|&id| view[&id].is_none() && is_serving(zab, id));
            zab.hand_over_to_one_of(&successors.collect::<Vec<_>>());
        }
        self.claim.needs_throttle = self.is_under_pressure && !self.is_aside();
        zab.set_aside(self.is_aside());
    }
}

/// The servers that are up, this one included, and what each is short of.
type View = BTreeMap<ServerId, Option<Resource>>;

fn judge_as_leader(zab: &Zab, view: &View) -> Verdict {
    // A server is not let go in favour of one that is still catching up, nor called back because of one.
    let leans_on_short = zab.membership().voters().any(|id| is_short(view, id) && is_serving(zab, id));
    judge(zab, view, |id| if leans_on_short { is_serving(zab, id) } else { is_with_us(zab, id) })
}

fn judge_in_election(zab: &Zab, view: &View, is_stalled: bool) -> Verdict {
    // Without a quorum in sight, room is not what a write lacks.
    if zab.cluster().is_none() || !zab.is_quorum(|id| view.contains_key(&id)) {
        return Verdict::default();
    }
    let verdict = judge(zab, view, |_| true);
    Verdict { can_spare: verdict.can_spare && !is_stalled, ..verdict }
}

fn judge(zab: &Zab, view: &View, counts: impl Fn(ServerId) -> bool) -> Verdict {
    let can_spare = zab.is_quorum(|id| view.get(&id) == Some(&None) && counts(id));
    let shortage = zab.membership().voters().find_map(|id| *view.get(&id)?);
    Verdict { can_spare, refusal: shortage.filter(|_| !can_spare) }
}

fn is_short(view: &View, id: ServerId) -> bool {
    view.get(&id).is_some_and(Option::is_some)
}

/// Whether it is this server, or follows it.
fn is_with_us(zab: &Zab, id: ServerId) -> bool {
    id == zab.id() || zab.latest_vote(id).is_some_and(|it| it.role == Role::Following && it.names(zab.id()))
}

fn is_serving(zab: &Zab, id: ServerId) -> bool {
    is_with_us(zab, id) && zab.latest_vote(id).is_none_or(|vote| vote.established)
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Resource::Disk => "disk space (minFreeDiskBytes)",
            Resource::Memory => "memory (maxMemoryBytes)",
        })
    }
}
