//! Reads one large frame, within the server's [`Budget`].

use std::{
    net::IpAddr,
    pin::pin,
    task::{Context, Poll, ready},
};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::End;
use crate::api::budget::{Budget, Room, SMALL_BYTES, Turn};

pub struct Large<'a> {
    budget: &'a Budget,
    /// With the length in front.
    bytes: usize,
    stage: Stage<'a>,
    room: Option<Room>,
}

enum Stage<'a> {
    Waiting(BoxFuture<'a, Room>),
    Arriving,
    Whole(BoxFuture<'a, Turn>),
}

impl<'a> Large<'a> {
    /// `None` unless `input` is the start of a large frame, whose length is known to be allowed.
    pub fn begun(budget: &'a Budget, sender: IpAddr, input: &[u8]) -> Option<Large<'a>> {
        let header = input.first_chunk()?;
        let bytes = header.len() + u32::from_be_bytes(*header) as usize;
        (bytes > SMALL_BYTES.max(input.len())).then(|| Large {
            budget,
            bytes,
            stage: Stage::Waiting(Box::pin(budget.room(sender, bytes))),
            room: None,
        })
    }

    /// Ready once `input` is exactly the frame, and its turn has come.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
        input: &mut Vec<u8>,
    ) -> Poll<Result<Turn, End>> {
        loop {
            let missing = self.bytes - input.len();
            match (&mut self.stage, &mut self.room) {
                (Stage::Waiting(room), _) => {
                    self.room = Some(ready!(room.as_mut().poll(cx)));
                    self.stage = Stage::Arriving;
                }
                (Stage::Arriving, Some(room)) if missing > 0 => {
                    input.reserve_exact(missing);
                    match pin!((&mut *stream).take(missing as u64).read_buf(input)).poll(cx)? {
                        Poll::Ready(0) => return Poll::Ready(Err(End::Finished)),
                        Poll::Ready(_) => {}
                        Poll::Pending => {
                            return room.poll_stalled(cx, input.len()).map(End::Stalled).map(Err);
                        }
                    }
                }
                (Stage::Arriving, _) => self.stage = Stage::Whole(Box::pin(self.budget.turn(self.bytes))),
                (Stage::Whole(turn), _) => return turn.as_mut().poll(cx).map(Ok),
            }
        }
    }
}
