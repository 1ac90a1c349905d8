//! The threads that a server runs on.
//!
//! The replica has a thread of its own, so that a long write holds up no task. But waking another
//! thread costs a lone request about as much as a trip over the network. So on a small machine, where
//! one thread would run every task, that thread is the replica's: it runs them whenever it waits for
//! input. The main thread stands by, and takes them over while a step of the replica is long.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

use tokio::{
    runtime::{Builder, Runtime},
    sync::Notify,
};

pub struct Executor {
    runtime: Runtime,
    /// Counts the replica's comings and goings. It is odd while that thread waits in the runtime.
    moves: AtomicU64,
    returned: Notify,
}

impl Executor {
    /// It is never dropped: a failed disk may hold a thread for ever, and the exit must not wait for it.
    pub fn start() -> io::Result<&'static Executor> {
        // Half the cores: the disk and snapshots need some, and a worker with little to do costs more
        // in wake-ups than it saves.
        let runtime = match thread::available_parallelism()?.get().div_ceil(2) {
            1 => Builder::new_current_thread().thread_name("zabra").enable_all().build()?,
            workers => Builder::new_multi_thread()
                .worker_threads(workers)
                .thread_name("zabra")
                .enable_all()
                .build()?,
        };
        Ok(Box::leak(Box::new(Executor { runtime, moves: AtomicU64::new(0), returned: Notify::new() })))
    }

    /// Runs `main` to its end, with this thread standing by. Tasks wait for it up to twice `patience`.
    pub fn run<T: Send + 'static>(
        &self,
        patience: Duration,
        main: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let mut main = self.runtime.spawn(main);
        loop {
            let is_back = async {
                while self.moves.load(SeqCst).is_multiple_of(2) {
                    self.returned.notified().await;
                }
            };
            let ended = self.runtime.block_on(async {
                tokio::select! {
                    ended = &mut main => Some(ended),
                    () = is_back => None,
                }
            });
            if let Some(ended) = ended {
                return ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            }
            let mut seen = 1;
            while !main.is_finished() && (seen % 2 == 1 || seen != self.moves.load(SeqCst)) {
                seen = self.moves.load(SeqCst);
                thread::sleep(patience);
            }
        }
    }

    /// Waits, on the replica's thread.
    pub(super) fn wait_for<T>(&self, future: impl Future<Output = T>) -> T {
        self.moves.fetch_add(1, SeqCst);
        self.returned.notify_one();
        let output = self.runtime.block_on(future);
        self.moves.fetch_add(1, SeqCst);
        output
    }
}
