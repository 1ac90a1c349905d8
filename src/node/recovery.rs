//! From a data directory, whole or damaged, to a replica.

use std::{fmt::Display, sync::Arc, time::Instant};

use tokio::task::spawn_blocking;

use super::Error;
use crate::{
    config::Config,
    replica::Replica,
    storage::{self, Storage},
    takeover,
    zab::Time,
};

/// Room for a start's copy of a segment, or for the writes in flight when the disk fills.
const BALLAST_BYTES: u64 = 32 << 20;

/// A replica and the disk that it was read from.
pub(super) struct Life {
    pub replica: Replica,
    pub storage: Storage,
    /// The zero of the replica's clock.
    pub born: Instant,
}

pub(super) async fn open(config: Arc<Config>) -> Result<Life, Error> {
    spawn_blocking(move || match read(&config) {
        Err(damage @ storage::Error::Damaged { .. }) if config.is_standalone() => {
            Err(Error::NoOtherCopy(damage))
        }
        Err(damage @ storage::Error::Damaged { .. }) => discard(&config, damage),
        life => Ok(life?),
    })
    .await?
}

pub(super) async fn start_over(
    config: &Arc<Config>,
    cause: impl Display + Send + 'static,
) -> Result<Life, Error> {
    let config = config.clone();
    spawn_blocking(move || discard(&config, cause)).await?
}

/// Starts empty under a new disk identity, which has no vote until the leader restores its seat.
fn discard(config: &Config, cause: impl Display) -> Result<Life, Error> {
    let kept = Storage::set_aside(&disk_settings(config))?;
    tracing::error!(
        "{cause}; the files are now in {}, and this server will catch up from its peers",
        kept.display()
    );
    Ok(read(config)?)
}

fn read(config: &Config) -> Result<Life, storage::Error> {
    let from_zookeeper = || {
        let imported = takeover::import(&config.data_dir, &config.log_dir)?;
        Ok(imported.map(|imported| (imported.image, imported.accepted)))
    };
    let (storage, recovered, state) = Storage::open(&disk_settings(config), from_zookeeper)?;
    let seed = getrandom::u64().expect("the operating system gives random bytes");
    let replica = Replica::new(super::settings(config), recovered, state, seed, Time::ZERO);
    Ok(Life { replica, storage, born: Instant::now() })
}

fn disk_settings(config: &Config) -> storage::Settings {
    let mut settings = storage::Settings::new(config.data_dir.clone(), config.log_dir.clone());
    // Starting a segment takes several syncs. A majority should not be doing so at once.
    settings.segment_bytes -= fastrand::u64(..settings.segment_bytes / 3);
    settings.ballast_bytes = BALLAST_BYTES.min(config.min_free_bytes / 8);
    settings
}
