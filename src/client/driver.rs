//! The task behind a client: it sends calls, hands out replies, keeps the session alive, and moves to
//! another server when it must.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::{mpsc, watch},
    time::MissedTickBehavior,
};

use super::{
    Result, Shared,
    dialer::{Dialer, is_transient},
    pending::{Feeder, Sink},
    pipeline::{self, Pipeline},
    queue::{CallQueue, Patience, Submission},
};
use crate::{
    lock::lease_of,
    model::{Error, SessionId},
    proto::wire::{self, call, reply},
};

/// The longest that a server may leave calls unanswered. With a session it is at most a quarter of the
/// timeout, which leaves time to reach another server before any lock is in doubt.
const MAX_SILENCE: Duration = Duration::from_secs(5);
/// Silence is counted in ticks, so that a pause of this process is not blamed on the server.
const TICKS_OF_SILENCE: u32 = 4;
const COMMANDS_AT_ONCE: usize = 1024;

#[allow(clippy::large_enum_variant, reason = "nearly every command is a call")]
pub(super) enum Command {
    Call(Submission),
    /// Moves to the next server, if it is still using this one.
    Leave(usize),
    /// Opens a new pipeline before any later call.
    #[cfg(feature = "server")]
    Reconnect,
}

/// Until when the session is known to live, or `None` once it has ended. Only the end is announced.
pub(super) type Lease = watch::Receiver<Option<Instant>>;

struct Driver {
    dialer: Arc<Dialer>,
    commands: mpsc::UnboundedReceiver<Command>,
    inbox: Vec<Command>,
    /// Every handle has been dropped.
    orphaned: bool,
    queue: CallQueue,
    /// The watches and waits of the present pipeline, by the id of the call that began them.
    feeds: HashMap<u64, Feeder>,
    /// Every feed has had its events through this zxid, because a server sends an event before any reply
    /// that reveals it.
    fed_through: Option<wire::Done>,
    session: Option<wire::OpenResponse>,
    lease: watch::Sender<Option<Instant>>,
    /// Pipelines and attempts that have failed since the last reply.
    failures: usize,
    /// Those of them that ran out of time.
    timeouts: u32,
}

/// Makes the first connection, and leaves a task to drive it.
pub(super) async fn start(dialer: Arc<Dialer>, session_timeout_ms: Option<u32>) -> Result<Shared> {
    let open = session_timeout_ms.map(|timeout_ms| call::Kind::OpenSession(wire::OpenRequest { timeout_ms }));
    let pipeline = dialer.retry(|transport| Pipeline::open(transport, open.clone(), MAX_SILENCE)).await?;
    dialer.prefer(pipeline.server);
    let session = pipeline.session.as_ref();
    let session = session.map(|(it, _)| (SessionId(it.id), Duration::from_millis(it.timeout_ms.into())));

    let (sender, commands) = mpsc::unbounded_channel();
    let (lease_sender, lease) = watch::channel(Some(Instant::now()));
    let driver = Driver {
        dialer: dialer.clone(),
        commands,
        inbox: Vec::new(),
        orphaned: false,
        queue: CallQueue::new(session.is_none().then(unique_id), Instant::now()),
        feeds: HashMap::new(),
        fed_through: None,
        session: None,
        lease: lease_sender,
        failures: 0,
        timeouts: 0,
    };
    tokio::spawn(driver.run(pipeline));
    Ok(Shared { commands: sender, dialer, session, lease })
}

/// A request id that no other client has.
pub(super) fn unique_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system has a random generator");
    format!("{:032x}", u128::from_be_bytes(bytes))
}

impl Driver {
    async fn run(mut self, first: Pipeline) {
        let mut next = Some(first);
        while let Some(pipeline) = next {
            let server = pipeline.server;
            let Err(cause) = self.serve(pipeline).await else { break };
            tracing::debug!(server = self.dialer.address(server), %cause, "lost the stream");
            self.queue.rewind(0);
            self.end_feeds();
            next = self.reconnect(server, pipeline::outage(cause)).await;
        }
        self.lease.send_replace(None);
        self.queue.fail_all(&Error::SessionExpired);
    }

    /// Uses a pipeline until it fails, or nothing is left to do.
    async fn serve(&mut self, mut pipeline: Pipeline) -> Result<()> {
        self.dialer.prefer(pipeline.server);
        if let Some((session, asked_at)) = pipeline.session.take() {
            self.session = Some(session);
            self.extend_lease(asked_at);
        }
        let period = self.silence() / TICKS_OF_SILENCE;
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_ticks = 0;

        while !self.is_finished() {
            let now = Instant::now();
            while let Some(batch) = self.queue.next_batch(pipeline.max_message_bytes, now) {
                pipeline.send(batch);
            }
            tokio::select! {
                replies = pipeline.receive() => {
                    self.receive(replies.map_err(|status| self.dialer.error(pipeline.server, &status))?)?;
                    silent_ticks = 0;
                }
                _ = self.commands.recv_many(&mut self.inbox, COMMANDS_AT_ONCE), if !self.orphaned => {
                    if self.admit() == Some(pipeline.server) {
                        return Err(Error::Unavailable("a watch needed another server".into()));
                    }
                }
                _ = ticks.tick() => {
                    if silent_ticks * period + period > self.time_to_answer() {
                        self.timeouts += 1;
                        return Err(self.dialer.error(pipeline.server, &pipeline::silence()));
                    }
                    silent_ticks += 1;
                    self.tick();
                }
            }
        }
        Ok(())
    }

    /// Goes round the servers until one takes the session, it has ended, or nothing is left to do.
    async fn reconnect(&mut self, mut server: usize, mut cause: Error) -> Option<Pipeline> {
        while cause != Error::SessionExpired {
            self.failures += 1;
            self.dialer.back_off(self.failures).await;
            self.inbox.extend(std::iter::from_fn(|| self.commands.try_recv().ok()));
            self.admit();
            self.queue.give_up(self.dialer.patience, &cause, Instant::now());
            if self.is_finished() {
                break;
            }

            server = self.dialer.after(server);
            let resume = self.session.as_ref().map(|session| {
                let (session, timeout_ms) = (session.session.clone(), session.timeout_ms);
                call::Kind::ResumeSession(call::ResumeSession { session, timeout_ms })
            });
            let (started, time) = (Instant::now(), self.time_to_answer());
            let opened = Pipeline::open(self.dialer.transport(server), resume, time).await;
            self.timeouts += u32::from(started.elapsed() >= time);
            match opened {
                Ok(pipeline) => return Some(pipeline),
                Err(status) => match self.dialer.error(server, &status) {
                    // Without a quorum some servers are bound to be unreachable, so keep the better error.
                    Error::Unavailable(_) if cause == Error::NoQuorum => {}
                    error => cause = error,
                },
            }
        }
        None
    }

    /// Ends the feeds, and tells each how far it got. The next server may not have the history to resume
    /// one from its last event, which can be long ago.
    fn end_feeds(&mut self) {
        let through = self.fed_through.take();
        for (_, feeder) in self.feeds.drain() {
            through.into_iter().for_each(|done| feeder.send(reply::Kind::Done(done)));
        }
    }

    fn is_finished(&self) -> bool {
        self.orphaned && self.queue.is_empty()
    }

    fn silence(&self) -> Duration {
        let quarter = self.session_timeout().map_or(MAX_SILENCE, |timeout| timeout / 4);
        quarter.clamp(Duration::from_millis(20), MAX_SILENCE)
    }

    /// It doubles whenever every server has been too slow. Otherwise a client whose network or servers
    /// cannot answer within a quarter of its session's timeout would go round them for ever.
    fn time_to_answer(&self) -> Duration {
        let rounds = self.timeouts / self.dialer.server_count() as u32;
        self.silence().saturating_mul(2_u32.saturating_pow(rounds)).min(MAX_SILENCE)
    }

    fn session_timeout(&self) -> Option<Duration> {
        self.session.as_ref().map(|session| Duration::from_millis(session.timeout_ms.into()))
    }

    /// Notes the reply to a request that was sent at `sent_at`.
    fn extend_lease(&self, sent_at: Instant) {
        let Some(timeout) = self.session_timeout() else { return };
        self.lease.send_if_modified(|lease| {
            *lease = lease.map(|until| until.max(sent_at + lease_of(timeout)));
            false
        });
    }

    /// Moves the inbox to the queue. Gives the server that a watch wants to leave, if any.
    fn admit(&mut self) -> Option<usize> {
        let (mut inbox, now, mut leave) = (std::mem::take(&mut self.inbox), Instant::now(), None);
        for command in inbox.drain(..) {
            match command {
                Command::Call(submission) => {
                    if matches!(submission.call, call::Kind::CloseSession(_)) {
                        self.lease.send_replace(None);
                    }
                    self.queue.admit(submission, now);
                }
                Command::Leave(server) => leave = Some(server),
                #[cfg(feature = "server")]
                Command::Reconnect => leave = Some(self.dialer.preferred()),
            }
        }
        self.inbox = inbox;
        if !self.orphaned && self.commands.is_closed() && self.commands.is_empty() {
            self.orphaned = true;
            if self.session.is_some() {
                self.own_call(call::Kind::CloseSession(call::CloseSession {}));
            }
        }
        leave
    }

    fn own_call(&mut self, call: call::Kind) {
        self.queue
            .admit(Submission { call, sink: Sink::Nowhere, patience: Patience::Limited }, Instant::now());
    }

    /// Makes sure that some call is unanswered, so that a silent server is known to be a failed one.
    fn tick(&mut self) {
        let abandoned: Vec<_> = self.feeds.extract_if(|_, feeder| feeder.is_abandoned()).collect();
        abandoned.into_iter().for_each(|(id, _)| self.own_call(call::Kind::Cancel(id)));
        match (&self.session, self.feeds.is_empty()) {
            (_, true) if !self.queue.is_empty() => {}
            // A server that has lost its leader answers a ping that has no session, and falls behind.
            (None, false) => self.own_call(call::Kind::Sync(wire::SyncRequest {})),
            _ => self.own_call(call::Kind::Ping(call::Ping {})),
        }
    }

    fn receive(&mut self, replies: Vec<wire::Reply>) -> Result<()> {
        let (now, mut last_sent_at) = (Instant::now(), None);
        let confused = || Error::Unavailable("the server sent a reply that answers nothing".into());
        for wire::Reply { id, kind } in replies {
            match kind.ok_or_else(confused)? {
                event @ (reply::Kind::Events(_) | reply::Kind::Turn(_)) => self.forward(id, event),
                answer => {
                    self.check(&answer)?;
                    if let reply::Kind::Done(done) = answer {
                        // Only a feed's call has an id. Its earlier events follow this reply, so it is not up to date.
                        self.fed_through = (id == 0).then_some(done);
                    }
                    let (sent_at, feeder) = self.queue.answer(answer, now).ok_or_else(confused)?;
                    self.feeds.extend(feeder.map(|feeder| (id, feeder)));
                    last_sent_at = Some(sent_at);
                }
            }
        }
        if let Some(sent_at) = last_sent_at {
            (self.failures, self.timeouts) = (0, 0);
            self.extend_lease(sent_at);
        }
        Ok(())
    }

    /// Fails if `answer` speaks of the server or the session, rather than of the call.
    fn check(&mut self, answer: &reply::Kind) -> Result<()> {
        let reply::Kind::Error(error) = answer else { return Ok(()) };
        let error = Error::from(error.clone());
        if !is_transient(&error) && error != Error::SessionExpired {
            return Ok(());
        }
        self.queue.rewind(usize::from(error != Error::OutcomeUnknown));
        Err(error)
    }

    fn forward(&mut self, id: u64, event: reply::Kind) {
        let Some(feeder) = self.feeds.get(&id) else { return };
        // A full feed is ended only between writes. Otherwise a write with many events might never get through.
        let is_whole = !matches!(&event, reply::Kind::Events(events) if events.more);
        let is_last = matches!(event, reply::Kind::Turn(reply::Turn { fencing_token: None }));
        feeder.send(event);
        if is_last {
            self.feeds.remove(&id);
        } else if is_whole && feeder.is_full() {
            self.feeds.remove(&id);
            self.own_call(call::Kind::Cancel(id));
        }
    }
}
