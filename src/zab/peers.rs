//! The latest vote from each peer that is not down.

use std::collections::{BTreeMap, BTreeSet};

use super::{Time, Vote};
use crate::model::ServerId;

pub(super) struct Peers {
    own_id: ServerId,
    heard: BTreeMap<ServerId, (Vote, Time)>,
    linked: BTreeSet<ServerId>,
}

impl Peers {
    pub fn new(own_id: ServerId) -> Peers {
        Peers { own_id, heard: BTreeMap::new(), linked: BTreeSet::new() }
    }

    /// Returns whether the peer had been down.
    pub fn record(&mut self, peer: ServerId, vote: Vote, now: Time) -> bool {
        self.heard.insert(peer, (vote, now)).is_none()
    }

    /// The peer's last vote stands, as if it had been sent again.
    pub fn excuse(&mut self, peer: ServerId, now: Time) {
        self.heard.entry(peer).and_modify(|(_, at)| *at = now);
    }

    pub fn set_linked(&mut self, peer: ServerId, is_linked: bool) {
        self.linked.remove(&peer);
        self.linked.extend(is_linked.then_some(peer));
    }

    /// Whether a peer accepts our connection and has not spoken, as one does while it reads its disk.
    pub fn any_is_mute(&self) -> bool {
        self.linked.iter().any(|peer| !self.heard.contains_key(peer))
    }

    pub fn forget(&mut self, peer: ServerId) {
        self.heard.remove(&peer);
    }

    pub fn forget_those_silent_since(&mut self, then: Time) {
        self.heard.retain(|_, (_, at)| *at >= then);
    }

    pub fn vote(&self, peer: ServerId) -> Option<&Vote> {
        self.heard.get(&peer).map(|(vote, _)| vote)
    }

    pub fn heard_at(&self, peer: ServerId) -> Option<Time> {
        self.heard.get(&peer).map(|&(_, at)| at)
    }

    pub fn all(&self) -> impl Iterator<Item = (ServerId, &Vote)> {
        self.heard.iter().map(|(&peer, (vote, _))| (peer, vote))
    }

    /// The peer's vote, if the link to it works both ways.
    pub fn reachable(&self, peer: ServerId) -> Option<&Vote> {
        self.vote(peer).filter(|vote| vote.hears.contains(&self.own_id))
    }

    pub fn all_reachable(&self) -> impl Iterator<Item = (ServerId, &Vote)> {
        self.all().filter(|(_, vote)| vote.hears.contains(&self.own_id))
    }
}
