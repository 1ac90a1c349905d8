//! Admits large requests, for every protocol.
//!
//! A small request takes no permit here, so it never waits behind a large one. A large one needs two,
//! in order. Before it is read it needs a part of [`ARRIVING_BYTES`], which bounds memory. Once it is
//! whole it exchanges that for a part of [`PROCESSING_BYTES`], which keeps the queue in front of other
//! clients' writes short.
//!
//! Each permit is taken whole and they are always taken in that order, so there is no deadlock. No client
//! can keep either for long: one that sends too slowly loses the first, and the second expires.

use std::{
    array,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::Mutex,
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};

use super::{ARRIVING_BYTES, PACE_PARTS, PACE_PERIOD, PROCESSING_BYTES, PROCESSING_EXPIRY, Permit, Pool};
use crate::model::Error;

/// Enough that two busy addresses seldom share a queue.
const QUEUES: usize = 256;

/// The large requests of all of a server's clients.
pub struct LargeRequests {
    arriving: Pool,
    processing: Pool,
    /// An address's requests queue here, and only the first of each queue waits for `arriving`. So
    /// addresses alternate, however many requests one of them has.
    queues: [Mutex<()>; QUEUES],
    hasher: RandomState,
}

/// One large request on its way in. Keep polling it or drop it, because others wait behind it.
pub struct LargeRequest {
    all: Arc<LargeRequests>,
    length: usize,
    stage: Stage,
    /// Its part of `arriving`, which it keeps until it is dropped.
    _memory: Option<Permit>,
}

enum Stage {
    Queued(BoxFuture<'static, Permit>),
    Arriving { checks: Interval, checked_bytes: usize },
    Whole(BoxFuture<'static, Permit>),
}

impl Default for LargeRequests {
    fn default() -> LargeRequests {
        LargeRequests {
            arriving: Pool::new(ARRIVING_BYTES),
            processing: Pool::new(PROCESSING_BYTES),
            queues: array::from_fn(|_| Mutex::new(())),
            hasher: RandomState::new(),
        }
    }
}

impl LargeRequests {
    /// Queues a request of `length` bytes that has yet to be read.
    pub fn begin(self: &Arc<Self>, sender: IpAddr, length: usize) -> LargeRequest {
        let all = self.clone();
        let memory = async move {
            let _first = all.queues[all.hasher.hash_one(sender) as usize % QUEUES].lock().await;
            all.arriving.take(length).await
        };
        LargeRequest { all: self.clone(), length, stage: Stage::Queued(memory.boxed()), _memory: None }
    }

    /// Admits a request that has arrived and counts for `bytes`. Keep the permit until it is answered.
    pub async fn admit(self: Arc<Self>, bytes: usize) -> Permit {
        self.processing.take(bytes).await.expiring(PROCESSING_EXPIRY).await
    }
}

impl LargeRequest {
    /// Has the request read into `buffer` once there is memory for it, and then admits it.
    ///
    /// `read` appends what has arrived. It is ready once the request is whole, with the bytes that the
    /// request counts for. A sender that is too slow fails with the error that `too_slow` makes.
    pub fn poll<E>(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut Vec<u8>,
        mut read: impl FnMut(&mut Context<'_>, &mut Vec<u8>) -> Poll<Result<usize, E>>,
        too_slow: fn(Error) -> E,
    ) -> Poll<Result<Permit, E>> {
        loop {
            match &mut self.stage {
                Stage::Queued(memory) => {
                    self._memory = Some(ready!(memory.poll_unpin(cx)));
                    buffer.reserve_exact(self.length - buffer.len());
                    let mut checks = interval_at(Instant::now() + PACE_PERIOD, PACE_PERIOD);
                    checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    self.stage = Stage::Arriving { checks, checked_bytes: 0 };
                }
                Stage::Arriving { checks, checked_bytes } => {
                    if let Poll::Ready(bytes) = read(cx, buffer)? {
                        self.stage = Stage::Whole(self.all.clone().admit(bytes).boxed());
                        continue;
                    }
                    ready!(checks.poll_tick(cx));
                    let progress = buffer.len() - std::mem::replace(checked_bytes, buffer.len());
                    let others_wait = self.all.arriving.used() == ARRIVING_BYTES;
                    if others_wait && progress < self.length / PACE_PARTS {
                        return Poll::Ready(Err(too_slow(Error::Unavailable(format!(
                            "the request arrived too slowly while the server was at its limit of {ARRIVING_BYTES} bytes in flight"
                        )))));
                    }
                }
                Stage::Whole(permit) => return permit.poll_unpin(cx).map(Ok),
            }
        }
    }
}
