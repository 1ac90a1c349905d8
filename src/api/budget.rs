//! What all of a server's clients may have in flight together.
//!
//! A small request draws on nothing here, and so never waits behind a large one. A large one passes
//! two gates in order. Before it is read it needs [`Room`], which bounds the memory of requests that
//! are still arriving. Once it is whole it trades that for a [`Turn`], which keeps the queue in front
//! of everyone else's writes short. Each is taken whole, and a turn never waits for room, so there is
//! no deadlock. No client can keep either for long: room is lost by stalling, and a turn lapses.

use std::{
    array,
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, Interval, MissedTickBehavior, interval_at, timeout},
};

use crate::model::Error;

/// A request or reply of more than this is large.
pub const SMALL_BYTES: usize = 64 << 10;
/// The room for large requests that are arriving or waiting for their turn.
const ROOM_BYTES: usize = 64 << 20;
/// The large requests that the node works on at once. A larger one goes alone.
const TURN_BYTES: usize = 1 << 20;
/// A turn lapses after this, since a client that does not read its replies would never end it.
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// While others wait for room, a sender must deliver one such part of its request in each period.
const PACE_PARTS: usize = 8;
const PACE_PERIOD: Duration = Duration::from_secs(2);
/// Enough that two busy addresses seldom share a line.
const LINES: usize = 256;

pub struct Budget {
    room: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    /// An address's requests line up here, and only the first of each line waits for room. So
    /// addresses alternate, however many requests one of them has.
    lines: [Mutex<()>; LINES],
    line_of: RandomState,
}

/// Leave to read one large request.
pub struct Room {
    permit: OwnedSemaphorePermit,
    bytes: usize,
    checks: Interval,
    /// How much had arrived at the last check.
    checked: usize,
}

/// Leave to hand one large request to the node. Drop it when that is answered.
pub struct Turn {
    _ended: oneshot::Sender<()>,
}

impl Default for Budget {
    fn default() -> Budget {
        Budget {
            room: Arc::new(Semaphore::new(ROOM_BYTES)),
            turns: Arc::new(Semaphore::new(TURN_BYTES)),
            lines: array::from_fn(|_| Mutex::new(())),
            line_of: RandomState::new(),
        }
    }
}

impl Budget {
    /// Keep polling this or drop it: a wait that is set aside holds up those behind it.
    pub async fn room(&self, sender: IpAddr, bytes: usize) -> Room {
        let _first = self.lines[self.line_of.hash_one(sender) as usize % LINES].lock().await;
        let permit = take(&self.room, bytes.min(ROOM_BYTES)).await;
        let mut checks = interval_at(Instant::now() + PACE_PERIOD, PACE_PERIOD);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Room { permit, bytes, checks, checked: 0 }
    }

    /// Keep polling this too, and keep the request's room until it returns.
    pub async fn turn(&self, bytes: usize) -> Turn {
        let permit = take(&self.turns, bytes.min(TURN_BYTES)).await;
        let (turn, ended) = oneshot::channel();
        tokio::spawn(async move {
            let _ = timeout(LONGEST_TURN, ended).await;
            drop(permit);
        });
        Turn { _ended: turn }
    }
}

impl Room {
    /// Ready once the sender must give way, given how many bytes of its request have `arrived`.
    pub fn poll_stalled(&mut self, cx: &mut Context<'_>, arrived: usize) -> Poll<Error> {
        while self.checks.poll_tick(cx).is_ready() {
            let progress = arrived - std::mem::replace(&mut self.checked, arrived);
            // Whoever waits is given all that is free.
            let others_wait = self.permit.semaphore().available_permits() == 0;
            if others_wait && progress < self.bytes / PACE_PARTS {
                return Poll::Ready(Error::Unavailable(format!(
                    "the request arrived too slowly while the server was at its limit of {ROOM_BYTES} bytes in flight"
                )));
            }
        }
        Poll::Pending
    }
}

/// Waits for `count` permits, in order of arrival.
pub async fn take(permits: &Arc<Semaphore>, count: usize) -> OwnedSemaphorePermit {
    permits.clone().acquire_many_owned(count as u32).await.expect("it is never closed")
}
