//! What replicas tell each other in their votes, and the check that they have not drifted apart.
//!
//! Each gives the digest of its state at the last zxid that it applied, and compares its peers'
//! with its own at the same zxid. A difference does not show who is wrong. So a server that
//! differs from its leader only turns its clients away, and goes on replicating. It gives up its state
//! when a quorum differs from it, and those servers have checked that they agree.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Halt, Replica};
use crate::model::{Error, ServerId, Zxid};

/// How many batches' digests are kept: several heartbeats' worth at any rate of writes.
const DIGESTS_KEPT: usize = 8192;

#[derive(Serialize, Deserialize)]
pub(super) struct Gossip {
    pub version: String,
    pub disk_is_low: bool,
    applied: Zxid,
    digest: u64,
    /// The peers whose state matched its own when they were last compared.
    agrees_with: Vec<ServerId>,
}

#[derive(Default)]
pub(super) struct Audit {
    digests: VecDeque<(Zxid, u64)>,
    peers: BTreeMap<ServerId, Comparison>,
    a_disk_is_low: bool,
    /// A leader that this server differed from, until a later one or a quorum has agreed with it.
    differs_from: Option<ServerId>,
}

#[derive(Default)]
struct Comparison {
    /// A peer's digest at a zxid that this server has yet to reach.
    pending: Option<(Zxid, u64)>,
    /// `None` until a comparison could be made.
    matches: Option<bool>,
}

impl Audit {
    pub fn record(&mut self, zxid: Zxid, digest: u64) {
        if self.digests.len() == DIGESTS_KEPT {
            self.digests.pop_front();
        }
        self.digests.push_back((zxid, digest));
    }

    pub fn a_disk_is_low(&self) -> bool {
        self.a_disk_is_low
    }

    /// Why clients must not be served from this state.
    pub fn doubt(&self) -> Option<String> {
        self.differs_from.map(|leader| {
            format!(
                "this server's state differs from that of server {leader}; start the other members, so that \
                 a majority can show which is right"
            )
        })
    }

    fn compare(&mut self, peer: ServerId, gossip: &Gossip) {
        let comparison = self.peers.entry(peer).or_default();
        let (zxid, theirs) = *comparison.pending.get_or_insert((gossip.applied, gossip.digest));
        if self.digests.back().is_some_and(|&(newest, _)| newest >= zxid) {
            comparison.pending = None;
        }
        if let Ok(index) = self.digests.binary_search_by_key(&zxid, |&(zxid, _)| zxid) {
            let matches = self.digests[index].1 == theirs;
            if comparison.matches.replace(matches) != Some(false) && !matches {
                tracing::error!("at {zxid} the state of server {peer} differs from this server's");
            }
        }
    }

    fn matches(&self, peer: ServerId) -> Option<bool> {
        self.peers.get(&peer)?.matches
    }
}

impl Replica {
    pub(super) fn gossip_of(&self, peer: ServerId) -> Option<Gossip> {
        postcard::from_bytes(&self.zab.latest_vote(peer)?.gossip).ok()
    }

    pub(super) fn exchange_gossips(&mut self) {
        let in_our_cluster = |&id: &ServerId| {
            self.zab.latest_vote(id).is_some_and(|vote| vote.binding.cluster() == self.zab.cluster())
        };
        let peers = self.zab.membership().roster.keys().copied().filter(in_our_cluster);
        let gossips: BTreeMap<_, _> = peers.filter_map(|id| Some((id, self.gossip_of(id)?))).collect();

        self.audit.peers.retain(|id, _| gossips.contains_key(id));
        for (&peer, gossip) in &gossips {
            self.audit.compare(peer, gossip);
        }
        if self.is_outvoted(&gossips) {
            self.halt(Halt::Diverged);
        }
        self.judge_against_leader();
        let is_low = |id| gossips.get(&id).is_some_and(|gossip: &Gossip| gossip.disk_is_low);
        self.audit.a_disk_is_low = self.disk_is_low || self.zab.membership().voters().any(is_low);

        let gossip = Gossip {
            version: env!("CARGO_PKG_VERSION").into(),
            disk_is_low: self.disk_is_low,
            applied: self.applied_zxid(),
            digest: self.state.digest(),
            agrees_with: gossips.keys().copied().filter(|&id| self.audit.matches(id) == Some(true)).collect(),
        };
        self.zab.set_gossip(postcard::to_stdvec(&gossip).expect("a gossip always encodes").into());
    }

    fn judge_against_leader(&mut self) {
        let agreeing = |id| match self.audit.matches(id) {
            _ if id == self.settings.zab.id => Some(self.zab.disk()),
            matches => self.zab.latest_vote(id).filter(|_| matches == Some(true)).map(|vote| vote.disk),
        };
        match self.zab.leader().and_then(|leader| Some((leader, self.audit.matches(leader)?))) {
            Some((leader, matches)) => self.audit.differs_from = (!matches).then_some(leader),
            None if self.zab.membership().is_quorum(agreeing) => self.audit.differs_from = None,
            None => {}
        }
        if let Some(doubt) = self.audit.doubt() {
            for id in self.connections.iter().map(|(id, _)| id).collect::<Vec<_>>() {
                self.disconnect(id, Error::Unavailable(doubt.clone()));
            }
        }
    }

    fn is_outvoted(&self, gossips: &BTreeMap<ServerId, Gossip>) -> bool {
        let differs = |id| self.audit.matches(id) == Some(false);
        gossips.iter().filter(|&(&id, _)| differs(id)).any(|(&witness, gossip)| {
            self.zab.membership().is_quorum(|id| {
                let sides_with_witness = differs(id) && (id == witness || gossip.agrees_with.contains(&id));
                self.zab.latest_vote(id).filter(|_| sides_with_witness).map(|vote| vote.disk)
            })
        })
    }
}
