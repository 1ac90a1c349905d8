//! A small ZooKeeper: it keeps a tree as ZooKeeper does, and writes ZooKeeper's files.

use std::{collections::BTreeMap, fs, io::Write, ops::Bound, path::PathBuf};

use adler2::adler32_slice;
use fastrand::Rng;
use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;
use zabra::{
    internal::{
        jute::Writer,
        takeover::{self, Error, Imported},
    },
    model::{Acl, Perms, Zxid},
};

use crate::world::acl;

pub const SESSION: u64 = 0x0100_000a_2b3c_0001;
pub const CONTAINER: u64 = 1 << 63;
pub const TTL: u64 = 0xff << 56;

/// A successful write.
#[derive(Clone, Debug)]
pub enum Step {
    /// `owner` is 0, the writing session, `CONTAINER`, or `TTL` with a time in it.
    Create {
        path: String,
        acl: Acl,
        owner: u64,
    },
    Set(String),
    SetAcl(String, Acl),
    Delete(String),
    Open,
    Close,
    Multi(Vec<Step>),
}

#[derive(Clone, Default)]
pub struct Znode {
    data: Option<Vec<u8>>,
    acl: i64,
    czxid: u64,
    mzxid: u64,
    pzxid: u64,
    version: i32,
    cversion: i32,
    aversion: i32,
    pub owner: u64,
}

/// A write's time is its zxid, and a set stores its zxid as text. The root's path is empty.
#[derive(Clone)]
pub struct ZooKeeper {
    pub zxid: u64,
    pub nodes: BTreeMap<String, Znode>,
    pub sessions: BTreeMap<u64, i32>,
    pub acls: Vec<Acl>,
    /// The records of the current log file.
    pub log: Vec<Vec<u8>>,
}

impl ZooKeeper {
    /// Has no config node, as in release 3.4.
    pub fn new() -> ZooKeeper {
        let system = Znode { data: Some(vec![]), acl: -1, ..Znode::default() };
        let nodes = ["", "/zookeeper", "/zookeeper/quota"].map(|path| (path.into(), system.clone())).into();
        ZooKeeper { zxid: 0, nodes, sessions: BTreeMap::new(), acls: Vec::new(), log: Vec::new() }
    }

    pub fn write(&mut self, session: u64, step: Step) {
        self.zxid += 1;
        let (kind, body) = self.execute(session, step);
        self.zxid -= 1;
        self.append(session, kind, &body);
    }

    /// Logs a record under the next zxid, without applying it.
    pub fn append(&mut self, session: u64, kind: i32, body: &[u8]) {
        self.zxid += 1;
        let mut record = Writer::default();
        record
            .long(session as i64)
            .int(0)
            .zxid(Zxid(self.zxid))
            .long(self.zxid as i64)
            .int(kind)
            .0
            .extend(body);
        self.log.push(record.0);
    }

    /// The type and body of the step's record.
    pub fn execute(&mut self, session: u64, step: Step) -> (i32, Vec<u8>) {
        let (zxid, mut body) = (self.zxid, Writer::default());
        let (kind, _) = match step {
            Step::Create { path, acl, owner } => {
                let parent = self.parent(&path);
                parent.cversion += 1;
                let cversion = parent.cversion;
                body.string(&path).buffer(None).acl(&acl);
                let node = Znode {
                    acl: self.intern(acl),
                    czxid: zxid,
                    mzxid: zxid,
                    pzxid: zxid,
                    owner,
                    ..Znode::default()
                };
                self.nodes.insert(path, node);
                match owner {
                    _ if owner == 0 || owner == session => {
                        ([1, 15][zxid as usize % 2], body.bool(owner != 0).int(cversion))
                    }
                    CONTAINER => (19, body.int(cversion)),
                    _ => (21, body.int(cversion).long((owner - TTL) as i64)),
                }
            }
            Step::Set(path) => {
                let node = self.nodes.get_mut(&path).unwrap();
                (node.data, node.mzxid, node.version) =
                    (Some(zxid.to_string().into()), zxid, node.version + 1);
                (5, body.string(&path).buffer(node.data.as_deref()).int(node.version))
            }
            Step::SetAcl(path, acl) => {
                let (id, node) = (self.intern(acl.clone()), self.nodes.get_mut(&path).unwrap());
                (node.acl, node.aversion) = (id, node.aversion + 1);
                (7, body.string(&path).acl(&acl).int(node.aversion))
            }
            Step::Delete(path) => {
                self.parent(&path);
                (
                    if self.nodes.remove(&path).unwrap().owner == CONTAINER { 20 } else { 2 },
                    body.string(&path),
                )
            }
            Step::Open => (-10, body.int(*self.sessions.entry(session).or_insert(30_000))),
            Step::Close => {
                self.sessions.remove(&session);
                let owned = self.nodes.extract_if(.., |_, node| node.owner == session);
                let paths: Vec<_> = owned.map(|(path, _)| path).collect();
                paths.iter().for_each(|path| _ = self.parent(path));
                (-11, body.strings(paths))
            }
            Step::Multi(steps) => {
                let steps = steps.into_iter().map(|step| self.execute(session, step));
                (14, body.list(steps, |body, (kind, step)| body.int(kind).buffer(Some(&step))))
            }
        };
        (kind, body.0)
    }

    fn parent(&mut self, path: &str) -> &mut Znode {
        let parent = self.nodes.get_mut(path.rsplit_once('/').unwrap().0).unwrap();
        parent.pzxid = self.zxid;
        parent
    }

    fn intern(&mut self, acl: Acl) -> i64 {
        self.acls.push(acl);
        self.acls.len() as i64
    }

    pub fn children(&self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let below = self.nodes.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        let below = below.map(|(path, _)| path).take_while(|path| path.starts_with(&prefix));
        below.filter(|path| !path[prefix.len()..].contains('/')).cloned().collect()
    }

    pub fn snapshot(&mut self) -> Vec<u8> {
        self.fuzzy_snapshot(|_| ())
    }

    /// A snapshot during which `meanwhile` runs before each node is written.
    pub fn fuzzy_snapshot(&mut self, mut meanwhile: impl FnMut(&mut ZooKeeper)) -> Vec<u8> {
        let mut file = Writer(b"ZKSN".into());
        file.int(2).long(-1).list(&self.sessions, |file, (&id, &timeout)| file.long(id as i64).int(timeout));
        file.list((1..).zip(&self.acls), |file, (id, acl)| file.long(id).acl(acl));
        let mut pending = vec![String::new()];
        while let Some(path) = pending.pop() {
            meanwhile(self);
            let Some(node) = self.nodes.get(&path) else { continue };
            file.string(&path).buffer(node.data.as_deref()).long(node.acl);
            file.zxid(Zxid(node.czxid))
                .zxid(Zxid(node.mzxid))
                .long(node.czxid as i64)
                .long(node.mzxid as i64);
            file.int(node.version)
                .int(node.cversion)
                .int(node.aversion)
                .long(node.owner as i64)
                .zxid(Zxid(node.pzxid));
            pending.extend(self.children(&path));
        }
        file.string("/");
        sealed(file.0)
    }

    /// The current log file, without padding. The next record starts a new one.
    pub fn roll_log(&mut self) -> Vec<u8> {
        let mut file = Writer(b"ZKLG".into());
        file.int(2).long(0);
        for record in self.log.drain(..) {
            file.long(adler32_slice(&record).into()).buffer(Some(&record)).0.push(b'B');
        }
        file.0
    }
}

/// Makes some write that can succeed.
pub fn churn(zookeeper: &mut ZooKeeper, rng: &mut Rng) {
    let session = SESSION + rng.u64(..3);
    let at: String = (0..rng.u8(1..=3)).map(|_| ["/a", "/b", "/a-"][rng.usize(..3)]).collect();
    let parent = zookeeper.nodes.get(at.rsplit_once('/').unwrap().0);
    let acl = acl(&[("world:anyone", Perms(rng.u32(..32)))]);
    let step = match (zookeeper.nodes.contains_key(&at), rng.u8(..12)) {
        _ if !zookeeper.sessions.contains_key(&session) => Step::Open,
        (_, 0) => Step::Close,
        (true, 1..=2) => Step::Set(at),
        (true, 3) => Step::SetAcl(at, acl),
        (true, _) => {
            let doomed = zookeeper
                .nodes
                .keys()
                .rev()
                .filter(|other| format!("{other}/").starts_with(&format!("{at}/")));
            Step::Multi(doomed.cloned().map(Step::Delete).collect())
        }
        (false, _) if parent.is_some_and(|parent| [0, CONTAINER, TTL | 9].contains(&parent.owner)) => {
            Step::Create { path: at, acl, owner: [0, 0, session, CONTAINER, TTL | 9][rng.usize(..5)] }
        }
        (false, _) => return,
    };
    zookeeper.write(session, step);
}

pub fn sealed(bytes: Vec<u8>) -> Vec<u8> {
    let (checksum, mut file) = (adler32_slice(&bytes), Writer(bytes));
    file.long(checksum.into()).string("/");
    file.0
}

/// A snapshot in each of its forms, with that form's extension.
pub fn forms(snapshot: &[u8]) -> [(&'static str, Vec<u8>); 3] {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(snapshot).unwrap();
    let mut snappy = Writer(b"\x82SNAPPY\0".into());
    snappy.int(1).int(1);
    for block in snapshot.chunks(200) {
        snappy.buffer(Some(&snap::raw::Encoder::new().compress_vec(block).unwrap()));
    }
    [("", snapshot.into()), (".gz", gzip.finish().unwrap()), (".snappy", snappy.0)]
}

/// A `dataDir` that holds the logs too.
pub struct Directory(pub TempDir);

impl Directory {
    pub fn with(files: &[(&str, &[u8])]) -> Directory {
        let directory = Directory(TempDir::new().unwrap());
        fs::create_dir(directory.file("")).unwrap();
        files.iter().for_each(|(name, bytes)| directory.put(name, bytes));
        directory
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join("version-2").join(name)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) {
        // Some file systems flush a file that is truncated and rewritten.
        _ = fs::remove_file(self.file(name));
        fs::write(self.file(name), bytes).unwrap();
    }

    pub fn import(&self) -> Result<Imported, Error> {
        takeover::import(self.0.path(), self.0.path()).map(Option::unwrap)
    }
}
