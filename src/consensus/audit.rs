//! The check that the servers' states have not drifted apart.
//!
//! Each gives the digest of its state at the last zxid that it applied, and compares its peers'
//! with its own at the same zxid. A difference does not show who is wrong. So a server that
//! differs from its leader only turns its clients away, and goes on replicating. It gives up its state
//! when a quorum differs from it, and those servers have checked that they agree.

use std::collections::{BTreeMap, VecDeque};

use super::{
    gossip::{AuditClaim as Claim, Gossip},
    interface::Report,
};
use crate::{
    model::{ServerId, Zxid},
    zab::Zab,
};

/// How many batches' digests are kept: several heartbeats' worth at any rate of writes.
const DIGESTS_KEPT: usize = 8192;

#[derive(Default)]
pub(super) struct Audit {
    digests: VecDeque<(Zxid, u64)>,
    peers: BTreeMap<ServerId, Comparison>,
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
    pub fn record(&mut self, report: &Report) {
        // Imported states may rightly differ, until an ensemble is founded on one of them.
        if report.membership.is_none() {
            return;
        }
        for &entry in report.digests.iter().chain([&(report.applied, report.digest)]) {
            if self.digests.back() != Some(&entry) {
                self.digests.push_back(entry);
            }
        }
        self.digests.drain(..self.digests.len().saturating_sub(DIGESTS_KEPT));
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

    pub fn claim(&self) -> Claim {
        Claim {
            state: self.digests.back().copied(),
            agrees_with: self.peers.keys().copied().filter(|&id| self.matches(id) == Some(true)).collect(),
        }
    }

    /// Compares the peers' states with our own. Returns whether a quorum agrees against this server.
    pub fn review(&mut self, zab: &Zab, heard: &BTreeMap<ServerId, Gossip>) -> bool {
        let is_ours = |id| zab.latest_vote(id).is_some_and(|vote| vote.binding.cluster() == zab.cluster());
        let heard: BTreeMap<_, _> =
            heard.iter().map(|(&id, it)| (id, it)).filter(|it| is_ours(it.0)).collect();
        self.peers.retain(|id, _| heard.contains_key(id));
        heard.iter().for_each(|(&peer, gossip)| self.compare(peer, gossip.audit.state));

        match zab.leader().and_then(|leader| Some((leader, self.matches(leader)?))) {
            Some((leader, matches)) => self.differs_from = (!matches).then_some(leader),
            None if zab.is_quorum(|id| id == zab.id() || self.matches(id) == Some(true)) => {
                self.differs_from = None
            }
            None => {}
        }
        let differs = |id| self.matches(id) == Some(false);
        heard.iter().any(|(&witness, gossip)| {
            differs(witness)
                && zab
                    .is_quorum(|id| differs(id) && (id == witness || gossip.audit.agrees_with.contains(&id)))
        })
    }

    fn compare(&mut self, peer: ServerId, state: Option<(Zxid, u64)>) {
        let comparison = self.peers.entry(peer).or_default();
        let Some((zxid, theirs)) = comparison.pending.or(state) else { return };
        let is_ahead = self.digests.back().is_none_or(|&(newest, _)| newest < zxid);
        comparison.pending = is_ahead.then_some((zxid, theirs));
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
