//! A seed picks an operator's mistakes on real servers and directories. Some of them do lose writes or
//! start a second history. What must hold is that the servers make nothing worse:
//!
//! - Servers that can all reach each other do not go on serving two histories.
//! - No server destroys the last copy of a write that it knows to be committed.
//! - No server panics.
//!
//! `OPERATOR_SEEDS=0..100 cargo test --test ensemble no_mistake -- --nocapture` runs more seeds. A seed
//! fixes the mistakes, but not the timing around them.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::time::sleep;
use zabra::model::{ServerId, Status, Zxid};

use crate::{
    harness::{Ensemble, eventually, zabra},
    operations::mistakes::files,
};

const ROUNDS: usize = 6;
/// A run mostly waits, so several fit on one core.
const SEEDS_AT_ONCE: usize = 4;

#[test]
fn no_mistake_serves_two_histories_or_destroys_a_last_copy() {
    let range = env::var("OPERATOR_SEEDS").unwrap_or("0..4".into());
    let (start, end) = range.split_once("..").expect("OPERATOR_SEEDS is START..END");
    let seeds: Vec<u64> = (start.parse().unwrap()..end.parse().unwrap()).collect();
    let (mut tallies, mut failed) = (Vec::new(), Vec::new());
    for seeds in seeds.chunks(SEEDS_AT_ONCE) {
        let spawn = |&seed| thread::Builder::new().name(format!("seed {seed}")).spawn(move || run(seed));
        let threads: Vec<_> = seeds.iter().map(spawn).collect();
        for (seed, thread) in seeds.iter().zip(threads) {
            match thread.unwrap().join() {
                Ok(tally) => tallies.push(tally),
                Err(_) => failed.push(seed),
            }
        }
    }
    assert!(failed.is_empty(), "seeds {failed:?} failed; run one again with OPERATOR_SEEDS=N..N+1");
    let total = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
    let totals = [total(|it| it.acknowledged), total(|it| it.guarded), total(|it| it.refusals)];
    println!("{} seeds: {totals:?} writes acknowledged, writes guarded and refusals", seeds.len());
    assert!(seeds.len() < 4 || totals.iter().all(|&total| total >= seeds.len()), "the runs did too little");
}

#[tokio::main(flavor = "current_thread")]
async fn run(seed: u64) -> Tally {
    let mut operator = Operator::new(seed);
    if operator.rng.u8(..5) > 0 {
        operator.ensemble.ids().into_iter().for_each(|id| operator.launch(id, false));
        operator.ensemble.leader().await;
        operator.observe().await;
    }
    for _ in 0..ROUNDS {
        if operator.rng.bool() {
            operator.mend();
        }
        for _ in 0..operator.rng.u8(1..3) {
            operator.slip().await;
        }
        operator.start_some(0.8).await;
    }
    operator.mend();
    operator.start_some(1.0).await;
    operator.ensemble.ids().into_iter().for_each(|id| operator.stop(id));
    operator.audit();
    operator.tally
}

#[derive(Clone, Copy, Default)]
struct Tally {
    acknowledged: usize,
    /// The most writes that the servers were bound to keep at one time.
    guarded: usize,
    /// How often a server was found to have exited with an error, or to wait for a reason.
    refusals: usize,
}

/// A `dataDir` and a `dataLogDir`, which may be the same.
type Directories = [PathBuf; 2];

/// The part of a server's file that the operator gets wrong.
#[derive(Clone, Debug, PartialEq)]
struct Site {
    lines: Vec<ServerId>,
    secret: &'static str,
    directories: Directories,
}

struct Operator {
    seed: u64,
    /// No draw depends on what the servers do, so that a seed always gives the same mistakes.
    rng: Rng,
    ensemble: Ensemble,
    has_log_directories: bool,
    sites: BTreeMap<ServerId, Site>,
    /// Every pair of directories that a server has been started on.
    used: BTreeSet<Directories>,
    /// The old copies of each server's directories.
    shelf: BTreeMap<ServerId, Vec<Directories>>,
    /// The acknowledged writes, by their values.
    writes: BTreeMap<String, Zxid>,
    /// Those that must still be on some disk at the next audit.
    owed: BTreeSet<String>,
    story: Vec<String>,
    tally: Tally,
}

/// Mistakes.
impl Operator {
    fn new(seed: u64) -> Operator {
        let mut rng = Rng::with_seed(seed);
        let mut ensemble = Ensemble::new(rng.choice([3, 3, 3, 5]).unwrap());
        ensemble.set("leaderTimeoutMs", 600);
        ensemble.set("quorumPatienceMs", 500);
        ensemble.set("foundingGraceMs", 200);
        ensemble.set("snapshotLogBytes", rng.choice(["500", "1MiB"]).unwrap());
        ensemble.set("catchUpBytes", rng.choice(["200", "1MiB"]).unwrap());
        let (sites, used, shelf, writes, owed, story, tally) = Default::default();
        let has_log_directories = rng.bool();
        let mut operator = Operator {
            seed,
            rng,
            ensemble,
            has_log_directories,
            sites,
            used,
            shelf,
            writes,
            owed,
            story,
            tally,
        };
        operator.sites =
            operator.ensemble.ids().into_iter().map(|id| (id, operator.right_site(id))).collect();
        operator
    }

    fn right_site(&self, id: ServerId) -> Site {
        let data = self.ensemble.data_dir(id);
        let log = if self.has_log_directories { self.path(format!("log-{id}")) } else { data.clone() };
        // Deriving a key from a secret is most of the cost of a start, so most ensembles have none.
        let secret = if self.seed % 8 == 7 { "a secret that is long enough" } else { "" };
        Site { lines: self.ensemble.ids(), secret, directories: [data, log] }
    }

    async fn slip(&mut self) {
        let mut ids = self.ensemble.ids();
        self.rng.shuffle(&mut ids);
        let (any, other, majority) = (ids[0], ids[1], &ids[..=ids.len() / 2]);
        match self.rng.u8(..17) {
            0..2 => self.stop(any),
            2 => self.wipe(&[any]),
            3 => self.wipe(majority),
            4..6 => self.copy(any),
            6..8 => self.put_back(any),
            8 => {
                // The old copy comes up among servers that missed the same writes as it did.
                majority.iter().for_each(|&id| self.stop(id));
                self.copy(any);
                self.start(any);
                self.observe().await;
                ids.iter().for_each(|&id| self.stop(id));
                self.put_back(any);
                majority.iter().for_each(|&id| self.start(id));
                self.observe().await;
            }
            9..11 => {
                ids.retain(|&id| id == any || self.rng.u8(..3) == 0);
                self.edit(any, |site| site.lines = ids);
            }
            11 => {
                // A replaced server is tried out alone, while the others are down and cannot warn it.
                ids.iter().for_each(|&id| self.stop(id));
                self.wipe(&[any]);
                self.edit(any, |site| site.lines = vec![any]);
                self.start(any);
                self.observe().await;
            }
            12 => self.edit(any, |site| site.secret = "the secret of another ensemble"),
            13 => {
                let [ours, theirs] = [any, other].map(|id| self.sites[&id].directories.clone());
                self.edit(any, |site| site.directories = theirs);
                self.edit(other, |site| site.directories = ours);
            }
            _ => {
                // One wrong template may reach every server.
                let (kind, count) = (self.rng.u8(..7), self.rng.choice([1, ids.len()]).unwrap());
                ids[..count].iter().for_each(|&id| self.misplace(id, other, kind));
            }
        }
    }

    fn misplace(&mut self, id: ServerId, other: ServerId, kind: u8) {
        let [data, log] = self.right_site(id).directories;
        // To a server, a mistyped path and a volume that is not mounted are both an empty directory.
        let empty = self.path(format!("empty-{}", self.story.len()));
        let directories = match kind {
            0 => [empty.clone(), empty],
            1 => [empty, log],
            2 => [data, empty],
            3 if data == log => [data.clone(), data.join("log")],
            3 => [data.clone(), data],
            4 => [log, data],
            5 => [data.join("zabra"), log.join("zabra")],
            _ => [data, self.right_site(other).directories[1].clone()],
        };
        self.edit(id, |site| site.directories = directories);
    }

    fn mend(&mut self) {
        for id in self.ensemble.ids() {
            let right = self.right_site(id);
            if self.sites[&id] != right {
                self.edit(id, |site| *site = right);
            }
        }
    }

    fn edit(&mut self, id: ServerId, change: impl FnOnce(&mut Site)) {
        self.stop(id);
        change(self.sites.get_mut(&id).unwrap());
        self.tell(format!("give {id} {:?}", self.sites[&id]));
    }

    fn wipe(&mut self, ids: &[ServerId]) {
        let directories = ids.iter().flat_map(|&id| self.right_site(id).directories);
        self.overwrite(directories.map(|directory| (directory, self.path("nothing".into()))).collect());
    }

    fn copy(&mut self, id: ServerId) {
        let name = format!("copy-{}", self.story.len());
        self.tell(format!("copy the directories of {id} to {name}"));
        let (from, to) = (self.right_site(id).directories, self.path(name));
        let copy = self.while_frozen(|| copy_both(&from, &to));
        self.shelf.entry(id).or_default().push(copy);
    }

    /// Puts back the latest copy of both directories, or now and then of only one.
    fn put_back(&mut self, id: ServerId) {
        let Some(copy) = self.shelf.get_mut(&id).and_then(Vec::pop) else { return self.copy(id) };
        let halves = self.rng.choice([0..2, 0..2, 0..2, 0..1, 1..2]).unwrap();
        let directories = self.right_site(id).directories;
        self.overwrite(halves.map(|half| (directories[half].clone(), copy[half].clone())).collect());
    }

    /// Replaces each key with a copy of its value. What is lost by that is no server's fault.
    fn overwrite(&mut self, replacements: BTreeMap<PathBuf, PathBuf>) {
        let is_replaced = |path: &PathBuf| replacements.keys().any(|directory| path.starts_with(directory));
        for id in self.ensemble.ids() {
            if self.sites[&id].directories.iter().any(is_replaced) {
                self.stop(id);
            }
        }
        self.audit();
        self.tell(format!("overwrite {replacements:?}"));
        replacements.iter().for_each(|(directory, source)| replace(directory, source));
        self.take_stock();
    }

    /// Starts this share of the stopped servers in any order, and at times lets them run in between.
    async fn start_some(&mut self, share: f64) {
        let mut ids = self.ensemble.ids();
        self.rng.shuffle(&mut ids);
        for id in ids {
            if self.rng.f64() < share {
                self.start(id);
                if self.rng.u8(..8) == 0 {
                    self.observe().await;
                }
            }
        }
        self.observe().await;
    }

    fn start(&mut self, id: ServerId) {
        let has_flag = self.rng.u8(..6) == 0;
        if !self.is_up(id) {
            self.launch(id, has_flag);
        }
    }

    fn launch(&mut self, id: ServerId, has_flag: bool) {
        let Site { lines, secret, directories } = self.sites[&id].clone();
        for peer in self.ensemble.ids() {
            let line = if lines.contains(&peer) { self.ensemble.member(peer) } else { String::new() };
            self.ensemble.set_on(id, &format!("server.{peer}"), line);
        }
        self.ensemble.set_on(id, "peer.secret", secret);
        self.ensemble.set_on(id, "dataDir", directories[0].display());
        self.ensemble.set_on(id, "dataLogDir", directories[1].display());
        self.used.insert(directories);
        self.tell(format!("start {id}{}", if has_flag { " with --bootstrap" } else { "" }));
        if has_flag { self.ensemble.bootstrap(id) } else { self.ensemble.start(id) }
    }

    fn stop(&mut self, id: ServerId) {
        if self.is_up(id) {
            self.tell(format!("kill {id}"));
            self.ensemble.kill(id);
            assert!(!self.ensemble.log(id).contains("panicked"), "server {id} panicked");
        }
    }

    fn is_up(&mut self, id: ServerId) -> bool {
        self.reap();
        self.ensemble.live().contains(&id)
    }

    fn path(&self, name: String) -> PathBuf {
        self.ensemble.dir().join(name)
    }

    fn tell(&mut self, event: String) {
        self.story.push(event.replace(&format!("{}/", self.ensemble.dir().display()), ""));
    }
}

/// Checks.
impl Operator {
    /// Gives the servers time to take a change in, checks what they serve, and writes through each.
    async fn observe(&mut self) {
        // The time decides only how much gets tried. No verdict depends on it.
        eventually("each server to answer or exit", async || self.statuses().await).await;
        let since = Instant::now();
        let statuses = loop {
            let statuses = eventually("each server's status", async || self.statuses().await).await;
            let waited = since.elapsed();
            let is_at_rest = |it: &Status| it.ready || (it.reason.is_some() && waited.as_millis() > 700);
            if statuses.iter().all(is_at_rest) || waited.as_secs() >= 5 {
                break statuses;
            }
            sleep(Duration::from_millis(50)).await;
        };
        let written = self.writes.len();
        for Status { id, ready, reason, .. } in statuses {
            if ready {
                self.write_through(id).await;
            } else if let Some(reason) = reason {
                self.tally.refusals += 1;
                self.tell(format!("  {id} waits: {}", reason.split(';').next().unwrap()));
            }
        }
        // A server needs a moment to hear of another history, so this can hold only eventually.
        let has_one_history = async || {
            let serving = self.statuses().await?;
            let serving = serving.iter().filter(|it| it.ready);
            let mut histories: Vec<_> = serving.map(|it| (it.cluster, it.leader, it.digest)).collect();
            histories.dedup();
            (histories.len() <= 1 || !self.can_all_reach_each_other()).then_some(())
        };
        eventually("the servers to serve one history", has_one_history).await;
        if self.writes.len() > written {
            self.audit();
        }
    }

    /// A server dials those that it lists, and calls back those that dial it.
    fn can_all_reach_each_other(&self) -> bool {
        let live = self.ensemble.live();
        live.iter().flat_map(|a| live.iter().map(move |b| (a, b))).all(|(a, b)| {
            let (ours, theirs) = (&self.sites[a], &self.sites[b]);
            ours.secret == theirs.secret && (ours.lines.contains(b) || theirs.lines.contains(a))
        })
    }

    async fn statuses(&mut self) -> Option<Vec<Status>> {
        self.reap();
        let mut statuses = Vec::new();
        for id in self.ensemble.live() {
            statuses.push(self.ensemble.try_status(id).await?);
        }
        Some(statuses)
    }

    fn reap(&mut self) {
        for id in self.ensemble.live() {
            if let Some(status) = self.ensemble.try_exit(id) {
                let log = self.ensemble.log(id);
                assert!(
                    status.code().is_some_and(|code| code != 0),
                    "server {id} ended with {status}: {log}"
                );
                self.tally.refusals += 1;
                let error = log.lines().find(|line| line.starts_with("error")).unwrap_or_default();
                self.tell(format!("  {id} exits: {}", error.split(';').next().unwrap()));
            }
        }
    }

    async fn write_through(&mut self, id: ServerId) {
        let value = format!("precious-{:016x}", fastrand::u64(..));
        let options = self.ensemble.options(&[id]).without_session().patience(Duration::from_secs(3));
        let write = async { options.connect().await?.create(format!("/{value}"), value.clone()).await };
        if let Ok(created) = write.await {
            self.tally.acknowledged += 1;
            self.tell(format!("  {id} acknowledges {value} at {}", created.stat.czxid));
            self.writes.insert(value, created.stat.czxid);
        }
    }

    fn audit(&mut self) {
        let owed = self.owed.clone();
        let lost = &owed - &self.take_stock();
        assert!(lost.is_empty(), "the servers destroyed the last copy of {lost:?}");
    }

    /// Gives the writes that are on some disk, and notes which are owed from now on. A write is owed once
    /// a disk says that it is committed. Until then, it looks like a proposal that died with its leader.
    fn take_stock(&mut self) -> BTreeSet<String> {
        let (used, scratch) = (self.used.clone(), self.path("audit".into()));
        let copy = |(n, it): (usize, _)| copy_both(it, &scratch.join(n.to_string()));
        let copies: Vec<_> = self.while_frozen(|| used.iter().enumerate().map(copy).collect());
        let (mut held, mut owed) = (BTreeSet::new(), BTreeSet::new());
        for copy in copies {
            let aside = copy.iter().map(|directory| read(directory, "damaged-")).collect::<String>();
            let (state, committed) = recover(&copy).unwrap_or_default();
            for (value, &zxid) in &self.writes {
                let (is_in_state, is_aside) = (state.contains(value), aside.contains(value));
                if is_in_state || is_aside {
                    held.insert(value.clone());
                }
                if (is_in_state && zxid <= committed) || (is_aside && self.owed.contains(value)) {
                    owed.insert(value.clone());
                }
            }
        }
        self.tally.guarded = self.tally.guarded.max(owed.len());
        self.owed = owed;
        held
    }

    /// A copy of a frozen server's files is what a crash would have left.
    fn while_frozen<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let live = self.ensemble.live();
        live.iter().for_each(|&id| self.ensemble.freeze(id));
        let result = work();
        live.iter().for_each(|&id| self.ensemble.thaw(id));
        result
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- seed {} ----\n{}", self.seed, self.story.join("\n"));
        }
    }
}

/// The snapshot that `zabra recover` makes of the history in these directories, and how far that was known
/// to be committed. The log itself would not do, since it keeps the bytes of writes that were cut.
fn recover([data, log]: &Directories) -> Option<(String, Zxid)> {
    let mut command = zabra();
    command.args(["recover", "--yes", "--data-dir"]).arg(data);
    let output = command.arg(format!("--set=dataLogDir={}", log.display())).output().unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(!notes.contains("panicked"), "{notes}");
    output.status.success().then(|| {
        let rest = notes.split_once("The writes after ").or(notes.split_once("The history ends at "));
        let committed = rest.expect(&notes).1.split([' ', '.']).next().unwrap();
        (read(data, "snapshot."), committed.parse().unwrap())
    })
}

/// The text in those of a directory's `zabra/` entries that have this prefix.
fn read(directory: &Path, prefix: &str) -> String {
    let entries = fs::read_dir(directory.join("zabra")).into_iter().flatten().map(Result::unwrap);
    let wanted = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let contents = wanted.flat_map(|entry| files(&entry.path()).into_values());
    contents.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect()
}

fn copy_both([data, log]: &Directories, to: &Path) -> Directories {
    let copy = [to.join("data"), to.join(if data == log { "data" } else { "log" })];
    replace(&copy[0], data);
    if data != log {
        replace(&copy[1], log);
    }
    copy
}

/// A source that does not exist leaves nothing.
fn replace(directory: &Path, source: &Path) {
    if directory.exists() {
        fs::remove_dir_all(directory).unwrap();
    }
    if source.exists() {
        fs::create_dir_all(directory.parent().unwrap()).unwrap();
        assert!(Command::new("cp").arg("-a").arg(source).arg(directory).status().unwrap().success());
    }
}
