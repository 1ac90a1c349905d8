//! The `Lock` and `Election` services: the ticket recipe, run on behalf of a client.
//!
//! Repeats of one `Acquire` share a ticket, and may run at once on different servers. An attempt that
//! is cancelled deletes the ticket, which must never undo a grant that another attempt has reported.
//! So before an attempt reports a grant it seals the ticket, by raising its version, and a cancelled
//! one deletes only an unsealed ticket. An attempt whose ticket is deleted takes a new one.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tonic::Request;
use xxhash_rust::xxh3::xxh3_128;

use super::{Api, Rpc, Streamed, dialogue::Dialogue, request, stream};
use crate::{
    model::{Acl, Create, Entry, Error, Expect, Lifetime, Op, OpResult, Path, Scope, Zxid},
    node::Handle,
    proto::{
        ticket_prefix,
        wire::{self, election_server::Election, lock_server::Lock},
    },
    replica::{Call, Output, Reply, Subscription, Turn},
    state::{Answer, Caller, Command, Outcome, Read, Subtree, ticket_number},
};

/// The pause between tries to delete an abandoned ticket while there is no quorum.
const WITHDRAWAL_PAUSE: Duration = Duration::from_millis(250);

#[tonic::async_trait]
impl Lock for Api {
    async fn acquire(&self, request: Request<wire::AcquireRequest>) -> Rpc<wire::Ticket> {
        let contender = Contender {
            node: self.context.node.clone(),
            caller: self.caller(&request)?,
            request: request.into_inner(),
        };
        // A task outlives the call, so that it can withdraw the ticket when the call is cancelled.
        let (sender, outcome) = oneshot::channel();
        tokio::spawn(contender.run(sender));
        Ok(outcome.await.unwrap_or(Err(Error::OutcomeUnknown))?.into())
    }

    async fn release(&self, request: Request<wire::ReleaseRequest>) -> Rpc<wire::Done> {
        let (mut dialogue, request) = self.accept(request)?;
        let path = Path::new(&request.ticket)?;
        let (session, _) = dialogue.join(&request.session).await?;
        let (zxid, result) = match dialogue.ask(request::read(Read::Stat(path.clone()), false)).await {
            (_, Ok(Reply::Read(Answer::Stat(stat)))) if stat.ephemeral_owner == Some(session) => {
                let ticket = Ticket { path, czxid: stat.czxid };
                dialogue.ask(ticket.delete(None)).await
            }
            (_, Ok(_)) => {
                return Err(Error::BadRequest(format!("{path} is not a ticket of this session")).into());
            }
            failed => failed,
        };
        match result.map_err(step_cause) {
            Ok(_) | Err(Error::NoNode(_)) => Ok(wire::Done { zxid: zxid.0 }.into()),
            Err(error) => Err(error.into()),
        }
    }
}

#[tonic::async_trait]
impl Election for Api {
    async fn campaign(&self, request: Request<wire::AcquireRequest>) -> Rpc<wire::Ticket> {
        self.acquire(request).await
    }

    async fn resign(&self, request: Request<wire::ReleaseRequest>) -> Rpc<wire::Done> {
        self.release(request).await
    }

    type ObserveStream = Streamed<wire::ObserveResponse>;

    async fn observe(&self, request: Request<wire::ObserveRequest>) -> Rpc<Self::ObserveStream> {
        let (mut dialogue, request) = self.accept(request)?;
        let path = Path::new(&request.path)?;
        let subscription = Subscription {
            path: path.clone(),
            scope: Scope::Children,
            after: None,
            once: false,
            with_node: false,
        };
        dialogue.call(Call::Subscribe { id: 0, subscription }).await?;
        let mut leader = first_ticket(dialogue.subtree(&path, false).await?.1).await;

        stream(|outlet| async move {
            loop {
                outlet.send(wire::ObserveResponse { leader: leader.clone() }).await?;
                let shown = leader.clone();
                while leader == shown {
                    let Output::Events { events, .. } = dialogue.news().await? else { continue };
                    if events.iter().any(|event| may_lead(&event.path, leader.as_ref())) {
                        dialogue.skip_news();
                        leader = first_ticket(dialogue.subtree(&path, true).await?.1).await;
                    }
                }
            }
        })
    }
}

/// Whether `node` could be the leader's ticket or one ahead of it. Finding the leader takes a pass
/// over the lock's children, which a change to any other node does not call for.
fn may_lead(node: &Path, leader: Option<&wire::Ticket>) -> bool {
    let leading = leader.and_then(|leader| ticket_number(leader.ticket.rsplit('/').next()?, true));
    ticket_number(node.name(), true).is_some_and(|number| leading.is_none_or(|leading| number <= leading))
}

/// The lowest ticket, of any recipe, that the caller may read.
async fn first_ticket(lock: Option<Subtree>) -> Option<wire::Ticket> {
    let lock = lock?;
    let numbered =
        |entry: Entry| Some((ticket_number(entry.path.name(), entry.stat.ephemeral_owner.is_some())?, entry));
    let (mut walk, mut first) = (lock.walk(Scope::Children, Some(lock.path())), None);
    loop {
        first =
            first.into_iter().chain(walk.stretch().filter_map(numbered)).min_by_key(|(number, _)| *number);
        if walk.pause().is_none() {
            break;
        }
        tokio::task::yield_now().await;
    }
    let (_, Entry { path, data, stat, .. }) = first?;
    Some(wire::Ticket {
        ticket: path.as_str().into(),
        fencing_token: stat.czxid.0,
        data: data.unwrap_or_default(),
    })
}

/// One attempt at an `Acquire`.
struct Contender {
    node: Handle,
    caller: Caller,
    request: wire::AcquireRequest,
}

type Waiter = oneshot::Sender<Result<wire::Ticket, Error>>;

impl Contender {
    async fn run(self, mut waiter: Waiter) {
        let mut request_id = self.request.request_id.clone();
        loop {
            let (mut dialogue, ticket) = match self.take_ticket(request_id).await {
                Ok(taken) => taken,
                Err(error) => return drop(waiter.send(Err(error))),
            };
            let turn = tokio::select! {
                biased;
                () = waiter.closed() => break self.withdraw(&ticket).await,
                turn = self.await_turn(&mut dialogue, &ticket) => turn.map_err(step_cause),
            };
            if let Err(Error::NoNode(_)) = turn {
                request_id = self.request_id_after(&ticket);
                continue;
            }
            let granted = turn.is_ok();
            let (path, data) = (ticket.path.as_str().into(), self.request.data.clone());
            let outcome = turn.map(|()| wire::Ticket { ticket: path, fencing_token: ticket.czxid.0, data });
            if waiter.send(outcome).is_err() || !granted {
                self.withdraw(&ticket).await;
            }
            return;
        }
    }

    fn is_repeatable(&self) -> bool {
        !self.request.request_id.is_empty()
    }

    /// The id under which every attempt takes the successor of a ticket that has gone.
    fn request_id_after(&self, gone: &Ticket) -> String {
        match self.is_repeatable() {
            true => format!("{:x}.{}", xxh3_128(self.request.request_id.as_bytes()), gone.czxid),
            false => String::new(),
        }
    }

    async fn join(&self) -> Result<Dialogue, Error> {
        let mut dialogue = Dialogue::new(self.node.connect(self.caller.clone()));
        dialogue.join(&self.request.session).await?;
        Ok(dialogue)
    }

    async fn take_ticket(&self, request_id: String) -> Result<(Dialogue, Ticket), Error> {
        let create = Create {
            path: Path::numbered(ticket_prefix(&Path::new(&self.request.path)?)?.as_str(), 0)?,
            data: Some(self.request.data.clone()),
            acl: Acl::default(),
            lifetime: Lifetime::Ephemeral,
            sequential: true,
            parents: true,
        };
        let mut dialogue = self.join().await?;
        match dialogue.write(Command::Op(Op::Create(create)), request_id).await? {
            (_, Reply::Written(Outcome::Op(OpResult::Created { path, stat }))) => {
                Ok((dialogue, Ticket { path, czxid: stat.czxid }))
            }
            (_, other) => unreachable!("a create gave {other:?}"),
        }
    }

    /// Fails with `NoNode` if the ticket goes first.
    async fn await_turn(&self, dialogue: &mut Dialogue, ticket: &Ticket) -> Result<(), Error> {
        dialogue.call(Call::AwaitTurn { id: 0, ticket: ticket.path.clone() }).await?;
        match dialogue.news().await? {
            Output::Turn { turn: Turn::Granted { token }, .. } if token == ticket.czxid => {}
            _ => return Err(Error::NoNode(ticket.path.clone())),
        }
        if !self.is_repeatable() {
            return Ok(());
        }
        match dialogue.call(ticket.seal(self.request.data.clone())).await.map_err(step_cause) {
            Ok(_) | Err(Error::BadVersion { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Deletes a ticket that nobody waits on, which would otherwise block the lock for as long as its
    /// session lives.
    async fn withdraw(&self, ticket: &Ticket) {
        let unsealed = self.is_repeatable().then_some(0);
        let attempt = || async { self.join().await?.call(ticket.delete(unsealed)).await };
        while let Err(Error::NoQuorum | Error::OutcomeUnknown) = attempt().await {
            tokio::time::sleep(WITHDRAWAL_PAUSE).await;
        }
    }
}

struct Ticket {
    path: Path,
    /// If the lock's node is deleted and made again, another ticket may get the same path.
    czxid: Zxid,
}

impl Ticket {
    fn seal(&self, data: Bytes) -> Call {
        self.change(Op::Set { path: self.path.clone(), data: Some(data), version: Some(0) })
    }

    fn delete(&self, version: Option<i32>) -> Call {
        self.change(Op::Delete { path: self.path.clone(), version, recursive: false })
    }

    fn change(&self, op: Op) -> Call {
        let check = Op::Check { path: self.path.clone(), expect: Expect::Created(self.czxid) };
        Call::Write { command: Command::Multi(vec![check, op]), retry: None }
    }
}

fn step_cause(error: Error) -> Error {
    match error {
        Error::Step { cause, .. } => *cause,
        other => other,
    }
}
