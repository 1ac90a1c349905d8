//! Applies each forwarded write once, and in the order in which its server took it.
//!
//! After an election a server sends again every write that it has not seen applied, so the log can
//! hold a write twice, or hold a later write without an earlier one. So each server numbers its writes,
//! and only the one with the next number is applied.

use std::collections::BTreeMap;

use triomphe::Arc;

use super::{Origin, State};
use crate::model::ServerId;

/// How many boots of each server are remembered. The numbering starts again at each boot.
const BOOTS: usize = 4;

/// For each server, the origin of the next write from each of its latest boots, oldest first.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Origins(Arc<BTreeMap<ServerId, Vec<Origin>>>);

impl Origins {
    pub fn iter(&self) -> impl Iterator<Item = Origin> {
        self.0.values().flatten().copied()
    }

    /// Records that `next` is the origin to admit next from its boot.
    pub fn expect(&mut self, next: Origin) {
        let boots = Arc::make_mut(&mut self.0).entry(next.server).or_default();
        match boots.iter_mut().rfind(|known| known.boot == next.boot) {
            Some(known) => *known = next,
            None => boots.push(next),
        }
        if boots.len() > BOOTS {
            boots.remove(0);
        }
    }
}

impl State {
    /// Whether the write from `origin` is the next one from there, in which case it must now be
    /// applied. Any other is to be skipped.
    pub fn admit(&mut self, origin: Origin) -> bool {
        let is_next = origin.number == self.next_number(origin.server, origin.boot);
        if is_next {
            self.origins.expect(Origin { number: origin.number.wrapping_add(1), ..origin });
        }
        is_next
    }

    /// The number that [`State::admit`] is waiting for from this boot of this server.
    pub fn next_number(&self, server: ServerId, boot: u64) -> u64 {
        let boots = self.origins.0.get(&server);
        boots.and_then(|boots| boots.iter().rfind(|next| next.boot == boot)).map_or(0, |next| next.number)
    }
}
