//! The records of ZooKeeper's log, reduced to their effects.

use bytes::Bytes;

use super::error::Damage;
use crate::{
    jute::{Malformed, Reader},
    model::{Acl, Data, Zxid},
};

/// The owner that marks a container.
pub(super) const CONTAINER_OWNER: u64 = 1 << 63;
/// The owner that marks a TTL node, which has the time to live in its low 40 bits.
pub(super) const TTL_OWNER: u64 = 0xff << 56;

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const SET_DATA: i32 = 5;
const SET_ACL: i32 = 7;
const CHECK: i32 = 13;
const MULTI: i32 = 14;
const CREATE2: i32 = 15;
const RECONFIG: i32 = 16;
const CREATE_CONTAINER: i32 = 19;
const DELETE_CONTAINER: i32 = 20;
const CREATE_TTL: i32 = 21;
const ERROR: i32 = -1;
const CREATE_SESSION: i32 = -10;
const CLOSE_SESSION: i32 = -11;

pub(super) struct Txn {
    pub session: u64,
    pub zxid: Zxid,
    pub time_ms: i64,
    pub effects: Vec<Effect>,
    /// What ZooKeeper 3.6 and later computed as the tree's digest after this write.
    pub digest: Option<u64>,
}

pub(super) enum Effect {
    /// `siblings_created` counts this node and all that its parent had before.
    Create {
        path: String,
        data: Data,
        acl: Acl,
        owner: u64,
        siblings_created: u32,
    },
    Delete {
        path: String,
    },
    SetData {
        path: String,
        data: Data,
        version: i32,
    },
    SetAcl {
        path: String,
        acl: Acl,
        aversion: i32,
    },
    OpenSession {
        timeout_ms: i32,
    },
    CloseSession,
}

pub(super) fn parse(record: &[u8]) -> Result<Txn, Damage> {
    let reader = &mut Reader(record);
    let (session, _client_xid) = (reader.long()? as u64, reader.int()?);
    let (zxid, time_ms, kind) = (reader.zxid()?, reader.long()?, reader.int()?);
    let effects = match kind {
        MULTI => multi(reader, session)?,
        CLOSE_SESSION => close_session(reader)?,
        _ => Vec::from_iter(effect(kind, reader, session)?),
    };
    Ok(Txn { session, zxid, time_ms, effects, digest: digest(reader.0) })
}

/// A multi that failed is logged too, with the steps before the failure as if they had succeeded.
fn multi(reader: &mut Reader, session: u64) -> Result<Vec<Effect>, Damage> {
    let steps = reader.list(|step| Ok((step.int()?, step.buffer()?.unwrap_or_default())))?;
    if steps.iter().any(|(kind, _)| *kind == ERROR) {
        return Ok(Vec::new());
    }
    steps
        .into_iter()
        .filter_map(|(kind, body)| effect(kind, &mut Reader(body), session).transpose())
        .collect()
}

/// From 3.6 on, a close may list the session's ephemerals. A snapshot can lack one of them and yet
/// have its parent from before the delete, so the list is needed to get that parent's pzxid right.
fn close_session(reader: &mut Reader) -> Result<Vec<Effect>, Malformed> {
    let has_list = !reader.0.is_empty() && digest(reader.0).is_none();
    let mut effects = match has_list {
        true => reader.list(|reader| Ok(Effect::Delete { path: reader.string()?.into() }))?,
        false => Vec::new(),
    };
    effects.push(Effect::CloseSession);
    Ok(effects)
}

fn effect(kind: i32, reader: &mut Reader, session: u64) -> Result<Option<Effect>, Damage> {
    Ok(Some(match kind {
        CREATE | CREATE2 | CREATE_CONTAINER | CREATE_TTL => {
            let (path, data, acl) = (reader.string()?.into(), data(reader)?, reader.acl()?);
            let is_ephemeral = matches!(kind, CREATE | CREATE2) && reader.bool()?;
            let siblings_created = reader.int()? as u32;
            let owner = match kind {
                CREATE_CONTAINER => CONTAINER_OWNER,
                CREATE_TTL => TTL_OWNER | reader.long()? as u64,
                _ if is_ephemeral => session,
                _ => 0,
            };
            Effect::Create { path, data, acl, owner, siblings_created }
        }
        DELETE | DELETE_CONTAINER => Effect::Delete { path: reader.string()?.into() },
        SET_DATA | RECONFIG => {
            Effect::SetData { path: reader.string()?.into(), data: data(reader)?, version: reader.int()? }
        }
        SET_ACL => {
            Effect::SetAcl { path: reader.string()?.into(), acl: reader.acl()?, aversion: reader.int()? }
        }
        CREATE_SESSION => Effect::OpenSession { timeout_ms: reader.int()? },
        ERROR => return Ok(reader.int().map(|_code| None)?),
        CHECK => return Ok(reader.string().and(reader.int()).map(|_version| None)?),
        _ => return Err(Damage(format!("it has a record of the unknown type {kind}"))),
    }))
}

pub(super) fn data(reader: &mut Reader) -> Result<Data, Malformed> {
    Ok(reader.buffer()?.map(Bytes::copy_from_slice))
}

/// The digest, if `bytes` are just that: the version of its formula, which is 2, and its value.
fn digest(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(bytes.strip_prefix(&2_i32.to_be_bytes())?.try_into().ok()?))
}
