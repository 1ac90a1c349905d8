//! `zabra backup`.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use indicatif::HumanBytes;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Failure, Remote, Result, output, signals::Signals};
use crate::snapshot;

#[derive(clap::Args)]
pub(super) struct Backup {
    /// It is written, or replaced, only once the snapshot is whole and has been checked
    file: PathBuf,
}

impl Backup {
    pub async fn run(self, remote: &mut Remote) -> Result {
        Signals::catch()?.interrupt(self.save(remote)).await
    }

    async fn save(&self, remote: &Remote) -> Result {
        let mut draft = Draft::new(&self.file)?;
        let progress = output::progress("{spinner} {msg} {bytes} ({bytes_per_sec})").with_message("Received");
        let (mut backup, mut bytes) = (remote.admin()?.backup(remote.manner.local).await?, 0);
        while let Some(chunk) = backup.next().await? {
            draft.file.write_all(&chunk).map_err(Failure::file("write", &self.file))?;
            bytes += chunk.len() as u64;
            progress.set_position(bytes);
        }
        progress.set_message("Checked");
        progress.set_position(0);
        let checked = snapshot::read(progress.wrap_read(draft.file.reopen()?));
        checked.map_err(|error| Failure::new(format!("the backup was not kept, because {error}")))?;
        draft.keep()?;
        drop(progress);

        let (zxid, file) = (backup.zxid(), self.file.display().to_string());
        let line = format!("Saved everything through {zxid} in {file} ({}).", HumanBytes(bytes));
        Ok(remote.out().show(|| json!({ "file": file, "zxid": zxid, "bytes": bytes }), [line])?)
    }
}

/// A file that only its owner can read, and that takes its name once it is whole and durable.
/// Dropping it before then removes it.
pub(super) struct Draft<'a> {
    pub file: NamedTempFile,
    target: &'a Path,
}

impl Draft<'_> {
    pub fn new(target: &Path) -> Result<Draft<'_>> {
        // Renaming over a device or a pipe would replace it.
        if target == "-" || fs::metadata(target).is_ok_and(|found| !found.is_file()) {
            return Err(Failure::bad_input(format!("{} is not a regular file", target.display())));
        }
        let file = NamedTempFile::new_in(directory(target)).map_err(Failure::file("write", target))?;
        Ok(Draft { file, target })
    }

    pub fn keep(self) -> Result {
        let keep = || -> io::Result<()> {
            self.file.as_file().sync_all()?;
            self.file.persist(self.target)?;
            File::open(directory(self.target))?.sync_all()
        };
        keep().map_err(Failure::file("write", self.target))
    }
}

fn directory(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
