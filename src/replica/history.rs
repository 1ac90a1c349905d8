//! The latest changes, kept so that a watch can start in the past.

use std::collections::VecDeque;

use crate::{model::Zxid, state::Change};

pub(super) struct History {
    /// Every change after this zxid is held.
    start: Zxid,
    changes: VecDeque<Change>,
    bytes: usize,
    limit_bytes: usize,
    /// What has been added since [`History::has_turned`] last said so.
    fresh_bytes: usize,
}

/// Roughly the memory that a change, or an event made from it, keeps in use.
pub(super) fn weight(change: &Change) -> usize {
    size_of::<Change>() + change.path.as_str().len() + change.data.as_ref().map_or(0, |data| data.len())
}

impl History {
    pub fn new(start: Zxid, limit_bytes: usize) -> History {
        History { start, changes: VecDeque::new(), bytes: 0, limit_bytes, fresh_bytes: 0 }
    }

    pub fn start(&self) -> Zxid {
        self.start
    }

    pub fn push(&mut self, change: Change) {
        self.bytes += weight(&change);
        self.fresh_bytes += weight(&change);
        self.changes.push_back(change);
        while self.bytes > self.limit_bytes
            && let Some(oldest) = self.changes.pop_front()
        {
            self.bytes -= weight(&oldest);
            self.start = oldest.zxid;
        }
    }

    /// The changes after `zxid`, which must not be before the start.
    pub fn after(&self, zxid: Zxid) -> impl Iterator<Item = &Change> {
        self.changes.range(self.changes.partition_point(|change| change.zxid <= zxid)..)
    }

    /// True once for every quarter of the history that is replaced.
    pub fn has_turned(&mut self) -> bool {
        let has_turned = self.fresh_bytes > self.limit_bytes / 4;
        if has_turned {
            self.fresh_bytes = 0;
        }
        has_turned
    }
}
