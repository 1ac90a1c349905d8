//! ZooKeeper's four-letter words: a client sends one, reads some text, and the connection closes.
//!
//! Monitoring tools parse that text, so its layout is ZooKeeper's to the letter.

mod listings;
mod server;
mod tally;

use std::fmt::Display;

pub use tally::Baseline;

use super::Context;

/// The release of ZooKeeper that we stand in for, which clients pick their features by, then ours.
const VERSION: &str = concat!("3.8.0-zabra-", env!("CARGO_PKG_VERSION"));
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

const WORDS: [&str; 17] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst", "srvr",
    "stat", "wchc", "wchp", "wchs",
];

/// Whether a connection that starts with these bytes is asking a word.
pub fn is_word(first: [u8; 4]) -> bool {
    WORDS.iter().any(|word| word.as_bytes() == first)
}

/// The whole answer to a word, to be sent in one write. It is empty for anything else.
pub async fn answer(word: [u8; 4], context: &Context) -> String {
    let Some(&word) = WORDS.iter().find(|known| known.as_bytes() == word) else { return String::new() };
    if !context.config.allows_word(word) {
        return format!("{word} is not executed because it is not in the whitelist.\n");
    }
    let status = context.node.status().borrow().clone();
    match word {
        "ruok" => "imok".into(),
        "isro" if status.ready => "rw".into(),
        "isro" if context.config.read_only_mode => "ro".into(),
        "isro" => "null".into(),
        "envi" => server::envi(),
        // The trace mask: we trace nothing by mask.
        "gtmk" => "0".into(),
        _ if !status.ready && !context.config.read_only_mode => NOT_SERVING.into(),

        "srvr" => server::srvr(context, &status, ""),
        "stat" => server::srvr(context, &status, &format!("Clients:\n{}", listings::clients(context, false))),
        "mntr" => server::mntr(context, &status),
        "conf" => server::conf(context, &status).await,
        "dirs" => server::dirs(context).await,
        "hash" => format!("{:x}: {}\n", status.applied_zxid.0, status.digest as i64),
        "cons" => listings::clients(context, true),
        "dump" | "wchc" | "wchp" | "wchs" => {
            listings::inspect(word, context).await.unwrap_or_else(|| NOT_SERVING.into())
        }
        "srst" => {
            context.word_baseline.reset(context.node.metrics());
            "Server stats reset.\n".into()
        }
        "crst" => {
            context.zookeeper_clients.reset();
            "Connection stats reset.\n".into()
        }
        _ => unreachable!("{word} is listed, so it has an answer"),
    }
}

/// One line for each key and value.
fn lines(prefix: &str, separator: &str, rows: &[(&str, &dyn Display)]) -> String {
    rows.iter().map(|(key, value)| format!("{prefix}{key}{separator}{value}\n")).collect()
}
