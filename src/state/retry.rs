//! Remembered results, which let a client repeat a write without its taking effect twice.
//!
//! They are part of the replicated state, so a repeat gets the first result on any server and after
//! any election or restart. Failures are remembered too: a write that was refused once must not
//! succeed later behind its client's back.

use std::collections::VecDeque;

use imbl::{OrdMap, Vector};
use triomphe::Arc;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Caller, Command, Outcome, REQUEST_WINDOW, REQUEST_WINDOW_BYTES, SESSION_WINDOW, SESSION_WINDOW_BYTES,
};
use crate::model::{Error, OpResult, SessionId};

/// What came of a write.
pub(super) type Verdict = Result<Outcome, Error>;

/// The results of the latest writes that had a request id.
#[derive(Clone, Default, PartialEq)]
pub(super) struct RequestWindow {
    /// Each with the fingerprint of its request.
    results: OrdMap<Arc<str>, Arc<(u64, Verdict)>>,
    /// The same ids, oldest first.
    order: Vector<Arc<str>>,
    bytes: usize,
}

impl RequestWindow {
    /// The result of the first write under `id`, or a refusal if that was a different write.
    pub fn recall(&self, id: &str, fingerprint: u64) -> Option<Verdict> {
        let (first, verdict) = &**self.results.get(id)?;
        Some(if *first == fingerprint { verdict.clone() } else { Err(Error::RequestIdReused) })
    }

    /// Keeps the result under an id that is not in the window, and forgets the oldest to make room.
    pub fn remember(&mut self, id: &str, fingerprint: u64, verdict: Verdict) {
        let id = Arc::<str>::from(id);
        self.bytes += id.len() + weight(&verdict);
        self.results.insert(id.clone(), Arc::new((fingerprint, verdict)));
        self.order.push_back(id);
        while self.order.len() > REQUEST_WINDOW || (self.bytes > REQUEST_WINDOW_BYTES && self.order.len() > 1)
        {
            let oldest = self.order.pop_front().and_then(|id| self.results.remove_with_key(&id));
            let (id, result) = oldest.expect("every id in the order has a result");
            self.bytes -= id.len() + weight(&result.1);
        }
    }

    /// Each id with its fingerprint and result, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &(u64, Verdict))> {
        self.order.iter().map(|id| (&**id, &*self.results[id]))
    }
}

/// Tells one request from another. It leaves out what an honest repeat may change: the client's
/// address, its connection, and the password that a server draws for a new session.
pub(super) fn fingerprint(caller: &Caller, session: Option<SessionId>, command: &Command) -> u64 {
    let mut logins: Vec<_> = caller.logins.iter().collect();
    logins.sort();
    let request = match command {
        Command::OpenSession { timeout_ms, .. } => Err(timeout_ms),
        other => Ok(other),
    };
    xxh3_64(&postcard::to_stdvec(&(logins, caller.is_super, session, request)).expect("a request encodes"))
}

/// The results of a session's numbered writes that its client may still lack.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SessionWindow {
    /// No number up to this one is remembered, so none can be applied.
    forgotten: u64,
    /// The result of every write with a higher number, in order of number.
    results: VecDeque<(u64, Verdict)>,
    bytes: usize,
}

impl SessionWindow {
    /// The result of the first write with this number, or a refusal if it is too late for one.
    pub fn recall(&self, number: u64) -> Option<Verdict> {
        if number <= self.forgotten {
            return Some(Err(Error::RequestIdReused));
        }
        match self.place(number) {
            Ok(index) => Some(self.results[index].1.clone()),
            Err(index) if index == self.results.len() => None,
            // It was refused before it reached the log, and applying it now would break the order.
            Err(_) => Some(Err(Error::BadRequest("a later write of this session has taken effect".into()))),
        }
    }

    /// Keeps the result of a write that [`SessionWindow::recall`] did not know.
    pub fn remember(&mut self, number: u64, verdict: Verdict) {
        self.bytes += weight(&verdict);
        self.results.push_back((number, verdict));
        while self.results.len() > SESSION_WINDOW
            || (self.bytes > SESSION_WINDOW_BYTES && self.results.len() > 1)
        {
            self.forget_through(self.results[0].0);
        }
    }

    pub fn forget_through(&mut self, number: u64) {
        self.forgotten = self.forgotten.max(number);
        while let Some((_, verdict)) = self.results.pop_front_if(|(kept, _)| *kept <= number) {
            self.bytes -= weight(&verdict);
        }
    }

    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    pub fn iter(&self) -> impl Iterator<Item = &(u64, Verdict)> {
        self.results.iter()
    }

    /// Where `number` is, or else where it belongs.
    fn place(&self, number: u64) -> Result<usize, usize> {
        match self.results.back() {
            Some(&(last, _)) if number <= last => {
                self.results.binary_search_by_key(&number, |(kept, _)| *kept)
            }
            _ => Err(self.results.len()),
        }
    }
}

/// Roughly the memory that a result takes. It decides what is forgotten, so it cannot use `size_of`,
/// which differs between builds.
fn weight(verdict: &Verdict) -> usize {
    const STEP: usize = 128;
    let step = |result: &OpResult| match result {
        OpResult::Created { path, .. } => STEP + path.as_str().len(),
        _ => STEP,
    };
    match verdict {
        Ok(Outcome::Op(result)) => step(result),
        Ok(Outcome::Multi(results)) => STEP + results.iter().map(step).sum::<usize>(),
        other => STEP + postcard::to_stdvec(other).expect("a result encodes").len(),
    }
}
