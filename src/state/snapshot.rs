//! The state as a stream of records, and back.
//!
//! Only what cannot be derived is recorded. The builder works out the rest (sizes, owners, due times,
//! the digest) and refuses records that no history could have produced.

use std::{collections::BTreeSet, iter, mem};

use serde::{Deserialize, Serialize};
use triomphe::Arc;

use super::{
    Origin, Outcome, Session, SessionDetails, State,
    node::{Node, NodeKind, NodeRecord},
    quota,
    subtree::pre_order,
    tree::{PERMANENT, Tree, TreeIndex},
    writer::Writer,
};
use crate::model::{Acl, Failure, Password, Path, Roster, SessionId, Zxid, split};

/// Roughly what a session costs in a snapshot, besides its results.
const SESSION_BYTES: u64 = 48;

/// One piece of a snapshot. None is larger than about one write.
///
/// It is stored by position, so fields keep their order and new variants go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Roster {
        roster: Roster,
        version: Zxid,
    },
    /// The next write that is expected from one boot of one server. Older boots come first.
    NextOrigin(Origin),
    Session {
        id: SessionId,
        password: Password,
        timeout_ms: u32,
        generation: Zxid,
        /// The highest sequence number whose result is no longer kept.
        forgotten: u64,
    },
    /// The result of a numbered write. It comes after its session.
    SessionResult {
        session: SessionId,
        number: u64,
        result: Result<Outcome, Failure>,
    },
    /// The result of a write with a request id. Older ones come first.
    RequestResult {
        id: String,
        fingerprint: u64,
        result: Result<Outcome, Failure>,
    },
    /// Nodes come in pre-order: a node is followed by all of its descendants.
    Node(NodeRecord),
    /// It comes after its session, unless it would be the default.
    SessionDetails(SessionId, SessionDetails),
}

/// Why some records do not make a state.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadSnapshot(String);

impl State {
    /// About how large a snapshot of it is.
    pub fn snapshot_bytes(&self) -> u64 {
        let results = self.sessions.windows_snapshot_bytes + self.requests.snapshot_bytes;
        self.tree.index.snapshot_bytes + self.sessions.count() * SESSION_BYTES + results
    }

    /// The part of that for empty nodes, and for ephemeral and container nodes with small values.
    pub fn lock_bytes(&self) -> u64 {
        self.tree.index.lock_bytes
    }

    /// All of the state, in the order that a [`Builder`] needs.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let roster = Record::Roster { roster: self.roster().clone(), version: self.roster_version };
        let requests = self.requests.iter().map(|(id, kept)| Record::RequestResult {
            id: id.into(),
            fingerprint: kept.key,
            result: kept.result.clone(),
        });
        let nodes = pre_order(Path::root(), self.tree.root.clone());
        iter::once(roster)
            .chain(self.origins.iter().map(Record::NextOrigin))
            .chain(self.sessions().flat_map(|(id, session)| session_records(id, session)))
            .chain(requests)
            .chain(nodes.map(|(path, node)| Record::Node(node.record(path))))
    }

    /// Hashes everything again and compares that with the digest, which is a running sum of cached hashes.
    pub fn matches_its_digest(&self) -> bool {
        let nodes = pre_order(Path::root(), self.tree.root.clone());
        let nodes = nodes.map(|(path, node)| node.fresh_digest(path.as_str()));
        let sessions = self.sessions().flat_map(|(id, it)| [it.digest(id), it.window.fresh_digest(id)]);
        let requests = self.requests.iter().map(|(id, kept)| kept.fresh_digest(id));
        nodes.chain(sessions).chain(requests).fold(0, u64::wrapping_add) == self.digest()
    }

    /// Shares a node's memory with a `later` state of the same history, if it will not change before then.
    /// Returns how much of [`State::memory_bytes`] this frees.
    pub fn share(&mut self, path: &Path, later: &State) -> u64 {
        let Some(twin) = later.tree.get(path.as_str()) else { return 0 };
        self.tree.edit_if_found(path.as_str(), |node| node.share(path.as_str(), twin)).unwrap_or(0)
    }

    /// The state without what belonged to its clients and servers: sessions, ephemeral nodes, origins
    /// and remembered results. A restored backup starts from this.
    pub fn without_sessions(mut self) -> State {
        for (_, session) in mem::take(&mut self.sessions).iter() {
            for path in session.ephemerals() {
                // This delete is not a write and has no zxid, so the parent keeps its pzxid.
                let pzxid = self.tree.parent(path).pzxid();
                Writer::new(&mut self, pzxid, 0, &mut Vec::new()).remove(path.clone());
            }
        }
        State { origins: Default::default(), requests: Default::default(), ..self }
    }
}

fn session_records(id: SessionId, session: &Session) -> impl Iterator<Item = Record> {
    let &Session { password, timeout_ms, generation, details, ref window, .. } = session;
    let results = window.results.iter().cloned();
    iter::once(Record::Session { id, password, timeout_ms, generation, forgotten: window.forgotten })
        .chain((details != SessionDetails::default()).then_some(Record::SessionDetails(id, details)))
        .chain(results.map(move |it| Record::SessionResult {
            session: id,
            number: it.key,
            result: it.result,
        }))
}

/// Makes a state from its [`Record`]s, one at a time.
#[derive(Default)]
pub struct Builder {
    /// Everything but the tree, which `finish` puts in.
    state: State,
    /// The latest node and its ancestors, root first. Each joins its parent when its subtree is complete.
    open: Vec<(Path, Node)>,
    index: TreeIndex,
    /// Every distinct ACL, so that nodes with equal ones share them.
    acls: BTreeSet<Acl>,
    lender: Option<Tree>,
    node_bytes: u64,
    shared_bytes: u64,
}

impl Builder {
    /// For a state that shares the memory of what is still the same in a `later` one.
    pub fn sharing(later: &State) -> Builder {
        Builder { lender: Some(later.tree.clone()), ..Builder::default() }
    }

    /// An estimate of all that it has been given.
    pub fn memory_bytes(&self) -> u64 {
        self.state.memory_bytes() + self.node_bytes
    }

    /// The part of that which takes no memory of its own.
    pub fn shared_bytes(&self) -> u64 {
        self.shared_bytes
    }

    /// Takes the next record. After an error, the builder is of no further use.
    pub fn add(&mut self, record: Record) -> Result<(), BadSnapshot> {
        let state = &mut self.state;
        match record {
            Record::Roster { roster, version } => {
                (state.roster, state.roster_version) = (Arc::new(roster), version)
            }
            Record::NextOrigin(origin) => state.origins.expect(origin),
            Record::Session { id, password, timeout_ms, generation, forgotten } => {
                ensure(state.session(id).is_none(), || format!("session {id} appears twice"))?;
                state.sessions.insert(id, Session::new(password, timeout_ms, generation));
                state.sessions.edit_window(id, |window| window.forget_through(forgotten));
            }
            Record::SessionResult { session, number, result } => {
                let is_next = state.session(session).is_some_and(|it| it.window.recall(number) == Ok(None));
                ensure(is_next, || format!("result {number} of session {session} is out of place"))?;
                state.sessions.edit_window(session, |window| window.remember(number, result));
            }
            Record::RequestResult { id, fingerprint, result } => {
                let is_new = state.requests.recall(&id, fingerprint) == Ok(None);
                ensure(is_new, || "a request id appears twice".into())?;
                state.requests.remember(&id, fingerprint, result, Default::default());
            }
            Record::SessionDetails(id, details) => {
                let is_first = state.session(id).is_some_and(|it| it.details == SessionDetails::default());
                state.sessions.edit_details(id, |old| *old = details);
                ensure(is_first, || format!("the details of session {id} are out of place"))?;
            }
            Record::Node(record) => self.add_node(record)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<State, BadSnapshot> {
        self.close_down_to(1)?;
        let (_, root) = self.open.pop().ok_or_else(|| BadSnapshot("there are no nodes".into()))?;
        self.index.add("/", &root);
        let mut tree = Tree { root, index: self.index };
        for path in PERMANENT {
            let is_sound = tree.get(path).is_some_and(|node| node.kind() == NodeKind::Persistent);
            ensure(is_sound, || format!("the system node {path} is missing or not persistent"))?;
        }
        quota::refresh_within(&mut tree, &Path::root());
        Ok(State { tree, ..self.state })
    }

    fn add_node(&mut self, mut record: NodeRecord) -> Result<(), BadSnapshot> {
        let twin = self.lender.as_ref().and_then(|tree| tree.get(record.path.as_str())).cloned();
        match twin
            .as_ref()
            .map(Node::acl)
            .filter(|&acl| *acl == record.acl)
            .or_else(|| self.acls.get(&record.acl))
        {
            Some(shared) => record.acl = shared.clone(),
            None => drop(self.acls.insert(record.acl.clone())),
        }
        let path = &record.path;
        match split(path.as_str()) {
            None => ensure(self.open.is_empty(), || "the root appears twice".into())?,
            Some((parent, _)) => {
                let place = self.open.iter().rposition(|(open, _)| open.as_str() == parent);
                let place =
                    place.ok_or_else(|| BadSnapshot(format!("node {path} does not follow its parent")))?;
                let may_have_children = self.open[place].1.kind().owner().is_none();
                ensure(may_have_children, || format!("node {path} has an ephemeral parent"))?;
                self.close_down_to(place + 1)?;
            }
        }
        if let Some(owner) = record.kind.owner() {
            let orphan =
                || BadSnapshot(format!("node {path} belongs to session {owner}, which does not exist"));
            self.state.sessions.ephemerals_mut(owner).ok_or_else(orphan)?.insert(path.clone());
        }
        let mut node = Node::new(&record);
        self.node_bytes += node.memory_bytes(path.as_str());
        self.shared_bytes += twin.map_or(0, |twin| node.share(path.as_str(), &twin));
        self.open.push((record.path, node));
        Ok(())
    }

    /// Attaches open nodes to their parents until `depth` of them, at least the root, are left.
    fn close_down_to(&mut self, depth: usize) -> Result<(), BadSnapshot> {
        while self.open.len() > depth
            && let Some((path, node)) = self.open.pop()
            && let Some((_, parent)) = self.open.last_mut()
        {
            self.index.add(path.as_str(), &node);
            ensure(parent.attach(path.name(), node), || format!("node {path} appears twice"))?;
        }
        Ok(())
    }
}

fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Result<(), BadSnapshot> {
    if holds { Ok(()) } else { Err(BadSnapshot(fault())) }
}
