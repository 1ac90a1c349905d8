//! Constant load that checks itself.
//!
//! A writer's `n`th write is one transaction: it sets the writer's node if that is at version `n`, and
//! creates a child named `n`. A write that was lost or applied twice therefore fails the next one.
//! After each, another client, which may well be on another server, must read it.

use std::time::Duration;

use tokio::{sync::watch, task::JoinHandle, time::sleep};
use zabra::client::{Client, Transaction};

use crate::harness::{Ensemble, eventually};

const WRITERS: usize = 3;
/// Leaves the processor to the servers.
const PACE: Duration = Duration::from_millis(5);

pub struct Load {
    writers: Vec<Writer>,
}

struct Writer {
    /// Dropping it stops the task after its next write.
    written: watch::Receiver<i32>,
    task: JoinHandle<i32>,
}

/// How many writes each writer had acknowledged.
pub struct Ledger(Vec<i32>);

impl Load {
    /// Its clients know the address of every server that the ensemble lists, running or not.
    pub async fn start(ensemble: &Ensemble) -> Load {
        let mut writers = Vec::new();
        for number in 0..WRITERS {
            let (progress, written) = watch::channel(0);
            let task = write(home(number), ensemble.client().await, ensemble.client().await, progress);
            writers.push(Writer { written, task: tokio::spawn(task) });
        }
        let load = Load { writers };
        load.advance().await;
        load
    }

    /// Waits until every writer has started and finished some more writes.
    pub async fn advance(&self) {
        for Writer { written, task } in &self.writers {
            let goal = *written.borrow() + 3;
            let has_advanced = async || {
                assert!(!task.is_finished(), "a writer failed");
                (*written.borrow() >= goal).then_some(())
            };
            eventually("the load to advance", has_advanced).await;
        }
    }

    pub async fn stop(self) -> Ledger {
        self.advance().await;
        let mut counts = Vec::new();
        for Writer { written, task } in self.writers {
            drop(written);
            counts.push(task.await.unwrap());
        }
        Ledger(counts)
    }
}

impl Ledger {
    /// Checks that the tree holds every acknowledged write, and no other.
    pub async fn check(&self, client: &Client) {
        for (number, &count) in self.0.iter().enumerate() {
            assert_eq!(client.get(home(number)).await.unwrap().stat.version, count);
            assert_eq!(client.list(home(number)).await.unwrap(), (0..count).map(name).collect::<Vec<_>>());
        }
    }
}

async fn write(home: String, writer: Client, reader: Client, progress: watch::Sender<i32>) -> i32 {
    writer.create(&home, "").await.unwrap();
    let mut count = 0;
    while progress.send(count).is_ok() {
        let step = Transaction::new().set(&home, name(count), Some(count));
        writer.commit(step.create(format!("{home}/{}", name(count)), "")).await.unwrap();
        assert_eq!(reader.get(&home).await.unwrap().data, name(count));
        count += 1;
        sleep(PACE).await;
    }
    count
}

fn home(writer: usize) -> String {
    format!("/writer-{writer}")
}

fn name(write: i32) -> String {
    format!("{write:08}")
}
