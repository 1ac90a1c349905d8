//! The task that owns the replica: it takes all the input that is waiting, steps, and hands out the effects.

use std::{collections::VecDeque, iter, mem, sync::atomic::Ordering::Relaxed, time::Duration};

use rustc_hash::FxHashMap;
use tokio::{
    sync::mpsc,
    task::{spawn_blocking, yield_now},
};

use super::{
    audit::{Audit, Item},
    clock::{Clock, wall_ms},
    handle::Handle,
    queues::{ConsensusInput, Delivery, ReplicaInput},
    sessions::SessionClients,
};
use crate::replica::{Effect, Input, News, Replica};

/// A step starts no more work after this long, so that a run of long writes is not taken for a stuck replica.
const STEP_TIME: Duration = Duration::from_secs(1);

/// Runs until [`ReplicaInput::End`], which closes every client's connection, and gives the queue back.
pub(super) async fn run(
    mut replica: Replica,
    mut queue: mpsc::UnboundedReceiver<ReplicaInput>,
    node: Handle,
    audit: Option<Audit>,
    clock: Clock,
) -> mpsc::UnboundedReceiver<ReplicaInput> {
    let (mut clients, mut ticks) = (FxHashMap::default(), clock.ticks());
    let (mut waiting, mut inputs, mut inspections, mut is_over) =
        (Vec::new(), VecDeque::new(), Vec::new(), false);
    let (mut is_busy, mut sessions) = (false, SessionClients::default());
    let mut audited = Vec::new();
    audit.iter().for_each(|_| replica.report_writes());
    let lock = || node.0.replica.write().expect("a panic stops the server");
    *lock() = Some((replica, clock));
    while !is_over {
        is_busy |= !queue.is_empty();
        tokio::select! {
            biased;
            _ = queue.recv_many(&mut waiting, usize::MAX) => {}
            _ = ticks.tick() => {}
        }
        // Under load, the connections that are ready run first. They send the last step's outputs, and
        // their requests join this step, and so share one message to the leader and one sync.
        if is_busy {
            yield_now().await;
            waiting.extend(iter::from_fn(|| queue.try_recv().ok()));
        }
        is_busy = waiting.len() > 1;
        for input in waiting.drain(..) {
            match input {
                ReplicaInput::Open { id, caller, account, allowance, outputs } => {
                    clients.insert(id, outputs);
                    sessions.by_connection.extend(account.map(|account| (id, account)));
                    inputs.push_back(Input::Open(id, caller, allowance));
                }
                ReplicaInput::Step(input) => {
                    if let Input::Close(id) = &input {
                        clients.remove(id);
                        sessions.by_connection.remove(id);
                    }
                    #[cfg(feature = "testing")]
                    crate::crash::before_step(&input);
                    inputs.push_back(input);
                }
                ReplicaInput::Requests(id, requests, _permit) => {
                    inputs.push_back(Input::Requests(id, requests))
                }
                ReplicaInput::Inspect(look) => inspections.push(look),
                ReplicaInput::End => is_over = true,
            }
        }
        let deadline = clock.now() + STEP_TIME;
        let in_time = iter::from_fn(|| inputs.pop_front_if(|_| clock.now() < deadline));
        if let Some((replica, _)) = &mut *lock() {
            for effect in replica.step(|| clock.now(), wall_ms(), in_time) {
                match effect {
                    Effect::Output(to, outputs, unread) => {
                        clients.get(&to).map(|client| client.send(Delivery { outputs, unread }));
                    }
                    Effect::Consensus(input) => node.0.queues.to_consensus(ConsensusInput::Step(input)),
                    Effect::News(News::Attached(to, session)) => sessions.attached(to, session),
                    Effect::News(News::Expired(id, session)) => {
                        node.metrics().session_expiries.fetch_add(1, Relaxed);
                        sessions.log_expiry(id, &session);
                    }
                    Effect::News(News::Killed(id)) => {
                        tracing::info!("session {id} was killed, and will now expire")
                    }
                    Effect::News(News::Applied(applied)) => audited.push(Item::Applied(applied)),
                    Effect::News(News::Installed(zxid)) => audited.push(Item::Installed(zxid, wall_ms())),
                    Effect::Free(nodes) => drop(spawn_blocking(|| drop(nodes))),
                }
            }
            sessions.prune(&replica.image().state);
            inspections.drain(..).for_each(|look| look(replica, &sessions));
        }
        if let (Some(audit), items) = (&audit, mem::take(&mut audited)) {
            audit.record(items).await;
        }
    }
    *lock() = None;
    if let Some(audit) = audit {
        audit.close().await;
    }
    queue
}
