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
        self.unsummed_bytes += delivery.event_bytes;
        if self.unsummed_bytes > BACKLOG_BYTES {
            self.sum();
        }
        let Some(Client { outputs, traffic }) = self.by_id.get(&to) else { return true };
        // While there is room, only what was already waiting counts, so that one huge write cuts off
        // no prompt reader.
        let is_behind = traffic.backlog_bytes.load(Relaxed) > BACKLOG_BYTES
            || (self.is_short && unsent(traffic) + delivery.event_bytes > SHORT_BACKLOG_BYTES);
        if delivery.event_bytes > 0 && is_behind {
            let _ = outputs.send(Delivery { outputs: vec![Output::Closed(Error::TooSlow)], event_bytes: 0 });
            return false;
        }
        traffic.backlog_bytes.fetch_add(delivery.event_bytes, Relaxed);
        let _ = outputs.send(delivery);
        true
    }

    /// Call it now and then, so that a shortage ends when its cause does.
    pub fn review(&mut self) {
        if self.is_short {
            self.sum();
        }
    }

    fn sum(&mut self) {
        let all: u64 = self.by_id.values().map(|client| unsent(&client.traffic)).sum();
        (self.is_short, self.unsummed_bytes) = (all > ALL_BACKLOGS_BYTES, 0);
    }
}

fn unsent(traffic: &Traffic) -> u64 {
    traffic.backlog_bytes.load(Relaxed) + traffic.sending_bytes.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn clients(count: u64) -> (Clients, Vec<Arc<Traffic>>) {
        let (mut clients, traffic) = (Clients::default(), Vec::from_iter((0..count).map(|_| Arc::default())));
        for (id, traffic) in (0..).zip(&traffic) {
            let (outputs, traffic) = (mpsc::unbounded_channel().0, Arc::clone(traffic));
            clients.insert(ConnectionId(id), Client { outputs, traffic });
        }
        (clients, traffic)
    }

    fn deliver(clients: &mut Clients, id: u64, event_bytes: u64) -> bool {
        clients.deliver(ConnectionId(id), Delivery { outputs: Vec::new(), event_bytes })
    }

    #[test]
    fn many_clients_that_never_read_are_cut_off_sooner_than_one_and_a_reader_never() {
        for (stuck, most_each) in [(1, BACKLOG_BYTES + MIB), (256, 5 * MIB)] {
            let (mut clients, traffic) = clients(1 + stuck);
            for _ in 0..100 {
                assert!(deliver(&mut clients, 0, MIB));
                traffic[0].backlog_bytes.store(0, Relaxed);
                (1..=stuck).for_each(|id| _ = deliver(&mut clients, id, MIB));
            }
            assert_eq!(traffic.iter().map(|it| unsent(it)).max(), Some(most_each));
        }
    }

    #[test]
    fn large_first_deliveries_are_refused_only_until_the_others_are_sent() {
        let (mut clients, traffic) = clients(100);
        let accepted = (0..100).take_while(|&id| {
            let is_accepted = deliver(&mut clients, id, 32 * MIB);
            let Traffic { backlog_bytes, sending_bytes, .. } = &*traffic[id as usize];
            sending_bytes.store(backlog_bytes.swap(0, Relaxed), Relaxed);
            is_accepted
        });
        assert_eq!(accepted.count(), 35);
        traffic.iter().for_each(|it| it.sending_bytes.store(0, Relaxed));
        clients.review();
        assert!(deliver(&mut clients, 99, 32 * MIB));
    }
}
