//! A quantity that is shared out by permit.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// So many bytes, or places. Clones share them.
#[derive(Clone, Debug)]
pub struct Pool {
    free: Arc<Semaphore>,
    size: usize,
}

/// A part of a pool, which goes back when this is dropped.
#[derive(Debug)]
pub struct Permit {
    _part: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(size: usize) -> Pool {
        Pool { free: Arc::new(Semaphore::new(size)), size }
    }

    /// One that only counts, for what cannot wait.
    pub fn unbounded() -> Pool {
        Pool::new(Semaphore::MAX_PERMITS)
    }

    /// Waits for `count`, in order of arrival. More than the pool's size takes all of it.
    pub async fn take(&self, count: usize) -> Permit {
        let part = self.free.clone().acquire_many_owned(self.clamp(count)).await;
        Permit { _part: part.expect("a pool is never closed") }
    }

    pub fn try_take(&self, count: usize) -> Option<Permit> {
        Some(Permit { _part: self.free.clone().try_acquire_many_owned(self.clamp(count)).ok()? })
    }

    /// Whoever waits is given all that is free, so a pool with waiters is wholly used.
    pub fn used(&self) -> usize {
        self.size - self.free.available_permits()
    }

    fn clamp(&self, count: usize) -> u32 {
        count.min(self.size).try_into().unwrap_or(u32::MAX)
    }
}
