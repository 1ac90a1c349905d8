//! Tells peers that this server is busy, and not dead.
//!
//! One piece of work, such as deleting a million nodes or firing a million watches, can hold the
//! server for longer than its peers wait for a heartbeat. An election would only add to the pause.
//! So a thread of its own watches the server's steps, and speaks for it while they have stopped.
//! That thread freezes and dies with the process, and gives up on a step that outlasts [`PATIENCE`].

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use futures_util::StreamExt;
use tokio::{
    runtime,
    time::{interval, sleep},
};
use tokio_stream::wrappers::IntervalStream;

use super::{Context, Failure, PATIENCE, dial, proto::Lane, wire};
use crate::{model::ServerId, zab::Message};

/// Counts a server's steps, of which it must take several in a heartbeat. Dropping it ends the thread.
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub(super) fn start(context: Arc<Context>) -> io::Result<Pulse> {
        let pulse = Pulse(Arc::default());
        let (steps, runtime) =
            (Arc::downgrade(&pulse.0), runtime::Builder::new_current_thread().enable_all().build()?);
        let count = move || steps.upgrade().map(|steps| steps.load(Relaxed));
        thread::Builder::new().name("pulse".into()).spawn(move || runtime.block_on(watch(count, context)))?;
        Ok(pulse)
    }

    pub fn step(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

async fn watch(count: impl Fn() -> Option<u64> + Clone + Send + 'static, context: Arc<Context>) {
    let mut excused = None;
    while let Some(steps) = count() {
        sleep(context.config.heartbeat).await;
        if count() != Some(steps) || excused.replace(steps) == Some(steps) {
            continue;
        }
        for peer in context.addresses.servers().into_iter().filter(|&peer| peer != context.config.id) {
            let count = count.clone();
            tokio::spawn(excuse(peer, move || count() == Some(steps), context.clone()));
        }
    }
}

async fn excuse(
    peer: ServerId,
    is_busy: impl Fn() -> bool + Send + 'static,
    context: Arc<Context>,
) -> Result<(), Failure> {
    let beats = IntervalStream::new(interval(context.config.heartbeat)).take_until(sleep(PATIENCE));
    let frames = beats.take_while(move |_| std::future::ready(is_busy()));
    let id = context.config.id;
    let frames = frames.map(move |_| wire::encode(id, Message::Busy));
    dial::open_lane(peer, Lane::Pulse, &context).await?.carry(frames).message().await?;
    Ok(())
}
