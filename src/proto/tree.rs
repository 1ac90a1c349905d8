//! Conversions of what describes nodes.

use super::wire;
use crate::model::{
    Acl, Entry, Error, Event, Expect, Grant, Identity, Lifetime, OpResult, Path, Perms, Quota, Refusal,
    SessionId, Stat, Zxid,
};

impl From<Stat> for wire::Stat {
    fn from(stat: Stat) -> wire::Stat {
        wire::Stat {
            czxid: stat.czxid.0,
            mzxid: stat.mzxid.0,
            pzxid: stat.pzxid.0,
            ctime: stat.ctime_ms,
            mtime: stat.mtime_ms,
            version: stat.version,
            cversion: stat.cversion,
            aversion: stat.aversion,
            ephemeral_owner: stat.ephemeral_owner.map_or(0, |owner| owner.0),
            data_length: stat.data_length,
            num_children: stat.num_children,
        }
    }
}

impl From<Option<wire::Stat>> for Stat {
    fn from(stat: Option<wire::Stat>) -> Stat {
        let stat = stat.unwrap_or_default();
        Stat {
            czxid: Zxid(stat.czxid),
            mzxid: Zxid(stat.mzxid),
            pzxid: Zxid(stat.pzxid),
            ctime_ms: stat.ctime,
            mtime_ms: stat.mtime,
            version: stat.version,
            cversion: stat.cversion,
            aversion: stat.aversion,
            ephemeral_owner: (stat.ephemeral_owner != 0).then_some(SessionId(stat.ephemeral_owner)),
            data_length: stat.data_length,
            num_children: stat.num_children,
        }
    }
}

pub fn acl_to_wire(acl: &Acl) -> Vec<wire::Grant> {
    let convert = |grant: &Grant| {
        let (scheme, id) = grant.identity.parts();
        wire::Grant { scheme: scheme.into(), id: id.into(), perms: grant.perms.0 }
    };
    acl.grants().iter().map(convert).collect()
}

pub fn acl_from_wire(grants: &[wire::Grant]) -> Acl {
    let convert = |grant: &wire::Grant| Grant {
        identity: Identity::new(&grant.scheme, &grant.id),
        perms: Perms(grant.perms),
    };
    Acl::new(grants.iter().map(convert).collect())
}

/// For the fields in which no grants stand for the open ACL.
pub fn acl_or_open_to_wire(acl: &Acl) -> Vec<wire::Grant> {
    match acl.grants() {
        _ if acl.is_open() => Vec::new(),
        // An ACL that allows nothing must not turn into one that allows everything.
        [] => vec![wire::Grant::default()],
        _ => acl_to_wire(acl),
    }
}

pub fn acl_or_open_from_wire(grants: &[wire::Grant]) -> Acl {
    if grants.is_empty() { Acl::default() } else { acl_from_wire(grants) }
}

/// The fields `lifetime` and `ttl_ms`.
pub fn lifetime_to_wire(lifetime: Lifetime) -> (i32, u64) {
    match lifetime {
        Lifetime::Persistent => (wire::Lifetime::Persistent.into(), 0),
        Lifetime::Ephemeral => (wire::Lifetime::Ephemeral.into(), 0),
        Lifetime::Container => (wire::Lifetime::Container.into(), 0),
        Lifetime::Ttl { ms } => (wire::Lifetime::Ttl.into(), ms),
    }
}

pub fn lifetime_from_wire(lifetime: i32, ttl_ms: u64) -> Result<Lifetime, Refusal> {
    match (lifetime.try_into().map_err(|_| Refusal::UnknownLifetime(lifetime))?, ttl_ms) {
        (wire::Lifetime::Persistent, 0) => Ok(Lifetime::Persistent),
        (wire::Lifetime::Ephemeral, 0) => Ok(Lifetime::Ephemeral),
        (wire::Lifetime::Container, 0) => Ok(Lifetime::Container),
        (wire::Lifetime::Ttl, ms) => Ok(Lifetime::Ttl { ms }),
        _ => Err(Refusal::TtlWithoutLifetime),
    }
}

impl From<Entry> for wire::Entry {
    fn from(entry: Entry) -> wire::Entry {
        let (lifetime, ttl_ms) = lifetime_to_wire(entry.lifetime);
        wire::Entry {
            path: entry.path.as_str().into(),
            data: entry.data,
            stat: Some(entry.stat.into()),
            acl: acl_or_open_to_wire(&entry.acl),
            lifetime,
            ttl_ms,
            next_sequence: entry.next_sequence,
        }
    }
}

impl TryFrom<wire::Entry> for Entry {
    type Error = Error;

    fn try_from(entry: wire::Entry) -> Result<Entry, Error> {
        Ok(Entry {
            path: Path::new(&entry.path)?,
            data: entry.data,
            stat: entry.stat.into(),
            acl: acl_or_open_from_wire(&entry.acl),
            lifetime: lifetime_from_wire(entry.lifetime, entry.ttl_ms)?,
            next_sequence: entry.next_sequence,
        })
    }
}

impl From<Expect> for wire::check::Expect {
    fn from(expect: Expect) -> wire::check::Expect {
        match expect {
            Expect::Exists => wire::check::Expect::Exists(true),
            Expect::Absent => wire::check::Expect::Exists(false),
            Expect::Version(version) => wire::check::Expect::Version(version),
            Expect::Created(czxid) => wire::check::Expect::Czxid(czxid.0),
        }
    }
}

impl From<Option<wire::check::Expect>> for Expect {
    fn from(expect: Option<wire::check::Expect>) -> Expect {
        match expect {
            None | Some(wire::check::Expect::Exists(true)) => Expect::Exists,
            Some(wire::check::Expect::Exists(false)) => Expect::Absent,
            Some(wire::check::Expect::Version(version)) => Expect::Version(version),
            Some(wire::check::Expect::Czxid(czxid)) => Expect::Created(Zxid(czxid)),
        }
    }
}

impl From<Quota> for wire::Quota {
    fn from(Quota { nodes, bytes }: Quota) -> wire::Quota {
        wire::Quota { nodes, bytes }
    }
}

impl From<Option<wire::Quota>> for Quota {
    fn from(quota: Option<wire::Quota>) -> Quota {
        let wire::Quota { nodes, bytes } = quota.unwrap_or_default();
        Quota { nodes, bytes }
    }
}

impl From<Event> for wire::Event {
    fn from(event: Event) -> wire::Event {
        let (data, stat) = event.node.map_or((None, None), |(data, stat)| (data, Some(stat.into())));
        wire::Event {
            zxid: event.zxid.0,
            kind: event.kind.into(),
            path: event.path.as_str().into(),
            data,
            stat,
        }
    }
}

impl TryFrom<wire::Event> for Event {
    type Error = Error;

    fn try_from(event: wire::Event) -> Result<Event, Error> {
        let kind = event.kind.try_into()?;
        let node = event.stat.is_some().then(|| (event.data, event.stat.into()));
        Ok(Event { zxid: Zxid(event.zxid), kind, path: Path::new(&event.path)?, node })
    }
}

impl wire::StepResult {
    /// What a step of the write `zxid` did.
    pub fn new(result: OpResult, zxid: Zxid) -> wire::StepResult {
        use wire::step_result::Kind;
        let kind = match result {
            OpResult::Created { path, stat } => Some(Kind::Created(wire::CreateResponse {
                path: path.as_str().into(),
                stat: Some(stat.into()),
            })),
            OpResult::Updated(stat) => Some(Kind::Updated(wire::SetResponse { stat: Some(stat.into()) })),
            OpResult::Deleted { nodes } => Some(Kind::Deleted(wire::DeleteResponse { nodes, zxid: zxid.0 })),
            OpResult::Done => None,
        };
        wire::StepResult { kind }
    }
}

impl TryFrom<wire::StepResult> for OpResult {
    type Error = Error;

    fn try_from(result: wire::StepResult) -> Result<OpResult, Error> {
        use wire::step_result::Kind;
        Ok(match result.kind {
            Some(Kind::Created(node)) => {
                OpResult::Created { path: Path::new(&node.path)?, stat: node.stat.into() }
            }
            Some(Kind::Updated(node)) => OpResult::Updated(node.stat.into()),
            Some(Kind::Deleted(deleted)) => OpResult::Deleted { nodes: deleted.nodes },
            None => OpResult::Done,
        })
    }
}
