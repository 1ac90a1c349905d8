//! The protocol's invariants, checked from outside after every step of every server.
//!
//! - **Primary order**: one server writes each epoch, and starts it on all that earlier epochs committed.
//! - **Agreement**: there is one committed history, and every state is that of a prefix of it.
//! - **Durability**: a batch commits only once a quorum of disks holds it, and none lets go of it.

use std::collections::{BTreeMap, BTreeSet};

use zabra::{
    internal::{
        snapshot::Image,
        state::Change,
        zab::{Batch, Body, Membership, Seats, Zab},
    },
    model::{Epoch, Role, ServerId, Zxid},
};

use super::Disk;

#[derive(Default)]
pub struct Checker {
    /// Off where a test lets a second history arise.
    pub is_on: bool,
    /// The committed history, applied by a replay of its own.
    pub truth: Image,
    /// Every change that it made.
    pub changes: Vec<Change>,
    /// The disks that were wiped, as they were. Their acks may still be on the way.
    pub lost_disks: Vec<(u64, Disk)>,
    /// A server whose state a test has corrupted.
    pub corrupted: Option<u64>,
    /// Every batch that any server has logged, by its last zxid.
    proposed: BTreeMap<Zxid, Batch>,
    primaries: BTreeMap<Epoch, (u64, Zxid)>,
    /// The digest after each committed batch.
    committed: BTreeMap<Zxid, u64>,
    /// Each is in the epoch of the leader that made it. What a later leader commits does not bind
    /// a deposed candidate, who may still log a first record that can never commit.
    commit_points: BTreeSet<Zxid>,
    /// The membership that each server had in force after its last step.
    memberships: BTreeMap<u64, Membership>,
}

impl Checker {
    pub fn new() -> Checker {
        Checker { is_on: true, ..Checker::default() }
    }

    /// Starts the history from a restored state.
    pub fn begin_with(&mut self, image: Image) {
        self.committed.insert(image.base.zxid, image.state.digest());
        self.commit_points.insert(image.base.zxid);
        self.truth = image;
    }

    pub fn on_append(&mut self, id: u64, batch: &Batch) {
        if !self.is_on {
            return;
        }
        if let Some(first_seen) = self.proposed.get(&batch.last()) {
            return assert_eq!(batch, first_seen, "agreement: one zxid names two batches");
        }
        let epoch = batch.first.epoch();
        match self.primaries.insert(epoch, (id, batch.last())) {
            Some(before) => assert_eq!(before, (id, batch.prev), "primary order: epoch {epoch} has forked"),
            None => {
                assert_eq!(batch.first.counter(), 0, "primary order: epoch {epoch} has no first record");
                let earlier =
                    self.commit_points.range(..batch.first).next_back().copied().unwrap_or_default();
                let inherited = self.chain(earlier, batch.prev).is_some();
                assert!(
                    inherited,
                    "primary order: server {id} opened epoch {epoch} without the committed {earlier}"
                );
            }
        }
        self.proposed.insert(batch.last(), batch.clone());
    }

    pub fn on_step<'a>(&mut self, id: u64, zab: &Zab, disks: impl Iterator<Item = (u64, &'a Disk)>) {
        if !self.is_on || (self.corrupted == Some(id) && zab.cluster().is_none()) {
            return;
        }
        let (committed, tip, membership) = (zab.committed(), self.truth.base.zxid, zab.membership());
        if committed > tip {
            let lost = self.lost_disks.iter().map(|(id, disk)| (*id, disk));
            let holder = |(id, disk): (u64, &Disk)| disk.holds(committed).then_some((id, disk.id));
            let holders: Vec<_> = disks.filter_map(holder).chain(lost.filter_map(holder)).collect();
            let has_majority = |seats: &Seats| {
                let is_held = |(id, seat): &(&ServerId, &Option<_>)| {
                    holders.iter().any(|(holder, disk)| *holder == id.0 && **seat == Some(*disk))
                };
                2 * seats.iter().filter(is_held).count() > seats.len()
            };
            let has_quorum =
                |it: &Membership| has_majority(&it.seats) && it.outgoing.iter().all(has_majority);
            // The step may have logged a new membership after its commit.
            let is_durable = match zab.role() {
                Role::Leading | Role::Looking => {
                    has_quorum(membership) || self.memberships.get(&id).is_some_and(has_quorum)
                }
                // It has taken an offer, which was made under the membership that is committed.
                Role::Following | Role::Observing => {
                    self.truth.base.membership.as_ref().is_some_and(has_quorum)
                }
            };
            assert!(
                is_durable,
                "durability: server {id} committed {committed} before a quorum of disks held it"
            );
            self.extend_history(id, committed);
            self.commit_points.insert(committed);
        }
        if self.memberships.get(&id) != Some(membership) {
            self.memberships.insert(id, membership.clone());
        }
    }

    pub fn on_apply(&self, id: u64, image: &Image) {
        let applied = image.base.zxid;
        if self.is_on && applied > Zxid::ZERO && self.corrupted != Some(id) {
            let expected = self.committed.get(&applied);
            assert!(
                expected.is_some(),
                "agreement: server {id} applied {applied}, which the history skipped"
            );
            assert_eq!(expected, Some(&image.state.digest()), "agreement: server {id} differs at {applied}");
        }
    }

    /// The last committed batch that a disk holds.
    pub fn last_committed_on(&self, disk: &Disk) -> Zxid {
        let mut logged = disk.batches.iter().rev().map(Batch::last);
        logged.find(|zxid| self.committed.contains_key(zxid)).unwrap_or(disk.snapshot.base.zxid)
    }

    /// The memberships in the committed history, oldest first.
    pub fn committed_memberships(&self) -> impl Iterator<Item = &Membership> {
        self.committed.keys().filter_map(|zxid| match &self.proposed[zxid].body {
            Body::Membership(membership) => Some(&**membership),
            Body::Writes(_) => None,
        })
    }

    fn extend_history(&mut self, id: u64, applied: Zxid) {
        let tip = self.truth.base.zxid;
        let batches = self.chain(tip, applied);
        let batches =
            batches.unwrap_or_else(|| panic!("agreement: server {id} committed {applied} without {tip}"));
        for zxid in batches {
            let mut changes = Vec::new();
            self.truth.replay(&self.proposed[&zxid], &mut changes);
            self.changes.extend(changes.into_iter().flat_map(Change::spelled_out));
            self.committed.insert(zxid, self.truth.state.digest());
        }
    }

    /// The batches after `from`, through `to`, if `to` descends from it.
    fn chain(&self, from: Zxid, to: Zxid) -> Option<Vec<Zxid>> {
        let (mut chain, mut at) = (Vec::new(), to);
        while at > from {
            chain.push(at);
            at = self.proposed[&at].prev;
        }
        chain.reverse();
        (at == from).then_some(chain)
    }
}
