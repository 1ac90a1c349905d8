//! From a data directory, whole or damaged, to a replica.

use std::{fmt::Display, sync::Arc, time::Instant};

use tokio::task::spawn_blocking;

use super::{Error, disk::Directory};
use crate::{
    config::Config,
    model::Zxid,
    replica::Replica,
    state::State,
    storage::{self, Found, Offline, Repair, Start},
    takeover::{self, Marker},
    zab::{Recovered, Time},
};

/// Room for a start's copy of a segment, or for the writes in flight when the disk fills.
const BALLAST_BYTES: u64 = 32 << 20;

/// A replica and the disk that it was read from.
pub(super) struct Life {
    pub replica: Replica,
    pub directory: Directory,
    /// The zero of the replica's clock.
    pub born: Instant,
}

pub(super) async fn open(config: Arc<Config>) -> Result<Life, Error> {
    spawn_blocking(move || match read(&config) {
        Err(Error::Storage(damage @ storage::Error::Damaged { .. })) => await_repair(&config, damage),
        life => life,
    })
    .await?
}

pub(super) async fn start_over(
    config: &Arc<Config>,
    cause: impl Display + Send + 'static,
) -> Result<Life, Error> {
    let config = config.clone();
    spawn_blocking(move || await_repair(&config, cause)).await?
}

/// Finds what would keep a server from starting on its directories, and changes nothing.
pub fn check(config: &Config) -> Result<(), Error> {
    let marker = || Marker::read(&config.data_dir, &config.log_dir);
    match Offline::open(&disk_settings(config)).and_then(|offline| offline.read()) {
        Ok((recovered, _)) => vet(config, &recovered, marker()?.as_ref()),
        Err(storage::Error::NoData(_)) => Ok(marker()?.map_or(Ok(()), |marker| marker.check_importable())?),
        Err(storage::Error::Locked(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn read(config: &Config) -> Result<Life, Error> {
    let marker = || Marker::read(&config.data_dir, &config.log_dir);
    let found = Found::read(&disk_settings(config), &mut || Ok(first_state(config, marker()?)?))?;
    let marker = marker()?;
    vet(config, &found.recovered, marker.as_ref())?;
    marker.iter().try_for_each(Marker::record)?;
    let (storage, recovered, state) = found.resume()?;
    Ok(begin(config, Directory::Open(Box::new(storage)), recovered, state))
}

/// What ZooKeeper left, if anything.
fn first_state(config: &Config, marker: Option<Marker>) -> Result<Start, takeover::Error> {
    match marker.as_ref().map_or(Ok(()), Marker::check_importable) {
        Err(stale @ takeover::Error::AlreadyTakenOver { last, .. }) if config.roster.len() > 1 => {
            tracing::warn!("{stale}; this server starts empty, and will catch up from its peers");
            return Ok(Start { history_seen: Zxid::new(last.epoch().next(), 0), ..Start::default() });
        }
        verdict => verdict?,
    }
    marker.iter().try_for_each(Marker::erase)?;
    let imported = takeover::import(&config.data_dir, &config.log_dir)?;
    Ok(imported.map_or_else(Start::default, |it| Start {
        image: it.image,
        accepted: it.accepted,
        ..Start::default()
    }))
}

/// Refuses a whole history that this server must not go on from.
fn vet(config: &Config, recovered: &Recovered, marker: Option<&Marker>) -> Result<(), Error> {
    if let Some(owner) = recovered.owner().filter(|&owner| owner != config.id) {
        return Err(Error::NotOurs { directory: config.data_dir.join("zabra"), owner, id: config.id });
    }
    let began_at = recovered.memberships().next().map_or(recovered.base.zxid, |it| it.founded_on);
    // A server that has lost its history serves nothing of its own, stale or not.
    let began_at =
        if recovered.last() == Zxid::ZERO { began_at.max(recovered.history_seen) } else { began_at };
    Ok(marker.map_or(Ok(()), |marker| marker.check_unchanged(began_at))?)
}

/// Starts empty under a new disk identity, which has no vote until the leader restores its seat.
fn await_repair(config: &Config, cause: impl Display) -> Result<Life, Error> {
    if config.roster.len() == 1 {
        return Err(Error::NoOtherCopy(cause.to_string()));
    }
    let repair = Repair::begin(&disk_settings(config))?;
    tracing::error!("{cause}; the files stay as they are until a leader with a quorum can replace them");
    let recovered = repair.recovered();
    Ok(begin(config, Directory::Damaged(Box::new(repair)), recovered, State::default()))
}

fn begin(config: &Config, directory: Directory, recovered: Recovered, state: State) -> Life {
    let seed = getrandom::u64().expect("the operating system gives random bytes");
    let replica = Replica::new(super::settings(config), recovered, state, seed, Time::ZERO);
    Life { replica, directory, born: Instant::now() }
}

fn disk_settings(config: &Config) -> storage::Settings {
    let mut settings = storage::Settings::new(config.data_dir.clone(), config.log_dir.clone());
    // Starting a segment takes several syncs. A majority should not be doing so at once.
    settings.segment_bytes -= fastrand::u64(..settings.segment_bytes / 3);
    settings.ballast_bytes = BALLAST_BYTES.min(config.min_free_bytes / 8);
    settings
}
