//! Snapshots as files: saving one while the log goes on, purging behind it, and loading it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Instant,
};

use parking_lot::Mutex;
use tracing::{error, info};

use super::{
    error::{Context, Error},
    files::{self, OpenFile},
    layout::Layout,
    manifest::{Catalog, SnapshotInfo},
};
use crate::snapshot::{self, Image};

/// A sync of the log may have to wait for this much of a snapshot to reach the same disk.
const SYNC_EVERY_BYTES: u64 = 1 << 20;

/// A snapshot in the background gives up rather than leave the log less room than this.
const RESERVE_BYTES: u64 = 16 << 20;

/// Snapshots that only make room are spaced by this many times what the last one took.
const REST_FACTOR: u32 = 10;

/// Asked before each block of a snapshot is written. An error abandons the snapshot.
type Permit<'a> = &'a dyn Fn() -> io::Result<()>;

/// Saves snapshots on a thread of their own, one at a time.
#[derive(Default)]
pub struct Checkpointer {
    running: Option<JoinHandle<Result<(), Error>>>,
    /// The file of the latest snapshot to be started.
    path: PathBuf,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    cancelled: AtomicBool,
    written: AtomicU64,
    rests_until: Mutex<Option<Instant>>,
}

impl Checkpointer {
    /// Starts to save `image`, unless another is being saved. It will then be one of `kept` snapshots.
    pub fn start(&mut self, catalog: &Arc<Catalog>, image: Image, kept: usize) -> Result<(), Error> {
        self.poll()?;
        if self.running.is_some() {
            return Ok(());
        }
        self.shared.cancelled.store(false, Ordering::Relaxed);
        let (number, ours, shared) = (catalog.next_number()?, catalog.clone(), self.shared.clone());
        self.path = catalog.layout.snapshot(number);
        let work = move || {
            let started = Instant::now();
            let result = checkpoint(&ours, number, &image, kept, &shared);
            *shared.rests_until.lock() = Some(started + REST_FACTOR * started.elapsed());
            result
        };
        let thread = thread::Builder::new().name("snapshot".into()).spawn(work);
        self.running = Some(thread.cannot("start a thread to write to", &catalog.layout.data)?);
        Ok(())
    }

    /// Whether `image` is likely to fit, and enough time has passed since the last snapshot.
    pub fn can_afford(&self, layout: &Layout, image: &Image) -> bool {
        let is_rested = self.shared.rests_until.lock().is_none_or(|end| Instant::now() >= end);
        is_rested && layout.data_free_bytes() >= image.state.snapshot_bytes() + RESERVE_BYTES
    }

    pub fn is_saving(&self) -> bool {
        self.running.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// How much of the snapshot in progress is on the disk.
    pub fn bytes_in_progress(&self) -> u64 {
        if self.is_saving() { fs::metadata(&self.path).map_or(0, |file| file.len()) } else { 0 }
    }

    /// Reports a fatal error, if the thread has met one.
    pub fn poll(&mut self) -> Result<(), Error> {
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) { self.wait() } else { Ok(()) }
    }

    pub fn wait(&mut self) -> Result<(), Error> {
        self.running.take().map_or(Ok(()), |thread| thread.join().expect("the snapshot thread panicked"))
    }

    /// Returns once the snapshot in progress is either abandoned or in the manifest.
    pub fn cancel(&mut self) -> Result<(), Error> {
        self.shared.cancelled.store(true, Ordering::Relaxed);
        self.wait()
    }

    pub fn written(&self) -> u64 {
        self.shared.written.load(Ordering::Acquire)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        if let Err(cause) = self.cancel() {
            error!("{cause}");
        }
    }
}

/// Failing to write the snapshot changes nothing, so only a failure after that is an error.
fn checkpoint(
    catalog: &Catalog,
    number: u64,
    image: &Image,
    kept: usize,
    shared: &Shared,
) -> Result<(), Error> {
    let (started, zxid) = (Instant::now(), image.base.zxid);
    // No older snapshot will be left to fall back on.
    if kept == 1 && !image.state.matches_its_digest() {
        return Err(Error::StateCorrupt);
    }
    let permit = || {
        if shared.cancelled.load(Ordering::Relaxed) {
            Err(io::Error::other("it was cancelled"))
        } else if catalog.layout.data_free_bytes() < RESERVE_BYTES {
            Err(io::Error::other("the disk is almost full"))
        } else {
            Ok(())
        }
    };
    let saved = match save_while(&catalog.layout, number, image, SYNC_EVERY_BYTES, &permit) {
        Ok(saved) => saved,
        Err(cause) => {
            if !shared.cancelled.load(Ordering::Relaxed) {
                error!(%zxid, "no snapshot was saved, so the log keeps growing: {cause}");
            }
            return Ok(());
        }
    };
    catalog.update_and_purge(|manifest| {
        manifest.snapshots.push(saved);
        manifest.keep_snapshots(kept);
    })?;
    shared.written.fetch_add(1, Ordering::Release);
    info!(%zxid, bytes = saved.bytes, took = ?started.elapsed(), "saved a snapshot");
    Ok(())
}

/// Makes a verified, durable snapshot for the manifest to name, or else leaves no file. The log is not
/// being written meanwhile, so one sync at the end will do.
pub fn save(layout: &Layout, number: u64, image: &Image) -> Result<SnapshotInfo, Error> {
    save_while(layout, number, image, u64::MAX, &|| Ok(()))
}

fn save_while(
    layout: &Layout,
    number: u64,
    image: &Image,
    sync_every: u64,
    permit: Permit,
) -> Result<SnapshotInfo, Error> {
    let path = layout.snapshot(number);
    let attempt = || {
        let mut out =
            PacedWriter { file: OpenFile::open(path.clone())?, written: 0, synced: 0, sync_every, permit };
        snapshot::write(image, &mut out).cannot("save", &path)?;
        snapshot::verify(files::open_durable(&path)?).map_err(io::Error::other).cannot("verify", &path)?;
        files::sync_dir(&layout.data)?;
        Ok(SnapshotInfo { number, zxid: image.base.zxid, bytes: out.written })
    };
    attempt().inspect_err(|_| {
        // If this fails too, the next start removes it.
        let _ = files::remove(&path);
    })
}

pub fn load(layout: &Layout, info: SnapshotInfo) -> Result<Image, Error> {
    let path = &layout.snapshot(info.number);
    let file = File::open(path).map_err(|cause| Error::unreadable(path, cause))?;
    let image = snapshot::read(file).map_err(|cause| unloadable(path, cause))?;
    if image.base.zxid != info.zxid {
        return Err(Error::damaged(path, format!("it is at zxid {}, not {}", image.base.zxid, info.zxid)));
    }
    Ok(image)
}

/// Checks the snapshot at `path`, which `file` reads.
pub fn verify(path: &Path, file: impl Read) -> Result<(), Error> {
    snapshot::verify(file).map(drop).map_err(|cause| unloadable(path, cause))
}

fn unloadable(path: &Path, cause: snapshot::Error) -> Error {
    match cause {
        snapshot::Error::Io(cause) => Error::unreadable(path, cause),
        snapshot::Error::Version(found) => {
            Error::UnknownFormat { path: path.into(), found, newest: snapshot::VERSION }
        }
        cause => Error::damaged(path, cause),
    }
}

/// Syncs as it goes, and on `flush`.
struct PacedWriter<'a> {
    file: OpenFile,
    written: u64,
    synced: u64,
    sync_every: u64,
    permit: Permit<'a>,
}

impl Write for PacedWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (self.permit)()?;
        self.file.write_at(self.written, bytes).map_err(io::Error::other)?;
        self.written += bytes.len() as u64;
        if self.written - self.synced >= self.sync_every {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.synced = self.written;
        self.file.sync().map_err(io::Error::other)
    }
}
