//! One node, and through its children the subtree below it.

use std::ops::Bound;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    cell::Cell,
    name::{Name, Probe},
};
use crate::model::{Acl, Data, Lifetime, Path, SessionId, Stat, Zxid};

/// All that is stored of one node: its form in a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub path: Path,
    pub data: Data,
    pub acl: Acl,
    pub tenure: Tenure,
    pub stamps: Stamps,
    pub pzxid: Zxid,
    /// How many children it has ever had, which is also its next sequence number.
    pub children_created: u64,
}

/// The fields of a [`Stat`] that record the writes to the node itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamps {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime_ms: i64,
    pub mtime_ms: i64,
    pub version: i32,
    pub aversion: i32,
}

/// A [`Lifetime`] that knows which session an ephemeral node belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tenure {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ms: u64 },
}

/// The size of a subtree: its nodes, and the bytes of their data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub nodes: u64,
    pub bytes: u64,
}

/// It is cheap to clone, and a clone never changes with it.
#[derive(Clone, PartialEq)]
pub(super) struct Node(Cell<Head>);

/// All but the data. What few nodes need is boxed, to keep the rest small.
#[derive(Clone, PartialEq)]
struct Head {
    /// `None` for those of [`PLAIN`], which most nodes have.
    terms: Option<Box<Terms>>,
    stamps: Stamps,
    /// A hash of the path, ACL and data, kept so that a change to the stat need not read them again.
    fingerprint: u64,
    /// `None` for a node that has never had a child, as most have not.
    family: Option<Box<Family>>,
}

#[derive(Clone, PartialEq)]
struct Terms {
    acl: Acl,
    tenure: Tenure,
}

static PLAIN: Terms = Terms { acl: Acl::OPEN, tenure: Tenure::Persistent };

#[derive(Clone, Default, PartialEq)]
struct Family {
    children: OrdMap<Name, Node>,
    created: u64,
    pzxid: Zxid,
    /// The sum of the children's usage.
    below: Usage,
}

impl NodeRecord {
    /// A node as it is when just created.
    pub fn new(path: Path, data: Data, acl: Acl, tenure: Tenure, zxid: Zxid, time_ms: i64) -> NodeRecord {
        let stamps = Stamps::at_creation(zxid, time_ms);
        NodeRecord { path, data, acl, tenure, stamps, pzxid: zxid, children_created: 0 }
    }
}

impl Stamps {
    pub fn at_creation(zxid: Zxid, time_ms: i64) -> Stamps {
        Stamps { czxid: zxid, mzxid: zxid, ctime_ms: time_ms, mtime_ms: time_ms, version: 0, aversion: 0 }
    }
}

impl Tenure {
    pub fn lifetime(self) -> Lifetime {
        match self {
            Tenure::Persistent => Lifetime::Persistent,
            Tenure::Ephemeral(_) => Lifetime::Ephemeral,
            Tenure::Container => Lifetime::Container,
            Tenure::Ttl { ms } => Lifetime::Ttl { ms },
        }
    }

    pub fn owner(self) -> Option<SessionId> {
        match self {
            Tenure::Ephemeral(owner) => Some(owner),
            _ => None,
        }
    }
}

impl Usage {
    /// The usage of `nodes` nodes that hold `data` between them.
    pub fn of(nodes: u64, data: Option<&[u8]>) -> Usage {
        Usage { nodes, bytes: data.unwrap_or_default().len() as u64 }
    }

    /// This usage after a part of it changes from `old` to `new`.
    fn replacing(self, old: Usage, new: Usage) -> Usage {
        Usage { nodes: self.nodes - old.nodes + new.nodes, bytes: self.bytes - old.bytes + new.bytes }
    }

    pub fn plus(self, more: Usage) -> Usage {
        self.replacing(Usage::default(), more)
    }
}

impl Terms {
    fn unless_plain(self) -> Option<Box<Terms>> {
        (self != PLAIN).then(|| Box::new(self))
    }
}

impl Node {
    /// The node that `record` describes, without its children.
    pub fn new(record: &NodeRecord) -> Node {
        let &NodeRecord { tenure, stamps, pzxid, children_created: created, .. } = record;
        let was_parent = created > 0 || pzxid != stamps.czxid;
        let data = record.data.as_deref();
        let head = Head {
            terms: Terms { acl: record.acl.clone(), tenure }.unless_plain(),
            stamps,
            fingerprint: fingerprint(record.path.as_str(), &record.acl, data),
            family: was_parent.then(|| Box::new(Family { created, pzxid, ..Family::default() })),
        };
        Node(Cell::new(head, data))
    }

    pub fn record(&self, path: Path) -> NodeRecord {
        NodeRecord {
            path,
            data: self.data(),
            acl: self.acl().clone(),
            tenure: self.tenure(),
            stamps: *self.stamps(),
            pzxid: self.pzxid(),
            children_created: self.children_created(),
        }
    }

    pub fn data(&self) -> Data {
        self.0.data()
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.0.bytes()
    }

    pub fn stamps(&self) -> &Stamps {
        &self.0.head().stamps
    }

    pub fn acl(&self) -> &Acl {
        &self.terms().acl
    }

    pub fn tenure(&self) -> Tenure {
        self.terms().tenure
    }

    pub fn stat(&self) -> Stat {
        let Stamps { czxid, mzxid, ctime_ms, mtime_ms, version, aversion } = *self.stamps();
        let num_children = self.child_count() as u32;
        Stat {
            czxid,
            mzxid,
            pzxid: self.pzxid(),
            ctime_ms,
            mtime_ms,
            version,
            // Every child ever created counts twice, unless it has yet to be deleted.
            cversion: (self.children_created() as u32).wrapping_mul(2).wrapping_sub(num_children) as i32,
            aversion,
            ephemeral_owner: self.tenure().owner(),
            data_length: self.bytes().unwrap_or_default().len() as u32,
            num_children,
        }
    }

    pub fn pzxid(&self) -> Zxid {
        self.family().map_or(self.stamps().czxid, |family| family.pzxid)
    }

    pub fn children_created(&self) -> u64 {
        self.family().map_or(0, |family| family.created)
    }

    pub fn child_count(&self) -> usize {
        self.family().map_or(0, |family| family.children.len())
    }

    pub fn child(&self, name: &str) -> Option<&Node> {
        self.family()?.children.get(&Probe::new(name))
    }

    /// The children in order of name, starting at `from`.
    pub fn children<'a>(&'a self, from: Bound<&str>) -> impl Iterator<Item = (&'a str, &'a Node)> + use<'a> {
        let range =
            self.family().map(|family| family.children.range((from.map(Probe::new), Bound::Unbounded)));
        range.into_iter().flatten().map(|(name, node)| (name.as_str(), node))
    }

    /// The size of this node and all below it.
    pub fn usage(&self) -> Usage {
        let below = self.family().map(|family| family.below).unwrap_or_default();
        below.plus(Usage::of(1, self.bytes()))
    }

    /// The time from which a sweep deletes it, if nothing changes.
    pub fn due_ms(&self) -> Option<i64> {
        let due = match self.tenure() {
            Tenure::Container if self.children_created() > 0 => i64::MIN,
            Tenure::Ttl { ms } => self.stamps().mtime_ms.saturating_add_unsigned(ms).saturating_add(1),
            _ => return None,
        };
        (self.child_count() == 0).then_some(due)
    }

    /// This node's term in the state's digest.
    pub fn digest(&self) -> u64 {
        self.digest_with(self.0.head().fingerprint)
    }

    /// The same, from its path, ACL and data as they are now.
    pub fn fresh_digest(&self, path: &str) -> u64 {
        self.digest_with(fingerprint(path, self.acl(), self.bytes()))
    }

    fn digest_with(&self, fingerprint: u64) -> u64 {
        let Stamps { czxid, mzxid, ctime_ms, mtime_ms, version, aversion } = *self.stamps();
        let (kind, detail) = match self.tenure() {
            Tenure::Persistent => (0, 0),
            Tenure::Ephemeral(owner) => (1, owner.0),
            Tenure::Container => (2, 0),
            Tenure::Ttl { ms } => (3, ms),
        };
        let words = [
            fingerprint,
            czxid.0,
            mzxid.0,
            self.pzxid().0,
            ctime_ms as u64,
            mtime_ms as u64,
            version as u64,
            aversion as u64,
            self.children_created(),
            kind,
            detail,
        ];
        xxh3_64(words.map(u64::to_le_bytes).as_flattened())
    }

    pub fn replace_data(&mut self, path: &str, data: Option<&[u8]>) {
        let fingerprint = fingerprint(path, self.acl(), data);
        self.0.replace(data);
        self.0.edit(|head| head.fingerprint = fingerprint);
    }

    pub fn replace_acl(&mut self, path: &str, acl: Acl) {
        let fingerprint = fingerprint(path, &acl, self.bytes());
        let terms = Terms { acl, tenure: self.tenure() }.unless_plain();
        self.0.edit(|head| (head.fingerprint, head.terms) = (fingerprint, terms));
    }

    pub fn stamp(&mut self, stamp: impl FnOnce(&mut Stamps)) {
        self.0.edit(|head| stamp(&mut head.stamps));
    }

    /// Attaches a child without recording that as a write. Returns whether the name was free.
    pub fn attach(&mut self, name: &str, child: Node) -> bool {
        self.edit_family(|family| {
            family.below = family.below.plus(child.usage());
            family.children.insert(Name::new(name), child).is_none()
        })
    }

    pub fn create_child(&mut self, name: &str, child: Node) {
        self.edit_family(|family| {
            family.pzxid = child.stamps().czxid;
            family.created = family.created.saturating_add(1);
        });
        self.attach(name, child);
    }

    pub fn delete_child(&mut self, name: &str, zxid: Zxid) {
        self.edit_family(|family| {
            let child = family.children.remove(&Probe::new(name)).expect("the child was checked to exist");
            family.below = family.below.replacing(child.usage(), Usage::default());
            family.pzxid = zxid;
            if family.children.is_empty() {
                // An emptied map would keep room for sixteen.
                family.children = OrdMap::new();
            }
        });
    }

    pub fn raise_children_created(&mut self, count: u64) {
        if count > self.children_created() {
            self.edit_family(|family| family.created = count);
        }
    }

    /// Edits the node that `names` lead to, if there is one. On the way down this copies whatever a
    /// clone of the tree still shares, and on the way up it brings the sizes up to date.
    pub fn edit<'a, T>(
        &mut self,
        mut names: impl Iterator<Item = &'a str>,
        edit: impl FnOnce(&mut Node) -> T,
    ) -> Option<T> {
        let Some(name) = names.next() else { return Some(edit(self)) };
        self.0.edit(|head| {
            let family = head.family.as_mut()?;
            let child = family.children.get_mut(&Probe::new(name))?;
            let before = child.usage();
            let result = child.edit(names, edit);
            family.below = family.below.replacing(before, child.usage());
            result
        })
    }

    fn terms(&self) -> &Terms {
        self.0.head().terms.as_deref().unwrap_or(&PLAIN)
    }

    fn family(&self) -> Option<&Family> {
        self.0.head().family.as_deref()
    }

    fn edit_family<T>(&mut self, edit: impl FnOnce(&mut Family) -> T) -> T {
        self.0.edit(|Head { family, stamps, .. }| {
            edit(family.get_or_insert_with(|| Box::new(Family { pzxid: stamps.czxid, ..Family::default() })))
        })
    }
}

fn fingerprint(path: &str, acl: &Acl, data: Option<&[u8]>) -> u64 {
    let mut hash = xxh3_64(path.as_bytes());
    if !acl.is_open() {
        hash = xxh3_64_with_seed(&postcard::to_stdvec(acl).expect("an ACL encodes"), hash);
    }
    data.map_or(hash, |data| xxh3_64_with_seed(data, hash))
}

const _: () = assert!(size_of::<Head>() <= 64, "a million nodes pay for every byte");
