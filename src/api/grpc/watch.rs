//! The `Watch` call, and events on the wire.

use prost::Message;
use tonic::Status;

use super::{
    Rpc, Streamed,
    dialogue::Dialogue,
    reply::{self, SLICE_BYTES},
    request, stream,
};
use crate::{
    model::{Error, Event, Zxid},
    proto::{status_with, wire},
    replica::{Call, Output},
};

pub(super) async fn serve(
    mut dialogue: Dialogue,
    request: wire::WatchRequest,
) -> Rpc<Streamed<wire::WatchResponse>> {
    let mut subscription = request::subscription(&request)?;
    let mut walk = None;
    if request.initial {
        if subscription.after.is_some() {
            return Err(Error::BadRequest("`initial` cannot be used with `after_zxid`".into()).into());
        }
        let (zxid, subtree) = dialogue.subtree(&subscription.path, false).await?;
        subscription.after = Some(zxid);
        walk = subtree.map(|subtree| subtree.walk(subscription.scope, None));
    }
    let after = subscription.after;
    let (now, _) = dialogue.call(Call::Subscribe { id: 0, subscription }).await?;
    let mut sent = after.unwrap_or(now);

    stream(|outlet| async move {
        while let Some(walk) = &mut walk
            && let Some(entries) = reply::next_entries(walk).await
        {
            outlet.send(wire::WatchResponse { entries, more: true, ..Default::default() }).await?;
        }
        drop(walk);
        outlet.send(wire::WatchResponse { through_zxid: sent.0, ..Default::default() }).await?;
        loop {
            let news = dialogue.news().await.map_err(|error| cut_off(&error, sent))?;
            let Output::Events { events, through, last, .. } = news else { continue };
            for response in Responses::new(events, through, last) {
                outlet.send(response).await?;
            }
            if last {
                return Ok(());
            }
            sent = through;
        }
    })
}

fn cut_off(error: &Error, sent: Zxid) -> Status {
    let message = format!("{error}; watch again with after_zxid {}", sent.0);
    status_with(error, message, Some(("after_zxid", sent.0.to_string())))
}

/// A subscription's next events, in as many messages as their size takes.
pub(super) struct Responses {
    /// `None` once the last message has been given.
    events: Option<std::vec::IntoIter<Event>>,
    through: Zxid,
    last: bool,
}

impl Responses {
    pub fn new(events: Vec<Event>, through: Zxid, last: bool) -> Responses {
        Responses { events: Some(events.into_iter()), through, last }
    }
}

impl Iterator for Responses {
    type Item = wire::WatchResponse;

    fn next(&mut self) -> Option<wire::WatchResponse> {
        let rest = self.events.as_mut()?;
        let events = reply::take_bytes(&mut rest.map(wire::Event::from), SLICE_BYTES, Message::encoded_len);
        if !rest.as_slice().is_empty() {
            return Some(wire::WatchResponse { events, more: true, ..Default::default() });
        }
        self.events = None;
        Some(wire::WatchResponse {
            events,
            through_zxid: self.through.0,
            last: self.last,
            ..Default::default()
        })
    }
}
