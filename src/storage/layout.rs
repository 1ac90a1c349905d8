//! Where the files are, and the lock that keeps a second server out.
//!
//! ```text
//! dataDir/zabra/      manifest.a  snapshot.N
//! dataLogDir/zabra/   manifest.b  log.N/  tip  ballast  spare.N
//! ```
//!
//! The two may be one directory. Snapshots and segments are numbered in the order they are made.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use super::{
    Settings,
    error::{Context, Error},
    files,
};

const SNAPSHOT: &str = "snapshot.";
const SEGMENT: &str = "log.";

/// Our two directories, locked for as long as this lives.
pub struct Layout {
    pub data: PathBuf,
    pub log: PathBuf,
    /// One for each distinct directory.
    locks: Vec<File>,
}

impl Layout {
    /// Locks the directories, making them if need be.
    pub fn create(settings: &Settings) -> Result<Layout, Error> {
        for directory in [&settings.data_dir, &settings.log_dir] {
            files::ensure_dir(&ours(directory)?)?;
        }
        let layout = Layout::lock(settings)?;
        // A killed process may have left names that are visible and not yet durable.
        layout.directories().try_for_each(files::sync_dir)?;
        Ok(layout)
    }

    /// Locks directories that exist.
    pub fn lock(settings: &Settings) -> Result<Layout, Error> {
        let resolve = |directory| match ours(directory)? {
            path if path.is_dir() => path.canonicalize().cannot("resolve", &path),
            path => Err(Error::NoData(path)),
        };
        let (data, log) = (resolve(&settings.data_dir)?, resolve(&settings.log_dir)?);
        let mut layout = Layout { data, log, locks: Vec::new() };
        layout.locks = layout.directories().map(lock).collect::<Result<_, _>>()?;
        Ok(layout)
    }

    /// Each distinct directory.
    pub fn directories(&self) -> impl Iterator<Item = &Path> {
        [Some(&*self.data), (self.log != self.data).then_some(&*self.log)].into_iter().flatten()
    }

    pub fn manifests(&self) -> [PathBuf; 2] {
        [self.data.join("manifest.a"), self.log.join("manifest.b")]
    }

    pub fn snapshot(&self, number: u64) -> PathBuf {
        self.data.join(format!("{SNAPSHOT}{number:08}"))
    }

    pub fn segment(&self, number: u64) -> PathBuf {
        self.log.join(format!("{SEGMENT}{number:08}"))
    }

    pub fn tip(&self) -> PathBuf {
        self.log.join("tip")
    }

    pub fn ballast(&self) -> PathBuf {
        self.log.join("ballast")
    }

    /// The places for the bulk files of purged segments, which wait there to be used again.
    pub fn spares(&self) -> [PathBuf; 2] {
        [1, 2].map(|number| self.log.join(format!("spare.{number}")))
    }

    /// Where a starting server copies each segment to read it.
    pub fn scratch(&self) -> PathBuf {
        self.log.join("scratch")
    }

    /// Exists from the first write to a new directory until that directory is complete.
    pub fn unfinished_marker(&self) -> PathBuf {
        self.data.join("initialising")
    }

    /// Whether there has never been a complete directory here. One that has lost some files is not
    /// new but damaged.
    pub fn is_new(&self) -> Result<bool, Error> {
        let exists = |path: &Path| path.try_exists().cannot("find", path);
        if exists(&self.tip())? || !numbered(&self.log, SEGMENT)?.is_empty() {
            return Ok(false);
        }
        let [a, b] = self.manifests();
        let begun = exists(&a)? || exists(&b)? || !numbered(&self.data, SNAPSHOT)?.is_empty();
        Ok(!begun || exists(&self.unfinished_marker())?)
    }

    /// Every snapshot and segment on the disk, whether or not the manifest names it.
    pub fn history(&self) -> Result<Vec<(u64, PathBuf)>, Error> {
        Ok([numbered(&self.data, SNAPSHOT)?, numbered(&self.log, SEGMENT)?].concat())
    }

    pub fn data_free_bytes(&self) -> u64 {
        self.locks.first().map_or(0, free_bytes)
    }

    pub fn log_free_bytes(&self) -> u64 {
        self.locks.last().map_or(0, free_bytes)
    }
}

/// What a directory's file system has left. One that cannot say has nothing.
fn free_bytes(directory: &File) -> u64 {
    rustix::fs::fstatvfs(directory).map_or(0, |fs| fs.f_bavail * fs.f_frsize)
}

impl Drop for Layout {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        for lock in &self.locks {
            let _ = lock.unlock();
        }
    }
}

/// The entries of `directory` that are named `prefix` and a number, in order.
pub fn numbered(directory: &Path, prefix: &str) -> Result<Vec<(u64, PathBuf)>, Error> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).cannot("list", directory)? {
        let entry = entry.cannot("list", directory)?;
        let number = entry.file_name().to_str().and_then(|name| name.strip_prefix(prefix)?.parse().ok());
        found.extend(number.map(|number| (number, entry.path())));
    }
    found.sort();
    Ok(found)
}

/// Whether there is any snapshot or segment in `directory`.
pub fn holds_history(directory: &Path) -> Result<bool, Error> {
    Ok(!numbered(directory, SNAPSHOT)?.is_empty() || !numbered(directory, SEGMENT)?.is_empty())
}

fn ours(directory: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(directory.join("zabra")).cannot("resolve", directory)
}

fn lock(directory: &Path) -> Result<File, Error> {
    let file = File::open(directory).cannot("open", directory)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.into())),
        Err(TryLockError::Error(cause)) => Err(cause).cannot("lock", directory),
    }
}
