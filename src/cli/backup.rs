//! `zabra backup`.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use indicatif::HumanBytes;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Failure, Remote, Result, output};
use crate::snapshot;

pub(super) async fn save(remote: &Remote, file: &Path) -> Result {
    let mut temporary = AtomicFile::new(file)?;
    let progress = output::progress("{spinner} {msg} {bytes} ({bytes_per_sec})").with_message("Received");
    let (mut backup, mut bytes) = (remote.admin()?.backup(remote.flags.local).await?, 0);
    while let Some(chunk) = backup.next().await? {
        temporary.file.write_all(&chunk).map_err(Failure::file("write", file))?;
        bytes += chunk.len() as u64;
        progress.set_position(bytes);
    }
    progress.set_message("Checked");
    progress.set_position(0);
    let checked = snapshot::read(progress.wrap_read(temporary.file.reopen()?));
    checked.map_err(|error| Failure::new(format!("the backup was not kept, because {error}")))?;
    temporary.commit()?;
    drop(progress);

    let (zxid, file) = (backup.zxid(), file.display().to_string());
    let line = format!("Saved everything through {zxid} in {file} ({}).", HumanBytes(bytes));
    remote.out().show(|| json!({ "file": file, "zxid": zxid, "bytes": bytes }), [line])
}

/// A temporary file that only its owner can read. `commit` syncs it and renames it to `target`.
/// Dropping it before then removes it.
pub(super) struct AtomicFile<'a> {
    pub file: NamedTempFile,
    target: &'a Path,
}

impl AtomicFile<'_> {
    pub fn new(target: &Path) -> Result<AtomicFile<'_>> {
        // Renaming over a device or a pipe would replace it.
        if target == "-" || fs::metadata(target).is_ok_and(|found| !found.is_file()) {
            return Err(Failure::bad_input(format!("{} is not a regular file", target.display())));
        }
        let file = NamedTempFile::new_in(directory(target)).map_err(Failure::file("write", target))?;
        Ok(AtomicFile { file, target })
    }

    pub fn commit(self) -> Result {
        let commit = || -> io::Result<()> {
            self.file.as_file().sync_all()?;
            self.file.persist(self.target)?;
            File::open(directory(self.target))?.sync_all()
        };
        commit().map_err(Failure::file("write", self.target))
    }
}

fn directory(file: &Path) -> &Path {
    file.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}
