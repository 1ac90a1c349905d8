//! Reads.

use bytes::Bytes;

use super::{Client, Pending, Result, dialer::Transport, download::Download};
use crate::{
    model::{Acl, Entry, Quota, Scope, Stat, Zxid},
    proto::{
        FromReply, acl_from_wire,
        wire::{self, call::Kind, multi_get_response::Found},
    },
};

/// A node's data and stat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Empty if it is null, which only ZooKeeper's clients and [`Entry`] tell apart.
    pub data: Bytes,
    pub stat: Stat,
    /// When it was read: a watch that starts after this zxid misses nothing.
    pub zxid: Zxid,
}

/// Part of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page {
    /// Paths relative to the listed node. Siblings are in byte order, and follow their parent.
    pub names: Vec<String>,
    /// The stat of the listed node.
    pub stat: Stat,
    pub zxid: Zxid,
    /// The token for the next page, unless this is the last.
    pub next: Option<String>,
}

/// A subtree's limits, and how much it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub quota: Quota,
    pub nodes: u64,
    pub bytes: u64,
}

impl Client {
    pub fn get(&self, path: impl AsRef<str>) -> Pending<Node> {
        self.call(Kind::Get(self.get_request(path)), |reply| {
            let wire::GetResponse { data, stat, zxid } = FromReply::from_reply(reply)?;
            Ok(Node { data: data.unwrap_or_default(), stat: stat.into(), zxid: Zxid(zxid) })
        })
    }

    /// The node's stat, or `None` if there is no such node.
    pub fn stat(&self, path: impl AsRef<str>) -> Pending<Option<Stat>> {
        self.call(Kind::Exists(self.get_request(path)), |reply| {
            let found = wire::ExistsResponse::from_reply(reply)?;
            Ok(found.exists.then(|| found.stat.into()))
        })
    }

    /// Reads several nodes at one zxid. Each may fail alone.
    pub fn get_many(&self, paths: impl IntoIterator<Item: AsRef<str>>) -> Pending<Vec<Result<Node>>> {
        let paths = paths.into_iter().map(|path| path.as_ref().into()).collect();
        self.call(Kind::MultiGet(wire::MultiGetRequest { paths, local: self.local }), |reply| {
            let wire::MultiGetResponse { results, zxid } = FromReply::from_reply(reply)?;
            let node = |Found { data, stat, error }| match error {
                Some(error) => Err(error.into()),
                None => Ok(Node { data: data.unwrap_or_default(), stat: stat.into(), zxid: Zxid(zxid) }),
            };
            Ok(results.into_iter().map(node).collect())
        })
    }

    pub fn get_acl(&self, path: impl AsRef<str>) -> Pending<(Acl, Stat)> {
        self.call(Kind::GetAcl(self.get_request(path)), |reply| {
            let wire::GetAclResponse { acl, stat } = FromReply::from_reply(reply)?;
            Ok((acl_from_wire(&acl), stat.into()))
        })
    }

    pub fn get_quota(&self, path: impl AsRef<str>) -> Pending<Usage> {
        self.call(Kind::GetQuota(self.get_request(path)), |reply| {
            let wire::GetQuotaResponse { quota, nodes, bytes } = FromReply::from_reply(reply)?;
            Ok(Usage { quota: quota.into(), nodes, bytes })
        })
    }

    /// The names of a node's children, in byte order. Beyond about 1 MiB of them it takes several
    /// pages, each read at its own zxid; [`Client::scan`] reads everything at one.
    pub async fn list(&self, path: impl AsRef<str>) -> Result<Vec<String>> {
        let mut page = self.list_page(&path, false, None).await?;
        let mut names = page.names;
        while let Some(token) = page.next {
            page = self.list_page(&path, false, Some(token)).await?;
            names.append(&mut page.names);
        }
        Ok(names)
    }

    /// One page of a node's children or, if `recursive`, of its descendants.
    pub fn list_page(&self, path: impl AsRef<str>, recursive: bool, token: Option<String>) -> Pending<Page> {
        let (path, page_token) = (path.as_ref().into(), token.unwrap_or_default());
        let request = wire::ListRequest { path, local: self.local, recursive, page_size: 0, page_token };
        self.call(Kind::List(request), |reply| {
            let wire::ListResponse { children, stat, zxid, next_page_token } = FromReply::from_reply(reply)?;
            let next = Some(next_page_token).filter(|token| !token.is_empty());
            Ok(Page { names: children, stat: stat.into(), zxid: Zxid(zxid), next })
        })
    }

    /// Waits until the server has every write that completed before the call. Gives its last zxid.
    pub fn sync(&self) -> Pending<Zxid> {
        self.call(Kind::Sync(wire::SyncRequest {}), |reply| Ok(Zxid(wire::Done::from_reply(reply)?.zxid)))
    }

    /// Reads the nodes in `scope`, however many, as they were at one zxid. It has a connection of its
    /// own, so it is sure to reflect only the writes that have been awaited.
    pub async fn scan(&self, path: impl AsRef<str>, scope: Scope) -> Result<Scan> {
        let request =
            wire::ScanRequest { path: path.as_ref().into(), local: self.local, scope: Some(scope.into()) };
        let open = |transport: Transport| async { transport.tree().scan(request.clone()).await };
        let (first, rest) = Download::start(&self.shared.dialer, open).await?;
        Ok(Scan { zxid: Zxid(first.zxid), hidden: first.hidden, entries: first.entries.into_iter(), rest })
    }

    fn get_request(&self, path: impl AsRef<str>) -> wire::GetRequest {
        wire::GetRequest { path: path.as_ref().into(), local: self.local }
    }
}

/// Nodes as they were at one zxid, parents first. Those that the caller may not read are left out.
pub struct Scan {
    zxid: Zxid,
    hidden: u64,
    entries: std::vec::IntoIter<wire::Entry>,
    rest: Download<wire::ScanResponse>,
}

impl Scan {
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// How many unreadable nodes have been left out so far, not counting those below them.
    pub fn hidden(&self) -> u64 {
        self.hidden
    }

    /// The next node, or `None` after the last. No other server has this view, so if its server
    /// fails the scan does too.
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(entry) = self.entries.next() {
                return entry.try_into().map(Some);
            }
            let Some(response) = self.rest.next().await? else { return Ok(None) };
            (self.entries, self.hidden) = (response.entries.into_iter(), response.hidden);
        }
    }
}
