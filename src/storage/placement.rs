//! Tells a wrong `dataDir` or `dataLogDir` from damage, before anything is created or locked.
//!
//! Damage is repaired from the peers. A wrong setting or a missing mount must only be undone, which
//! works as long as the server has changed nothing.

use std::path::{Path, PathBuf};

use super::{
    Error, Settings,
    layout::{self, DATA_MANIFEST, LOG_MANIFEST, SEGMENT, SNAPSHOT, UNFINISHED},
};

/// What one `zabra/` directory holds, whichever half of a server it is meant for.
struct Contents {
    path: PathBuf,
    has_snapshots: bool,
    has_segments: bool,
}

impl Contents {
    fn of(setting: &str, parent: &Path) -> Result<Contents, Error> {
        let path = layout::ours(parent)?;
        let has_manifest = |directory: &&Path| {
            [DATA_MANIFEST, LOG_MANIFEST].iter().any(|name| directory.join(name).exists())
        };
        if let Some(found) = [parent, &path.join("zabra")].into_iter().find(has_manifest) {
            return Err(Error::Misplaced(format!(
                "zabra's files are in {}, but {setting} puts them in {}",
                found.display(),
                path.display()
            )));
        }
        let has = |prefix| Ok::<_, Error>(path.is_dir() && !layout::numbered(&path, prefix)?.is_empty());
        let (has_snapshots, has_segments) = (has(SNAPSHOT)?, has(SEGMENT)?);
        Ok(Contents { path: path.canonicalize().unwrap_or(path), has_snapshots, has_segments })
    }

    fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }
}

pub fn check(settings: &Settings) -> Result<(), Error> {
    let data = Contents::of("dataDir", &settings.data_dir)?;
    let log = Contents::of("dataLogDir", &settings.log_dir)?;
    let (data_path, log_path) = (data.path.display(), log.path.display());
    let has_data = data.has_snapshots || data.has(DATA_MANIFEST);
    let has_log = log.has_segments || log.has(LOG_MANIFEST);
    let missing = |what, setting, empty, other| {
        format!(
            "this server has data in {other}, but no {what} in {empty}; set {setting} as it was or mount its \
             volume, or if those files are lost for good, move the rest away too"
        )
    };
    Err(Error::Misplaced(if data.path != log.path && data.has_segments {
        format!(
            "the log is in {data_path}, but dataLogDir puts it in {log_path}; set dataDir and dataLogDir as \
             they were, or move log.*, {LOG_MANIFEST} and tip there"
        )
    } else if data.path != log.path && log.has_snapshots {
        format!(
            "the snapshots are in {log_path}, but dataDir puts them in {data_path}; set dataDir and \
             dataLogDir as they were, or move snapshot.* and {DATA_MANIFEST} there"
        )
    } else if has_data && !has_log && !data.has(UNFINISHED) {
        missing("log", "dataLogDir", &log_path, &data_path)
    } else if has_log && !has_data {
        missing("snapshot", "dataDir", &data_path, &log_path)
    } else {
        return Ok(());
    }))
}
