//! Takes over from ZooKeeper: reads its `version-2` directories, and changes nothing in them.
//!
//! ZooKeeper writes a snapshot while writes go on, so the file named `snapshot.X` holds everything
//! through zxid X and some part of what came after. Its log holds effects, not requests, and replaying
//! all of them after X makes the picture exact. The result is an ordinary [`Image`].
//!
//! A crash leaves an unfinished snapshot, or half a record at the end of a log. Neither holds anything
//! that was acknowledged and is not elsewhere, so both are passed over. Every other flaw is an error.

mod database;
mod log;
mod marker;
mod snapshot;
mod txn;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

pub use marker::Marker;
use tracing::{info, warn};

use self::database::Database;
use crate::{
    jute::Malformed,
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

/// Why ZooKeeper's files cannot be taken over.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read ZooKeeper's {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("ZooKeeper's {} is damaged: {fault}; {REMEDY}", path.display())]
    Damaged { path: PathBuf, fault: String },
    #[error(
        "ZooKeeper's writes after {after} are missing from {}; check that dataDir and dataLogDir are as \
         ZooKeeper had them, or {REMEDY}",
        directory.display()
    )]
    Incomplete { directory: PathBuf, after: Zxid },
    #[error("ZooKeeper's data cannot be taken over: {0}; fix that in ZooKeeper, then try again")]
    Unfit(String),
    #[error(
        "ZooKeeper has run here since zabra's data began: its last zxid was {then}, and is now {now}; to \
         take over its new data, move the zabra/ directories of every server away; to go on with zabra's, \
         move version-2 away; nothing was changed"
    )]
    RanSince { then: Zxid, now: Zxid },
    #[error(
        "ZooKeeper's files, which end at {last}, were taken over before and lack all that zabra has \
         written since, so they are not imported; to import them all the same, remove {} and the zabra/ \
         directories on every server",
        marker.display()
    )]
    AlreadyTakenOver { marker: PathBuf, last: Zxid },
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
}

const REMEDY: &str =
    "replace this server's version-2 directories with copies from another member or a backup";

/// What is wrong with the contents of a file.
#[derive(Debug)]
struct Damage(String);

impl From<Malformed> for Damage {
    fn from(malformed: Malformed) -> Damage {
        Damage(malformed.to_string())
    }
}

impl Damage {
    fn in_file(self, path: &Path) -> Error {
        Error::Damaged { path: path.into(), fault: self.0 }
    }
}

/// Reads the data that ZooKeeper left in its `dataDir` and `dataLogDir`, if it left any.
pub fn import(data_dir: &Path, log_dir: &Path) -> Result<Option<Imported>, Error> {
    let files = Files::find(&data_dir.join("version-2"), &log_dir.join("version-2"))?;
    if files.snapshots.is_empty() && files.logs.is_empty() && files.epoch.is_none() {
        return Ok(None);
    }
    let (mut database, horizon) = files.load_snapshot()?;
    files.replay(&mut database)?;
    let zxid = database.zxid;
    if zxid < horizon {
        // A follower may apply a write before its own log has it. The write was then committed, so
        // every quorum has a member with a longer history, and this server's is never the one chosen.
        if files.epoch.is_none() || files.logs.is_empty() {
            return Err(files.incomplete(zxid));
        }
        warn!(%zxid, snapshot = %horizon, "ZooKeeper's log ends before its snapshot does");
    }
    let digest = database.digest_check();
    let state = database.into_state().map_err(Error::Unfit)?;
    let summary = state.summary();
    info!(%zxid, nodes = summary.nodes, sessions = summary.sessions, digest, "read ZooKeeper's data");
    let accepted = files.epoch.unwrap_or_default().max(zxid.epoch());
    Ok(Some(Imported { image: Image { base: Base::unfounded(zxid), state }, accepted }))
}

/// ZooKeeper's files. Each list is in order of the zxid in the name.
struct Files {
    snapshots: Vec<(Zxid, PathBuf)>,
    logs: Vec<(Zxid, PathBuf)>,
    log_dir: PathBuf,
    /// Only a member of an ensemble records one.
    epoch: Option<Epoch>,
}

impl Files {
    fn list(data_dir: &Path, log_dir: &Path) -> Result<Files, Error> {
        let (snapshots, logs) = (list(data_dir, "snapshot.")?, list(log_dir, "log.")?);
        Ok(Files { snapshots, logs, log_dir: log_dir.into(), epoch: None })
    }

    fn find(data_dir: &Path, log_dir: &Path) -> Result<Files, Error> {
        let epoch =
            read_epoch(&data_dir.join("acceptedEpoch"))?.max(read_epoch(&data_dir.join("currentEpoch"))?);
        let files = Files { epoch, ..Files::list(data_dir, log_dir)? };
        // ZooKeeper makes its log directory even when it has nothing to log, and refuses to mix the two.
        let is_misdirected = data_dir != log_dir
            && ((!files.snapshots.is_empty() && !log_dir.is_dir())
                || (files.logs.is_empty() && !list(data_dir, "log.")?.is_empty()));
        if is_misdirected {
            return Err(files.incomplete(files.snapshots.last().map_or(Zxid::ZERO, |(zxid, _)| *zxid)));
        }
        Ok(files)
    }

    /// The last write, from the newest files alone. Of a log that is damaged, only the name counts.
    fn last_zxid(&self) -> Result<Zxid, Error> {
        // A server that is sent a snapshot as an epoch begins names it for that, with no write.
        let snapshot = self.snapshots.iter().map(|&(zxid, _)| zxid).rfind(|zxid| zxid.counter() > 0);
        for (first, path) in self.logs.iter().rev() {
            let bytes = read(path)?;
            let last =
                log::records(&bytes).and_then(|records| records.last().map(|it| txn::parse(it)).transpose());
            if let Some(zxid) = last.map_or(Some(*first), |txn| Some(txn?.zxid)) {
                return Ok(zxid.max(snapshot.unwrap_or_default()));
            }
        }
        Ok(snapshot.unwrap_or_default())
    }

    /// The newest finished snapshot, and the highest zxid that any snapshot shows to have been applied.
    fn load_snapshot(&self) -> Result<(Database, Zxid), Error> {
        let newest = self.snapshots.last().map_or(Zxid::ZERO, |(zxid, _)| *zxid);
        for (zxid, path) in self.snapshots.iter().rev() {
            match snapshot::read(path, read(path)?, *zxid).map_err(|damage| damage.in_file(path))? {
                Some(database) => {
                    let horizon = database.horizon().max(newest);
                    return Ok((database, horizon));
                }
                None => {
                    warn!(file = %path.display(), "passing over a snapshot that ZooKeeper did not finish")
                }
            }
        }
        // ZooKeeper 3.4 has no snapshot at first. The log must then go back to the very first write.
        match self.logs.first() {
            Some((first, _)) if first.epoch() > Epoch(1) => Err(self.incomplete(Zxid::ZERO)),
            _ => Ok((Database::empty(), newest)),
        }
    }

    /// Applies every logged write that comes after the database's zxid.
    fn replay(&self, database: &mut Database) -> Result<(), Error> {
        let first = self.logs.iter().rposition(|(zxid, _)| *zxid <= database.zxid).unwrap_or(0);
        for (_, path) in &self.logs[first..] {
            let bytes = read(path)?;
            for record in log::records(&bytes).map_err(|damage| damage.in_file(path))? {
                let txn = txn::parse(record).map_err(|damage| damage.in_file(path))?;
                if txn.zxid <= database.zxid {
                    continue;
                }
                let opens_epoch = txn.zxid.epoch() > database.zxid.epoch() && txn.zxid.counter() == 1;
                if txn.zxid.0 - database.zxid.0 > 1 && !opens_epoch {
                    return Err(self.incomplete(database.zxid));
                }
                database.apply(txn);
            }
        }
        Ok(())
    }

    fn incomplete(&self, after: Zxid) -> Error {
        Error::Incomplete { directory: self.log_dir.clone(), after }
    }
}

/// The files in `directory` that are named `prefix`, a zxid in hex and perhaps a compression method.
fn list(directory: &Path, prefix: &str) -> Result<Vec<(Zxid, PathBuf)>, Error> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let named = |path: PathBuf| {
        let rest = path.file_name()?.to_str()?.strip_prefix(prefix)?;
        let digits = rest.strip_suffix(".gz").or(rest.strip_suffix(".snappy")).unwrap_or(rest);
        Some((Zxid(u64::from_str_radix(digits, 16).ok()?), path))
    };
    let paths: Vec<PathBuf> = if_present(directory, paths)?.unwrap_or_default();
    let mut files: Vec<_> = paths.into_iter().filter_map(named).collect();
    files.sort();
    Ok(files)
}

fn read_epoch(path: &Path) -> Result<Option<Epoch>, Error> {
    let Some(bytes) = if_present(path, fs::read(path))? else { return Ok(None) };
    // ZooKeeper's zxids are signed, so its epochs have 31 bits.
    let epoch =
        String::from_utf8_lossy(&bytes).trim().parse::<i32>().ok().and_then(|epoch| epoch.try_into().ok());
    epoch
        .map(|epoch| Some(Epoch(epoch)))
        .ok_or_else(|| Damage("it does not hold an epoch".into()).in_file(path))
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    fs::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause })
}

fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|cause| Error::Unreadable { path: path.into(), cause }),
    }
}
