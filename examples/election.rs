//! Stands for election, and reports who leads. Run several, and stop the leader with Ctrl-C:
//!
//! ```sh
//! cargo run --example election -- 127.0.0.1:2181
//! ```

use zabra::client::{Client, Result};

const ELECTION: &str = "/examples/scheduler";

#[tokio::main]
async fn main() -> Result<()> {
    let servers = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:2181".into());
    let client = Client::connect(&servers).await?;
    tokio::select! {
        result = stand(&client) => result?,
        result = report(&client) => result?,
        _ = tokio::signal::ctrl_c() => {}
    }
    // The next candidate takes over now, rather than when the session times out.
    client.close().await
}

async fn stand(client: &Client) -> Result<()> {
    loop {
        let term = client.campaign(ELECTION, format!("process {}", std::process::id())).await?;
        println!("I lead, with fencing token {}", term.fencing_token());
        term.lost().await; // A leader's work would race this.
        println!("I may no longer lead");
    }
}

async fn report(client: &Client) -> Result<()> {
    let mut leaders = client.observe(ELECTION);
    loop {
        match leaders.next().await? {
            Some(leader) => println!("the leader is {:?}", String::from_utf8_lossy(&leader.data)),
            None => println!("nobody leads"),
        }
    }
}
