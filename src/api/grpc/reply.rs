//! From the node's answers to replies on the wire.

use prost::Message;

use crate::{
    config::Config,
    limits::{BATCH_BYTES, PAGE_BYTES, max_write_bytes},
    model::{Data, Error, OpResult, Path, Scope, Stat, Zxid},
    node::call::TypedCall,
    proto::wire::{self, multi_get_response::Found, reply::Kind, step_result},
    replica::Reply,
    state::{Subtree, Walk},
};

/// Makes the reply to one call.
pub(super) struct Renderer {
    /// Only a listing's closure captures anything, so the other boxes allocate nothing.
    #[allow(clippy::type_complexity, reason = "it is spelled out only here")]
    render: Box<dyn FnOnce(Result<Reply, Error>, Zxid) -> Result<Kind, Error> + Send + Sync>,
    /// Whether the reply can take long to make, however short it comes out.
    pub is_slow: bool,
}

impl Renderer {
    pub fn new<Q: TypedCall>(
        render: impl FnOnce(Result<Q::Reply, Error>, Zxid) -> Result<Kind, Error> + Send + Sync + 'static,
    ) -> Renderer {
        Renderer { render: Box::new(|result, zxid| render(result.map(Q::reply), zxid)), is_slow: false }
    }

    pub fn render(self, config: &Config, zxid: Zxid, result: Result<Reply, Error>) -> Result<Kind, Error> {
        // A short `MultiGet` can name one large node many times, so its reply needs a limit of its own.
        let limit = max_write_bytes(config.max_value_bytes) - 2 * BATCH_BYTES;
        match (self.render)(result, zxid)? {
            Kind::MultiGet(response) if response.encoded_len() > limit => {
                Err(Error::over_limit("the size of the reply in bytes", limit))
            }
            reply => Ok(reply),
        }
    }
}

pub(super) fn done(_: (), zxid: Zxid) -> Kind {
    Kind::Done(wire::Done { zxid: zxid.0 })
}

pub(super) fn written(result: OpResult, zxid: Zxid) -> Kind {
    match wire::StepResult::new(result, zxid).kind {
        Some(step_result::Kind::Created(response)) => Kind::Create(response),
        Some(step_result::Kind::Updated(response)) => Kind::Set(response),
        Some(step_result::Kind::Deleted(response)) => Kind::Delete(response),
        None => done((), zxid),
    }
}

pub(super) fn multi_get(results: Vec<Result<(Data, Stat), Error>>, zxid: Zxid) -> Kind {
    let found = |result: Result<(Data, Stat), Error>| match result {
        Ok((data, stat)) => Found { data, stat: Some(stat.into()), error: None },
        Err(error) => Found { error: Some(error.into()), ..Found::default() },
    };
    Kind::MultiGet(wire::MultiGetResponse { results: results.into_iter().map(found).collect(), zxid: zxid.0 })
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

    pub fn page(&self, subtree: &Subtree, zxid: Zxid) -> wire::ListResponse {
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
            take_bytes(&mut walk.stretch().map(wire::Entry::from), BATCH_BYTES, Message::encoded_len);
        if !entries.is_empty() {
            return Some(entries);
        }
        walk.pause()?;
    }
}
