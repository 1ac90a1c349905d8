//! Decides when a phase ends, times its operations, and shows its progress.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use indicatif::ProgressBar;

use super::{Error, Result};

/// A run fails when nothing has been answered for this long.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const BAR_STEPS: u64 = 1000;

/// When a phase stops starting operations. It ends once those that it started have finished.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Time(Duration),
    Count(u64),
}

/// What a run measured.
pub struct Report {
    pub elapsed: Duration,
    latency_ns: Histogram<u64>,
}

impl Report {
    pub fn operations(&self) -> u64 {
        self.latency_ns.len()
    }

    pub fn per_second(&self) -> f64 {
        self.operations() as f64 / self.elapsed.as_secs_f64()
    }

    /// Accurate to three significant digits. The 100th percentile is the maximum.
    pub fn latency(&self, percentile: f64) -> Duration {
        Duration::from_nanos(self.latency_ns.value_at_percentile(percentile))
    }
}

/// Callers pass the time in, so that one reading of the clock serves a whole batch.
pub struct Meter {
    bar: ProgressBar,
    limit: Cell<Limit>,
    start: Cell<Instant>,
    last_answer: Cell<Instant>,
    started: Cell<u64>,
    latency_ns: RefCell<Histogram<u64>>,
}

impl Meter {
    pub fn new(bar: &ProgressBar) -> Meter {
        bar.set_length(BAR_STEPS);
        let longest_ns = Duration::from_secs(3600).as_nanos() as u64;
        Meter {
            bar: bar.clone(),
            limit: Cell::new(Limit::Count(1)),
            start: Cell::new(Instant::now()),
            last_answer: Cell::new(Instant::now()),
            started: Cell::new(0),
            latency_ns: RefCell::new(Histogram::new_with_max(longest_ns, 3).expect("the bounds are valid")),
        }
    }

    /// Starts a phase, and forgets the one before.
    pub fn begin(&self, phase: &'static str, limit: Limit) {
        self.bar.set_message(phase);
        self.latency_ns.borrow_mut().reset();
        self.limit.set(limit);
        self.started.set(0);
        self.start.set(Instant::now());
        self.note_answer();
    }

    /// Whether another operation may start. If so, it is counted. The first is always admitted.
    pub fn admit(&self, now: Instant) -> bool {
        let admitted = match self.limit.get() {
            Limit::Time(time) => now - self.start.get() < time || self.started.get() == 0,
            Limit::Count(count) => self.started.get() < count,
        };
        self.started.update(|started| started + u64::from(admitted));
        admitted
    }

    pub fn record(&self, start: Instant, end: Instant) {
        self.latency_ns.borrow_mut().saturating_record((end - start).as_nanos() as u64);
        self.last_answer.set(end);
    }

    /// Notes an answer that is not timed, so that the run does not count as stalled.
    pub fn note_answer(&self) {
        self.last_answer.set(Instant::now());
    }

    /// Times `operation` again and again, until the limit.
    pub async fn repeat(&self, mut operation: impl AsyncFnMut() -> Result) -> Result {
        let mut start = Instant::now();
        while self.admit(start) {
            operation().await?;
            let end = Instant::now();
            self.record(start, end);
            start = end;
        }
        Ok(())
    }

    pub fn report(&self) -> Report {
        Report { elapsed: self.start.get().elapsed(), latency_ns: self.latency_ns.borrow().clone() }
    }

    /// Moves the bar while `work` runs, and gives up on it if it stalls or is interrupted.
    pub async fn supervise<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        interrupt: impl Future,
    ) -> Result<T> {
        let stalled = async {
            while self.last_answer.get().elapsed() < STALL_TIMEOUT {
                self.bar.set_position((self.fraction_done() * BAR_STEPS as f64) as u64);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.note_answer();
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = stalled => Err(Error::Stalled),
            _ = interrupt => Err(Error::Interrupted),
        }
    }

    fn fraction_done(&self) -> f64 {
        match self.limit.get() {
            Limit::Time(time) => self.start.get().elapsed().div_duration_f64(time).min(1.0),
            Limit::Count(count) => self.started.get() as f64 / count as f64,
        }
    }
}
