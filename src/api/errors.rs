//! Counts every error that a client gets, and logs each that is more than an ordinary answer.

use std::{collections::BTreeMap, fmt::Display, sync::atomic::Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::Client;
use crate::{
    logging,
    model::Error,
    node::Handle,
    proto::{REASONS, reason_of},
};

/// Why a connection was closed with no [`Error`] to tell its client.
#[derive(Clone, Copy)]
pub enum Fault {
    TooManyConnections,
    TlsFailed,
    BadProtocol,
    Silent,
    TooMuchMemory,
}

impl Fault {
    /// In the order of the variants.
    const REASONS: [&str; 5] =
        ["TOO_MANY_CONNECTIONS", "TLS_FAILED", "BAD_PROTOCOL", "SILENT", "TOO_MUCH_MEMORY"];
}

/// Every reason is here from the start, or else Prometheus would miss the first rise of each.
pub struct ErrorCounts(Mutex<BTreeMap<&'static str, u64>>);

impl Default for ErrorCounts {
    fn default() -> ErrorCounts {
        ErrorCounts(Mutex::new(REASONS.iter().chain(&Fault::REASONS).map(|&reason| (reason, 0)).collect()))
    }
}

impl ErrorCounts {
    pub fn by_reason(&self) -> MutexGuard<'_, BTreeMap<&'static str, u64>> {
        self.0.lock()
    }
}

impl Client {
    /// One of its requests failed.
    pub fn refused(&self, error: &Error) {
        let reason = self.count(reason_of(error));
        if is_notable(error) {
            logging::warn_limited(reason, format_args!("refused a request from {}: {error}", self.address));
        }
    }

    /// The server ended its connection or stream.
    pub fn cut_off(&self, error: &Error) {
        // A session's own close ends its connection in this way too, and an expiry has its own line.
        if *error != Error::SessionExpired && is_notable(error) {
            self.closed(reason_of(error), error);
        }
    }

    pub fn dropped(&self, fault: Fault, cause: impl Display) {
        self.closed(Fault::REASONS[fault as usize], cause);
    }

    fn closed(&self, reason: &'static str, cause: impl Display) {
        logging::warn_limited(self.count(reason), format_args!("cut off {}: {cause}", self.address));
    }

    fn count(&self, reason: &'static str) -> &'static str {
        *self.errors.by_reason().entry(reason).or_default() += 1;
        self.account.counts.errors.fetch_add(1, Relaxed);
        reason
    }
}

/// Correct programs learn the state of the tree from some errors, all day long.
fn is_notable(error: &Error) -> bool {
    use Error::*;
    match error {
        Step { cause, .. } => is_notable(cause),
        NoNode(_) | NoParent(_) | NodeExists(_) | NotEmpty(_) | BadVersion { .. } | NoWatcher(_) => false,
        _ => *error != Handle::stopped(),
    }
}
