//! Turns each call on the wire into the node's typed call, and says how to render its reply.

use super::reply::{self, Listing, Renderer};
use crate::{
    api::login,
    config::Config,
    lock::unless_missing,
    model::{Acl, Create, Error, Op, Path, Refusal, Zxid},
    node::call::{self, ReadMode, TypedCall, retry_key},
    proto::{
        DEFAULT_SESSION_TIMEOUT_MS, SessionToken, acl_from_wire, acl_or_open_from_wire, acl_to_wire,
        lifetime_from_wire,
        wire::{self, call::Kind, reply::Kind as Reply, step},
    },
    replica::{Call, Subscription},
    state::Command,
};

pub(super) struct Translation {
    pub call: Call,
    pub renderer: Renderer,
    /// The token of the session that it names, or nothing.
    pub session: String,
}

impl Translation {
    fn new<Q: TypedCall>(
        call: Q,
        render: impl FnOnce(Q::Reply, Zxid) -> Reply + Send + Sync + 'static,
    ) -> Translation {
        let renderer = Renderer::new::<Q>(|result, zxid| Ok(render(result?, zxid)));
        Translation { call: call.into(), renderer, session: String::new() }
    }
}

impl From<Call> for Translation {
    fn from(call: Call) -> Translation {
        Translation::new(call, reply::done)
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
    let lone = |step| -> Result<Translation, Error> {
        let (op, Envelope { request_id, session }) = op(config, step)?;
        Ok(Translation {
            session,
            ..Translation::new(call::Write(op, retry_key(request_id)), reply::written)
        })
    };
    Ok(match kind {
        Kind::Create(request) => lone(step::Kind::Create(request))?,
        Kind::Set(request) => lone(step::Kind::Set(request))?,
        Kind::Delete(request) => lone(step::Kind::Delete(request))?,
        Kind::SetAcl(request) => lone(step::Kind::SetAcl(request))?,
        Kind::SetQuota(request) => lone(step::Kind::SetQuota(request))?,
        Kind::Multi(wire::MultiRequest { steps, request_id, session }) => {
            let ops = steps.into_iter().map(|step| step_op(config, step).unwrap_or_else(Op::Refuse));
            let multi =
                Translation::new(call::Multi(ops.collect(), retry_key(request_id)), |results, zxid| {
                    let results =
                        results.into_iter().map(|result| wire::StepResult::new(result, zxid)).collect();
                    Reply::Multi(wire::MultiResponse { results, zxid: zxid.0 })
                });
            Translation { session, ..multi }
        }
        Kind::RaiseSequence(wire::RaiseSequenceRequest { path, next_sequence, request_id, session }) => {
            let command = Command::RaiseSequence { path: Path::new(&path)?, next: next_sequence };
            Translation { session, ..Call::Write { command, retry: retry_key(request_id) }.into() }
        }

        Kind::Get(request) => Translation::new(read(call::Get, request)?, |(data, stat), zxid| {
            Reply::Get(wire::GetResponse { data, stat: Some(stat.into()), zxid: zxid.0 })
        }),
        Kind::GetAcl(request) => Translation::new(read(call::GetAcl, request)?, |(acl, stat), _| {
            Reply::GetAcl(wire::GetAclResponse { acl: acl_to_wire(&acl), stat: Some(stat.into()) })
        }),
        Kind::GetQuota(request) => {
            Translation::new(read(call::GetQuota, request)?, |(quota, nodes, bytes), _| {
                Reply::GetQuota(wire::GetQuotaResponse { quota: Some(quota.into()), nodes, bytes })
            })
        }
        Kind::Exists(request) => {
            let renderer = Renderer::new::<call::GetStat>(|result, zxid| {
                let stat = unless_missing(result)?.map(wire::Stat::from);
                Ok(Reply::Exists(wire::ExistsResponse { exists: stat.is_some(), stat, zxid: zxid.0 }))
            });
            Translation { call: read(call::GetStat, request)?.into(), renderer, session: String::new() }
        }
        Kind::MultiGet(wire::MultiGetRequest { paths, local }) => {
            let paths = paths.into_iter().map(|path| Path::new(&path)).collect::<Result<_, _>>()?;
            Translation::new(call::GetMany(paths, ReadMode::local_if(local)), reply::multi_get)
        }
        Kind::List(request) => {
            let path = Path::new(&request.path)?;
            let listing = Listing::new(&path, &request)?;
            let call = call::GetSubtree(path, ReadMode::local_if(request.local));
            let mut list =
                Translation::new(call, move |subtree, zxid| Reply::List(listing.page(&subtree, zxid)));
            list.renderer.is_slow = request.recursive;
            list
        }
        Kind::Sync(_) => Call::Sync.into(),
        Kind::Ping(_) => Call::Ping.into(),

        Kind::Watch(request) if request.initial => {
            return Err(Error::BadRequest("`initial` cannot be used on a pipeline; call Tree/Watch".into()));
        }
        Kind::Watch(request) => Call::Subscribe { id, subscription: subscription(&request)? }.into(),
        Kind::AwaitTurn(request) => Call::AwaitTurn { id, ticket: Path::new(&request.ticket)? }.into(),
        Kind::Cancel(id) => Call::Unsubscribe { id }.into(),

        Kind::OpenSession(request) => open_session(None, request.timeout_ms),
        Kind::ResumeSession(request) => open_session(Some(request.session.parse()?), request.timeout_ms),
        Kind::CloseSession(_) => call::CLOSE_SESSION.into(),
    })
}

fn read<Q>(call: fn(Path, ReadMode) -> Q, request: wire::GetRequest) -> Result<Q, Error> {
    Ok(call(Path::new(&request.path)?, ReadMode::local_if(request.local)))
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

fn open_session(resumed: Option<SessionToken>, asked_ms: u32) -> Translation {
    let timeout_ms = if asked_ms == 0 { DEFAULT_SESSION_TIMEOUT_MS } else { asked_ms };
    let call = call::OpenSession(resumed.map(|token| (token.id, token.password)), timeout_ms);
    Translation::new(call, |(id, password, timeout_ms), _| {
        Reply::Session(wire::OpenResponse {
            session: SessionToken { id, password }.reveal(),
            id: id.0,
            timeout_ms,
        })
    })
}

fn step_op(config: &Config, step: wire::Step) -> Result<Op, Refusal> {
    let (op, envelope) = op(config, step.kind.ok_or(Refusal::EmptyStep)?)?;
    if envelope != Envelope::default() {
        return Err(Refusal::EnvelopeOnStep);
    }
    Ok(op)
}

fn op(config: &Config, step: step::Kind) -> Result<(Op, Envelope), Refusal> {
    let vetted = |acl: Acl| login::vet_acl(config, &acl).map(|()| acl);
    let envelope = |request_id, session| Envelope { request_id, session };
    Ok(match step {
        step::Kind::Create(request) => {
            let wire::CreateRequest { sequential, parents, .. } = request;
            let path = if sequential {
                Path::parse_numbered(&request.path, 0)?
            } else {
                Path::parse(&request.path)?
            };
            let acl = vetted(acl_or_open_from_wire(&request.acl))?;
            let lifetime = lifetime_from_wire(request.lifetime, request.ttl_ms)?;
            let create = Create { path, data: request.data, acl, lifetime, sequential, parents };
            (Op::Create(create), envelope(request.request_id, request.session))
        }
        step::Kind::Set(wire::SetRequest { path, data, version, request_id, session }) => {
            (Op::Set { path: Path::parse(&path)?, data, version }, envelope(request_id, session))
        }
        step::Kind::Delete(wire::DeleteRequest { path, recursive, version, request_id, session }) => {
            (Op::Delete { path: Path::parse(&path)?, version, recursive }, envelope(request_id, session))
        }
        step::Kind::SetAcl(wire::SetAclRequest { path, acl, version, request_id, session }) => {
            let (path, acl) = (Path::parse(&path)?, vetted(acl_from_wire(&acl))?);
            (Op::SetAcl { path, acl, version }, envelope(request_id, session))
        }
        step::Kind::SetQuota(wire::SetQuotaRequest { path, quota, request_id, session }) => {
            (Op::SetQuota { path: Path::parse(&path)?, quota: quota.into() }, envelope(request_id, session))
        }
        step::Kind::Check(wire::Check { path, expect }) => {
            (Op::Check { path: Path::parse(&path)?, expect: expect.into() }, Envelope::default())
        }
    })
}
