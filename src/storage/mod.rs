//! A server's disk: the proposal log, snapshots, and the few facts that it must never forget.
//!
//! `docs/storage.md` has the formats and the argument for durability. In short:
//!
//! | module | job |
//! |---|---|
//! | `store` | Doing a running server's tasks, in order |
//! | `manifest` | Names the live files, and holds the epoch and commit mark. Saving it is the one atomic step |
//! | `log` | Group commits, into a journal and from there into a series of sled databases |
//! | `checkpoint` | Saving a snapshot in the background, and loading one |
//! | `housekeeper` | Filling sled, making segments and saving the manifest in the background |
//! | `ballast` | Room kept for when another program fills the disk |
//! | `placement` | Refusing directories that are wrong, exchanged or not mounted |
//! | `startup` | Opening them, or holding damaged ones until they can be repaired |
//! | `scrub` | Checking the state and the files of a running server |
//! | `retained` | Reading the log of a running server |
//! | `recovery` | Reading it all back, and refusing anything damaged |
//! | `fresh` | Starting a history, in a new directory or in place of one set aside |
//! | `provisional` | A standby's copy, which is discarded unless it is confirmed |
//! | `offline` | A stopped server's directory, for the commands that inspect or replace it |
//! | `layout`, `files`, `spare` | Where each file is, how it is made durable, and the journal that is kept to be used again |
//!
//! Everything here blocks, so one thread of the node is given to it.

mod ballast;
mod checkpoint;
mod error;
mod files;
mod fresh;
#[cfg(feature = "testing")]
pub mod hooks;
mod housekeeper;
mod layout;
mod log;
mod manifest;
mod offline;
mod placement;
mod provisional;
mod recovery;
mod retained;
mod scrub;
mod spare;
mod startup;
mod store;

pub use error::Error;
pub use fresh::Start;
pub use layout::Settings;
pub use offline::Offline;
pub use retained::{LogReader, RetainedLog};
pub use startup::{Found, Repair};
pub use store::{GROUP_BYTES, Storage};

/// The parsers beneath the files, for `tests/fuzz`.
#[cfg(feature = "testing")]
pub mod formats {
    pub use super::{
        log::{Entry, Records},
        manifest::Manifest,
    };
}
