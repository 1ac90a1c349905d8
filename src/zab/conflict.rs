//! Peers whose history cannot be reconciled with this server's. Neither side follows or counts the
//! other, so both keep their files.

use std::fmt;

use super::{Binding, LogOutline, Vote, core::Core};
use crate::model::{ClusterId, ServerId, Zxid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    OtherCluster(ClusterId),
    /// Each holds committed writes that the other lacks. It may show from only one side, which
    /// then tells the other.
    Fork {
        is_seen_here: bool,
    },
    /// Its ensemble was founded on this zxid, without the state that this server was given.
    FoundedOnOlder(Zxid),
}

impl Core {
    pub fn conflict_with(&self, vote: &Vote) -> Option<Conflict> {
        if let (Some(ours), Binding::Bound(theirs)) = (self.cluster, vote.binding)
            && ours != theirs
        {
            Some(Conflict::OtherCluster(theirs))
        } else if self.log.forks_from(&vote.history, vote.accepted) {
            Some(Conflict::Fork { is_seen_here: true })
        } else if vote.forked.contains(&(self.id(), self.disk)) {
            Some(Conflict::Fork { is_seen_here: false })
        } else {
            self.has_more_than(&vote.history).then_some(Conflict::FoundedOnOlder(vote.history.founded_on))
        }
    }

    /// Whether this server holds restored or imported state that `other` was founded without.
    fn has_more_than(&self, other: &LogOutline) -> bool {
        let ours = self.log.committed();
        // One ZooKeeper server may have logged proposals that never reached a majority. Had ZooKeeper
        // run again since the takeover, it would have used the first epoch after it.
        let is_uncommitted_tail =
            !self.is_restored && other.founded_on > Zxid::ZERO && ours.epoch() < other.first_epoch;
        other.cluster.is_some()
            && self.log.settled_membership().is_none()
            && ours > other.founded_on
            && !is_uncommitted_tail
    }

    /// The servers of other histories, if they are enough that this one must not serve: a majority
    /// of its `server.N` lines, or as many as it sees of its own.
    pub fn outnumbered_by(&self) -> Option<Vec<ServerId>> {
        let (cluster, lines) = (self.cluster?, &self.settings.seed_roster);
        self.peers.rivals().next()?;
        let listed = self.peers.rivals().filter(|(id, _)| lines.contains_key(id)).count();
        let present = self.peers.rivals().filter(|(_, rival)| !self.has_timed_out(rival.heard_at)).count();
        let allies = self.peers.all().filter(|(_, vote)| vote.binding.cluster() == Some(cluster)).count();
        (listed > lines.len() / 2 || present > allies)
            .then(|| self.peers.rivals().map(|(id, _)| id).collect())
    }
}

/// Continues a sentence that begins with the peer's name.
impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Conflict::OtherCluster(cluster) => write!(
                f,
                "it belongs to cluster {cluster}, and this server to another; correct the server.N line or \
                 the dataDir that is wrong"
            ),
            Conflict::Fork { .. } => write!(
                f,
                "its history has forked from this server's, as happens when an old copy of a data directory \
                 is put back; each keeps its files; see \"A forked history\" in the operations manual"
            ),
            Conflict::FoundedOnOlder(zxid) => write!(
                f,
                "its ensemble was founded at zxid {zxid}, without the newer data that this server restored or \
                 imported; stop that ensemble's servers and move their zabra/ directories away, or move this \
                 server's away to join them"
            ),
        }
    }
}
