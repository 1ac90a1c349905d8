//! What servers tell each other in their votes, besides what the protocol needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{ServerId, Zxid},
    zab::Zab,
};

#[derive(Serialize, Deserialize)]
pub(super) struct Gossip {
    pub version: String,
    pub ready: bool,
    /// It is up, and neither leads, follows nor votes.
    pub abstains: bool,
    /// Only a leader gives it.
    pub progress: Option<Progress>,
    pub audit: AuditClaim,
    pub room: RoomClaim,
}

/// Where the members' logs end, as the leader saw them at one instant. Lag is taken from this alone,
/// because zxids from different instants differ by all that was written in between.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    pub committed: Zxid,
    pub logs: BTreeMap<ServerId, Zxid>,
}

/// For the comparison of states.
#[derive(Serialize, Deserialize)]
pub(super) struct AuditClaim {
    /// The last zxid that it applied, and its digest there.
    pub state: Option<(Zxid, u64)>,
    /// The peers whose state matched its own when they were last compared.
    pub agrees_with: Vec<ServerId>,
}

/// Something that the tree takes up on every server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Resource {
    /// Counted in the bytes of a snapshot.
    Disk,
    Memory,
}

/// Bytes of each resource.
pub(super) type Amounts = BTreeMap<Resource, u64>;

/// For the judgement of who has room.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RoomClaim {
    /// What it has too little of.
    pub shortages: Vec<Resource>,
    /// What it would let the state grow to.
    pub max_state_bytes: u64,
    /// It is under pressure, and has not stepped aside.
    pub needs_throttle: bool,
    /// The others heed these two only from an established leader.
    pub tree: Amounts,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Verdict {
    /// Whether the servers that have room are a quorum.
    pub can_spare: bool,
    /// Why the tree may not grow.
    pub refusal: Option<Resource>,
}

impl Gossip {
    /// That of a peer that is up.
    pub fn of(zab: &Zab, peer: ServerId) -> Option<Gossip> {
        postcard::from_bytes(&zab.latest_vote(peer)?.gossip).ok()
    }

    /// That of each other member that is up.
    pub fn heard(zab: &Zab) -> BTreeMap<ServerId, Gossip> {
        zab.membership().roster.keys().filter_map(|&id| Some((id, Gossip::of(zab, id)?))).collect()
    }

    pub fn spread(&self, zab: &mut Zab) {
        zab.set_gossip(postcard::to_stdvec(self).expect("gossip always encodes").into());
    }
}
