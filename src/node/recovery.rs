//! From a data directory, whole or damaged, to consensus and a replica.

use std::{fmt::Display, sync::Arc, time::Duration};

use tokio::task::spawn_blocking;

use super::{
    audit::Audit,
    clock::{Clock, wall_ms},
    disk::Directory,
    error::Error,
};
use crate::{
    config::Config,
    consensus::{self, Consensus},
    limits::{self, Budget},
    model::{Epoch, Zxid},
    replica::{self, Replica},
    snapshot::Image,
    state::{self, State},
    storage::{self, Found, Offline, Repair, Start},
    takeover::{self, Handback, Marker},
    zab::{self, Recovered},
};

/// Room for a start's copy of a segment, or for the writes in flight when the disk fills.
const BALLAST_BYTES: u64 = 32 << 20;

/// A server as it was read from its disk.
pub(super) struct Opened {
    pub consensus: Consensus,
    /// What the replica has to say once it has applied the log.
    pub first_inputs: Vec<consensus::Input>,
    pub replica: Replica,
    pub audit: Option<Audit>,
    pub directory: Directory,
    pub clock: Clock,
}

pub(super) async fn open(config: Arc<Config>, budget: Budget) -> Result<Opened, Error> {
    spawn_blocking(move || match read(&config, budget.clone()) {
        Err(Error::Storage(damage @ storage::Error::Damaged { .. })) => await_repair(&config, budget, damage),
        opened => opened,
    })
    .await?
}

pub(super) async fn start_over(
    config: &Arc<Config>,
    budget: Budget,
    cause: impl Display + Send + 'static,
) -> Result<Opened, Error> {
    let config = config.clone();
    spawn_blocking(move || await_repair(&config, budget, cause)).await?
}

/// Finds what would keep a server from starting on its directories, or else says what it would start
/// from. It changes nothing.
pub fn check(config: &Config) -> Result<String, Error> {
    Handback::check_not_begun(&config.data_dir)?;
    let marker = || Marker::read(&config.data_dir, &config.log_dir);
    match Offline::open(&disk_settings(config)).and_then(|offline| offline.read()) {
        Ok((recovered, _)) => {
            vet(config, &recovered, marker()?.as_ref())?;
            Ok(format!("Its history ends at zxid {}.", recovered.last()))
        }
        Err(storage::Error::NoData(_)) => Ok(match marker()?.map(|marker| marker.check_importable()) {
            None => "It has no data there, and will start empty.".into(),
            Some(Ok(())) => "It has no data of its own there, and will take over ZooKeeper's.".into(),
            Some(Err(stale)) if config.roster.len() > 1 => format!("It will start empty: {stale}."),
            Some(Err(stale)) => return Err(stale.into()),
        }),
        Err(storage::Error::Locked(_)) => Ok("A server is using that data, so it was not read.".into()),
        Err(error) => Err(error.into()),
    }
}

/// The history of a stopped server that is to go back to ZooKeeper, whose directories stay locked.
pub fn read_stopped(config: &Config) -> Result<(Offline, Recovered, State), Error> {
    let offline = Offline::open(&disk_settings(config))?;
    let (recovered, state) = offline.read()?;
    let marker = Marker::read(&config.data_dir, &config.log_dir)?;
    vet(config, &recovered, marker.as_ref())?;
    Ok((offline, recovered, state))
}

fn read(config: &Config, budget: Budget) -> Result<Opened, Error> {
    Handback::check_not_begun(&config.data_dir)?;
    let marker = || Marker::read(&config.data_dir, &config.log_dir);
    let found = Found::read(&disk_settings(config), &mut || Ok(first_state(config, marker()?)?))?;
    let marker = marker()?;
    vet(config, &found.recovered, marker.as_ref())?;
    marker.iter().try_for_each(Marker::record)?;
    let unsaved_bytes = found.applied_bytes;
    let (storage, recovered, state) = found.resume()?;
    let mut opened = begin(config, budget, Directory::Open(Box::new(storage)), recovered, state, false)?;
    opened.consensus.count_unsaved(unsaved_bytes);
    Ok(opened)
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
    // A standby that refused these voters may be started again once its ZooKeeper has stopped.
    imported.iter().filter(|_| config.stands_by).try_for_each(|it| it.check_voters(&config.roster))?;
    Ok(imported.map_or_else(Start::default, |it| Start {
        image: it.image,
        accepted: it.accepted,
        ..Start::default()
    }))
}

/// Refuses a whole history that this server must not go on from.
fn vet(config: &Config, recovered: &Recovered, marker: Option<&Marker>) -> Result<(), Error> {
    let directory = config.data_dir.join("zabra");
    if let Some(owner) = recovered.owner().filter(|&owner| owner != config.id) {
        return Err(Error::NotOurs { directory, owner, id: config.id });
    }
    let members = recovered.memberships().last().map_or(1, |membership| membership.seats.len());
    if members > 1 && config.is_standalone() {
        return Err(Error::NotStandalone { directory, members });
    }
    let began_at = match recovered.memberships().next().map(|membership| membership.founded_on) {
        // A server that has lost its history serves nothing of its own, stale or not.
        None if recovered.last() == Zxid::ZERO => recovered.history_seen,
        None => recovered.last(),
        // Of ZooKeeper's members, this one may have logged proposals that the founder lacked.
        Some(founded_on) if founded_on.epoch() > Epoch(0) && members > 1 => {
            let mut lineage = recovered.base.lineage.clone();
            recovered.batches.iter().for_each(|batch| lineage.extend(batch));
            Zxid::new(lineage.first_epoch(founded_on), 0)
        }
        Some(founded_on) => founded_on,
    };
    Ok(marker.map_or(Ok(()), |marker| marker.check_unchanged(began_at))?)
}

/// Starts empty under a new disk identity, which has no vote until the leader restores its seat.
fn await_repair(config: &Config, budget: Budget, cause: impl Display) -> Result<Opened, Error> {
    if config.roster.len() == 1 {
        return Err(Error::NoOtherCopy(cause.to_string()));
    }
    let repair = Repair::begin(&disk_settings(config))?;
    tracing::error!("{cause}; the files stay as they are until a leader with a quorum can replace them");
    let recovered = repair.recovered();
    begin(config, budget, Directory::Damaged(Box::new(repair)), recovered, State::default(), false)
}

pub(super) fn begin(
    config: &Config,
    budget: Budget,
    directory: Directory,
    recovered: Recovered,
    state: State,
    is_exact_import: bool,
) -> Result<Opened, Error> {
    if state.memory_bytes() > limits::max_state_bytes(config.max_memory_bytes) {
        let (state, budget) = (state.memory_bytes(), config.max_memory_bytes);
        tracing::warn!(
            "the tree takes {state} bytes, and maxMemoryBytes ({budget}) leaves it no room to grow; delete nodes, or raise that"
        );
    }
    let seed = getrandom::u64().expect("the operating system gives random bytes");
    let audit = Audit::start(config, &recovered, &state, wall_ms())?;
    let (clock, image) = (Clock::start(config.heartbeat), Image { base: recovered.base.clone(), state });
    let (consensus, committed) =
        Consensus::new(consensus_settings(config, is_exact_import), recovered, seed, clock.now());
    let mut replica = Replica::new(replica_settings(config, budget), image, seed, clock.now());
    let effects =
        replica.step(|| clock.now(), wall_ms(), committed.into_iter().map(replica::Input::Consensus));
    let for_consensus =
        |effect| if let replica::Effect::Consensus(input) = effect { Some(input) } else { None };
    Ok(Opened {
        consensus,
        audit,
        first_inputs: effects.into_iter().filter_map(for_consensus).collect(),
        replica,
        directory,
        clock,
    })
}

fn consensus_settings(config: &Config, is_exact_import: bool) -> consensus::Settings {
    let zab = zab::Settings {
        id: config.id,
        seed_roster: config.founding_roster(),
        heartbeat: config.heartbeat,
        leader_timeout: config.leader_timeout,
        // Nobody could dial a server that has no peer port, so it has nobody to wait for.
        founding_grace: if config.is_standalone() { Duration::ZERO } else { config.founding_grace },
        bootstrap: config.bootstrap,
        is_exact_import,
        disk_timeout: config.disk_timeout,
        disk_lag_bytes: limits::DISK_LAG_BYTES.min(config.max_memory_bytes / 32)
            + limits::max_write_bytes(config.max_value_bytes),
        catch_up_bytes: config.catch_up_bytes,
        rules: state::RULES,
        #[cfg(feature = "testing")]
        first_counter: crate::crash::first_counter(),
        #[cfg(not(feature = "testing"))]
        first_counter: 1,
    };
    let &Config { quorum_patience, snapshot_log_bytes, scrub_interval, min_free_bytes, .. } = config;
    consensus::Settings {
        zab,
        quorum_patience,
        snapshot_log_bytes,
        scrub_interval,
        min_free_bytes,
        max_state_bytes: limits::max_state_bytes(config.max_memory_bytes),
        discard_bytes: limits::DISCARD_BYTES,
    }
}

fn replica_settings(config: &Config, budget: Budget) -> replica::Settings {
    replica::Settings {
        id: config.id,
        lines: config.roster.clone(),
        heartbeat: config.heartbeat,
        session_timeout_ms: config.session_timeout_ms.clone(),
        max_value_bytes: config.max_value_bytes,
        enforce_quota: config.enforce_quota,
        sweep_interval: config.sweep_interval,
        watch_history_bytes: config.watch_history_bytes,
        waiting_write_bytes: limits::waiting_write_bytes(&budget),
        budget,
    }
}

pub(super) fn disk_settings(config: &Config) -> storage::Settings {
    let mut settings = storage::Settings::new(config.data_dir.clone(), config.log_dir.clone());
    settings.segment_bytes = settings.segment_bytes.min(config.volume_bytes / 32);
    // Making a segment takes several syncs, which compete with the log's. A majority should not be doing so at once.
    settings.segment_bytes -= fastrand::u64(..settings.segment_bytes / 3);
    settings.tail_bytes = config.catch_up_bytes.max(config.watch_history_bytes);
    settings.ballast_bytes = BALLAST_BYTES.min(config.min_free_bytes / 2);
    settings
}
