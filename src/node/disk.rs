//! The thread that does the disk's tasks, in order. Whatever gathers during one sync shares the next.

use std::{
    mem,
    sync::{
        atomic::Ordering::Relaxed,
        mpsc::{self, RecvTimeoutError},
    },
    time::{Duration, Instant},
};

use tokio::task::{JoinHandle, spawn_blocking};

use super::{handle::Handle, queues::ConsensusInput};
use crate::{
    consensus::Input,
    snapshot::StorageTask,
    storage::{self, Repair, Storage},
    zab::TaskId,
};

/// The disk is measured this often, and whenever the log has grown by this much.
const USAGE_INTERVAL: Duration = Duration::from_secs(1);
const USAGE_BYTES: u64 = 4 << 20;

pub(super) enum Directory {
    Open(Box<Storage>),
    Damaged(Box<Repair>),
}

/// Tasks that were submitted together, and the last of their task ids.
#[derive(Default)]
struct Work {
    tasks: Vec<StorageTask>,
    task_id: Option<TaskId>,
}

impl Work {
    fn log_bytes(&self) -> u64 {
        self.tasks.iter().map(StorageTask::log_bytes).sum()
    }
}

pub(super) struct Disk {
    next: Work,
    work: mpsc::Sender<Work>,
    thread: JoinHandle<Result<(), storage::Error>>,
}

impl Disk {
    pub fn start(directory: Directory, node: Handle) -> Disk {
        let (work, queue) = mpsc::channel();
        let thread = spawn_blocking(move || {
            run(directory, &queue, &node)
                .inspect_err(|_| node.0.queues.to_consensus(ConsensusInput::DiskFailed))
        });
        Disk { next: Work::default(), work, thread }
    }

    /// The task waits for [`Disk::submit`].
    pub fn add(&mut self, task_id: Option<TaskId>, task: StorageTask) {
        self.next.tasks.push(task);
        self.next.task_id = task_id.or(self.next.task_id);
    }

    /// Whether all that it has been given is a commit point, which can as well go with the next write.
    pub fn can_wait(&self) -> bool {
        self.next.tasks.iter().all(|task| matches!(task, StorageTask::NoteCommitted(_)))
    }

    pub fn submit(&mut self) {
        if !self.next.tasks.is_empty() {
            // If the thread has ended, its report is already on the way.
            let _ = self.work.send(mem::take(&mut self.next));
        }
    }

    /// Finishes the tasks that are waiting.
    pub async fn close(mut self) -> Result<(), storage::Error> {
        self.submit();
        drop(self.work);
        self.thread.await.expect("the disk's thread panicked")
    }
}

fn run(directory: Directory, queue: &mpsc::Receiver<Work>, node: &Handle) -> Result<(), storage::Error> {
    match directory {
        Directory::Open(storage) => serve(*storage, queue, node),
        Directory::Damaged(repair) => await_history(*repair, queue, node),
    }
}

/// Leaves damaged files alone until a leader sends a history. The promises before that can wait in
/// memory: they are made on a disk id that has no seat, and that a crash would end.
fn await_history(repair: Repair, queue: &mpsc::Receiver<Work>, node: &Handle) -> Result<(), storage::Error> {
    let mut held = Vec::new();
    for Work { tasks, task_id } in queue {
        let is_offered = tasks.iter().any(StorageTask::adds_history);
        held.extend(tasks.into_iter().filter(|task| !matches!(task, StorageTask::Scrub(_))));
        if is_offered {
            let (aside, mut storage) = repair.set_aside()?;
            tracing::warn!("the files are now in {}, and this server is catching up", aside.display());
            storage.perform(held)?;
            task_id.into_iter().for_each(|task_id| tell(node, Input::Stored(task_id)));
            return serve(storage, queue, node);
        }
        task_id.into_iter().for_each(|task_id| tell(node, Input::Stored(task_id)));
    }
    Ok(())
}

fn serve(mut storage: Storage, queue: &mpsc::Receiver<Work>, node: &Handle) -> Result<(), storage::Error> {
    node.0.log.send_replace(storage.reader());
    let (mut usage_due, mut unmeasured_bytes) = (Instant::now(), 0);
    loop {
        if Instant::now() >= usage_due || unmeasured_bytes >= USAGE_BYTES {
            (usage_due, unmeasured_bytes) = (Instant::now() + USAGE_INTERVAL, 0);
            report_usage(&storage, node);
        }
        let mut work = match queue.recv_timeout(usage_due.saturating_duration_since(Instant::now())) {
            Ok(work) => work,
            // The threads in the background may have something to report.
            Err(RecvTimeoutError::Timeout) => Work::default(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        // What one sync cannot hold waits for the next turn, so that each sync is reported as it ends.
        let mut bytes = work.log_bytes();
        while bytes < storage::GROUP_BYTES as u64
            && let Ok(more) = queue.try_recv()
        {
            bytes += more.log_bytes();
            work.tasks.extend(more.tasks);
            work.task_id = more.task_id.or(work.task_id);
        }
        unmeasured_bytes += bytes;
        let started = Instant::now();
        storage.perform(work.tasks)?;
        if let Some(task_id) = work.task_id {
            tell(node, Input::Stored(task_id));
            node.metrics().sync_latency.record(started.elapsed(), 1);
        }
    }
}

fn report_usage(storage: &Storage, node: &Handle) {
    let (usage, metrics) = (storage.usage(), node.metrics());
    metrics.data_dir_bytes.store(usage.data_bytes, Relaxed);
    metrics.log_dir_bytes.store(usage.log_bytes, Relaxed);
    metrics.free_bytes.store(usage.free_bytes, Relaxed);
    metrics.snapshots.store(storage.snapshots_written(), Relaxed);
    tell(
        node,
        Input::DiskRoom { free_bytes: usage.free_bytes, snapshot_room_bytes: usage.snapshot_room_bytes },
    );
}

fn tell(node: &Handle, input: Input) {
    node.0.queues.to_consensus(ConsensusInput::Step(input));
}
