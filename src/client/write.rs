//! Writes and transactions.

use std::time::Duration;

use bytes::Bytes;

use super::{Client, Entry, Pending, Result, queue};
use crate::{
    model::{Acl, Expect, Lifetime, OpResult, Path, Quota, Stat},
    proto::{
        FromReply, acl_or_open_to_wire, acl_to_wire, lifetime_to_wire,
        wire::{self, call::Kind, reply, step},
    },
};

/// A node to create: by default persistent, without data, and open to anyone.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewNode(pub(super) wire::CreateRequest);

impl NewNode {
    pub fn new(path: impl AsRef<str>) -> NewNode {
        NewNode(wire::CreateRequest { path: path.as_ref().into(), ..Default::default() })
    }

    pub fn data(mut self, data: impl Into<Bytes>) -> NewNode {
        self.0.data = Some(data.into());
        self
    }

    pub fn acl(mut self, acl: &Acl) -> NewNode {
        self.0.acl = acl_or_open_to_wire(acl);
        self
    }

    pub fn lifetime(mut self, lifetime: Lifetime) -> NewNode {
        (self.0.lifetime, self.0.ttl_ms) = lifetime_to_wire(lifetime);
        self
    }

    /// It is deleted when the session ends.
    pub fn ephemeral(self) -> NewNode {
        self.lifetime(Lifetime::Ephemeral)
    }

    /// It is deleted once it has no children and has not been set for this long.
    pub fn ttl(self, ttl: Duration) -> NewNode {
        self.lifetime(Lifetime::Ttl { ms: ttl.as_millis().try_into().unwrap_or(u64::MAX) })
    }

    /// Its name ends with ten digits that are higher than those of any earlier sibling.
    pub fn sequential(mut self) -> NewNode {
        self.0.sequential = true;
        self
    }

    /// Missing ancestors are created too: persistent, empty, and with the same ACL.
    pub fn parents(mut self) -> NewNode {
        self.0.parents = true;
        self
    }
}

/// A copy, with the entry's path, data, ACL and lifetime.
impl From<Entry> for NewNode {
    fn from(entry: Entry) -> NewNode {
        let mut node = NewNode::new(entry.path).acl(&entry.acl).lifetime(entry.lifetime);
        node.0.data = entry.data;
        node
    }
}

/// A node that was created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    /// With its sequence number, if it has one.
    pub path: Path,
    pub stat: Stat,
}

impl FromReply for Created {
    fn from_reply(reply: reply::Kind) -> Result<Created> {
        let wire::CreateResponse { path, stat } = FromReply::from_reply(reply)?;
        Ok(Created { path: Path::new(&path)?, stat: stat.into() })
    }
}

/// Steps that [`Client::commit`] takes under one zxid, all or none. Each sees the effects of those
/// before it, and does what the client's method of the same name does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transaction(pub(super) wire::MultiRequest);

impl Transaction {
    pub fn new() -> Transaction {
        Transaction::default()
    }

    /// Fails the transaction unless the node is as expected.
    pub fn check(self, path: impl AsRef<str>, expect: Expect) -> Transaction {
        self.step(step::Kind::Check(wire::Check { path: path.as_ref().into(), expect: Some(expect.into()) }))
    }

    pub fn create(self, path: impl AsRef<str>, data: impl Into<Bytes>) -> Transaction {
        self.create_with(NewNode::new(path).data(data))
    }

    pub fn create_with(self, node: NewNode) -> Transaction {
        self.step(step::Kind::Create(node.0))
    }

    pub fn set(self, path: impl AsRef<str>, data: impl Into<Bytes>, version: Option<i32>) -> Transaction {
        self.step(step::Kind::Set(set(path.as_ref(), data.into(), version)))
    }

    pub fn delete(self, path: impl AsRef<str>, version: Option<i32>) -> Transaction {
        self.step(step::Kind::Delete(delete(path.as_ref(), version, false)))
    }

    pub fn delete_all(self, path: impl AsRef<str>, version: Option<i32>) -> Transaction {
        self.step(step::Kind::Delete(delete(path.as_ref(), version, true)))
    }

    pub fn set_acl(self, path: impl AsRef<str>, acl: &Acl, version: Option<i32>) -> Transaction {
        self.step(step::Kind::SetAcl(set_acl(path.as_ref(), acl, version)))
    }

    pub fn set_quota(self, path: impl AsRef<str>, quota: Quota) -> Transaction {
        self.step(step::Kind::SetQuota(set_quota(path.as_ref(), quota)))
    }

    fn step(mut self, kind: step::Kind) -> Transaction {
        self.0.steps.push(wire::Step { kind: Some(kind) });
        self
    }
}

impl Client {
    /// Creates a persistent node that is open to anyone. Its parent must exist.
    pub fn create(&self, path: impl AsRef<str>, data: impl Into<Bytes>) -> Pending<Created> {
        self.create_with(NewNode::new(path).data(data))
    }

    pub fn create_with(&self, node: NewNode) -> Pending<Created> {
        self.write(Kind::Create(node.0), Created::from_reply)
    }

    /// Replaces a node's data, if `version` is `None` or the node's version.
    pub fn set(&self, path: impl AsRef<str>, data: impl Into<Bytes>, version: Option<i32>) -> Pending<Stat> {
        self.write(Kind::Set(set(path.as_ref(), data.into(), version)), updated)
    }

    /// Deletes a node that has no children, if `version` is `None` or its version.
    pub fn delete(&self, path: impl AsRef<str>, version: Option<i32>) -> Pending<()> {
        let call = Kind::Delete(delete(path.as_ref(), version, false));
        self.write(call, |reply| wire::DeleteResponse::from_reply(reply).map(drop))
    }

    /// Deletes a node and all below it, at once. Gives how many nodes went.
    pub fn delete_all(&self, path: impl AsRef<str>, version: Option<i32>) -> Pending<u64> {
        let call = Kind::Delete(delete(path.as_ref(), version, true));
        self.write(call, |reply| Ok(wire::DeleteResponse::from_reply(reply)?.nodes))
    }

    /// Replaces a node's ACL, if `version` is `None` or the node's `aversion`.
    pub fn set_acl(&self, path: impl AsRef<str>, acl: &Acl, version: Option<i32>) -> Pending<Stat> {
        self.write(Kind::SetAcl(set_acl(path.as_ref(), acl, version)), updated)
    }

    /// Limits a subtree. An empty quota lifts the limits.
    pub fn set_quota(&self, path: impl AsRef<str>, quota: Quota) -> Pending<()> {
        self.write(Kind::SetQuota(set_quota(path.as_ref(), quota)), done)
    }

    /// Raises the number that the node's next sequential child will get, as an import must.
    pub fn raise_sequence(&self, path: impl AsRef<str>, next_sequence: u32) -> Pending<()> {
        let request =
            wire::RaiseSequenceRequest { path: path.as_ref().into(), next_sequence, ..Default::default() };
        self.write(Kind::RaiseSequence(request), done)
    }

    /// Gives what each step did, or [`Error::Step`](crate::model::Error::Step).
    pub fn commit(&self, transaction: Transaction) -> Pending<Vec<OpResult>> {
        self.write(Kind::Multi(transaction.0), |reply| {
            wire::MultiResponse::from_reply(reply)?.results.into_iter().map(TryInto::try_into).collect()
        })
    }

    fn write<T>(&self, mut call: Kind, convert: fn(reply::Kind) -> Result<T>) -> Pending<T> {
        if let (Some(id), Some(field)) = (&self.request_id, queue::request_id(&mut call)) {
            *field = id.to_string();
        }
        self.call(call, convert)
    }
}

fn set(path: &str, data: Bytes, version: Option<i32>) -> wire::SetRequest {
    wire::SetRequest { path: path.into(), data: Some(data), version, ..Default::default() }
}

fn delete(path: &str, version: Option<i32>, recursive: bool) -> wire::DeleteRequest {
    wire::DeleteRequest { path: path.into(), version, recursive, ..Default::default() }
}

fn set_acl(path: &str, acl: &Acl, version: Option<i32>) -> wire::SetAclRequest {
    wire::SetAclRequest { path: path.into(), acl: acl_to_wire(acl), version, ..Default::default() }
}

fn set_quota(path: &str, quota: Quota) -> wire::SetQuotaRequest {
    wire::SetQuotaRequest { path: path.into(), quota: Some(quota.into()), ..Default::default() }
}

fn updated(reply: reply::Kind) -> Result<Stat> {
    Ok(wire::SetResponse::from_reply(reply)?.stat.into())
}

fn done(reply: reply::Kind) -> Result<()> {
    wire::Done::from_reply(reply).map(drop)
}
