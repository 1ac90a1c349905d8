//! The queue between a server's log lines and standard error.
//!
//! A log collector that stops reading must not stop the server. So one thread does the writing, and
//! lines that its queue has no room for are dropped and counted.

use std::{
    io,
    sync::{LazyLock, Mutex},
    thread,
    time::Duration,
};

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const QUEUED_LINES: usize = 4096;
/// How long a process that is ending may wait for standard error.
const PATIENCE: Duration = Duration::from_secs(3);

static QUEUE: LazyLock<(NonBlocking, Mutex<Option<WorkerGuard>>)> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log");
    let (writer, thread) = builder.finish(io::stderr());
    (writer, Mutex::new(Some(thread)))
});

pub fn writer() -> NonBlocking {
    QUEUE.0.clone()
}

pub fn dropped_lines() -> u64 {
    QUEUE.0.error_counter().dropped_lines() as u64
}

/// Writes the queued lines, for a process that is about to end. If it is still running a little later,
/// because this or a later write to standard error is stuck, `end` is called.
pub fn finish(end: impl FnOnce() + Send + 'static) {
    // The process may be ending because it cannot start threads.
    let _ = thread::Builder::new().spawn(|| {
        thread::sleep(PATIENCE);
        end();
    });
    drop(QUEUE.1.lock().ok().and_then(|mut thread| thread.take()));
}
