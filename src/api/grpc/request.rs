//! From calls on the wire to the node's.

use super::reply::{Listing, Shape};
use crate::{
    api::login,
    config::Config,
    model::{Acl, Create, Error, Op, Path, Zxid},
    proto::{
        DEFAULT_SESSION_TIMEOUT_MS, SessionToken, acl_from_wire, acl_or_open_from_wire, lifetime_from_wire,
        wire::{self, call::Kind, step},
    },
    replica::{Call, Freshness, Subscription},
    state::{Command, Read, RetryKey},
};

/// A call, and what its front end must know about it.
pub(super) struct Translation {
    pub call: Call,
    pub shape: Shape,
    /// The token of the session that it names, or nothing.
    pub session: String,
}

impl From<Call> for Translation {
    fn from(call: Call) -> Translation {
        Translation { call, shape: Shape::Plain, session: String::new() }
    }
}

/// What every request that writes has.
#[derive(Default, PartialEq)]
struct Envelope {
    request_id: String,
    session: String,
}

/// `id` is the call's id on its pipeline.
pub(super) fn translate(config: &Config, id: u64, kind: Kind) -> Result<Translation, Error> {
    let lone = |step| op(config, step).map(|(op, envelope)| write(Command::Op(op), envelope));
    let get = |kind: fn(Path) -> Read, get: wire::GetRequest| -> Result<Translation, Error> {
        Ok(read(kind(Path::new(&get.path)?), get.local).into())
    };
    Ok(match kind {
        Kind::Create(request) => lone(step::Kind::Create(request))?,
        Kind::Set(request) => lone(step::Kind::Set(request))?,
        Kind::Delete(request) => lone(step::Kind::Delete(request))?,
        Kind::SetAcl(request) => lone(step::Kind::SetAcl(request))?,
        Kind::SetQuota(request) => lone(step::Kind::SetQuota(request))?,
        Kind::Multi(wire::MultiRequest { steps, request_id, session }) => {
            let ops = steps.into_iter().map(|step| step_op(config, step).unwrap_or_else(Op::Refuse));
            write(Command::Multi(ops.collect()), Envelope { request_id, session })
        }
        Kind::RaiseSequence(wire::RaiseSequenceRequest { path, next_sequence, request_id, session }) => {
            let command = Command::RaiseSequence { path: Path::new(&path)?, next: next_sequence };
            write(command, Envelope { request_id, session })
        }

        Kind::Get(request) => get(Read::Data, request)?,
        Kind::GetAcl(request) => get(Read::Acl, request)?,
        Kind::GetQuota(request) => get(Read::Quota, request)?,
        Kind::Exists(request) => Translation { shape: Shape::Exists, ..get(Read::Stat, request)? },
        Kind::MultiGet(request) => {
            let reads = request.paths.iter().map(|path| Path::new(path).map(Read::Data));
            read(Read::Multi(reads.collect::<Result<_, _>>()?), request.local).into()
        }
        Kind::List(request) => {
            let path = Path::new(&request.path)?;
            let shape = Shape::List(Box::new(Listing::new(&path, &request)?));
            Translation { shape, ..read(Read::Subtree(path), request.local).into() }
        }
        Kind::Sync(_) => Call::Sync.into(),
        Kind::Ping(_) => Call::Ping.into(),

        Kind::Watch(request) if request.initial => {
            return Err(Error::BadRequest("`initial` cannot be used on a pipeline; call Tree/Watch".into()));
        }
        Kind::Watch(request) => Call::Subscribe { id, subscription: subscription(&request)? }.into(),
        Kind::AwaitTurn(request) => Call::AwaitTurn { id, ticket: Path::new(&request.ticket)? }.into(),
        Kind::Cancel(id) => Call::Unsubscribe { id }.into(),

        Kind::OpenSession(request) => attach(Command::OpenSession {
            password: login::session_password(),
            timeout_ms: timeout(request.timeout_ms),
        }),
        Kind::ResumeSession(request) => {
            let SessionToken { id, password } = request.session.parse()?;
            attach(Command::ResumeSession { id, password, timeout_ms: timeout(request.timeout_ms) })
        }
        Kind::CloseSession(_) => write(Command::CloseSession, Envelope::default()),
    })
}

pub(super) fn read(read: Read, local: bool) -> Call {
    let freshness = if local { Freshness::Local } else { Freshness::Linearizable };
    Call::Read { read, freshness, watch: false }
}

pub(super) fn retry_key(request_id: String) -> Option<RetryKey> {
    (!request_id.is_empty()).then_some(RetryKey::RequestId(request_id))
}

pub(super) fn subscription(request: &wire::WatchRequest) -> Result<Subscription, Error> {
    Ok(Subscription {
        path: Path::new(&request.path)?,
        scope: request.scope.try_into()?,
        after: request.after_zxid.map(Zxid),
        once: request.once,
        with_node: request.with_data,
    })
}

fn write(command: Command, Envelope { request_id, session }: Envelope) -> Translation {
    Translation { call: Call::Write { command, retry: retry_key(request_id) }, shape: Shape::Plain, session }
}

fn attach(command: Command) -> Translation {
    Translation { shape: Shape::Attach, ..write(command, Envelope::default()) }
}

fn timeout(asked_ms: u32) -> u32 {
    if asked_ms == 0 { DEFAULT_SESSION_TIMEOUT_MS } else { asked_ms }
}

fn step_op(config: &Config, step: wire::Step) -> Result<Op, Error> {
    let (op, envelope) = op(config, step.kind.ok_or_else(|| Error::BadRequest("the step is empty".into()))?)?;
    if envelope != Envelope::default() {
        return Err(Error::BadRequest(
            "`request_id` and `session` go on the transaction, not on a step".into(),
        ));
    }
    Ok(op)
}

fn op(config: &Config, step: step::Kind) -> Result<(Op, Envelope), Error> {
    let vetted = |acl: Acl| login::vet_acl(config, &acl).map(|()| acl);
    let envelope = |request_id, session| Envelope { request_id, session };
    Ok(match step {
        step::Kind::Create(request) => {
            let wire::CreateRequest { sequential, parents, .. } = request;
            let path = if sequential { Path::numbered(&request.path, 0)? } else { Path::new(&request.path)? };
            let acl = vetted(acl_or_open_from_wire(&request.acl))?;
            let lifetime = lifetime_from_wire(request.lifetime, request.ttl_ms)?;
            let create = Create { path, data: request.data, acl, lifetime, sequential, parents };
            (Op::Create(create), envelope(request.request_id, request.session))
        }
        step::Kind::Set(wire::SetRequest { path, data, version, request_id, session }) => {
            (Op::Set { path: Path::new(&path)?, data, version }, envelope(request_id, session))
        }
        step::Kind::Delete(wire::DeleteRequest { path, recursive, version, request_id, session }) => {
            (Op::Delete { path: Path::new(&path)?, version, recursive }, envelope(request_id, session))
        }
        step::Kind::SetAcl(wire::SetAclRequest { path, acl, version, request_id, session }) => {
            let (path, acl) = (Path::new(&path)?, vetted(acl_from_wire(&acl))?);
            (Op::SetAcl { path, acl, version }, envelope(request_id, session))
        }
        step::Kind::SetQuota(wire::SetQuotaRequest { path, quota, request_id, session }) => {
            (Op::SetQuota { path: Path::new(&path)?, quota: quota.into() }, envelope(request_id, session))
        }
        step::Kind::Check(wire::Check { path, expect }) => {
            (Op::Check { path: Path::new(&path)?, expect: expect.into() }, Envelope::default())
        }
    })
}
