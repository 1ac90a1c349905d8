//! `zabra migrate check`: does all that a takeover would but write, and reports what it meets.

use std::{fmt::Display, fs, path::Path};

use indicatif::HumanBytes;
use rustix::fs::{Access, access, statvfs};
use serde_json::json;

use super::{flags, survey};
use crate::{
    cli::{
        Failure, Out, Result,
        data::spinner,
        serve::{ConfigArgs, check_certificates},
    },
    config::Config,
    limits, node,
    server::ZooKeeperPorts,
    takeover::{self, Imported},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Found,
    Needs,
    Differs,
    Unsafe,
}

#[derive(Default)]
pub(super) struct Report(Vec<(Kind, String)>);

impl Report {
    pub fn found(&mut self, text: impl Display) {
        self.0.push((Kind::Found, text.to_string()));
    }

    fn needs(&mut self, text: impl Display) {
        self.0.push((Kind::Needs, text.to_string()));
    }

    /// Something that clients or operators will notice.
    pub fn differs(&mut self, text: impl Display) {
        self.0.push((Kind::Differs, text.to_string()));
    }

    /// Something that stops the takeover, or that would lose data or lock clients out.
    pub fn is_unsafe(&mut self, text: impl Display) {
        self.0.push((Kind::Unsafe, text.to_string()));
    }
}

pub(super) fn run(args: &ConfigArgs, mut out: Out) -> Result {
    let mut settings = args.settings().map_err(Failure::bad_input)?;
    let (config, mut report) = (Config::new(&mut settings), Report::default());
    settings.warnings().iter().for_each(|warning| report.differs(warning));
    match config {
        Ok(config) => check(args, &config, &mut report),
        Err(error) => {
            report.is_unsafe(format_args!("{error}; the data is checked once the settings are valid"))
        }
    }
    report.0.sort_by_key(|(kind, _)| *kind);
    for (kind, text) in &report.0 {
        let label = match kind {
            Kind::Found => "found",
            Kind::Needs => "needs",
            Kind::Differs => "differs",
            Kind::Unsafe => "unsafe",
        };
        out.show(|| json!({ "kind": label, "text": text }), [format!("{label}: {text}")])?;
    }
    match report.0.iter().any(|(kind, _)| *kind == Kind::Unsafe) {
        true => Err(Failure::new("the move is not safe: mend what is marked unsafe")),
        false => out.show(|| json!({ "safe": true }), ["This server is safe to move."]),
    }
}

fn check(args: &ConfigArgs, config: &Config, report: &mut Report) {
    check_certificates(config)
        .err()
        .and_then(|it| it.message)
        .into_iter()
        .for_each(|it| report.is_unsafe(it));
    node::check_takeover(config).err().into_iter().for_each(|error| report.is_unsafe(error));
    let zookeeper = flags::find_zookeeper(&config.data_dir);
    match (ZooKeeperPorts::of(config).in_use(), &zookeeper) {
        (Some(_), _) => {}
        (None, Some(_)) => report.is_unsafe(
            "ZooKeeper runs on this data, but not on this server's ports, so a standby would serve beside it; \
             give both the same clientPort and clientPortAddress",
        ),
        (None, None) => report.differs("nothing listens on this server's ports, so a standby would take over at once"),
    }
    flags::check(args, zookeeper, report);
    let _progress = spinner("Reading ZooKeeper's data");
    // ZooKeeper may change its files while they are read, so only a repeated error is believed.
    let import = || takeover::import(&config.data_dir, &config.log_dir);
    match import().or_else(|_| import()) {
        Ok(Some(imported)) => {
            check_history(config, &imported, report);
            check_room(config, &imported, report);
            survey::check(config, &imported.image.state, report);
        }
        Ok(None) => report.is_unsafe(takeover::Error::NoFiles(config.data_dir.clone())),
        Err(error) => report.is_unsafe(error),
    }
}

fn check_history(config: &Config, imported: &Imported, report: &mut Report) {
    let (summary, zxid) = (imported.image.state.summary(), imported.image.base.zxid);
    let (nodes, bytes, sessions) = (summary.nodes, HumanBytes(summary.data_bytes), summary.sessions);
    report.found(format_args!("{nodes} nodes with {bytes} of data, and {sessions} sessions, at zxid {zxid}"));
    if imported.has_diverged {
        report.is_unsafe(
            "this member's tree does not match the digest in its log; stop its ZooKeeper, move its version-2 \
             directories away, and start it again, so that it copies the leader's tree",
        );
    }
    imported.check_voters(&config.roster).err().into_iter().for_each(|error| report.is_unsafe(error));
}

fn check_room(config: &Config, imported: &Imported, report: &mut Report) {
    let (tree, room) =
        (imported.image.state.memory_bytes(), limits::max_state_bytes(config.max_memory_bytes));
    let sizes = format!(
        "{} for the tree, of the {} that maxMemoryBytes allows it",
        HumanBytes(tree),
        HumanBytes(room)
    );
    report.needs(sizes);
    if tree > room / 10 * 9 {
        report.is_unsafe("the tree would have little or no room to grow; raise maxMemoryBytes");
    }
    // This process has just loaded the data as a standby does.
    if let Some(peak) = size_in("/proc/self/status", "VmHWM:") {
        let needed = HumanBytes(peak + 2 * config.catch_up_bytes as u64);
        report.needs(format_args!("{needed} of memory beside ZooKeeper's, while it loads the data"));
        let ours = size_in("/proc/self/status", "VmRSS:").unwrap_or(0);
        if let Some(free) = size_in("/proc/meminfo", "MemAvailable:").filter(|free| free + ours < needed.0) {
            report.is_unsafe(format_args!(
                "a standby needs {needed} of memory, and {} is free",
                HumanBytes(free + ours)
            ));
        }
    }
    let snapshot = imported.image.state.snapshot_bytes();
    let (snapshots, log) = (3 * snapshot, 3 * snapshot.max(config.snapshot_log_bytes));
    let needs = match config.data_dir == config.log_dir {
        true => vec![(&config.data_dir, snapshots + log)],
        false => vec![(&config.data_dir, snapshots), (&config.log_dir, log)],
    };
    for (directory, bytes) in needs {
        check_directory(directory, HumanBytes(bytes + config.min_free_bytes), report);
    }
}

fn check_directory(directory: &Path, needed: HumanBytes, report: &mut Report) {
    let name = directory.display();
    report.needs(format_args!("{needed} of free disk in {name}"));
    match access(directory, Access::WRITE_OK).and_then(|()| statvfs(directory)) {
        Ok(volume) if volume.f_bavail * volume.f_frsize >= needed.0 => {}
        Ok(volume) => report.is_unsafe(format_args!(
            "{name} has only {} free",
            HumanBytes(volume.f_bavail * volume.f_frsize)
        )),
        Err(cause) => report.is_unsafe(format_args!("this user cannot write in {name}: {cause}")),
    }
}

/// A figure from one of Linux's files of sizes, in bytes.
fn size_in(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
