//! Takes over from ZooKeeper: reads its `version-2` directories, and changes nothing in them.
//!
//! ZooKeeper writes a snapshot while writes go on, so the file named `snapshot.X` holds everything
//! through zxid X and some part of what came after. Its log holds effects, not requests, and replaying
//! all of them after X gives the exact state. The result is an ordinary [`Image`].
//!
//! A crash leaves an unfinished snapshot, or half a record at the end of a log. Skipping them loses
//! no acknowledged write, so both are skipped. Every other flaw is an error.

mod database;
mod error;
mod files;
mod log;
mod marker;
mod snapshot;
mod txn;

use std::path::Path;

pub use error::Error;
pub use marker::Marker;
use tracing::{info, warn};

use self::{
    database::Database,
    files::{Files, read},
};
use crate::{
    model::{Epoch, Zxid},
    snapshot::Image,
    zab::Base,
};

/// What ZooKeeper's files held.
#[derive(Clone, Debug)]
pub struct Imported {
    /// The state at the last logged zxid, with no membership and an empty roster.
    pub image: Image,
    /// The highest epoch that this server had promised or seen. Ours start above it, so zxids keep rising.
    pub accepted: Epoch,
}

/// Reads the data that ZooKeeper left in its `dataDir` and `dataLogDir`, if it left any.
pub fn import(data_dir: &Path, log_dir: &Path) -> Result<Option<Imported>, Error> {
    let files = Files::find(&data_dir.join("version-2"), &log_dir.join("version-2"))?;
    if files.snapshots.is_empty() && files.logs.is_empty() && files.epoch.is_none() {
        return Ok(None);
    }
    let (mut database, highest_zxid) = load_snapshot(&files)?;
    replay(&files, &mut database)?;
    let zxid = database.zxid;
    if zxid < highest_zxid {
        // A follower may apply a write before its own log has it. Such a write was committed, so every
        // quorum has a member with a longer log, and an election never chooses this server's history.
        if files.epoch.is_none() || files.logs.is_empty() {
            return Err(files.incomplete(zxid));
        }
        warn!(%zxid, snapshot = %highest_zxid, "ZooKeeper's log ends before its snapshot does");
    }
    let digest = database.digest_check();
    let state = database.into_state().map_err(Error::Unfit)?;
    let summary = state.summary();
    info!(%zxid, nodes = summary.nodes, sessions = summary.sessions, digest, "read ZooKeeper's data");
    let accepted = files.epoch.unwrap_or_default().max(zxid.epoch());
    Ok(Some(Imported { image: Image { base: Base::unfounded(zxid), state }, accepted }))
}

/// The newest finished snapshot, and the highest zxid that any snapshot shows to have been applied.
fn load_snapshot(files: &Files) -> Result<(Database, Zxid), Error> {
    let newest = files.snapshots.last().map_or(Zxid::ZERO, |(zxid, _)| *zxid);
    for (zxid, path) in files.snapshots.iter().rev() {
        match snapshot::read(path, read(path)?, *zxid).map_err(|damage| damage.in_file(path))? {
            Some(database) => {
                let highest_zxid = database.highest_zxid().max(newest);
                return Ok((database, highest_zxid));
            }
            None => {
                warn!(file = %path.display(), "passing over a snapshot that ZooKeeper did not finish")
            }
        }
    }
    // ZooKeeper 3.4 has no snapshot at first. The log must then go back to the very first write.
    match files.logs.first() {
        Some((first, _)) if first.epoch() > Epoch(1) => Err(files.incomplete(Zxid::ZERO)),
        _ => Ok((Database::empty(), newest)),
    }
}

/// Applies every logged write that comes after the database's zxid.
fn replay(files: &Files, database: &mut Database) -> Result<(), Error> {
    let first = files.logs.iter().rposition(|(zxid, _)| *zxid <= database.zxid).unwrap_or(0);
    for (_, path) in &files.logs[first..] {
        let bytes = read(path)?;
        for record in log::records(&bytes).map_err(|damage| damage.in_file(path))? {
            let txn = txn::parse(record).map_err(|damage| damage.in_file(path))?;
            if txn.zxid <= database.zxid {
                continue;
            }
            let opens_epoch = txn.zxid.epoch() > database.zxid.epoch() && txn.zxid.counter() == 1;
            if txn.zxid.0 - database.zxid.0 > 1 && !opens_epoch {
                return Err(files.incomplete(database.zxid));
            }
            database.apply(txn);
        }
    }
    Ok(())
}
