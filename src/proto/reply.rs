//! Takes a call's own response out of a pipeline's reply.

use super::wire::{self, reply::Kind};
use crate::model::Error;

/// A response that a [`wire::Reply`] can hold.
pub trait FromReply: Sized {
    /// The response, or the error that came in its place.
    fn from_reply(reply: Kind) -> Result<Self, Error>;
}

macro_rules! responses {
    ($($variant:ident: $response:ident,)*) => {$(
        impl FromReply for wire::$response {
            fn from_reply(reply: Kind) -> Result<Self, Error> {
                match reply {
                    Kind::$variant(response) => Ok(response),
                    Kind::Error(error) => Err(error.into()),
                    _ => Err(Error::Unavailable("the server's reply does not fit the call".into())),
                }
            }
        }
    )*};
}

responses! {
    Done: Done,
    Create: CreateResponse,
    Get: GetResponse,
    Set: SetResponse,
    Delete: DeleteResponse,
    List: ListResponse,
    Exists: ExistsResponse,
    Multi: MultiResponse,
    MultiGet: MultiGetResponse,
    GetAcl: GetAclResponse,
    GetQuota: GetQuotaResponse,
    Session: OpenResponse,
}
