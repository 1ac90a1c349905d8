//! The one rule for who is too slow to read its events. No event may be dropped, so such a client
//! is cut off, and can resume.

use super::pool::{Permit, Pool};

/// The most that a connection may have left unread when another event comes.
const BACKLOG_BYTES: usize = 64 << 20;
/// The most that all connections may have unread before each is held to a small share.
pub const ALL_BACKLOGS_BYTES: usize = 1 << 30;
const SHARE_BYTES: usize = 2 << 20;

/// The unread events of all a server's connections.
pub struct Backlogs {
    limit: usize,
    /// Those that the replica still has, and those that front ends do.
    waiting: usize,
    handed_over: Pool,
}

/// Those of one connection.
#[derive(Default)]
pub struct Backlog {
    waiting: usize,
    /// The part of `waiting` that an earlier step could not send.
    held: usize,
    queued: Option<Pool>,
}

/// What a run of outputs counts for. A front end drops the charge when it takes them, but keeps
/// `unsent` until it has sent them.
#[derive(Debug, Default)]
pub struct Charge {
    _queued: Option<Permit>,
    pub unsent: Option<Permit>,
}

impl Backlogs {
    pub fn new(limit: usize) -> Backlogs {
        Backlogs { limit, waiting: 0, handed_over: Pool::unbounded() }
    }

    /// Counts an event for one of so many `connections`. Returns false if that one is too slow.
    pub fn add(&mut self, backlog: &mut Backlog, bytes: usize, connections: usize) -> bool {
        self.waiting += bytes;
        backlog.waiting += bytes;
        let queued = backlog.queued.as_ref().map_or(0, Pool::used);
        if self.waiting + self.handed_over.used() > self.limit {
            queued + backlog.waiting <= SHARE_BYTES.min(self.limit / connections)
        } else {
            // This step's events do not count, so one huge write cuts off no prompt reader.
            queued + backlog.held <= BACKLOG_BYTES
        }
    }

    /// The connection's waiting events go to its front end.
    pub fn hand_over(&mut self, backlog: &mut Backlog) -> Charge {
        match self.discard(backlog) {
            0 => Charge::default(),
            bytes => Charge {
                _queued: backlog.queued.get_or_insert_with(Pool::unbounded).try_take(bytes),
                unsent: self.handed_over.try_take(bytes),
            },
        }
    }

    /// Stops counting the connection's waiting events, and returns their size.
    pub fn discard(&mut self, backlog: &mut Backlog) -> usize {
        self.waiting -= backlog.waiting;
        backlog.held = 0;
        std::mem::take(&mut backlog.waiting)
    }
}

impl Backlog {
    /// Its waiting events cannot be sent yet.
    pub fn hold(&mut self) {
        self.held = self.waiting;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn deliver(all: &mut Backlogs, backlog: &mut Backlog, bytes: usize) -> Option<Charge> {
        let charge = all.add(backlog, bytes, 300).then(|| all.hand_over(backlog));
        all.discard(backlog);
        charge
    }

    #[test]
    fn many_clients_that_never_read_are_cut_off_sooner_than_one_and_a_reader_never() {
        for (stuck, most_each) in [(1, BACKLOG_BYTES / MIB + 1), (256, 4)] {
            let (mut all, mut reader) = (Backlogs::new(ALL_BACKLOGS_BYTES), Backlog::default());
            let mut stuck: Vec<(Backlog, Vec<Charge>)> = (0..stuck).map(|_| Default::default()).collect();
            for _ in 0..100 {
                assert!(deliver(&mut all, &mut reader, MIB).is_some());
                stuck.iter_mut().for_each(|(backlog, unread)| unread.extend(deliver(&mut all, backlog, MIB)));
            }
            assert_eq!(stuck.iter().map(|(_, unread)| unread.len()).max(), Some(most_each));
        }
    }

    #[test]
    fn large_first_deliveries_are_refused_only_until_the_others_are_sent() {
        let mut all = Backlogs::new(ALL_BACKLOGS_BYTES);
        let mut take = || deliver(&mut all, &mut Backlog::default(), 32 * MIB).map(|charge| charge.unsent);
        let sending: Vec<_> = std::iter::from_fn(&mut take).take(100).collect();
        assert_eq!(sending.len(), 32);
        drop(sending);
        assert!(take().is_some());
    }
}
