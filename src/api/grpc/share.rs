//! What the streams of one HTTP connection may hold together.
//!
//! Each stream has a node connection of its own, so without this a client's share of the server would
//! grow with its streams. Whoever waits here waits only for their own connection.

use std::sync::Arc;

use axum::{body::Body, http::Extensions, response::Response};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::budget::take;

/// Large requests that are arriving or unanswered.
const LARGE_REQUESTS: usize = 8;
/// Large unary replies that the client has yet to take.
const LARGE_REPLIES: usize = 16;

/// The listener gives one to each connection, as an extension of its requests.
pub struct Share {
    large_requests: Arc<Semaphore>,
    large_replies: Arc<Semaphore>,
    first_call: Arc<Semaphore>,
}

/// A reply's place among the large ones. As an extension of the response, it lasts until that is sent.
#[derive(Clone)]
pub(super) struct ReplyPlace {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Default for Share {
    fn default() -> Share {
        let [large_requests, large_replies, first_call] =
            [LARGE_REQUESTS, LARGE_REPLIES, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Share { large_requests, large_replies, first_call }
    }
}

impl Share {
    pub(super) fn of(extensions: &Extensions) -> Arc<Share> {
        extensions.get().cloned().expect("the listener gives each request its connection's share")
    }

    pub(super) async fn large_request(&self) -> OwnedSemaphorePermit {
        take(&self.large_requests, 1).await
    }

    pub(super) async fn reply(&self) -> ReplyPlace {
        ReplyPlace { _permit: Arc::new(take(&self.large_replies, 1).await) }
    }

    /// Leave to make a unary call. A connection may always have one; further ones wait for the `common`
    /// places, so a flood of them does not stand in front of a client that makes one at a time.
    pub(super) async fn call(&self, common: &Arc<Semaphore>) -> OwnedSemaphorePermit {
        tokio::select! {
            biased;
            place = take(&self.first_call, 1) => place,
            place = take(common, 1) => place,
        }
    }
}

/// Ties a response's [`ReplyPlace`] to its bytes, which HTTP/2 keeps until the client takes them.
pub(super) fn hold_until_sent(mut response: Response) -> Response {
    struct Held {
        bytes: Bytes,
        _place: ReplyPlace,
    }

    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let Some(place) = response.extensions_mut().remove::<ReplyPlace>() else { return response };
    let hold = move |bytes| Bytes::from_owner(Held { bytes, _place: place.clone() });
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}
