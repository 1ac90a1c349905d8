//! Registers this process as an instance of a service, and keeps a list of all its instances. Run
//! several, and stop or kill some:
//!
//! ```sh
//! cargo run --example registry -- 127.0.0.1:2181
//! ```

use std::collections::BTreeMap;

use zabra::{
    client::{Client, NewNode, Result},
    model::Scope,
};

const SERVICE: &str = "/examples/services/search";

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:2181".into());
    let client = Client::connect(&servers).await?;

    // An ephemeral node goes with its session, so an instance that crashes leaves the list too.
    let instance =
        NewNode::new(format!("{SERVICE}/instance-")).data(format!("process {}", std::process::id()));
    client.create_with(instance.ephemeral().sequential().parents()).await?;

    tokio::select! {
        result = follow(&client) => result?,
        _ = tokio::signal::ctrl_c() => {}
    }
    client.close().await
}

async fn follow(client: &Client) -> Result<()> {
    let (entries, mut watch) = client.read_and_watch(SERVICE, Scope::Children).await?;
    let mut nodes: BTreeMap<_, _> = entries.into_iter().map(|entry| (entry.path, entry.data)).collect();
    loop {
        let instances = nodes.iter().filter(|(path, _)| path.as_str() != SERVICE);
        let instances: Vec<_> =
            instances.flat_map(|(_, data)| data.as_deref()).map(String::from_utf8_lossy).collect();
        println!("instances: {instances:?}");

        let event = watch.next().await?;
        match event.node {
            Some((data, _)) => nodes.insert(event.path, data),
            None => nodes.remove(&event.path),
        };
    }
}
