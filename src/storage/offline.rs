//! The directory of a stopped server, for the commands that inspect or replace its history.

use std::path::PathBuf;

use super::{
    Error, Settings, checkpoint,
    fresh::{self, Start},
    layout::Layout,
    manifest::{Manifest, Reason},
    recovery,
};
use crate::{
    model::{Epoch, Zxid},
    replica::Image,
    state::State,
    zab::{Batch, Recovered},
};

/// A locked directory that exists. Only [`Offline::replace`] changes it.
pub struct Offline {
    layout: Layout,
    manifest: Manifest,
}

/// The verdict on one part of a directory: what it holds, or what is wrong with it.
pub type Finding = Result<(PathBuf, String), Error>;

impl Offline {
    pub fn open(settings: &Settings) -> Result<Offline, Error> {
        let layout = Layout::lock(settings)?;
        if layout.is_new()? {
            return Err(Error::NoData(layout.data.clone()));
        }
        Ok(Offline { manifest: Manifest::load(&layout)?, layout })
    }

    /// What a server would start from.
    pub fn read(&self) -> Result<(Recovered, State), Error> {
        recovery::recover(&self.layout, &mut self.manifest.clone(), &scratch())
    }

    /// The whole log, from the older snapshot on.
    pub fn log(&self) -> Result<Vec<Batch>, Error> {
        let base = self.manifest.snapshots.first().map_or(Zxid::ZERO, |snapshot| snapshot.zxid);
        recovery::replay(&self.layout, &mut self.manifest.clone(), base, &scratch())
    }

    /// The last commit mark. Entries after it may or may not be committed.
    pub fn committed(&self) -> Zxid {
        self.manifest.committed_through()
    }

    /// Checks every part in turn, even those that a server would read only if another were damaged.
    pub fn verify(&self) -> impl Iterator<Item = Finding> {
        let manifests = self.layout.manifests().into_iter().map(|path| {
            let Manifest { cluster, accepted, committed, .. } = Manifest::read(&path)?;
            let cluster = cluster.map_or("no cluster yet".into(), |id| format!("cluster {id}"));
            Ok((path, format!("{cluster}, accepted epoch {accepted}, commit mark {committed}")))
        });
        let snapshots = self.manifest.snapshots.iter().map(|&info| {
            let summary = checkpoint::load(&self.layout, info)?.state.summary();
            let content =
                format!("zxid {}, {} nodes, {} sessions", info.zxid, summary.nodes, summary.sessions);
            Ok((self.layout.snapshot(info.number), content))
        });
        let log = std::iter::once_with(|| {
            let batches = self.log()?;
            let content = match batches.first().zip(batches.last()) {
                Some((first, last)) => {
                    format!("an unbroken log from zxid {} to {}", first.first, last.last())
                }
                None => "an empty log".into(),
            };
            Ok((self.layout.log.clone(), content))
        });
        manifests.chain(snapshots).chain(log)
    }

    /// Starts again from `image`, with a new disk id and no cluster, in one atomic step. The old
    /// files move to a `replaced-*` directory, whose path this returns.
    pub fn replace(self, image: Image, accepted: Epoch) -> Result<PathBuf, Error> {
        fresh::replace(
            self.layout,
            Some(&self.manifest),
            &Start { image, cluster: None, accepted },
            Reason::Replaced,
        )
    }
}

/// A place for copies of segments that is outside the directory, which may be read-only.
fn scratch() -> PathBuf {
    std::env::temp_dir().join(format!("zabra-{:016x}", fresh::random()))
}
