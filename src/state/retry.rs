//! The retry windows: remembered results, which let a client repeat a write without its taking effect twice.
//!
//! They are part of the replicated state, so a repeat gets the first result on any server and after
//! any election or restart. Failures are remembered too: a write that was refused once must not
//! succeed later behind its client's back.

use std::collections::VecDeque;

use imbl::{OrdMap, Vector};
use serde::Serialize;
use triomphe::Arc;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Caller, Command, Outcome, REQUEST_WINDOW, REQUEST_WINDOW_BYTES, SESSION_WINDOW, SESSION_WINDOW_BYTES,
    memory::{MemoryLimit, REQUEST_ID_BYTES},
};
use crate::model::{Error, Failure, Frozen, OpResult, SessionId};

/// Roughly the memory that the result of one step takes.
pub(super) const STEP_BYTES: usize = 128;

/// One result in a window.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Remembered {
    /// The write's number in a session's window, and its fingerprint in the window of request ids.
    pub key: u64,
    pub result: Result<Outcome, Failure>,
    /// Its terms in the window's sums, kept so that eviction need not encode it again.
    digest: u64,
    snapshot_bytes: u64,
}

impl Remembered {
    /// In a session's window, the request id is empty.
    fn new(request_id: &str, key: u64, result: Result<Outcome, Failure>) -> Remembered {
        let measure = |encoded: &[u8]| (xxh3_64(encoded), encoded.len() as u64);
        let (digest, snapshot_bytes) = with_encoded(&(request_id, key, &result), measure);
        Remembered { key, result, digest, snapshot_bytes }
    }

    pub fn fresh_digest(&self, request_id: &str) -> u64 {
        hash(&(request_id, self.key, &self.result))
    }

    /// Roughly the memory that it takes. This decides what is evicted, so it cannot use `size_of`, which
    /// differs between builds, or the wording of a message.
    fn bytes(&self) -> usize {
        let step = |result: &OpResult| match result {
            OpResult::Created { path, .. } => STEP_BYTES + path.as_str().len(),
            _ => STEP_BYTES,
        };
        match &self.result {
            Ok(Outcome::Op(result)) => step(result),
            Ok(Outcome::Multi(results)) => STEP_BYTES + results.iter().map(step).sum::<usize>(),
            Ok(_) => STEP_BYTES + with_encoded(&self.result, <[u8]>::len),
            Err(Failure { step, refusal }) => {
                STEP_BYTES + usize::from(step.is_some()) + with_encoded(&(step, Frozen(refusal)), <[u8]>::len)
            }
        }
    }
}

/// The results of the latest writes that had a request id.
#[derive(Clone, Default, PartialEq)]
pub(super) struct RequestWindow {
    results: OrdMap<Arc<str>, Arc<Remembered>>,
    /// The same ids, oldest first.
    order: Vector<Arc<str>>,
    bytes: usize,
    pub snapshot_bytes: u64,
    pub digest: u64,
}

impl RequestWindow {
    /// The result of the first write under `id`, if there was one. It is an error if that was a
    /// different write.
    pub fn recall(&self, id: &str, fingerprint: u64) -> Result<Option<&Remembered>, Error> {
        match self.results.get(id) {
            Some(first) if first.key != fingerprint => Err(Error::RequestIdReused),
            first => Ok(first.map(|first| &**first)),
        }
    }

    /// Keeps the result under an id that is not in the window, and evicts the oldest to make room.
    pub fn remember(
        &mut self,
        id: &str,
        fingerprint: u64,
        result: Result<Outcome, Failure>,
        limit: MemoryLimit,
    ) {
        let (new, id) = (Remembered::new(id, fingerprint, result), Arc::<str>::from(id));
        self.bytes += id.len() + new.bytes();
        self.snapshot_bytes += new.snapshot_bytes;
        self.digest = self.digest.wrapping_add(new.digest);
        self.results.insert(id.clone(), Arc::new(new));
        self.order.push_back(id);
        let is_over = |it: &Self| {
            it.bytes > REQUEST_WINDOW_BYTES
                || limit.for_windows().is_some_and(|limit| it.memory_bytes() > limit)
        };
        while self.order.len() > REQUEST_WINDOW || (is_over(self) && self.order.len() > 1) {
            let oldest = self.order.pop_front().and_then(|id| self.results.remove_with_key(&id));
            let (id, old) = oldest.expect("every id in the order has a result");
            self.bytes -= id.len() + old.bytes();
            self.snapshot_bytes -= old.snapshot_bytes;
            self.digest = self.digest.wrapping_sub(old.digest);
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        (self.bytes + self.order.len() * REQUEST_ID_BYTES) as u64
    }

    /// Each id with its result, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Remembered)> {
        self.order.iter().map(|id| (&**id, &*self.results[id]))
    }
}

/// Tells one request from another. It leaves out what an honest repeat may change: the client's
/// address, its connection, and the password that a server draws for a new session.
///
/// Fingerprints are stored in snapshots, so the bytes that are hashed can never change.
pub(super) fn fingerprint(caller: &Caller, session: Option<SessionId>, command: &Command) -> u64 {
    let mut logins: Vec<_> = caller.logins.iter().collect();
    logins.sort();
    let who = (logins, caller.is_super, session);
    match command {
        Command::OpenSession { timeout_ms, .. } => hash(&(who, 1_u8, timeout_ms)),
        Command::Op(op) => hash(&(who, [0_u8, 0], Frozen(op))),
        Command::Multi(ops) => hash(&(who, [0_u8, 1], Vec::from_iter(ops.iter().map(Frozen)))),
        other => hash(&(who, 0_u8, other)),
    }
}

/// The results of a session's numbered writes that its client may not have received yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SessionWindow {
    /// The results up to this number are gone, so a write with such a number is refused.
    pub forgotten: u64,
    /// The result of every write with a higher number, in order of number.
    pub results: VecDeque<Remembered>,
    pub bytes: usize,
    pub snapshot_bytes: u64,
    /// The sum of the results' digests.
    sum: u64,
}

impl SessionWindow {
    /// The result of the first write with this number, if there was one. It is an error if the number
    /// has no result and is too old to be applied.
    pub fn recall(&self, number: u64) -> Result<Option<&Remembered>, Error> {
        if number <= self.forgotten {
            return Err(Error::RequestIdReused);
        }
        if self.results.back().is_none_or(|last| last.key < number) {
            return Ok(None);
        }
        // A missing number was refused before it reached the log. Applying it now would break the order.
        let index = self.results.binary_search_by_key(&number, |kept| kept.key);
        let late = |_| Error::BadRequest("a later write of this session has taken effect".into());
        Ok(self.results.get(index.map_err(late)?))
    }

    /// Keeps the result of a write that [`SessionWindow::recall`] did not know.
    pub fn remember(&mut self, number: u64, result: Result<Outcome, Failure>) {
        let new = Remembered::new("", number, result);
        self.bytes += new.bytes();
        self.snapshot_bytes += new.snapshot_bytes;
        self.sum = self.sum.wrapping_add(new.digest);
        self.results.push_back(new);
        while self.results.len() > SESSION_WINDOW
            || (self.bytes > SESSION_WINDOW_BYTES && self.results.len() > 1)
        {
            self.forget_through(self.results[0].key);
        }
    }

    pub fn forget_through(&mut self, number: u64) {
        self.forgotten = self.forgotten.max(number);
        while let Some(old) = self.results.pop_front_if(|kept| kept.key <= number) {
            self.bytes -= old.bytes();
            self.snapshot_bytes -= old.snapshot_bytes;
            self.sum = self.sum.wrapping_sub(old.digest);
        }
        // Otherwise each session would keep the memory of its largest burst.
        if self.results.capacity() > 8 * (self.results.len() + 4) {
            self.results.shrink_to(2 * self.results.len());
        }
    }

    /// This window's term in the state's digest.
    pub fn digest(&self, id: SessionId) -> u64 {
        xxh3_64([id.0, self.forgotten, self.sum].map(u64::to_le_bytes).as_flattened())
    }

    /// The same, without trusting any cached hash.
    pub fn fresh_digest(&self, id: SessionId) -> u64 {
        let sum = self.results.iter().map(|kept| kept.fresh_digest("")).fold(0, u64::wrapping_add);
        SessionWindow { forgotten: self.forgotten, sum, ..SessionWindow::default() }.digest(id)
    }
}

fn hash(value: &impl Serialize) -> u64 {
    with_encoded(value, xxh3_64)
}

/// Most values are short, and are encoded without an allocation.
fn with_encoded<T>(value: &impl Serialize, take: impl FnOnce(&[u8]) -> T) -> T {
    match postcard::to_slice(value, &mut [0; 256]) {
        Ok(bytes) => take(bytes),
        Err(_) => take(&postcard::to_stdvec(value).expect("requests and results encode")),
    }
}
