//! Adds one to a counter under a lock. Run several at once:
//!
//! ```sh
//! cargo run --example lock -- 127.0.0.1:2181
//! ```

use std::{error::Error, time::Duration};

use zabra::{
    client::{Client, LockGuard, NewNode},
    model,
};

const COUNTER: &str = "/examples/counter";

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:2181".into());
    let client = Client::connect(&servers).await?;
    match client.create_with(NewNode::new(COUNTER).data("0").parents()).await {
        Ok(_) | Err(model::Error::NodeExists(_)) => {}
        Err(error) => return Err(error.into()),
    }

    let guard = client.lock("/examples/counter-lock").await?;
    println!("holding the lock, with fencing token {}", guard.fencing_token());
    tokio::select! {
        count = add_one(&client, &guard) => println!("the counter is now {}", count?),
        () = guard.lost() => println!("the lock may be lost, so the work has stopped"),
    }
    guard.release().await?;
    Ok(client.close().await?)
}

async fn add_one(client: &Client, guard: &LockGuard) -> Result<u64, Box<dyn Error>> {
    let count = str::from_utf8(&client.get(COUNTER).await?.data)?.parse::<u64>()? + 1;
    tokio::time::sleep(Duration::from_secs(1)).await; // Slow work.
    // A fenced write fails if the lock has passed on, however long this process was paused.
    client.commit(guard.fenced().set(COUNTER, count.to_string(), None)).await?;
    Ok(count)
}
