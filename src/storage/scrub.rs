//! Looks for rot in the state and the files of a running server, slowly, on a thread of its own.
//!
//! Files are otherwise read only at a start, and by then the other copies may have rotted too.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use tracing::{error, warn};

use super::{
    checkpoint,
    error::{Context, Error},
    files,
    log::{self, Entry, Reading},
    manifest::{Catalog, Manifest},
};
use crate::state::State;

/// Files are read at about 32 MB/s, which leaves the disk and the processor to the log.
const PAUSE_PER_BYTE: Duration = Duration::from_nanos(30);
const LEAST_PAUSE: Duration = Duration::from_millis(2);

/// Passes are spaced so that they read this much on average.
const BYTES_PER_SECOND: u64 = 1 << 20;

/// Reading a segment takes room for a copy, which a disk with less than this cannot spare.
const ROOM_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct Scrubber {
    running: Option<JoinHandle<Result<Pass, Error>>>,
    cancelled: Arc<AtomicBool>,
    last: Option<Pass>,
}

struct Pass {
    /// The snapshots and segments that it found damaged.
    damaged: Vec<PathBuf>,
    rests_until: Instant,
}

impl Scrubber {
    /// Starts a pass, unless one is running or the last was too recent.
    pub fn start(&mut self, catalog: &Arc<Catalog>, state: State) -> Result<(), Error> {
        if self.running.is_none() && self.last.as_ref().is_none_or(|last| Instant::now() >= last.rests_until)
        {
            let (ours, cancelled) = (catalog.clone(), self.cancelled.clone());
            let thread =
                thread::Builder::new().name("scrub".into()).spawn(move || pass(&ours, state, &cancelled));
            self.running = Some(thread.cannot("start a thread to check", &catalog.layout.data)?);
        }
        Ok(())
    }

    /// Whether a pass has just ended, having found damaged files.
    pub fn poll(&mut self) -> Result<bool, Error> {
        let Some(thread) = self.running.take_if(|thread| thread.is_finished()) else { return Ok(false) };
        let pass = self.last.insert(thread.join().expect("the scrub thread panicked")?);
        Ok(!pass.damaged.is_empty())
    }

    /// Whether a restart would still need a file that was found damaged.
    pub fn wants_repair(&self, catalog: &Catalog) -> bool {
        self.last.iter().flat_map(|pass| &pass.damaged).any(|path| catalog.names(path))
    }
}

impl Drop for Scrubber {
    fn drop(&mut self) {
        self.cancelled.store(true, Relaxed);
        self.running.take().map(JoinHandle::join);
    }
}

fn pass(catalog: &Catalog, state: State, cancelled: &AtomicBool) -> Result<Pass, Error> {
    let (started, layout) = (Instant::now(), &catalog.layout);
    if !state.matches_its_digest() {
        return Err(Error::StateCorrupt);
    }
    drop(state);
    catalog.mend()?;

    let Manifest { disk, snapshots, segments, .. } = catalog.view(Manifest::clone);
    let bytes: u64 = snapshots.iter().map(|it| it.bytes).chain(segments.iter().map(|it| it.bytes)).sum();
    // A file that is purged keeps its room on the disk for as long as it is open here.
    let is_wanted = |path: &Path| !cancelled.load(Relaxed) && catalog.names(path);
    let snapshots = snapshots.into_iter().map(|snapshot| {
        let path = layout.snapshot(snapshot.number);
        let check = |file| checkpoint::verify(&path, Paced { file, pace: Pace::new(&|| is_wanted(&path)) });
        (files::open_durable(&path).and_then(check), path.clone())
    });
    let segments =
        segments.into_iter().take_while(|_| layout.log_free_bytes() >= ROOM_BYTES).map(|segment| {
            let path = layout.segment(segment.number);
            let is_wanted = || is_wanted(&path);
            let mut pace = Pace::new(&is_wanted);
            let pause = |entry| pace.note(if let Entry::Append(batch) = entry { batch.bytes() } else { 0 });
            (
                log::read_segment(&path, disk, segment, Reading::Check, &layout.scratch(), pause).map(drop),
                path.clone(),
            )
        });
    let mut damaged = Vec::new();
    for (verdict, path) in snapshots.chain(segments).take_while(|_| !cancelled.load(Relaxed)) {
        match verdict {
            // A file may be purged while it is being read.
            Err(_) if !catalog.names(&path) => {}
            Err(damage @ Error::Damaged { .. }) => {
                error!("{damage}; a new snapshot will replace it; check the disk");
                damaged.push(path);
            }
            Err(cause) => warn!("a file could not be checked: {cause}"),
            Ok(()) => {}
        }
    }
    Ok(Pass { damaged, rests_until: started + Duration::from_secs(bytes / BYTES_PER_SECOND) })
}

struct Pace<'a> {
    is_wanted: &'a dyn Fn() -> bool,
    owed: Duration,
}

impl Pace<'_> {
    fn new(is_wanted: &dyn Fn() -> bool) -> Pace<'_> {
        Pace { is_wanted, owed: Duration::ZERO }
    }

    fn note(&mut self, bytes_read: usize) {
        self.owed += PAUSE_PER_BYTE * bytes_read as u32;
        if self.owed >= LEAST_PAUSE && (self.is_wanted)() {
            thread::sleep(std::mem::take(&mut self.owed));
        }
    }
}

struct Paced<'a, R> {
    file: R,
    pace: Pace<'a>,
}

impl<R: Read> Read for Paced<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !(self.pace.is_wanted)() {
            return Err(io::Error::other("it was cancelled"));
        }
        self.file.read(buffer).inspect(|&count| self.pace.note(count))
    }
}
