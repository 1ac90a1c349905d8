//! Locks and elections.
//!
//! A contender creates a ticket, an ephemeral sequential node, and the server tells it when the
//! tickets before it have gone. These are the same tickets that the `Lock` and `Election` services use.

use std::time::Instant;

use bytes::Bytes;
use tokio::sync::watch;

use super::{
    Client, Created, NewNode, Pending, Result, Transaction, Updates,
    dialer::{ANY_SIZE, Line},
    driver::Lease,
    ledger::Patience,
    pending::{Feed, Sink},
};
use crate::{
    model::{Error, Expect, Path, Zxid},
    proto::{
        FromReply, ticket_prefix,
        wire::{self, call, election_client::ElectionClient, reply},
    },
};

/// The holder of a lock, or the winner of an election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub ticket: Path,
    pub fencing_token: Zxid,
    pub data: Bytes,
}

impl Client {
    /// Waits for the lock `path`, which is created if it is missing. Contenders are served in order,
    /// even those of one client. It waits through outages for as long as the session lives; to give
    /// up the place in the queue, drop the future, as `tokio::time::timeout` does.
    pub async fn lock(&self, path: impl AsRef<str>) -> Result<LockGuard> {
        self.campaign(path, Bytes::new()).await
    }

    /// Waits to lead the election `path`, which is a lock whose holder shows `data` to observers.
    /// Setting the data of [`LockGuard::ticket`] changes what they see.
    pub async fn campaign(&self, path: impl AsRef<str>, data: impl Into<Bytes>) -> Result<LockGuard> {
        let node = NewNode::new(ticket_prefix(&Path::new(path.as_ref())?)?).data(data);
        let node = node.ephemeral().sequential().parents();
        loop {
            let ticket = Ticket::take(self, node.clone()).await?;
            let mut turns = Turns::new(&ticket);
            // A waiter whose ticket was deleted joins the queue again.
            if turns.next().await? == Turn::Granted {
                return Ok(LockGuard::new(ticket, turns));
            }
        }
    }

    /// Follows who leads the election, or holds the lock, `path`.
    pub fn observe(&self, path: impl AsRef<str>) -> Updates<Option<Leader>> {
        let request = wire::ObserveRequest { path: path.as_ref().into() };
        let open = move |line: Line| {
            let mut election = ElectionClient::new(line.transport).max_decoding_message_size(ANY_SIZE);
            let request = request.clone();
            async move { election.observe(request).await }
        };
        Updates::follow(self.shared.dialer.clone(), open, |response| {
            let Some(wire::Ticket { ticket, fencing_token, data }) = response.leader else { return Ok(None) };
            Ok(Some(Leader { ticket: Path::new(&ticket)?, fencing_token: Zxid(fencing_token), data }))
        })
    }
}

/// Holds a lock until it is dropped or released.
///
/// A lock ends with its session, which a holder that is cut off cannot see. So the guard counts the
/// lock as lost once it has had no proof of life for two thirds of the session's timeout, which is
/// before anyone else can gain it. Work under the lock should race [`LockGuard::lost`].
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    ticket: Ticket,
    /// Closes when the lock is lost.
    held: watch::Receiver<()>,
}

impl LockGuard {
    fn new(ticket: Ticket, mut turns: Turns) -> LockGuard {
        let (holding, held) = watch::channel(());
        let lease = ticket.client.shared.lease.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = holding.closed() => {}
                () = lapse(lease) => {}
                () = async { while turns.next().await == Ok(Turn::Granted) {} } => {}
            }
        });
        LockGuard { ticket, held }
    }

    /// Rises from each holder to the next. A process can be paused just after it has checked the
    /// guard, so whatever the lock protects should refuse a lower token than the highest it has seen.
    pub fn fencing_token(&self) -> Zxid {
        self.ticket.czxid
    }

    /// The node that stands for this hold.
    pub fn ticket(&self) -> &Path {
        &self.ticket.path
    }

    /// An empty transaction that fails unless the lock is still held, however late it arrives.
    pub fn fenced(&self) -> Transaction {
        self.ticket.check()
    }

    /// Whether nobody else can have the lock now, short of someone deleting the ticket.
    pub fn is_held(&self) -> bool {
        let lease = *self.ticket.client.shared.lease.borrow();
        lease.is_some_and(|until| Instant::now() < until) && self.held.has_changed().is_ok()
    }

    /// Completes when the lock may be lost, or its ticket was deleted. The guard stays lost even if the
    /// session survives, and keeps its ticket until it is dropped.
    pub async fn lost(&self) {
        let _ = self.held.clone().changed().await;
    }

    /// Releases the lock, as dropping the guard does, and waits until that has taken effect.
    pub async fn release(mut self) -> Result<()> {
        let (sink, deleted) = Pending::new(wire::MultiResponse::from_reply);
        self.ticket.on_deleted = sink;
        let client = self.ticket.client.clone();
        drop(self);
        // The delete is never given up, but the ping behind it is, which bounds the wait.
        let pinged = client.call(call::Kind::Ping(call::Ping {}), wire::Done::from_reply).await;
        let outcome = match pinged {
            Ok(_) => deleted.await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(_) | Err(Error::SessionExpired) => Ok(()),
            Err(Error::Step { cause, .. }) if matches!(*cause, Error::NoNode(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Completes when the session is no longer known to live.
async fn lapse(mut lease: Lease) {
    loop {
        let Some(until) = lease.borrow_and_update().filter(|&until| Instant::now() < until) else { return };
        if let Ok(Err(_)) = tokio::time::timeout_at(until.into(), lease.changed()).await {
            return;
        }
    }
}

/// A place in a lock's queue, which dropping gives up.
struct Ticket {
    client: Client,
    path: Path,
    /// If the lock's node is deleted and made again, another ticket may get the same path.
    czxid: Zxid,
    on_deleted: Sink,
}

impl Ticket {
    async fn take(client: &Client, node: NewNode) -> Result<Ticket> {
        let (sink, created) = Pending::new(Created::from_reply);
        client.submit(call::Kind::Create(node.0), sink, Patience::WhileSessionLives);
        let client = client.clone();
        // If the caller stops waiting, the task still gets the ticket, and drops it.
        let taking = tokio::spawn(async move {
            created.await.map(|Created { path, stat }| Ticket {
                client,
                path,
                czxid: stat.czxid,
                on_deleted: Sink::Nowhere,
            })
        });
        taking.await.unwrap_or(Err(Error::SessionExpired))
    }

    fn check(&self) -> Transaction {
        Transaction::new().check(&self.path, Expect::Created(self.czxid))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let delete = call::Kind::Multi(self.check().delete(&self.path, None).0);
        self.client.submit(delete, std::mem::take(&mut self.on_deleted), Patience::WhileSessionLives);
    }
}

#[derive(PartialEq, Eq)]
enum Turn {
    Granted,
    Gone,
}

/// What the servers report of a ticket. Each new link grants it again.
struct Turns {
    client: Client,
    path: Path,
    czxid: Zxid,
    feed: Option<Feed>,
}

impl Turns {
    fn new(ticket: &Ticket) -> Turns {
        Turns { client: ticket.client.clone(), path: ticket.path.clone(), czxid: ticket.czxid, feed: None }
    }

    async fn next(&mut self) -> Result<Turn> {
        loop {
            let feed = self.feed.get_or_insert_with(|| {
                let (sink, feed) = Feed::new();
                let call = call::Kind::AwaitTurn(call::AwaitTurn { ticket: self.path.as_str().into() });
                self.client.submit(call, sink, Patience::WhileSessionLives);
                feed
            });
            match feed.next().await {
                Ok(Some(reply::Kind::Turn(turn))) if turn.fencing_token == Some(self.czxid.0) => {
                    return Ok(Turn::Granted);
                }
                Ok(Some(reply::Kind::Turn(_))) | Err(Error::NoNode(_)) => return Ok(Turn::Gone),
                Ok(Some(_)) => {}
                Ok(None) => self.feed = None,
                Err(error) => return Err(error),
            }
        }
    }
}
