//! Applies the log to the state, and serves this server's clients from it.
//!
//! [`Replica`] is made of parts that each own their data, and its [`step`](Replica::step) fixes the
//! order of their work. The server and the simulator both drive it through that one call.
//!
//! | Part | Its job |
//! |---|---|
//! | `connections` | Keeps each connection's requests and outputs in order |
//! | `admission`, `outbox` | Check a write, number it, and propose it until it is applied |
//! | `barrier` | Has the leader confirm that it still leads, for linearizable reads and for sessions |
//! | `lease`, `expiry` | Keep sessions alive, and on the leader end them |
//! | `watches` | Tells clients of changes |
//!
//! The work that crosses the parts is in `requests`, `applying` and `closing`.

mod admission;
mod applying;
mod barrier;
mod call;
mod closing;
mod connections;
mod expiry;
mod interface;
mod lease;
mod outbox;
mod requests;
mod watches;

pub use call::*;
pub use interface::*;

use self::{
    admission::Admission, barrier::Barriers, connections::Connections, expiry::Expiry, lease::Leases,
    outbox::Outbox, watches::Watches,
};
use crate::{
    consensus::{self, FromReplica, Generation, Quorum, Report, ToReplica},
    model::{Error, Path, SessionId, Zxid},
    snapshot::Image,
    zab::{ListeningClock, Time},
};

pub struct Replica {
    settings: Settings,
    /// The state, and the place in the log that it stands for.
    image: Image,
    connections: Connections,
    admission: Admission,
    outbox: Outbox,
    barriers: Barriers,
    leases: Leases,
    /// Only on an established leader.
    expiry: Option<Expiry>,
    watches: Watches,
    quorum: (Generation, Quorum),
    is_stopping: bool,
    reports_writes: bool,
    clock: ListeningClock,
    now: Time,
    next_chores_at: Time,
    /// For the next [`Report`].
    digests: Vec<(Zxid, u64)>,
    applied_bytes: u64,
    effects: Vec<Effect>,
}

impl Replica {
    /// `seed` must differ from run to run.
    pub fn new(settings: Settings, image: Image, seed: u64, now: Time) -> Replica {
        Replica {
            connections: Connections::default(),
            admission: Admission::new(
                settings.lines.clone(),
                settings.session_timeout_ms.clone(),
                settings.max_value_bytes,
            ),
            outbox: Outbox::new(settings.id, seed),
            barriers: Barriers::default(),
            leases: Leases::default(),
            expiry: None,
            watches: Watches::new(image.base.zxid, settings.watch_history_bytes),
            quorum: (Generation::default(), Quorum::Electing),
            is_stopping: false,
            reports_writes: false,
            clock: ListeningClock::new(now, settings.heartbeat),
            now,
            next_chores_at: now,
            digests: Vec::new(),
            applied_bytes: 0,
            effects: Vec::new(),
            image,
            settings,
        }
    }

    /// Acts on all the input that is waiting. Call it several times in a heartbeat even if there is none.
    ///
    /// One write can take long to apply, and sessions must not be judged by an old reading of the
    /// time, so it is given the monotonic `clock` itself.
    pub fn step(
        &mut self,
        clock: impl Fn() -> Time,
        wall_ms: i64,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Vec<Effect> {
        self.now = clock();
        self.clock.advance(self.now);
        for input in inputs {
            match input {
                Input::Open(id, caller, allowance) => self.connections.open(id, caller, &allowance),
                // They are never looked at, and their connection closes when the server stops.
                Input::Requests(..) if self.is_stopping => {}
                Input::Requests(id, requests) => self.submit(id, requests),
                Input::Overflow(id) => self.overflow(id),
                Input::Close(id) => drop(self.remove(id)),
                Input::Consensus(message) => {
                    self.now = clock();
                    self.take(message);
                }
            }
        }
        self.now = clock();
        if self.now >= self.next_chores_at {
            self.do_chores(wall_ms);
        }
        if self.quorum.1 == Quorum::Lost {
            self.fail_what_needs_a_quorum();
        }
        self.pass_barriers();
        self.now = clock();
        self.send_outputs();
        self.send_to_leader();
        std::mem::take(&mut self.effects)
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Fails while [`Replica::image`] is only an empty stand-in.
    pub fn check_has_state(&self) -> Result<(), Error> {
        self.admission.check_has_state()
    }

    pub fn report_writes(&mut self) {
        self.reports_writes = true;
    }

    /// Each connection, with its session and the number of its watches.
    pub fn connections(&self) -> impl Iterator<Item = (ConnectionId, Option<SessionId>, usize)> {
        self.connections.iter().map(|(id, it)| (id, it.session.map(|it| it.id), self.watches.count_of(id)))
    }

    pub fn watched_by(&self, connection: ConnectionId) -> impl Iterator<Item = &Path> {
        self.watches.paths_of(connection)
    }

    pub fn connection_reports(&self) -> Vec<ConnectionReport> {
        let reports = self.connections.iter().map(|(id, connection)| ConnectionReport {
            session: connection.session.map(|attachment| attachment.id),
            watched: self.watches.paths_of(id).cloned().collect(),
        });
        reports.collect()
    }

    fn take(&mut self, message: ToReplica) {
        match message {
            ToReplica::Committed(batch) => self.apply(&batch),
            ToReplica::Discard => {
                self.admission.is_discarded = true;
                self.close_all_unless_serving();
                self.replace_image(Image::default());
                self.watches = Watches::new(Zxid::ZERO, 0);
            }
            ToReplica::Installed(image) => self.install(*image),
            ToReplica::Quorum(generation, quorum) => {
                (self.quorum, self.next_chores_at) = ((generation, quorum), self.now);
                self.outbox.rewind();
                self.admission.renew_reserve();
                self.barriers.ask_again();
                self.expiry = (quorum == Quorum::Leading)
                    .then(|| Expiry::new(&self.image.state, self.settings.sweep_interval, self.clock.now()));
            }
            ToReplica::Confirmed { id, zxid } => self.barriers.confirm(id, zxid),
            ToReplica::Note(question, note) => {
                if let Some(expiry) = &mut self.expiry {
                    barrier::touches(&note)
                        .for_each(|id| expiry.extend(&self.image.state, id, self.clock.now()));
                    let is_expiring =
                        barrier::touches(&note).any(|id| expiry.is_proposed(&self.image.state, id));
                    self.tell(FromReplica::Noted { question, is_expiring });
                }
            }
            ToReplica::ImageWanted(purpose) => {
                self.tell(FromReplica::Image(purpose, Box::new(self.image.clone())))
            }
            ToReplica::Conditions(conditions) => {
                self.admission.set_conditions(conditions);
                self.close_all_unless_serving();
            }
            ToReplica::Stop => self.is_stopping = true,
        }
        self.admission.track_shortage(&self.image.state, self.quorum.1.is_serving());
    }

    fn do_chores(&mut self, wall_ms: i64) {
        self.next_chores_at = self.now + self.settings.heartbeat / 2;
        self.leases.touch_those_due(self.now, &mut self.barriers);
        self.watches.report_progress(&mut self.connections);
        let Image { base, state } = &self.image;
        let decisions =
            self.expiry.as_mut().and_then(|expiry| expiry.decide(state, self.clock.now(), wall_ms));
        let report = Report {
            applied: base.zxid,
            digest: state.digest(),
            digests: std::mem::take(&mut self.digests),
            applied_bytes: self.applied_bytes,
            membership: base.membership.clone(),
            roster: state.roster().clone(),
            roster_version: state.roster_version(),
            summary: state.summary(),
            snapshot_bytes: state.snapshot_bytes(),
            memory_bytes: state.memory_bytes(),
            watches: self.watches.count() as u64,
            is_drained: self.is_stopping && self.outbox.front().is_none(),
        };
        decisions.into_iter().for_each(|payloads| self.tell(FromReplica::Propose(payloads)));
        self.tell(FromReplica::Report(Box::new(report)));
    }

    fn pass_barriers(&mut self) {
        while let Some(passed) = self.barriers.next_passed(self.image.base.zxid) {
            for session in passed.touches {
                self.leases.confirm(session, passed.asked_at);
                self.leases.connections_of(session).into_iter().for_each(|id| _ = self.connections.wake(id));
            }
            passed.readers.into_iter().for_each(|id| self.run_queue(id, false));
        }
    }

    fn send_outputs(&mut self) {
        self.connections.too_slow().into_iter().for_each(|id| self.close(id, Error::TooSlow));
        self.connections.flush(
            self.image.base.zxid,
            |connection| self.leases.may_send(connection, self.now, &mut self.barriers),
            |id, outputs, unread| self.effects.push(Effect::Output(id, outputs, unread)),
        );
    }

    fn send_to_leader(&mut self) {
        if self.quorum.1.is_serving() {
            while let Some(payloads) = self.outbox.next_to_send(self.now, self.admission.write_rate()) {
                self.tell(FromReplica::Propose(payloads));
            }
            if let Some((id, note)) = self.barriers.next_question(self.now) {
                self.tell(FromReplica::Confirm { id, note });
            }
        }
    }

    fn tell(&mut self, message: FromReplica) {
        self.effects.push(Effect::Consensus(consensus::Input::Replica(self.quorum.0, message)));
    }
}
