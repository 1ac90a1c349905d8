//! A server's memory budget, and who is cut off to keep within it.
//!
//! How much is in use is measured at the allocator, so nothing escapes the count. Whom to blame comes from
//! estimates: each client connection has an [`Allowance`], and whatever grows on its behalf is a [`Charge`].
//! Between two measurements, the charges also stand in for the growth that has yet to be measured.

use std::{
    cmp::Reverse,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

tokio::task_local! {
    static CURRENT: Allowance;
}

/// `maxMemoryBytes`, and the allowances that draw on it. Clones share them.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Ledger>);

#[derive(Debug, Default)]
struct Ledger {
    bytes: usize,
    /// The sum of every allowance's charges.
    charged: AtomicUsize,
    /// The last measurement less the charges of that moment. It wraps, since charges can be too high.
    uncharged: AtomicUsize,
    /// All that writes have ever dropped from the state.
    released: AtomicUsize,
    allowances: Mutex<Vec<Weak<Holdings>>>,
}

/// What one client connection holds. Clones share it.
#[derive(Clone, Debug)]
pub struct Allowance(Arc<Holdings>);

#[derive(Debug)]
struct Holdings {
    budget: Budget,
    own: AtomicUsize,
    pinned: AtomicUsize,
    /// [`Ledger::released`] when it began to pin.
    pinned_at: AtomicUsize,
    is_cut_off: AtomicBool,
    cutting: Notify,
}

/// How much memory something keeps alive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub own: usize,
    /// What it shares with the state. That costs nothing until writes replace or delete it there.
    pub pinned: usize,
}

/// Counts against an allowance until it is dropped.
#[derive(Debug)]
pub struct Charge {
    allowance: Allowance,
    size: Footprint,
}

impl Budget {
    pub fn new(bytes: usize) -> Budget {
        Budget(Arc::new(Ledger { bytes, ..Ledger::default() }))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// What a burst may reach before a measurement has seen it.
    pub fn ceiling(&self) -> usize {
        self.0.bytes.saturating_add(self.0.bytes / 16)
    }

    pub fn stream_window_bytes(&self) -> usize {
        super::stream_window_bytes(self.0.bytes)
    }

    /// A connection that holds no more than this is not greedy.
    fn modest_bytes(&self) -> usize {
        4 * self.stream_window_bytes()
    }

    /// What the clients together may keep, however much the server itself needs.
    fn clients_share(&self) -> usize {
        self.0.bytes / 16
    }

    pub fn allowance(&self) -> Allowance {
        let (own, pinned, pinned_at, is_cut_off, cutting) = Default::default();
        let holdings =
            Arc::new(Holdings { budget: self.clone(), own, pinned, pinned_at, is_cut_off, cutting });
        let mut allowances = self.0.allowances.lock();
        if allowances.len() > 2 * self.holders() {
            allowances.retain(|allowance| allowance.strong_count() > 0);
        }
        allowances.push(Arc::downgrade(&holdings));
        Allowance(holdings)
    }

    /// About how many allowances are open.
    fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// Writes have dropped this much from the state, and whoever pins it now keeps it alive.
    pub fn note_released(&self, bytes: usize) {
        self.0.released.fetch_add(bytes, Relaxed);
    }

    /// Takes a measurement of the memory in use. If that is over the budget, it cuts off the greediest
    /// clients until the rest fit. Returns whether the server nearly fills the budget without its greedy
    /// clients. The modest ones are cut off only at the ceiling, since slower writes may yet be enough.
    pub fn enforce(&self, used: usize) -> bool {
        self.0.uncharged.store(used.wrapping_sub(self.0.charged.load(Relaxed)), Relaxed);
        let nearly_full = self.0.bytes - self.clients_share();
        if used <= nearly_full {
            return false;
        }
        let allowances = self.0.allowances.lock().clone();
        let weigh = |it: Arc<Holdings>| (it.is_cut_off.load(Relaxed), it.blame(), it);
        let mut allowances: Vec<_> = allowances.iter().filter_map(Weak::upgrade).map(weigh).collect();
        // Those that are already cut off come first, because their memory is on its way back.
        allowances.sort_by_key(|&(is_cut_off, bytes, _)| Reverse((is_cut_off, bytes)));
        let all: usize = allowances.iter().map(|(_, bytes, _)| bytes).sum();
        let greedy: usize =
            allowances.iter().map(|&(_, bytes, _)| bytes).filter(|&it| it > self.modest_bytes()).sum();
        let excess = used.saturating_sub(self.0.bytes).min(greedy).max(used.saturating_sub(self.ceiling()));
        let mut excess = excess.min(all.saturating_sub(self.clients_share()));
        for (_, bytes, allowance) in allowances {
            if excess == 0 {
                break;
            }
            allowance.cut_off();
            excess = excess.saturating_sub(bytes);
        }
        used > nearly_full + greedy
    }

    /// No client may hold more than is left under the ceiling. So as memory fills, the greediest is the
    /// first to be stopped, and the total never gets there.
    fn allows(&self, own: usize, charged: usize) -> bool {
        own <= self.ceiling().saturating_sub(self.used(charged))
            || own <= self.clients_share() / self.holders()
    }

    fn used(&self, charged: usize) -> usize {
        (self.0.uncharged.load(Relaxed).wrapping_add(charged) as isize).max(0) as usize
    }
}

impl Holdings {
    fn blame(&self) -> usize {
        let released = self.budget.0.released.load(Relaxed).wrapping_sub(self.pinned_at.load(Relaxed));
        self.own.load(Relaxed) + self.pinned.load(Relaxed).min(released)
    }

    fn cut_off(&self) {
        self.is_cut_off.store(true, Relaxed);
        self.cutting.notify_waiters();
    }
}

impl Allowance {
    /// That of the client which this task works for. The server's own tasks are never cut off.
    pub fn current() -> Allowance {
        CURRENT.try_with(Allowance::clone).unwrap_or_else(|_| Budget::new(usize::MAX).allowance())
    }

    /// Does `work` for this allowance's client, and drops it as soon as the client is cut off.
    pub async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let (mut cutting, mut work) =
            (pin!(self.0.cutting.notified()), pin!(CURRENT.scope(self.clone(), work)));
        poll_fn(|cx| {
            let _ = cutting.as_mut().poll(cx);
            match if self.is_cut_off() { Poll::Pending } else { work.as_mut().poll(cx) } {
                Poll::Pending if self.is_cut_off() => Poll::Ready(None),
                outcome => outcome.map(Some),
            }
        })
        .await
    }

    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub fn is_cut_off(&self) -> bool {
        self.0.is_cut_off.load(Relaxed)
    }

    pub fn charge(&self, size: impl Into<Footprint>) -> Charge {
        let mut charge = Charge { allowance: self.clone(), size: Footprint::default() };
        charge.add(size);
        charge
    }
}

impl Footprint {
    pub fn pinning(bytes: usize) -> Footprint {
        Footprint { own: 0, pinned: bytes }
    }
}

impl From<usize> for Footprint {
    fn from(own: usize) -> Footprint {
        Footprint { own, pinned: 0 }
    }
}

impl std::ops::Add for Footprint {
    type Output = Footprint;

    fn add(self, other: Footprint) -> Footprint {
        Footprint { own: self.own + other.own, pinned: self.pinned + other.pinned }
    }
}

impl Charge {
    pub fn allowance(&self) -> &Allowance {
        &self.allowance
    }

    pub fn own_bytes(&self) -> usize {
        self.size.own
    }

    /// The most that its own bytes can be now, within the budget and without cutting the client off.
    pub fn room(&self) -> usize {
        let Holdings { budget, own, .. } = &*self.allowance.0;
        let used = budget.used(budget.0.charged.load(Relaxed));
        let allowed = budget.ceiling().saturating_sub(used + own.load(Relaxed)) / 2;
        self.size.own + allowed.min(budget.bytes().saturating_sub(used))
    }

    /// This may cut the client off.
    pub fn add(&mut self, more: impl Into<Footprint>) {
        let (more, holdings) = (more.into(), &*self.allowance.0);
        let (budget, ledger) = (&holdings.budget, &*holdings.budget.0);
        self.size = self.size + more;
        if more.pinned > 0 && holdings.pinned.fetch_add(more.pinned, Relaxed) == 0 {
            holdings.pinned_at.store(ledger.released.load(Relaxed), Relaxed);
        }
        if more.own > 0 {
            let [own, charged] = [&holdings.own, &ledger.charged].map(|it| it.fetch_add(more.own, Relaxed));
            if !budget.allows(own + more.own, charged + more.own) {
                holdings.cut_off();
            }
        }
    }

    /// Makes its own bytes this many.
    pub fn resize(&mut self, bytes: usize) {
        if bytes >= self.size.own {
            return self.add(bytes - self.size.own);
        }
        let less = std::mem::replace(&mut self.size.own, bytes) - bytes;
        self.allowance.0.own.fetch_sub(less, Relaxed);
        self.allowance.0.budget.0.charged.fetch_sub(less, Relaxed);
    }

    /// Moves all of it to a new charge, unless it is empty.
    pub fn take(&mut self) -> Option<Charge> {
        let size = std::mem::take(&mut self.size);
        (size != Footprint::default()).then(|| Charge { allowance: self.allowance.clone(), size })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
        if self.size.pinned > 0 {
            self.allowance.0.pinned.fetch_sub(self.size.pinned, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MIB;

    fn cut_off(charges: &[Charge]) -> Vec<bool> {
        charges.iter().map(|charge| charge.allowance().is_cut_off()).collect()
    }

    #[test]
    fn over_the_budget_the_greediest_go_until_the_rest_fit() {
        let budget = Budget::new(1600 * MIB);
        let charges =
            [100 * MIB, 300 * MIB, 10 * MIB, 200 * MIB].map(|bytes| budget.allowance().charge(bytes));
        assert!(!budget.enforce(1600 * MIB));
        assert_eq!(cut_off(&charges), [false; 4]);
        // The second measurement still includes what the first has cut off.
        for _ in 0..2 {
            budget.enforce(1901 * MIB);
            assert_eq!(cut_off(&charges), [false, true, false, true]);
        }
    }

    #[test]
    fn clients_keep_their_share_of_a_server_that_is_full_by_itself() {
        let budget = Budget::new(1600 * MIB);
        budget.enforce(5000 * MIB);
        let charges = [20 * MIB, 20 * MIB, 20 * MIB].map(|bytes| budget.allowance().charge(bytes));
        assert!(budget.enforce(5000 * MIB));
        assert_eq!(cut_off(&charges), [false; 3]);
    }

    #[test]
    fn a_pin_is_blamed_only_for_what_the_state_has_dropped_since() {
        let budget = Budget::new(1600 * MIB);
        budget.note_released(9000 * MIB);
        let stalled = budget.allowance().charge(Footprint::pinning(1000 * MIB));
        budget.note_released(500 * MIB);
        let fresh = budget.allowance().charge(Footprint::pinning(1000 * MIB));
        let charges = [stalled, fresh, budget.allowance().charge(200 * MIB)];
        budget.enforce(1700 * MIB);
        assert_eq!(cut_off(&charges), [true, false, false]);
    }

    #[test]
    fn modest_clients_are_cut_off_only_at_the_ceiling() {
        let budget = Budget::new(16 * MIB);
        let charges: Vec<_> = (0..20).map(|_| budget.allowance().charge(budget.modest_bytes())).collect();
        for (used, expected) in [(budget.ceiling(), 0), (budget.ceiling() + 1, 1)] {
            assert!(budget.enforce(used));
            assert_eq!(cut_off(&charges).into_iter().filter(|&it| it).count(), expected);
        }
    }

    #[test]
    fn no_burst_passes_the_ceiling_between_measurements_or_harms_a_modest_client() {
        let mut rng = fastrand::Rng::with_seed(1);
        for clients in [1, 10, 1000] {
            let budget = Budget::new(1 << 20);
            budget.enforce(1 << 19);
            let mut charges: Vec<_> = (0..clients).map(|_| budget.allowance().charge(0)).collect();
            while !charges.is_empty() {
                let index = rng.usize(..charges.len());
                charges[index].add(rng.usize(..5000));
                if charges[index].allowance().is_cut_off() {
                    charges.swap_remove(index);
                }
                assert!((1 << 19) + charges.iter().map(Charge::own_bytes).sum::<usize>() <= budget.ceiling());
                assert!(!budget.allowance().charge(50).allowance().is_cut_off());
            }
        }
    }
}
