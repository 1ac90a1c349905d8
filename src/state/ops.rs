//! The checks on each change to the tree.
//!
//! Clients act on which error they get, so the checks run in ZooKeeper's order. An op that fails
//! has changed nothing.

use bytes::Bytes;

use super::{
    CONFIG_NODE, Caller, MAX_EPHEMERALS, MAX_STEPS, MAX_TTL_MS, QUOTA_NODE, SEQUENCE_END,
    limits::Implied,
    node::{Node, Tenure, Usage},
    quota::{self, Room},
    subtree::pre_order,
    tree::{self, PERMANENT, known},
    writer::Writer,
};
use crate::model::{Acl, Create, Data, Error, Expect, Lifetime, Op, OpResult, Path, Perms, Quota, SessionId};

/// Who makes a write, and on which live session.
#[derive(Clone, Copy)]
pub(super) struct Author<'a> {
    pub caller: &'a Caller,
    pub session: Option<SessionId>,
}

impl Writer<'_> {
    pub fn op(&mut self, author: Author, op: Op) -> Result<OpResult, Error> {
        let caller = author.caller;
        match op {
            Op::Create(create) => self.create(author, create),
            Op::Set { path, data, version } => self.set(caller, path, data, version),
            Op::Delete { path, version, recursive } => self.delete(caller, path, version, recursive),
            Op::SetAcl { path, acl, version } => {
                let acl = caller.resolve(&acl, &mut self.implied)?;
                let node = self.tree.permitted(caller, Perms::ADMIN, &path)?;
                check_version(&path, version, node.stamps().aversion)?;
                Ok(OpResult::Updated(self.set_acl(&path, acl)))
            }
            Op::Check { path, expect } => self.check(caller, path, expect).map(|()| OpResult::Done),
            Op::SetQuota { path, quota } => self.set_quota(caller, &path, quota).map(|()| OpResult::Done),
            Op::Refuse(error) => Err(error),
        }
    }

    /// Each step sees the effects of those before it.
    pub fn multi(&mut self, author: Author, ops: Vec<Op>) -> Result<Vec<OpResult>, Error> {
        if ops.len() > MAX_STEPS {
            return Err(Error::over_limit("the number of steps in the transaction", MAX_STEPS));
        }
        self.atomically(|writer| {
            let step = |(index, op)| writer.op(author, op).map_err(|cause| cause.at_step(index));
            (0..).zip(ops).map(step).collect()
        })
    }

    /// It takes admin permission, since it can use up the numbers that others need.
    pub fn raise_sequence(&mut self, caller: &Caller, path: Path, next: u32) -> Result<(), Error> {
        if next > SEQUENCE_END {
            return Err(Error::over_limit("the sequence number", SEQUENCE_END as usize));
        }
        if self.tree.permitted(caller, Perms::ADMIN, &path)?.tenure().owner().is_some() {
            return Err(Error::EphemeralParent(path));
        }
        self.tree.edit(path.as_str(), |node| node.raise_children_created(next.into()));
        Ok(())
    }

    fn create(&mut self, author: Author, create: Create) -> Result<OpResult, Error> {
        let Create { path, data, acl, lifetime, sequential, parents } = create;
        let tenure = self.tenure(lifetime, author.session)?;
        let acl = author.caller.resolve(&acl, &mut self.implied)?;
        let ancestors = path.lineage().skip(1).filter(|_| parents);
        let missing: Vec<Path> =
            ancestors.take_while(|path| self.tree.get(path).is_none()).map(known).collect();
        if missing.is_empty() {
            return self.create_child(author.caller, path, sequential, data, acl, tenure);
        }
        self.implied.add(missing.iter().map(|path| Implied::PARENT_BYTES + path.as_str().len()).sum())?;
        self.atomically(|writer| {
            for ancestor in missing.into_iter().rev() {
                let empty = Some(Bytes::new());
                writer.create_child(
                    author.caller,
                    ancestor,
                    false,
                    empty,
                    acl.clone(),
                    Tenure::Persistent,
                )?;
            }
            writer.create_child(author.caller, path, sequential, data, acl, tenure)
        })
    }

    fn tenure(&self, lifetime: Lifetime, session: Option<SessionId>) -> Result<Tenure, Error> {
        match lifetime {
            Lifetime::Persistent => Ok(Tenure::Persistent),
            Lifetime::Container => Ok(Tenure::Container),
            Lifetime::Ttl { ms: ms @ 1..=MAX_TTL_MS } => Ok(Tenure::Ttl { ms }),
            Lifetime::Ttl { .. } => {
                Err(Error::BadRequest(format!("a time to live is from 1 to {MAX_TTL_MS} ms")))
            }
            Lifetime::Ephemeral => {
                let owner = session.ok_or(Error::NoSession)?;
                if self.sessions.get(owner).ok_or(Error::SessionExpired)?.ephemeral_count() >= MAX_EPHEMERALS
                {
                    return Err(Error::over_limit(
                        "the number of the session's ephemeral nodes",
                        MAX_EPHEMERALS,
                    ));
                }
                Ok(Tenure::Ephemeral(owner))
            }
        }
    }

    fn create_child(
        &mut self,
        caller: &Caller,
        path: Path,
        sequential: bool,
        data: Data,
        acl: Acl,
        tenure: Tenure,
    ) -> Result<OpResult, Error> {
        let Some((parent_path, _)) = tree::split(path.as_str()) else {
            return Err(Error::NodeExists(path));
        };
        let parent = self.tree.get(parent_path).ok_or_else(|| Error::NoParent(known(parent_path)))?;
        caller.require(Perms::CREATE, parent.acl(), parent_path)?;
        let child = if sequential { numbered(&path, parent)? } else { path.clone() };
        if parent.child(child.name()).is_some() {
            return Err(Error::NodeExists(child));
        }
        if parent.tenure().owner().is_some() {
            return Err(Error::EphemeralParent(known(parent_path)));
        }
        Room::at(self.tree, &child).check(Usage::of(1, data.as_deref()))?;
        // Most nodes have their parent's ACL, and can share its memory.
        let acl = if acl == *parent.acl() { parent.acl().clone() } else { acl };
        Ok(OpResult::Created { stat: self.insert(child.clone(), data, acl, tenure), path: child })
    }

    fn set(
        &mut self,
        caller: &Caller,
        path: Path,
        data: Data,
        version: Option<i32>,
    ) -> Result<OpResult, Error> {
        let (room, bytes) = (Room::at(self.tree, &path), Usage::of(0, data.as_deref()).bytes);
        let stat = self.set_data_if(path, data, |path, node| {
            caller.require(Perms::WRITE, node.acl(), path.as_str())?;
            check_version(path, version, node.stamps().version)?;
            if path.as_str() == CONFIG_NODE {
                return Err(Error::BadRequest(format!(
                    "{path} shows the roster; change the membership instead"
                )));
            }
            room.check(Usage { nodes: 0, bytes: bytes.saturating_sub(Usage::of(0, node.bytes()).bytes) })
        });
        stat.map(OpResult::Updated)
    }

    fn delete(
        &mut self,
        caller: &Caller,
        path: Path,
        version: Option<i32>,
        recursive: bool,
    ) -> Result<OpResult, Error> {
        let Some((parent_path, name)) =
            tree::split(path.as_str()).filter(|_| !PERMANENT.contains(&path.as_str()))
        else {
            return Err(Error::BadRequest(format!("{path} is a system node, and cannot be deleted")));
        };
        let parent = self.tree.get(parent_path).ok_or_else(|| Error::NoNode(path.clone()))?;
        caller.require(Perms::DELETE, parent.acl(), parent_path)?;
        let node = parent.child(name).ok_or_else(|| Error::NoNode(path.clone()))?.clone();
        check_version(&path, version, node.stamps().version)?;
        if node.child_count() == 0 {
            self.remove_found(path, &node);
            return Ok(OpResult::Deleted { nodes: 1 });
        }
        if !recursive {
            return Err(Error::NotEmpty(path));
        }
        // The caller must be one who could list and delete each level step by step. Otherwise the
        // error, or the count, would tell of nodes that are hidden from them.
        let mut doomed = Vec::new();
        for (path, node) in pre_order(path, node) {
            if node.child_count() > 0 {
                caller.require(Perms::DELETE, node.acl(), path.as_str())?;
                caller.require(Perms::READ, node.acl(), path.as_str())?;
            }
            self.implied.add(Implied::DESCENDANT_BYTES + path.as_str().len())?;
            doomed.push(path);
        }
        let nodes = doomed.len() as u64;
        doomed.into_iter().rev().for_each(|path| self.remove(path));
        Ok(OpResult::Deleted { nodes })
    }

    fn check(&self, caller: &Caller, path: Path, expect: Expect) -> Result<(), Error> {
        match (expect, self.tree.permitted(caller, Perms::READ, &path)) {
            (Expect::Absent, Err(Error::NoNode(_))) | (Expect::Exists, Ok(_)) => Ok(()),
            (_, Err(error)) => Err(error),
            (Expect::Absent, Ok(_)) => Err(Error::NodeExists(path)),
            (Expect::Created(czxid), Ok(node)) if node.stat().czxid == czxid => Ok(()),
            (Expect::Created(_), Ok(_)) => Err(Error::NoNode(path)),
            (Expect::Version(version), Ok(node)) => {
                check_version(&path, Some(version), node.stamps().version)
            }
        }
    }

    /// Writes the nodes that ZooKeeper's shell would. They get the ACL of `/zookeeper/quota`, so
    /// that locking that node protects every quota set afterwards.
    fn set_quota(&mut self, caller: &Caller, path: &Path, quota: Quota) -> Result<(), Error> {
        let directory = quota::directory(path)?;
        if !caller.is_super {
            self.tree.permitted(caller, Perms::ADMIN, path)?;
        }
        let [limits, stats] = [directory.join(quota::LIMITS)?, directory.join(quota::STATS)?];
        if quota == Quota::default() {
            // Without the two nodes, some of the mirror above them may be left with no purpose.
            let mirror = directory.lineage().take_while(|&path| path != QUOTA_NODE).map(known);
            for path in [limits, stats].into_iter().chain(mirror) {
                if self.tree.get(path.as_str()).is_some_and(|node| node.child_count() == 0) {
                    self.remove(path);
                }
            }
            return Ok(());
        }
        let author = Author { caller: &Caller::SUPER, session: None };
        let acl = self.tree.permanent(QUOTA_NODE).acl().clone();
        self.atomically(|writer| {
            for (path, data) in [(limits, Some(quota::limits_text(quota).into())), (stats, None)] {
                if writer.tree.get(path.as_str()).is_some() {
                    writer.set_data(path, data);
                } else {
                    let (acl, lifetime) = (acl.clone(), Lifetime::Persistent);
                    writer.create(
                        author,
                        Create { path, data, acl, lifetime, sequential: false, parents: true },
                    )?;
                }
            }
            Ok(())
        })
    }
}

/// `path` with its number replaced by the next that `parent` gives out.
fn numbered(path: &Path, parent: &Node) -> Result<Path, Error> {
    let prefix = tree::unnumbered(path.as_str())
        .ok_or_else(|| Error::BadRequest(format!("{path} has no place for a sequence number")))?;
    match u32::try_from(parent.children_created()) {
        Ok(number) if number < SEQUENCE_END => Path::numbered(prefix, number),
        _ => Err(Error::over_limit("the parent's sequence number", SEQUENCE_END as usize - 1)),
    }
}

fn check_version(path: &Path, expected: Option<i32>, actual: i32) -> Result<(), Error> {
    match expected {
        Some(expected) if expected != actual => {
            Err(Error::BadVersion { path: path.clone(), expected, actual })
        }
        _ => Ok(()),
    }
}
