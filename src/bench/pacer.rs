//! Releases requests at a fixed rate, whatever the servers do.

use std::{
    thread,
    time::{Duration, Instant},
};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::Limit;

/// The times at which one connection's requests were released. It closes at the limit.
pub type Releases = UnboundedReceiver<Instant>;

/// Spaces `rate` releases evenly over each second, and gives them to the connections in turn. It has a
/// thread of its own because Tokio's timer, which counts whole milliseconds, would release them in bursts.
pub fn start(rate: u32, limit: Limit, connections: usize) -> Vec<Releases> {
    let (senders, receivers): (Vec<_>, _) = (0..connections).map(|_| unbounded_channel()).unzip();
    let count = match limit {
        Limit::Time(time) => (time.as_secs_f64() * f64::from(rate)).ceil().max(1.0) as u64,
        Limit::Count(count) => count,
    };
    let start = Instant::now();
    thread::spawn(move || {
        (1..=count).zip(senders.iter().cycle()).try_for_each(|(number, sender)| {
            thread::sleep((Duration::from_secs(number) / rate).saturating_sub(start.elapsed()));
            sender.send(Instant::now())
        })
    });
    receivers
}
