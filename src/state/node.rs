//! One node, and through its children the subtree below it.

use std::{ops::Bound, sync::Arc};

use bytes::Bytes;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::name::{Name, Probe};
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

/// What few nodes need is boxed, to keep the rest small.
#[derive(Clone, PartialEq)]
pub(super) struct Node {
    /// A copy, so that a small value never keeps alive the large buffer that it arrived in.
    data: Option<Arc<[u8]>>,
    /// `None` for those of [`PLAIN`], which most nodes have.
    terms: Option<Box<Terms>>,
    pub stamps: Stamps,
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
    children: OrdMap<Name, Arc<Node>>,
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
    pub fn replacing(self, old: Usage, new: Usage) -> Usage {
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
        Node {
            data: data.map(Arc::from),
            terms: Terms { acl: record.acl.clone(), tenure }.unless_plain(),
            stamps,
            fingerprint: fingerprint(record.path.as_str(), &record.acl, data),
            family: was_parent.then(|| Box::new(Family { created, pzxid, ..Family::default() })),
        }
    }

    pub fn record(&self, path: Path) -> NodeRecord {
        NodeRecord {
            path,
            data: self.data(),
            acl: self.acl().clone(),
            tenure: self.tenure(),
            stamps: self.stamps,
            pzxid: self.pzxid(),
            children_created: self.children_created(),
        }
    }

    /// The data, shared and not copied.
    pub fn data(&self) -> Data {
        self.data.clone().map(Bytes::from_owner)
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.data.as_deref()
    }

    pub fn acl(&self) -> &Acl {
        &self.terms().acl
    }

    pub fn tenure(&self) -> Tenure {
        self.terms().tenure
    }

    pub fn stat(&self) -> Stat {
        let Stamps { czxid, mzxid, ctime_ms, mtime_ms, version, aversion } = self.stamps;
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
        self.family.as_ref().map_or(self.stamps.czxid, |family| family.pzxid)
    }

    pub fn children_created(&self) -> u64 {
        self.family.as_ref().map_or(0, |family| family.created)
    }

    pub fn child_count(&self) -> usize {
        self.family.as_ref().map_or(0, |family| family.children.len())
    }

    pub fn child(&self, name: &str) -> Option<&Arc<Node>> {
        self.family.as_ref()?.children.get(&Probe::new(name))
    }

    /// The children in order of name, starting at `from`.
    pub fn children<'a>(
        &'a self,
        from: Bound<&str>,
    ) -> impl Iterator<Item = (&'a str, &'a Arc<Node>)> + use<'a> {
        let range = self
            .family
            .as_ref()
            .map(|family| family.children.range((from.map(Probe::new), Bound::Unbounded)));
        range.into_iter().flatten().map(|(name, node)| (name.as_str(), node))
    }

    /// The size of this node and all below it.
    pub fn usage(&self) -> Usage {
        let below = self.family.as_ref().map(|family| family.below).unwrap_or_default();
        below.plus(Usage::of(1, self.bytes()))
    }

    /// The time from which a sweep deletes it, if nothing changes.
    pub fn due_ms(&self) -> Option<i64> {
        let due = match self.tenure() {
            Tenure::Container if self.children_created() > 0 => i64::MIN,
            Tenure::Ttl { ms } => self.stamps.mtime_ms.saturating_add_unsigned(ms).saturating_add(1),
            _ => return None,
        };
        (self.child_count() == 0).then_some(due)
    }

    /// This node's term in the state's digest.
    pub fn digest(&self) -> u64 {
        let Stamps { czxid, mzxid, ctime_ms, mtime_ms, version, aversion } = self.stamps;
        let (kind, detail) = match self.tenure() {
            Tenure::Persistent => (0, 0),
            Tenure::Ephemeral(owner) => (1, owner.0),
            Tenure::Container => (2, 0),
            Tenure::Ttl { ms } => (3, ms),
        };
        let words = [
            self.fingerprint,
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
        match (self.data.as_mut().and_then(Arc::get_mut), data) {
            (Some(old), Some(new)) if old.len() == new.len() => old.copy_from_slice(new),
            _ => self.data = data.map(Arc::from),
        }
        self.fingerprint = fingerprint(path, self.acl(), data);
    }

    pub fn replace_acl(&mut self, path: &str, acl: Acl) {
        self.fingerprint = fingerprint(path, &acl, self.bytes());
        self.terms = Terms { acl, tenure: self.tenure() }.unless_plain();
    }

    /// Attaches a child without recording that as a write. Returns whether the name was free.
    pub fn attach(&mut self, name: &str, child: Node) -> bool {
        let family = self.family();
        family.below = family.below.plus(child.usage());
        family.children.insert(Name::new(name), Arc::new(child)).is_none()
    }

    pub fn create_child(&mut self, name: &str, child: Node) {
        let family = self.family();
        family.pzxid = child.stamps.czxid;
        family.created = family.created.saturating_add(1);
        self.attach(name, child);
    }

    pub fn delete_child(&mut self, name: &str, zxid: Zxid) {
        let family = self.family();
        let child = family.children.remove(&Probe::new(name)).expect("the child was checked to exist");
        family.below = family.below.replacing(child.usage(), Usage::default());
        family.pzxid = zxid;
    }

    pub fn raise_children_created(&mut self, count: u64) {
        if count > self.children_created() {
            self.family().created = count;
        }
    }

    /// A child to edit, in such a way that some part of its subtree goes from `old` to `new`.
    pub fn descend(&mut self, name: &str, old: Usage, new: Usage) -> &mut Node {
        let family = self.family();
        family.below = family.below.replacing(old, new);
        Arc::make_mut(family.children.get_mut(&Probe::new(name)).expect("the path was checked to exist"))
    }

    fn terms(&self) -> &Terms {
        self.terms.as_deref().unwrap_or(&PLAIN)
    }

    fn family(&mut self) -> &mut Family {
        self.family.get_or_insert_with(|| Box::new(Family { pzxid: self.stamps.czxid, ..Family::default() }))
    }
}

fn fingerprint(path: &str, acl: &Acl, data: Option<&[u8]>) -> u64 {
    let mut hash = xxh3_64(path.as_bytes());
    if !acl.is_open() {
        hash = xxh3_64_with_seed(&postcard::to_stdvec(acl).expect("an ACL encodes"), hash);
    }
    data.map_or(hash, |data| xxh3_64_with_seed(data, hash))
}

const _: () = assert!(size_of::<Node>() <= 80, "a million nodes pay for every byte");
