//! The writes to a node that are still in this server's log.
//!
//! The log holds requests, so what became of each is known only by applying it. This replays the log on the
//! older snapshot, whose nodes share their memory with the live state wherever they are the same.

use std::{collections::VecDeque, ops::ControlFlow, time::Duration};

use prost::Message;
use tokio::{
    sync::oneshot,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{PATIENCE, image, rows};
use crate::{
    api::Context,
    history,
    limits::{Allowance, Charge, Footprint},
    model::{Error, Path, Zxid},
    node::{Handle, RetainedLog},
    proto::wire,
    snapshot::Image,
    state::Builder,
};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

struct Search {
    path: Path,
    is_recursive: bool,
    limit: usize,
    through: Zxid,
}

pub async fn history(
    context: &Context,
    request: wire::HistoryRequest,
) -> Result<wire::HistoryResponse, Error> {
    let (path, limit) = (Path::new(&request.path)?, rows(request.limit, 100)?);
    let permit = context.limits.replays.take(1).await;
    let live = image(&context.node, request.local).await?;
    let through = request.through_zxid.map_or(Zxid::MAX, Zxid).min(live.base.zxid);
    let late = |_| Error::Unavailable("this server's disk is behind its state".into());
    let log = timeout(PATIENCE, log_through(&context.node, through)).await.map_err(late)?;
    let charge = Allowance::current().charge(Footprint::pinning(live.state.memory_bytes() as usize));

    let search = Search { path, is_recursive: request.recursive, limit, through };
    let (reply, response) = oneshot::channel();
    spawn_blocking(move || {
        let found = search.run(&log, live, charge, || reply.is_closed());
        drop((permit, reply.send(found)));
    });
    response.await.map_err(|_| Handle::stopped())?
}

/// A server may apply a write that its own disk has yet to sync.
async fn log_through(node: &Handle, zxid: Zxid) -> RetainedLog {
    loop {
        match node.retained_log() {
            Some(log) if log.committed >= zxid => return log,
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}

impl Search {
    fn run(
        &self,
        log: &RetainedLog,
        live: Image,
        mut charge: Charge,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<wire::HistoryResponse, Error> {
        let reading_bytes = log.reading_bytes();
        let mut hold = |bytes: u64| match ((reading_bytes + bytes) as usize, charge.room()) {
            _ if is_cancelled() => Err(Error::Unavailable("the call was cancelled".into())),
            (bytes, room) if bytes > room => Err(Error::over_limit(
                "the memory for replaying the log, of the bytes that maxMemoryBytes leaves free,",
                room,
            )),
            (bytes, _) => {
                charge.resize(bytes);
                Ok(())
            }
        };
        hold(0)?;
        // A snapshot may purge the files meanwhile, and then another try succeeds.
        let unreadable = |cause| Error::Unavailable(format!("the log could not be read: {cause}"));
        let (mut shared_bytes, mut held) = (0, Ok(()));
        let loaded = log.snapshot(&live.state, |builder: &Builder| {
            shared_bytes = builder.shared_bytes();
            held = hold(builder.memory_bytes().saturating_sub(shared_bytes));
            held.is_ok()
        });
        held.clone()?;
        let mut image = loaded.map_err(unreadable)?;
        let mut response = wire::HistoryResponse { since_zxid: image.base.zxid.0, ..Default::default() };
        let (mut latest, mut latest_bytes) = (VecDeque::new(), 0);
        let read = log.read(|batch| {
            // The files also hold proposals that were cut from the log later.
            if batch.prev == image.base.zxid
                && batch.prev < self.through
                && !live.base.lineage.skips(batch.last())
            {
                response.since_ms.get_or_insert(batch.time_ms);
                let mut written = Vec::new();
                image.replay_and_report(&batch, |applied| {
                    let entries = history::entries_at(&applied, &self.path, self.is_recursive);
                    for entry in entries.take_while(|_| applied.zxid <= self.through) {
                        latest_bytes += entry.encoded_len() as u64;
                        latest.push_back(entry);
                        for oldest in latest.drain(..latest.len().saturating_sub(self.limit)) {
                            latest_bytes -= oldest.encoded_len() as u64;
                            response.earlier += 1;
                        }
                    }
                    written.extend(applied.changes.into_iter().map(|change| change.path));
                });
                shared_bytes += written.iter().map(|path| image.state.share(path, &live.state)).sum::<u64>();
            }
            held = hold(image.state.memory_bytes().saturating_sub(shared_bytes) + latest_bytes);
            if held.is_ok() && image.base.zxid < self.through {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        held?;
        read.map_err(unreadable)?;
        if image.base.zxid < self.through {
            return Err(Error::Unavailable("the log changed while it was read".into()));
        }
        Ok(wire::HistoryResponse { entries: latest.into(), ..response })
    }
}
