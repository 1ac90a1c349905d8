//! The syncs that no write needs, made on a thread of their own so that no write waits for them.

use std::{
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::{
    error::{Context, Error},
    log::{Database, SegmentWriter},
    manifest::Catalog,
};

/// Sled is filled and the log's progress is saved this often, and for at most one part in this many of
/// the time, since on a slow disk the log's own syncs may queue behind these.
const MARK_INTERVAL: Duration = Duration::from_secs(1);
const REST_FACTOR: u32 = 10;

/// Does one round of chores at a time.
pub struct Housekeeper {
    running: Option<JoinHandle<Result<Round, Error>>>,
    wanted: Chores,
    /// A segment has been asked for, and not yet handed over.
    is_rolling: bool,
    mark_due: Instant,
    /// That of the segment which the log has left, until it is closed.
    closing: Weak<Database>,
}

#[derive(Default)]
struct Chores {
    /// Closing a database waits for the disk.
    close: Option<SegmentWriter>,
    free_room: bool,
    new_segment: bool,
    mark: bool,
}

struct Round {
    segment: Option<SegmentWriter>,
    rests_until: Instant,
}

impl Housekeeper {
    pub fn new() -> Housekeeper {
        let mark_due = Instant::now() + MARK_INTERVAL;
        Housekeeper {
            running: None,
            wanted: Chores::default(),
            is_rolling: false,
            mark_due,
            closing: Weak::new(),
        }
    }

    /// Asks for the log's next segment, which [`Housekeeper::poll`] will give.
    pub fn roll(&mut self) {
        self.wanted.new_segment |= !std::mem::replace(&mut self.is_rolling, true);
    }

    pub fn is_rolling(&self) -> bool {
        self.is_rolling
    }

    /// Takes the segment that the log has left.
    pub fn close(&mut self, segment: SegmentWriter) {
        self.closing = Arc::downgrade(&segment.database);
        (self.wanted.close, self.wanted.mark) = (Some(segment), true);
    }

    /// About how much it has yet to write to that segment.
    pub fn waiting_bytes(&self) -> u64 {
        self.closing.upgrade().map_or(0, |database| database.waiting_bytes())
    }

    /// Asks for [`Catalog::free_room`].
    pub fn free_room(&mut self) {
        self.wanted.free_room = true;
    }

    /// Starts a round, if there is work and none is running.
    pub fn start(&mut self, catalog: &Arc<Catalog>, database: &Arc<Database>) -> Result<(), Error> {
        if self.running.is_some() {
            return Ok(());
        }
        self.wanted.mark |=
            Instant::now() >= self.mark_due && (catalog.has_unsaved_notes() || database.waiting_bytes() > 0);
        if self.wanted.mark || self.wanted.new_segment || self.wanted.free_room {
            let (chores, ours, database) =
                (std::mem::take(&mut self.wanted), catalog.clone(), database.clone());
            let thread = thread::Builder::new()
                .name("housekeeping".into())
                .spawn(move || chores.run(&ours, &database));
            self.running = Some(thread.cannot("start a thread to write to", &catalog.layout.log)?);
        }
        Ok(())
    }

    /// Gives the segment that a round has just made. The manifest names it as the next.
    pub fn poll(&mut self) -> Result<Option<SegmentWriter>, Error> {
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) { self.wait() } else { Ok(None) }
    }

    /// The same, but it waits for the round to end.
    pub fn wait(&mut self) -> Result<Option<SegmentWriter>, Error> {
        let Some(thread) = self.running.take() else { return Ok(None) };
        let Round { segment, rests_until } = thread.join().expect("the housekeeping thread panicked")?;
        self.mark_due = rests_until;
        self.is_rolling &= segment.is_none();
        Ok(segment)
    }
}

impl Chores {
    fn run(self, catalog: &Catalog, database: &Database) -> Result<Round, Error> {
        let started = Instant::now();
        if self.free_room {
            catalog.free_room()?;
        }
        self.close.map_or(Ok(()), |left| left.database.store())?;
        database.store()?;
        let segment = self.new_segment.then(|| SegmentWriter::create(catalog)).transpose()?;
        match &segment {
            Some(segment) => {
                catalog.update(|manifest| manifest.next_segment = Some(segment.info().number))?
            }
            None if self.mark => catalog.save_notes()?,
            None => {}
        }
        Ok(Round { segment, rests_until: started + MARK_INTERVAL.max(REST_FACTOR * started.elapsed()) })
    }
}
