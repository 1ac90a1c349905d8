//! A disk that forgets what was not synced.
//!
//! It stands in for each sync under a directory. Syncing a file makes its bytes durable, and syncing
//! a directory its names; nothing else does. Just before each sync it takes a [`Moment`], from which
//! any of the directories that a power cut might leave can be built.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use fastrand::Rng;
use zabra::internal::storage::hooks::{Hook, replace_syncs};

const SECTOR_BYTES: usize = 512;

type Inode = u64;

#[derive(Clone)]
enum Content {
    File(Arc<Vec<u8>>),
    Directory(BTreeMap<OsString, Inode>),
}

/// What becomes of everything unsynced.
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    Dropped,
    /// Each name and each sector lands or not, by itself.
    Reordered,
    /// As `Reordered`, and the bytes being written may land as noise.
    Torn,
    Kept,
}

/// The directory at one instant: as it has been synced, and as the program sees it.
pub struct Moment {
    /// The sync that was about to be made.
    pub before: PathBuf,
    root: Inode,
    durable: BTreeMap<Inode, Content>,
    cached: BTreeMap<Inode, Content>,
}

pub struct Disk {
    state: Arc<Mutex<State>>,
    _hook: Hook,
}

#[derive(Default)]
struct State {
    root: PathBuf,
    durable: BTreeMap<Inode, Content>,
    /// The last that was seen of every inode, even one that has lost its name.
    cached: BTreeMap<Inode, Content>,
    /// Holding each one open stops its number being used again.
    pinned: BTreeMap<Inode, File>,
    moments: Vec<Moment>,
    ignored: Option<&'static str>,
    syncs_left: Option<usize>,
}

impl Disk {
    /// Takes over the syncs under `root`. All that is there now is durable.
    pub fn under(root: &Path) -> Disk {
        let mut state = State { root: root.into(), ..State::default() };
        state.look_at(root);
        state.durable = state.cached.clone();
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        Disk { state, _hook: replace_syncs(root, move |path| shared.lock().unwrap().sync(path)) }
    }

    /// From now on, it is as if the program did not sync files whose names start so.
    pub fn ignore_syncs_of(&self, prefix: &'static str) {
        self.state().ignored = Some(prefix);
    }

    /// Fails every sync after the next `count`, which stops the program as a kill would.
    pub fn allow_syncs(&self, count: Option<usize>) {
        self.state().syncs_left = count;
    }

    /// The moments since the last call.
    pub fn moments(&self) -> Vec<Moment> {
        std::mem::take(&mut self.state().moments)
    }

    pub fn now(&self) -> Moment {
        self.state().moment(Path::new("nothing"))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn sync(&mut self, path: &Path) -> io::Result<()> {
        if let Some(left) = &mut self.syncs_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("killed"))?;
        }
        let moment = self.moment(path);
        self.moments.push(moment);
        if !self.ignored.is_some_and(|prefix| crate::fixture::file_name(path).starts_with(prefix)) {
            let inode = path.metadata()?.ino();
            self.durable.insert(inode, self.cached[&inode].clone());
        }
        Ok(())
    }

    fn moment(&mut self, before: &Path) -> Moment {
        let root = self.look_at(&self.root.clone()).unwrap();
        Moment { before: before.into(), root, durable: self.durable.clone(), cached: self.cached.clone() }
    }

    /// Notes all at and under `path`, unless another thread has just removed it.
    fn look_at(&mut self, path: &Path) -> Option<Inode> {
        let mut file = File::open(path).ok()?;
        let metadata = file.metadata().unwrap();
        let content = if metadata.is_dir() {
            let entries = fs::read_dir(path).ok()?.flatten();
            let named = entries.filter_map(|entry| Some((entry.file_name(), self.look_at(&entry.path())?)));
            Content::Directory(named.collect())
        } else {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).unwrap();
            Content::File(bytes.into())
        };
        self.cached.insert(metadata.ino(), content);
        self.pinned.entry(metadata.ino()).or_insert(file);
        Some(metadata.ino())
    }
}

impl Moment {
    /// Builds in `target` what a power cut leaves.
    pub fn rebuild(&self, target: &Path, fate: Fate, rng: &mut Rng) {
        self.place(self.root, target, fate, rng);
    }

    fn place(&self, inode: Inode, target: &Path, fate: Fate, rng: &mut Rng) {
        match (&self.cached[&inode], self.durable.get(&inode)) {
            (Content::File(new), Some(Content::File(old))) => {
                fs::write(target, mix(old, new, fate, rng)).unwrap()
            }
            (Content::File(new), _) => fs::write(target, mix(&[], new, fate, rng)).unwrap(),
            (Content::Directory(new), durable) => {
                let old = if let Some(Content::Directory(old)) = durable { old } else { &BTreeMap::new() };
                fs::create_dir_all(target).unwrap();
                for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                    if let Some(&inode) = if fate.lands(rng) { new } else { old }.get(name) {
                        self.place(inode, &target.join(name), fate, rng);
                    }
                }
            }
        }
    }
}

impl Fate {
    fn lands(self, rng: &mut Rng) -> bool {
        match self {
            Fate::Dropped => false,
            Fate::Reordered | Fate::Torn => rng.bool(),
            Fate::Kept => true,
        }
    }
}

/// A file that was being changed from `old` to `new`. Bytes that were not changing come to no harm.
fn mix(old: &[u8], new: &[u8], fate: Fate, rng: &mut Rng) -> Vec<u8> {
    let is_torn = matches!(fate, Fate::Torn);
    let length = match fate.lands(rng) {
        true => new.len(),
        false if is_torn => rng.usize(old.len().min(new.len())..=old.len().max(new.len())),
        false => old.len(),
    };
    let mut bytes = old.to_vec();
    bytes.resize(length, 0);
    for (sector, written) in bytes.chunks_mut(SECTOR_BYTES).zip(new.chunks(SECTOR_BYTES)) {
        if sector != written && fate.lands(rng) {
            let is_noise = is_torn && rng.u32(..3) == 0;
            for (byte, &wanted) in sector.iter_mut().zip(written).filter(|(byte, wanted)| **byte != **wanted)
            {
                *byte = if is_noise { rng.u8(..) } else { wanted };
            }
        }
    }
    bytes
}
