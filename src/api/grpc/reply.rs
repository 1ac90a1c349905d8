//! From the node's answers to replies on the wire.

use prost::Message;

use crate::{
    config::Config,
    model::{Error, Path, Scope, Zxid},
    proto::{
        SessionToken, acl_to_wire,
        wire::{self, multi_get_response::Found, reply::Kind, step_result},
    },
    replica::Reply,
    state::{Answer, Outcome, Subtree, Walk},
};

/// Where a page of names ends. Most clients accept no message over 4 MiB.
const PAGE_BYTES: usize = 1 << 20;
/// Where a message of a stream ends.
pub(super) const SLICE_BYTES: usize = 256 << 10;

/// What a call's answer cannot tell about the reply that is wanted.
pub(super) enum Shape {
    Plain,
    /// It opens or resumes a session, which nothing may overtake.
    Attach,
    /// A missing node is no error.
    Exists,
    List(Box<Listing>),
}

impl Shape {
    /// Whether the reply can take long to make, however short it comes out.
    pub fn is_laborious(&self) -> bool {
        matches!(self, Shape::List(listing) if listing.recursive)
    }
}

pub(super) fn render(
    config: &Config,
    shape: Shape,
    zxid: Zxid,
    result: Result<Reply, Error>,
) -> Result<Kind, Error> {
    let exists =
        |stat: Option<wire::Stat>| wire::ExistsResponse { exists: stat.is_some(), stat, zxid: zxid.0 };
    let answer = match (result, &shape) {
        (Err(Error::NoNode(_)), Shape::Exists) => return Ok(Kind::Exists(exists(None))),
        (result, _) => match result? {
            Reply::Written(outcome) => return Ok(written(outcome, zxid)),
            Reply::Joined { .. } | Reply::Done => return Ok(Kind::Done(wire::Done { zxid: zxid.0 })),
            Reply::Read(answer) => answer,
        },
    };
    Ok(match (answer, shape) {
        (Answer::Data(data, stat), _) => {
            Kind::Get(wire::GetResponse { data, stat: Some(stat.into()), zxid: zxid.0 })
        }
        (Answer::Stat(stat), _) => Kind::Exists(exists(Some(stat.into()))),
        (Answer::Acl(acl, stat), _) => {
            Kind::GetAcl(wire::GetAclResponse { acl: acl_to_wire(&acl), stat: Some(stat.into()) })
        }
        (Answer::Quota { quota, nodes, bytes }, _) => {
            Kind::GetQuota(wire::GetQuotaResponse { quota: Some(quota.into()), nodes, bytes })
        }
        (Answer::Multi(answers), _) => Kind::MultiGet(multi_get(config, answers, zxid)?),
        (Answer::Subtree(subtree), Shape::List(listing)) => Kind::List(listing.page(&subtree, zxid)),
        (answer, _) => unreachable!("no call asks for {answer:?}"),
    })
}

fn written(outcome: Outcome, zxid: Zxid) -> Kind {
    let done = Kind::Done(wire::Done { zxid: zxid.0 });
    match outcome {
        Outcome::Op(result) => match wire::StepResult::new(result, zxid).kind {
            Some(step_result::Kind::Created(response)) => Kind::Create(response),
            Some(step_result::Kind::Updated(response)) => Kind::Set(response),
            Some(step_result::Kind::Deleted(response)) => Kind::Delete(response),
            None => done,
        },
        Outcome::Multi(results) => {
            let results = results.into_iter().map(|result| wire::StepResult::new(result, zxid)).collect();
            Kind::Multi(wire::MultiResponse { results, zxid: zxid.0 })
        }
        Outcome::Session { attachment, password, timeout_ms } => {
            let session = SessionToken { id: attachment.id, password }.reveal();
            Kind::Session(wire::OpenResponse { session, id: attachment.id.0, timeout_ms })
        }
        Outcome::SessionEnded(_) | Outcome::Reconfigured { .. } | Outcome::Done => done,
    }
}

/// A short request can name one large node many times, so the reply needs a limit of its own.
fn multi_get(
    config: &Config,
    answers: Vec<Result<Answer, Error>>,
    zxid: Zxid,
) -> Result<wire::MultiGetResponse, Error> {
    let found = |answer| match answer {
        Ok(Answer::Data(data, stat)) => Found { data, stat: Some(stat.into()), error: None },
        Ok(other) => unreachable!("reading data gave {other:?}"),
        Err(error) => Found { error: Some(wire::Error::from(error)), ..Found::default() },
    };
    let response = wire::MultiGetResponse { results: answers.into_iter().map(found).collect(), zxid: zxid.0 };
    let limit = super::max_message_bytes(config) - 2 * SLICE_BYTES;
    if response.encoded_len() > limit {
        return Err(Error::over_limit("the size of the reply in bytes", limit));
    }
    Ok(response)
}

/// Which page of names a `List` wants.
pub(super) struct Listing {
    recursive: bool,
    names: usize,
    /// The last node of the page before.
    after: Option<Path>,
}

impl Listing {
    pub fn new(path: &Path, request: &wire::ListRequest) -> Result<Listing, Error> {
        let bad_token = || Error::BadRequest("`page_token` does not come from this listing".into());
        let after = match request.page_token.as_str() {
            "" => None,
            token if token.contains('/') && !request.recursive => return Err(bad_token()),
            token => Some(path.join(token).map_err(|_| bad_token())?),
        };
        let names = if request.page_size == 0 { usize::MAX } else { request.page_size as usize };
        Ok(Listing { recursive: request.recursive, names, after })
    }

    fn page(&self, subtree: &Subtree, zxid: Zxid) -> wire::ListResponse {
        let (children, next) = if self.recursive {
            let top = subtree.path();
            let mut below = subtree.walk(Scope::Subtree, Some(self.after.as_ref().unwrap_or(top)));
            let start = top.as_str().trim_end_matches('/').len() + 1;
            let name = |path: &Path| path.as_str()[start..].to_owned();
            let (page, next) = self.fill(below.stretch().map(|entry| name(&entry.path)));
            // This may name an unreadable node, as a plain listing of its parent does.
            (page, next.or_else(|| below.pause().map(name)))
        } else {
            self.fill(subtree.children(self.after.as_ref().map(Path::name)).map(String::from))
        };
        let next_page_token = next.unwrap_or_default();
        wire::ListResponse { children, stat: Some(subtree.stat().into()), zxid: zxid.0, next_page_token }
    }

    /// The names that fit, and the last of them if there are more.
    fn fill(&self, mut names: impl Iterator<Item = String>) -> (Vec<String>, Option<String>) {
        let page = take_bytes(&mut names.by_ref().take(self.names), PAGE_BYTES, String::len);
        let next = names.next().and_then(|_| page.last().cloned());
        (page, next)
    }
}

/// Takes the items of a repeated field until it has `limit` bytes or none are left.
pub(super) fn take_bytes<T>(
    items: &mut impl Iterator<Item = T>,
    limit: usize,
    size: impl Fn(&T) -> usize,
) -> Vec<T> {
    const TAG_AND_LENGTH: usize = 4;
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while bytes < limit
        && let Some(item) = items.next()
    {
        bytes += size(&item) + TAG_AND_LENGTH;
        taken.push(item);
    }
    taken
}

/// A walk's next entries, enough for one message, unless it has ended. Other tasks run meanwhile.
pub(super) async fn next_entries(walk: &mut Walk) -> Option<Vec<wire::Entry>> {
    loop {
        tokio::task::yield_now().await;
        let entries =
            take_bytes(&mut walk.stretch().map(wire::Entry::from), SLICE_BYTES, Message::encoded_len);
        if !entries.is_empty() {
            return Some(entries);
        }
        walk.pause()?;
    }
}
