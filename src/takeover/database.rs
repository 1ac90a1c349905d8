//! ZooKeeper's data as ZooKeeper holds it, while the log is replayed over a snapshot.
//!
//! The snapshot may already show any of the logged effects, so applying one must be idempotent. A create
//! replaces the node, since all that later happened to it is still to be replayed. A parent's counters only
//! rise. An effect on a missing node is dropped, since that node's delete is still to come. In between,
//! the nodes need not form a tree, and so they are kept flat.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use tracing::warn;

use super::txn::{CONTAINER_OWNER, Effect, TTL_OWNER, Txn};
use crate::{
    model::{Acl, Data, Grant, Identity, Password, Path, Perms, SessionId, Zxid},
    state::{Builder, CONFIG_NODE, MAX_TTL_MS, NodeKind, NodeRecord, Record, State, StoredStat},
};

pub(super) struct Znode {
    pub data: Data,
    /// `None` if the snapshot's table of ACLs was written before this ACL was first used. The log has it then.
    pub acl: Option<Acl>,
    pub stored: StoredStat,
    pub children_created: u32,
    pub owner: u64,
    pub pzxid: Zxid,
}

pub(super) struct Database {
    /// Every write through this one is included.
    pub zxid: Zxid,
    /// Each session's timeout in milliseconds, by id.
    sessions: BTreeMap<u64, i32>,
    nodes: HashMap<String, Znode>,
    /// The paths that each owner has created. Some may since have been deleted or replaced.
    owned: HashMap<u64, Vec<String>>,
    /// The digest of `nodes` according to the log, if the log has one.
    expected_digest: Option<u64>,
}

impl Database {
    pub fn new(zxid: Zxid, sessions: Vec<(u64, i32)>) -> Database {
        let sessions = sessions.into_iter().collect();
        Database { zxid, sessions, nodes: HashMap::new(), owned: HashMap::new(), expected_digest: None }
    }

    /// The data of a ZooKeeper that has had no write.
    pub fn empty() -> Database {
        let mut database = Database::new(Zxid::ZERO, Vec::new());
        database.add_system_nodes();
        database
    }

    pub fn insert(&mut self, path: String, node: Znode) {
        if node.owner != 0 {
            self.owned.entry(node.owner).or_default().push(path.clone());
        }
        self.nodes.insert(path, node);
    }

    /// The highest zxid in any node's stat.
    pub fn highest_zxid(&self) -> Zxid {
        let nodes = self.nodes.iter().filter(|(path, _)| *path != CONFIG_NODE);
        nodes.map(|(_, node)| node.stored.mzxid.max(node.pzxid)).max().unwrap_or_default()
    }

    /// The text of the config node, which lists the members.
    pub fn members(&self) -> String {
        let text = self.nodes.get(CONFIG_NODE).and_then(|node| node.data.as_deref());
        String::from_utf8_lossy(text.unwrap_or_default()).into()
    }

    /// Closes to all but the super user each node whose ACL is unknown, and names them.
    pub fn lock_unknown_acls(&mut self) -> Vec<String> {
        let closed = Acl::new(vec![Grant { identity: Identity::Anyone, perms: Perms(0) }]);
        let unknown = self.nodes.iter_mut().filter(|(_, node)| node.acl.is_none());
        let lock = |(path, node): (&String, &mut Znode)| {
            node.acl = Some(closed.clone());
            path.clone()
        };
        unknown.map(lock).collect()
    }

    pub fn apply(&mut self, txn: Txn) {
        self.zxid = txn.zxid;
        // A failed write carries no digest, and leaves the last one true.
        self.expected_digest = txn.digest.or(self.expected_digest.filter(|_| txn.effects.is_empty()));
        for effect in txn.effects {
            self.apply_effect(effect, txn.session, txn.time_ms);
        }
    }

    fn apply_effect(&mut self, effect: Effect, session: u64, time_ms: i64) -> Option<()> {
        let zxid = self.zxid;
        match effect {
            Effect::Create { path, data, acl, owner, siblings_created } => {
                let parent = self.touch_parent(&path)?;
                parent.children_created = parent.children_created.max(siblings_created);
                let stored = StoredStat::at_creation(zxid, time_ms);
                self.insert(
                    path,
                    Znode { data, acl: Some(acl), stored, children_created: 0, owner, pzxid: zxid },
                );
            }
            Effect::Delete { path } => self.delete(&path),
            Effect::SetData { path, data, version } => {
                let node = self.nodes.get_mut(&path)?;
                (node.data, node.stored) =
                    (data, StoredStat { mzxid: zxid, mtime_ms: time_ms, version, ..node.stored });
            }
            Effect::SetAcl { path, acl, aversion } => {
                let node = self.nodes.get_mut(&path)?;
                (node.acl, node.stored.aversion) = (Some(acl), aversion);
            }
            Effect::OpenSession { timeout_ms } => _ = self.sessions.insert(session, timeout_ms),
            Effect::CloseSession => {
                self.sessions.remove(&session);
                for path in self.owned.remove(&session)? {
                    if self.nodes.get(&path).is_some_and(|node| node.owner == session) {
                        self.delete(&path);
                    }
                }
            }
        }
        Some(())
    }

    fn delete(&mut self, path: &str) {
        self.touch_parent(path);
        self.nodes.remove(path);
    }

    /// Records on the parent of `path` that the current write created or deleted a child.
    fn touch_parent(&mut self, path: &str) -> Option<&mut Znode> {
        let parent = self.nodes.get_mut(&path[..path.rfind('/')?.max(1)])?;
        parent.pzxid = parent.pzxid.max(self.zxid);
        Some(parent)
    }

    /// Compares the nodes with ZooKeeper's own digest of them, and says how that went. A mismatch is
    /// not an error, because ZooKeeper itself only reports one and goes on serving those same nodes.
    pub fn digest_check(&self) -> &'static str {
        let Some(expected) = self.expected_digest else { return "absent" };
        let covered = self.nodes.iter().filter(|(path, _)| !path.starts_with("/zookeeper/"));
        if covered.map(|(path, node)| u64::from(node.digest(path))).sum::<u64>() == expected {
            return "matches";
        }
        warn!(
            "ZooKeeper's data does not match the digest in its log; this member may have diverged from the others"
        );
        "differs"
    }

    pub fn into_state(mut self) -> Result<State, String> {
        // Each member writes this node by itself, with its own clock. We publish our own roster there.
        if let Some(config) = self.nodes.get_mut(CONFIG_NODE) {
            (config.data, config.stored) = (Some(Bytes::new()), StoredStat::default());
        }
        self.add_system_nodes();
        let mut builder = Builder::default();
        let mut add = |record| builder.add(record).map_err(|error| error.to_string());
        for (&id, &timeout_ms) in &self.sessions {
            let (password, timeout_ms) = (password(id), timeout_ms.max(0) as u32);
            add(Record::Session {
                id: SessionId(id),
                password,
                timeout_ms,
                generation: Zxid::ZERO,
                forgotten: 0,
            })?;
        }
        let mut nodes: Vec<_> = self.nodes.into_iter().collect();
        nodes.sort_by_cached_key(|(path, _)| path.replace('/', "\0"));
        // The last node added. Any node's parent is that one or one of its ancestors.
        let mut last = Path::root();
        for (path, node) in nodes {
            let path = Path::new(&path).map_err(|error| error.to_string())?;
            let has_parent = path.parent().is_none_or(|parent| last.is_within(&parent));
            let Some(kind) = kind(node.owner, self.sessions.contains_key(&node.owner)).filter(|_| has_parent)
            else {
                warn!(%path, "leaving out a node whose session or parent is gone, as ZooKeeper would");
                continue;
            };
            last = path.clone();
            add(Record::Node(node.into_record(path, kind)?))?;
        }
        builder.finish().map_err(|error| error.to_string())
    }

    /// Adds the system nodes that are missing. ZooKeeper 3.4 has no config node.
    fn add_system_nodes(&mut self) {
        for record in State::default().records() {
            if let Record::Node(NodeRecord { path, data, acl, stored, pzxid, .. }) = record {
                let node = Znode { data, acl: Some(acl), stored, children_created: 0, owner: 0, pzxid };
                self.nodes.entry(path.to_string()).or_insert(node);
            }
        }
    }
}

impl Znode {
    fn into_record(self, path: Path, kind: NodeKind) -> Result<NodeRecord, String> {
        let Znode { data, acl, stored, children_created, pzxid, .. } = self;
        let acl = acl.ok_or_else(|| format!("the ACL of {path} is in neither the snapshot nor the log"))?;
        let acl = acl_in_force(acl);
        Ok(NodeRecord { path, data, acl, kind, stored, pzxid, children_created: children_created.into() })
    }

    /// This node's term in ZooKeeper's digest.
    fn digest(&self, path: &str) -> u32 {
        let StoredStat { czxid, mzxid, ctime_ms, mtime_ms, version, aversion } = self.stored;
        let mut crc = crc32fast::Hasher::new();
        crc.update(path.trim_end_matches('/').as_bytes());
        crc.update(self.data.as_deref().unwrap_or_default());
        let longs = [czxid.0, mzxid.0, self.pzxid.0, ctime_ms as u64, mtime_ms as u64];
        crc.update(longs.map(u64::to_be_bytes).as_flattened());
        crc.update([version, self.children_created as i32, aversion].map(i32::to_be_bytes).as_flattened());
        crc.update(&self.owner.to_be_bytes());
        crc.finalize()
    }
}

/// ZooKeeper reads an empty ACL as no restriction.
pub(super) fn acl_in_force(acl: Acl) -> Acl {
    if acl.grants().is_empty() { Acl::default() } else { acl }
}

/// What a node's owner field means, or `None` if it names a session that has ended.
pub(super) fn kind(owner: u64, is_live_session: bool) -> Option<NodeKind> {
    match (owner & !MAX_TTL_MS, owner & MAX_TTL_MS) {
        (0, 0) => Some(NodeKind::Persistent),
        // Sessions come first, since their ids on servers 128 and 255 have the same top byte as the marks.
        _ if is_live_session => Some(NodeKind::Ephemeral(SessionId(owner))),
        (CONTAINER_OWNER, 0) => Some(NodeKind::Container),
        // Release 3.5.3 marked TTL nodes with the container's bit.
        (TTL_OWNER | CONTAINER_OWNER, ms) => Some(NodeKind::Ttl { ms }),
        _ => None,
    }
}

/// ZooKeeper stores no passwords. It derives each from the session's id, with `java.util.Random`.
pub(super) fn password(session: u64) -> Password {
    const SALT: u64 = 0xb341_5c00;
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut seed = session ^ SALT ^ MULTIPLIER;
    let mut bytes = [0; 16];
    for word in bytes.as_chunks_mut().0 {
        seed = seed.wrapping_mul(MULTIPLIER).wrapping_add(11);
        *word = ((seed >> 16) as u32).to_le_bytes();
    }
    Password(bytes)
}
