//! What can go wrong with a disk.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Only [`Error::Damaged`] and [`Error::StateCorrupt`] have remedies that need no operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something that was durable is gone or changed. See [`Repair`](super::Repair).
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} is in use by another zabra process: stop that one, or use another directory", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} is in format {found}, and this zabra reads up to format {newest}: run the version that wrote it",
        path.display()
    )]
    UnknownFormat { path: PathBuf, found: u32, newest: u32 },
    /// The files are not where the settings say, or do not belong together.
    #[error("{0}; nothing was changed")]
    Misplaced(String),
    #[error("the state in memory no longer matches its digest; check this machine's memory")]
    StateCorrupt,
    #[error("{} holds no zabra data: check dataDir and dataLogDir", .0.display())]
    NoData(PathBuf),
    /// The caller could not make the first state of a new directory.
    #[error("{0}")]
    Seed(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("an earlier write to the disk failed, so no more are tried")]
    Stopped,
}

impl Error {
    pub(super) fn damaged(path: &Path, cause: impl fmt::Display) -> Error {
        Error::Damaged { path: path.into(), cause: cause.to_string() }
    }

    /// Sorts a failure to read a file that must exist. A lost file or a bad sector is damage; a
    /// lack of permission, memory or descriptors says nothing against the data.
    pub(super) fn unreadable(path: &Path, cause: io::Error) -> Error {
        if cause.kind() == io::ErrorKind::NotFound {
            Error::damaged(path, "it is missing")
        } else if rustix::io::Errno::from_io_error(&cause) == Some(rustix::io::Errno::IO) {
            Error::damaged(path, cause)
        } else {
            Error::Io { action: "read", path: path.into(), cause }
        }
    }
}

/// Says what was being done to which file.
pub(super) trait Context<T> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause: cause.into() })
    }
}
