//! The latest changes, kept so that a watch can start in the past.
//!
//! Every write adds to it and few read it, so changes are copied into flat pages, and dropped a page
//! at a time. Keeping their own allocations alive instead costs several cache misses for each.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;

use crate::{
    model::{Acl, EventKind, Path, Stat, Zxid},
    state::Change,
};

const PAGES: usize = 32;

pub(super) struct History {
    /// Every change after this zxid is held.
    start: Zxid,
    pages: VecDeque<Page>,
    bytes: usize,
    limit_bytes: usize,
    /// What has been added since [`History::has_turned`] last said so.
    fresh_bytes: usize,
}

#[derive(Default)]
struct Page {
    entries: Vec<Entry>,
    /// The entries' paths, end to end, and likewise their data.
    paths: String,
    data: Vec<u8>,
}

struct Entry {
    zxid: Zxid,
    kind: EventKind,
    stat: Stat,
    acl: Acl,
    path_at: Range<usize>,
    data_at: Option<Range<usize>>,
}

impl History {
    pub fn new(start: Zxid, limit_bytes: usize) -> History {
        History { start, pages: VecDeque::new(), bytes: 0, limit_bytes, fresh_bytes: 0 }
    }

    pub fn start(&self) -> Zxid {
        self.start
    }

    pub fn push(&mut self, change: Change) {
        if self.pages.back().is_none_or(|page| page.bytes() >= self.limit_bytes / PAGES) {
            let page = self.make_room();
            self.pages.push_back(page);
        }
        let added = self.pages.back_mut().expect("there is a page").push(change);
        self.bytes += added;
        self.fresh_bytes += added;
    }

    /// The changes after `zxid`, which must not be before the start, to the paths that begin with
    /// `prefix`. They lack their parents' ACLs.
    pub fn after<'a>(&'a self, zxid: Zxid, prefix: &'a str) -> impl Iterator<Item = Change> + 'a {
        self.pages.iter().flat_map(move |page| {
            let later = &page.entries[page.entries.partition_point(|entry| entry.zxid <= zxid)..];
            later
                .iter()
                .filter(move |entry| page.path(entry).starts_with(prefix))
                .map(|entry| page.change(entry))
        })
    }

    /// True once for every quarter of the history that is replaced.
    pub fn has_turned(&mut self) -> bool {
        let has_turned = self.fresh_bytes > self.limit_bytes / 4;
        if has_turned {
            self.fresh_bytes = 0;
        }
        has_turned
    }

    /// Drops the oldest pages that are over the limit, and gives an empty one of a likely size.
    fn make_room(&mut self) -> Page {
        while self.bytes > self.limit_bytes
            && let Some(oldest) = self.pages.pop_front()
        {
            self.bytes -= oldest.bytes();
            self.start = oldest.entries.last().map_or(self.start, |entry| entry.zxid);
        }
        let Some(last) = self.pages.back() else { return Page::default() };
        let roomy = |length: usize| length + length / 16;
        Page {
            entries: Vec::with_capacity(roomy(last.entries.len())),
            paths: String::with_capacity(roomy(last.paths.len())),
            data: Vec::with_capacity(roomy(last.data.len())),
        }
    }
}

impl Page {
    fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.paths.len() + self.data.len()
    }

    /// Returns how much the page grew.
    fn push(&mut self, Change { zxid, kind, path, data, stat, acl, .. }: Change) -> usize {
        let (before, path_start, data_start) = (self.bytes(), self.paths.len(), self.data.len());
        self.paths.push_str(path.as_str());
        self.data.extend_from_slice(data.as_deref().unwrap_or_default());
        let (path_at, data_at) = (path_start..self.paths.len(), data.map(|_| data_start..self.data.len()));
        self.entries.push(Entry { zxid, kind, stat, acl, path_at, data_at });
        self.bytes() - before
    }

    fn path(&self, entry: &Entry) -> &str {
        &self.paths[entry.path_at.clone()]
    }

    fn change(&self, entry: &Entry) -> Change {
        Change {
            zxid: entry.zxid,
            kind: entry.kind,
            path: Path::new(self.path(entry)).expect("it was a path"),
            data: entry.data_at.clone().map(|at| Bytes::copy_from_slice(&self.data[at])),
            stat: entry.stat,
            acl: entry.acl.clone(),
            parent_acl: Acl::default(),
        }
    }
}
