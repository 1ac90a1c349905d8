//! ZooKeeper's four-letter words: a client sends one, reads some text, and the connection closes.
//!
//! Monitoring tools parse that text, so its layout is ZooKeeper's to the letter. `commands` and
//! `exporter` give the same facts over HTTP, as ZooKeeper's AdminServer and Prometheus exporter do.

pub mod commands;
pub mod exporter;
mod listings;
mod server;

use std::{fmt::Display, sync::LazyLock};

use jiff::Timestamp;

use super::{Context, counters::Counters};
use crate::logging;

/// The ZooKeeper release that we emulate, and then our own. Clients choose features by the first.
///
/// The date has the one form that both Metricbeat and the Go client parse. Metricbeat takes no hour after 12.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let built =
        env!("BUILT_AT_SECONDS").parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
    let day = built.unwrap_or_default().strftime("%m/%d/%Y");
    format!("3.8.0-zabra-{}, built on {day} 00:00 GMT", env!("CARGO_PKG_VERSION"))
});
const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

const WORDS: [&str; 17] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst", "srvr",
    "stat", "wchc", "wchp", "wchs",
];

/// The word that a connection which starts with these bytes is asking, if any.
pub fn recognize(first: [u8; 4]) -> Option<&'static str> {
    WORDS.into_iter().find(|word| word.as_bytes() == first)
}

/// The whole answer to a word that was recognized, to be sent in one write.
pub async fn answer(word: &'static str, context: &Context) -> String {
    if !context.config.allows_word(word) {
        logging::warn_limited(
            "word",
            format_args!("refused `{word}`, which 4lw.commands.whitelist does not list"),
        );
        return format!("{word} is not executed because it is not in the whitelist.\n");
    }
    let status = context.node.status().borrow().clone();
    match word {
        "ruok" => "imok".into(),
        "isro" if status.ready => "rw".into(),
        "isro" if context.config.read_only_mode => "ro".into(),
        "isro" => "null".into(),
        "envi" => server::envi(),
        // ZooKeeper's trace mask, which zabra does not have.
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
            listings::answer(word, context).await.unwrap_or_else(|| NOT_SERVING.into())
        }
        "srst" => {
            context.stats_baseline.send_replace(Counters::of(context.node.metrics()));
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
fn lines(separator: &str, rows: &[(&str, &dyn Display)]) -> String {
    rows.iter().map(|(key, value)| format!("{key}{separator}{value}\n")).collect()
}
