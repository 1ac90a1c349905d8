//! Where peers might be found. An address only says where to dial: it never gives a vote.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use crate::model::{Roster, ServerId};

/// Who gave an address, the freshest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The server itself, when it last dialled us.
    Greeting,
    /// A member file or an address server.
    Lookup,
    /// The membership in the log.
    Log,
    Config,
}

/// Each server's `host:port`, by source. Clones share one book.
#[derive(Clone, Default)]
pub struct AddressBook(Arc<Mutex<BTreeMap<(ServerId, Source), String>>>);

impl AddressBook {
    pub fn set(&self, server: ServerId, source: Source, address: String) {
        self.entries().insert((server, source), address);
    }

    /// Replaces all that `source` has said.
    pub fn set_all(&self, source: Source, roster: &Roster) {
        let mut entries = self.entries();
        entries.retain(|&(_, from), _| from != source);
        entries.extend(roster.iter().map(|(&server, member)| ((server, source), member.peer_address())));
    }

    /// Those worth dialling. A lookup only says where a server is, and introduces none.
    pub fn servers(&self) -> BTreeSet<ServerId> {
        self.entries()
            .keys()
            .filter(|(_, source)| *source != Source::Lookup)
            .map(|&(server, _)| server)
            .collect()
    }

    /// The addresses to try, in order.
    pub fn of(&self, server: ServerId) -> Vec<String> {
        let mut addresses: Vec<String> = Vec::new();
        for (_, address) in self.entries().range((server, Source::Greeting)..=(server, Source::Config)) {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<(ServerId, Source), String>> {
        self.0.lock().expect("no holder panics")
    }
}
