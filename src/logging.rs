//! The queue between a server's log lines and standard error, and the limit on lines that clients cause.
//!
//! A log collector that stops reading must not stop the server. So one thread does the writing, and
//! lines that its queue has no room for are dropped and counted.

use std::{
    collections::BTreeMap,
    fmt, io,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const QUEUED_LINES: usize = 4096;
/// How long a process that is ending may wait for standard error.
const PATIENCE: Duration = Duration::from_secs(3);

static QUEUE: LazyLock<(NonBlocking, Mutex<Option<WorkerGuard>>)> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).thread_name("log");
    let (writer, thread) = builder.finish(io::stderr());
    (writer, Mutex::new(Some(thread)))
});

/// Of each kind of warning that can repeat without end, this many are logged in each interval.
const LINES_PER_INTERVAL: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(10);
const WARNING_CHARS: usize = 1000;

static LIMITS: Mutex<BTreeMap<&str, Limit>> = Mutex::new(BTreeMap::new());

struct Limit {
    since: Instant,
    logged: u32,
    skipped: u64,
}

impl Limit {
    /// If a line may be logged now, how many were skipped since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if now >= self.since + INTERVAL {
            (self.since, self.logged) = (now, 0);
        }
        if self.logged == LINES_PER_INTERVAL {
            self.skipped += 1;
            return None;
        }
        self.logged += 1;
        Some(std::mem::take(&mut self.skipped))
    }
}

/// Logs a warning, unless many of its `kind` came just now. It may quote what a client sent.
pub fn warn_limited(kind: &'static str, warning: fmt::Arguments<'_>) {
    let (now, mut limits) = (Instant::now(), LIMITS.lock());
    let admitted = limits.entry(kind).or_insert(Limit { since: now, logged: 0, skipped: 0 }).admit(now);
    drop(limits);
    match admitted {
        None => {}
        Some(0) => tracing::warn!("{}", one_line(&warning.to_string())),
        Some(skipped) => {
            tracing::warn!("{} ({skipped} like it were not logged)", one_line(&warning.to_string()))
        }
    }
}

/// Escapes what could forge a line or command a terminal. A long text loses its middle, since the cause
/// often follows a path.
fn one_line(text: &str) -> String {
    let mut escaped = Vec::new();
    for c in text.chars() {
        if matches!(c, '"' | '\'' | '\\') { escaped.push(c) } else { escaped.extend(c.escape_debug()) }
    }
    if escaped.len() > WARNING_CHARS {
        escaped.splice(WARNING_CHARS / 2..escaped.len() - WARNING_CHARS / 2, "...".chars());
    }
    escaped.into_iter().collect()
}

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
    drop(QUEUE.1.lock().take());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_the_next_line_counts_it() {
        let since = Instant::now();
        let mut limit = Limit { since, logged: 0, skipped: 0 };
        assert_eq!((0..100).filter_map(|_| limit.admit(since)).collect::<Vec<_>>(), [0; 5]);
        assert_eq!([limit.admit(since + INTERVAL), limit.admit(since + INTERVAL)], [Some(95), Some(0)]);
    }

    #[test]
    fn what_a_client_sent_stays_on_one_short_line() {
        assert_eq!(one_line("é \"a\"\nWARN\x1b[2J\u{202e}"), r#"é "a"\nWARN\u{1b}[2J\u{202e}"#);
        let long = one_line(&format!("/{} is too long", "é".repeat(50_000)));
        assert!(long.chars().count() < 2 * WARNING_CHARS && long.ends_with("é is too long"));
    }
}
