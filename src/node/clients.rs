//! The replica's side of the clients' connections: hands over their outputs, and cuts off those that
//! do not keep up with their events.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use rustc_hash::FxHashMap;
use tokio::sync::mpsc;

use super::{Traffic, connection::Delivery};
use crate::{
    model::Error,
    replica::{BACKLOG_BYTES, ConnectionId, Output},
};

/// While all the clients together have more than this in events waiting, each may have only a little.
const ALL_BACKLOGS_BYTES: u64 = 1 << 30;
const SHORT_BACKLOG_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub(super) struct Clients {
    by_id: FxHashMap<ConnectionId, Client>,
    /// Whether their backlogs were over the limit when last summed, and what has been delivered since.
    is_short: bool,
    unsummed_bytes: u64,
}

pub(super) struct Client {
    pub outputs: mpsc::UnboundedSender<Delivery>,
    pub traffic: Arc<Traffic>,
}

impl Clients {
    pub fn insert(&mut self, id: ConnectionId, client: Client) {
        self.by_id.insert(id, client);
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.by_id.remove(&id);
    }

    /// Returns false if the client was cut off instead.
    pub fn deliver(&mut self, to: ConnectionId, delivery: Delivery) -> bool {
        self.count(delivery.event_bytes);
        let Some(Client { outputs, traffic }) = self.by_id.get(&to) else { return true };
        let limit = if self.is_short { SHORT_BACKLOG_BYTES } else { BACKLOG_BYTES };
        // Only what was already waiting counts, so that one huge write cuts off no prompt reader.
        if delivery.event_bytes > 0 && traffic.backlog_bytes.load(Relaxed) > limit {
            let _ = outputs.send(Delivery { outputs: vec![Output::Closed(Error::TooSlow)], event_bytes: 0 });
            return false;
        }
        traffic.backlog_bytes.fetch_add(delivery.event_bytes, Relaxed);
        let _ = outputs.send(delivery);
        true
    }

    /// Sums the backlogs again each time that they may have grown by one client's limit.
    fn count(&mut self, event_bytes: u64) {
        self.unsummed_bytes += event_bytes;
        if self.unsummed_bytes > BACKLOG_BYTES {
            let backlogs = self.by_id.values().map(|client| client.traffic.backlog_bytes.load(Relaxed));
            (self.is_short, self.unsummed_bytes) = (backlogs.sum::<u64>() > ALL_BACKLOGS_BYTES, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_clients_that_never_read_are_cut_off_sooner_than_one_and_a_reader_never() {
        const STEP: u64 = 1 << 20;
        for (stuck, most_each) in [(1, BACKLOG_BYTES), (256, 5 * STEP)] {
            let mut clients = Clients::default();
            let traffic: Vec<Arc<Traffic>> = (0..=stuck).map(|_| Arc::default()).collect();
            for (id, traffic) in (0..).zip(&traffic) {
                let outputs = mpsc::unbounded_channel().0;
                clients.insert(ConnectionId(id), Client { outputs, traffic: traffic.clone() });
            }
            for _ in 0..100 {
                let mut deliver = |id| {
                    clients.deliver(ConnectionId(id), Delivery { outputs: Vec::new(), event_bytes: STEP })
                };
                assert!(deliver(0));
                traffic[0].backlog_bytes.store(0, Relaxed);
                (1..=stuck).for_each(|id| _ = deliver(id));
            }
            let most = traffic.iter().map(|it| it.backlog_bytes.load(Relaxed)).max().unwrap();
            assert!((most_each..=most_each + STEP).contains(&most), "{stuck}: {most}");
        }
    }
}
