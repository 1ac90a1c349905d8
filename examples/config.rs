//! Keeps a tree of settings in memory, where any task reads the latest without waiting.
//!
//! ```sh
//! cargo run --example config -- 127.0.0.1:2181
//! zabra set /examples/config/greeting hei
//! ```

use std::collections::BTreeMap;

use tokio::sync::watch;
use zabra::{
    client::{Client, NewNode, Options, Result},
    model::{Data, Error, Path, Scope},
};

const CONFIG: &str = "/examples/config";
const GREETING: &str = "/examples/config/greeting";

type Settings = BTreeMap<Path, Data>;

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:2181".into());
    // With no session, there is nothing to expire during a long outage.
    let client = Options::new(&servers).without_session().connect().await?;
    match client.create_with(NewNode::new(GREETING).data("hello").parents()).await {
        Ok(_) | Err(Error::NodeExists(_)) => {}
        Err(error) => return Err(error),
    }

    let (publisher, mut settings) = watch::channel(Settings::new());
    tokio::spawn(async move {
        while settings.changed().await.is_ok() {
            let greeting = settings.borrow().get(GREETING).cloned().flatten().unwrap_or_default();
            println!("the greeting is {:?}", String::from_utf8_lossy(&greeting));
        }
    });
    loop {
        // The last settings stay in use meanwhile.
        match mirror(&client, &publisher).await {
            Err(
                error @ (Error::HistoryGone { .. }
                | Error::ZxidNotReached { .. }
                | Error::NoQuorum
                | Error::Unavailable(_)),
            ) => {
                eprintln!("reading the settings again: {error}");
            }
            other => return other,
        }
    }
}

async fn mirror(client: &Client, publisher: &watch::Sender<Settings>) -> Result<()> {
    let (entries, mut changes) = client.read_and_watch(CONFIG, Scope::Subtree).await?;
    publisher.send_replace(entries.into_iter().map(|entry| (entry.path, entry.data)).collect());
    loop {
        let event = changes.next().await?;
        publisher.send_modify(|settings| {
            match event.node {
                Some((data, _)) => settings.insert(event.path, data),
                None => settings.remove(&event.path),
            };
        });
    }
}
