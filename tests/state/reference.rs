//! The tree's rules again, as plainly as they can be put: a flat map, copied before each write, with
//! stats that are updated by hand and no index of anything.

use std::collections::{BTreeMap, BTreeSet};

use zabra::{
    internal::state::{Caller, Command, Txn},
    model::{
        Acl, Create, Entry, Error, Expect, Identity, Lifetime, Op, OpResult, Path, Perms, SessionId, Stat,
        Zxid,
    },
};

use crate::world::{bytes, path};

#[derive(Clone)]
pub struct Reference {
    pub nodes: BTreeMap<Path, Entry>,
    sessions: BTreeSet<SessionId>,
    zxid: Zxid,
    time_ms: i64,
    caller: Caller,
    session: Option<SessionId>,
}

impl Reference {
    pub fn new(nodes: BTreeMap<Path, Entry>) -> Reference {
        let (sessions, caller) = Default::default();
        Reference { nodes, sessions, zxid: Zxid::ZERO, time_ms: 0, caller, session: None }
    }

    /// The results of the write's ops, if it has any.
    pub fn apply(&mut self, zxid: Zxid, time_ms: i64, txn: Txn) -> Result<Vec<OpResult>, Error> {
        let session = txn.session.map(|attachment| attachment.id);
        if session.is_some_and(|id| !self.sessions.contains(&id)) {
            return Err(Error::SessionExpired);
        }
        let mut next = Reference { zxid, time_ms, caller: txn.caller, session, ..self.clone() };
        let results = next.command(txn.command)?;
        *self = next;
        Ok(results)
    }

    fn command(&mut self, command: Command) -> Result<Vec<OpResult>, Error> {
        match command {
            Command::Op(op) => return Ok(vec![self.op(op)?]),
            Command::Multi(ops) => {
                let step =
                    |(op, index)| self.op(op).map_err(|cause| Error::Step { index, cause: cause.into() });
                return ops.into_iter().zip(0..).map(step).collect();
            }
            Command::OpenSession { .. } => _ = self.sessions.insert(SessionId(self.zxid.0)),
            Command::CloseSession => self.end(self.session.ok_or(Error::NoSession)?)?,
            Command::ExpireSession(id) => self.end(id)?,
            Command::Sweep => {
                let now = self.time_ms;
                self.remove_where(|node| match node.lifetime {
                    Lifetime::Container => node.stat.num_children == 0 && node.stat.cversion > 0,
                    Lifetime::Ttl { ms } => {
                        node.stat.num_children == 0 && now - node.stat.mtime_ms > ms as i64
                    }
                    _ => false,
                });
            }
            other => panic!("{other:?} is not modelled"),
        }
        Ok(vec![])
    }

    fn end(&mut self, id: SessionId) -> Result<(), Error> {
        self.sessions.take(&id).ok_or(Error::SessionExpired)?;
        self.remove_where(|node| node.stat.ephemeral_owner == Some(id));
        Ok(())
    }

    fn op(&mut self, op: Op) -> Result<OpResult, Error> {
        let (zxid, time_ms) = (self.zxid, self.time_ms);
        match op {
            Op::Create(create) => self.create(create),
            Op::Set { path, data, version } => {
                let node = self.node(&path, Perms::WRITE)?;
                expect(&path, version, node.stat.version)?;
                let (version, data_length) =
                    (node.stat.version + 1, data.clone().unwrap_or_default().len() as u32);
                (node.data, node.stat) =
                    (data, Stat { mzxid: zxid, mtime_ms: time_ms, version, data_length, ..node.stat });
                Ok(OpResult::Updated(node.stat))
            }
            Op::SetAcl { path, acl, version } => {
                let node = self.node(&path, Perms::ADMIN)?;
                expect(&path, version, node.stat.aversion)?;
                (node.acl, node.stat.aversion) = (acl, node.stat.aversion + 1);
                Ok(OpResult::Updated(node.stat))
            }
            Op::Delete { path, version, recursive } => self.delete(path, version, recursive),
            Op::Check { path, expect: Expect::Absent } if !self.nodes.contains_key(&path) => {
                Ok(OpResult::Done)
            }
            Op::Check { path, expect: wanted } => {
                let Stat { version: actual, czxid, .. } = self.node(&path, Perms::READ)?.stat;
                match wanted {
                    Expect::Absent => Err(Error::NodeExists(path)),
                    Expect::Created(other) if other != czxid => Err(Error::NoNode(path)),
                    Expect::Exists | Expect::Created(_) => Ok(OpResult::Done),
                    Expect::Version(version) => expect(&path, Some(version), actual).map(|()| OpResult::Done),
                }
            }
            other => panic!("{other:?} is not modelled"),
        }
    }

    fn create(&mut self, create: Create) -> Result<OpResult, Error> {
        let (zxid, time_ms, above) = (self.zxid, self.time_ms, create.path.parent().unwrap());
        let ephemeral_owner =
            (create.lifetime == Lifetime::Ephemeral).then(|| self.session.ok_or(Error::NoSession));
        let ephemeral_owner = ephemeral_owner.transpose()?;
        if !self.nodes.contains_key(&above) {
            if !create.parents {
                return Err(Error::NoParent(above));
            }
            let (path, data, lifetime) = (above.clone(), bytes(""), Lifetime::Persistent);
            self.create(Create { path, data, lifetime, sequential: false, ..create.clone() })?;
        }
        let parent = self.node(&above, Perms::CREATE)?.clone();
        let path = match create.path.as_str().strip_suffix("0000000000").filter(|_| create.sequential) {
            Some(prefix) => path(&format!("{prefix}{:010}", parent.next_sequence)),
            None => create.path,
        };
        if self.nodes.contains_key(&path) {
            return Err(Error::NodeExists(path));
        }
        if parent.lifetime == Lifetime::Ephemeral {
            return Err(Error::EphemeralParent(above));
        }
        let parent = self.touch(&above);
        (parent.next_sequence, parent.stat.num_children) =
            (parent.next_sequence + 1, parent.stat.num_children + 1);
        let Create { data, acl, lifetime, .. } = create;
        let data_length = data.clone().unwrap_or_default().len() as u32;
        let stat =
            Stat { czxid: zxid, mzxid: zxid, pzxid: zxid, ephemeral_owner, data_length, ..Stat::default() };
        let stat = Stat { ctime_ms: time_ms, mtime_ms: time_ms, ..stat };
        self.nodes
            .insert(path.clone(), Entry { path: path.clone(), data, stat, acl, lifetime, next_sequence: 0 });
        Ok(OpResult::Created { path, stat })
    }

    fn delete(&mut self, path: Path, version: Option<i32>, recursive: bool) -> Result<OpResult, Error> {
        let (above, missing) = (path.parent().unwrap(), Error::NoNode(path.clone()));
        self.nodes.get(&above).ok_or(missing.clone())?;
        self.node(&above, Perms::DELETE)?;
        expect(&path, version, self.nodes.get(&path).ok_or(missing)?.stat.version)?;
        let mut children: Vec<_> =
            self.nodes.keys().filter(|below| below.parent() == Some(path.clone())).cloned().collect();
        children.sort_by(|a, b| a.name().cmp(b.name()));
        let mut count = 1;
        for child in children {
            if !recursive {
                return Err(Error::NotEmpty(path));
            }
            self.node(&path, Perms::READ)?;
            let OpResult::Deleted { nodes } = self.delete(child, None, true)? else { unreachable!() };
            count += nodes;
        }
        self.remove_where(|node| node.path == path);
        Ok(OpResult::Deleted { nodes: count })
    }

    fn remove_where(&mut self, doomed: impl Fn(&Entry) -> bool) {
        for (path, _) in self.nodes.extract_if(.., |_, node| doomed(node)).collect::<Vec<_>>() {
            self.touch(&path.parent().unwrap()).stat.num_children -= 1;
        }
    }

    /// Notes that a child of this node came or went.
    fn touch(&mut self, path: &Path) -> &mut Entry {
        let node = self.nodes.get_mut(path).unwrap();
        (node.stat.pzxid, node.stat.cversion) = (self.zxid, node.stat.cversion + 1);
        node
    }

    fn node(&mut self, path: &Path, needed: Perms) -> Result<&mut Entry, Error> {
        let node = self.nodes.get_mut(path).ok_or(Error::NoNode(path.clone()))?;
        if allows(&node.acl, &self.caller, needed) { Ok(node) } else { Err(Error::NoAuth(path.clone())) }
    }
}

fn allows(acl: &Acl, caller: &Caller, needed: Perms) -> bool {
    let mut granted =
        acl.grants().iter().filter(|grant| grant.perms.0 & needed.0 != 0).map(|grant| &grant.identity);
    caller.is_super || granted.any(|who| *who == Identity::Anyone || caller.logins.contains(who))
}

fn expect(path: &Path, expected: Option<i32>, actual: i32) -> Result<(), Error> {
    let wrong = expected.filter(|expected| *expected != actual);
    wrong.map_or(Ok(()), |expected| Err(Error::BadVersion { path: path.clone(), expected, actual }))
}
