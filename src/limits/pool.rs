//! A quantity that is shared out by permit.

use std::{sync::Arc, time::Duration};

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
    other: Option<Box<Permit>>,
}

impl Pool {
    pub fn new(size: usize) -> Pool {
        let size = size.min(Semaphore::MAX_PERMITS);
        Pool { free: Arc::new(Semaphore::new(size)), size }
    }

    /// One that only counts, for what cannot wait.
    pub fn unbounded() -> Pool {
        Pool::new(usize::MAX)
    }

    /// Waits for `count`, in order of arrival. More than the pool's size takes all of it.
    pub async fn take(&self, count: usize) -> Permit {
        let part = self.free.clone().acquire_many_owned(self.clamp(count)).await;
        Permit { _part: part.expect("a pool is never closed"), other: None }
    }

    pub fn try_take(&self, count: usize) -> Option<Permit> {
        Some(Permit { _part: self.free.clone().try_acquire_many_owned(self.clamp(count)).ok()?, other: None })
    }

    /// Whoever waits is given all that is free, so a pool with waiters is wholly used.
    pub fn used(&self) -> usize {
        self.size - self.free.available_permits()
    }

    fn clamp(&self, count: usize) -> u32 {
        count.min(self.size).try_into().unwrap_or(u32::MAX)
    }
}

impl Permit {
    /// One permit that holds both, whatever their pools.
    pub fn and(mut self, other: Permit) -> Permit {
        self.other = Some(Box::new(match self.other.take() {
            Some(earlier) => earlier.and(other),
            None => other,
        }));
        self
    }

    /// A permit that goes back when it is dropped or after `lifetime`, whichever comes first.
    pub(super) async fn expiring(self, lifetime: Duration) -> Permit {
        let proxy = Pool::new(1);
        let permit = proxy.take(1).await;
        tokio::spawn(async move {
            let _ = tokio::time::timeout(lifetime, proxy.take(1)).await;
            drop(self);
        });
        permit
    }
}
