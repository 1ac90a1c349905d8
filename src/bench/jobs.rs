//! Each kind of work, for any driver.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tokio::time::timeout;

use super::{
    Error, Limit, Plan, Report, Result, Work,
    driver::{Connection, Request},
    meter::Meter,
    nodes::Nodes,
    pacer::{self, Releases},
};
use crate::model::{self, Acl, Lifetime};

/// Fewer than ZooKeeper's default listen backlog.
const CONNECTING_AT_ONCE: usize = 32;
const CREATING_AT_ONCE: usize = 200;
/// After this long without an answer, the lone writer tries the next server.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Job<'a> {
    plan: &'a Plan,
    nodes: Nodes,
    meter: Meter,
}

/// Holds one request in flight. When that is answered, the next request takes its place.
#[derive(Clone)]
struct Slot {
    sent: Instant,
    /// The node that this slot's last create made. It is empty once that node has been deleted.
    created: String,
}

impl Job<'_> {
    pub fn new<'a>(plan: &'a Plan, bar: &ProgressBar) -> Job<'a> {
        Job { plan, nodes: Nodes::new(plan), meter: Meter::new(bar) }
    }

    pub async fn run<C: Connection>(&self, mut interrupt: impl AsyncFnMut()) -> Result<Report> {
        let first = self.meter.supervise(self.create_root::<C>(), interrupt()).await?;
        let report = self.meter.supervise(self.measure(first), interrupt()).await;
        if !self.plan.keep
            && let Err(error) = self.meter.supervise(self.clean_up::<C>(), interrupt()).await
        {
            let cause = Box::new(report.err().unwrap_or(error));
            return Err(Error::CleanUp { root: self.nodes.root.clone(), cause });
        }
        report
    }

    async fn create_root<C: Connection>(&self) -> Result<C> {
        self.meter.begin("connecting", Limit::Count(1));
        let mut connection = C::open(self.plan, 0).await?;
        connection.call(create(&self.nodes.root, Bytes::new(), &Acl::default())).await?;
        Ok(connection)
    }

    async fn measure<C: Connection>(&self, first: C) -> Result<Report> {
        if let Some(lifetime) = self.plan.work.swept() {
            first.close().await?;
            return self.sweep::<C>(lifetime).await;
        }
        self.create_keys(first).await?;
        let mut connections = self.connect::<C>().await?;
        if !self.plan.warm_up.is_zero() {
            self.phase("warming up", Limit::Time(self.plan.warm_up), &mut connections).await?;
        }
        self.phase("measuring", self.plan.limit, &mut connections).await?;
        let report = self.meter.report();
        self.meter.begin("disconnecting", Limit::Count(connections.len() as u64));
        self.few_at_a_time(connections.into_iter().map(C::close)).await?;
        Ok(report)
    }

    /// Uses any server that answers, since the first may have been stopped to test a failover.
    async fn clean_up<C: Connection>(&self) -> Result {
        self.meter.begin("cleaning up", Limit::Count(1));
        let mut opened = C::open(self.plan, 0).await;
        for server in 1..self.plan.target.servers.len() {
            if opened.is_err() {
                opened = C::open(self.plan, server).await;
            }
        }
        let mut connection = opened?;
        connection.delete_all(&self.nodes.root, &self.meter).await?;
        connection.close().await
    }

    async fn create_keys<C: Connection>(&self, mut connection: C) -> Result {
        let Nodes { ancestors, keys, acl, .. } = &self.nodes;
        self.meter.begin("creating keys", Limit::Count(keys.len() as u64));
        for path in ancestors {
            connection.call(create(path, Bytes::new(), &Acl::default())).await?;
        }
        let send = |connection: &mut C, slot, key: usize| {
            self.meter.admit(Instant::now());
            connection.send(slot, create(&keys[key], self.nodes.value(), acl))
        };
        self.burst(&mut connection, keys.len(), CREATING_AT_ONCE, send).await?;
        connection.close().await
    }

    /// Opens the connections that last the whole run. If they are watchers, one more is added at the end
    /// to make the writes.
    async fn connect<C: Connection>(&self) -> Result<Vec<C>> {
        let Plan { work, connections, .. } = *self.plan;
        let count = match work {
            Work::Sessions | Work::Ephemerals => 0,
            Work::FanOut | Work::RecursiveWatch => connections + 1,
            _ => connections,
        };
        self.meter.begin("connecting", Limit::Count(count as u64));
        let open = async |index| {
            let mut connection = C::open(self.plan, index).await?;
            match work {
                Work::FanOut if index < connections => connection.watch(&self.nodes.keys[0], false).await?,
                Work::RecursiveWatch if index < connections => {
                    connection.watch(&self.nodes.root, true).await?
                }
                _ => {}
            }
            Ok(connection)
        };
        self.few_at_a_time((0..count).map(open)).await
    }

    async fn phase<C: Connection>(&self, name: &'static str, limit: Limit, connections: &mut [C]) -> Result {
        let Plan { work, size, rate, .. } = *self.plan;
        self.meter.begin(name, limit);
        if let Some(rate) = rate {
            let paced = pacer::start(rate, limit, connections.len()).into_iter().zip(connections);
            return all(paced.map(|(releases, connection)| self.open_loop(connection, releases))).await;
        }
        let clients = 0..self.plan.connections;
        match work {
            Work::Gap => self.write_through_failures(&mut connections[0]).await,
            Work::FanOut => self.notify(connections, 1).await,
            Work::RecursiveWatch => self.notify(connections, size).await,
            Work::Lock => all(connections.iter_mut().map(|connection| self.contend(connection))).await,
            Work::Sessions => all(clients.map(|index| self.cycle_sessions::<C>(index, 0))).await,
            Work::Ephemerals => all(clients.map(|index| self.cycle_sessions::<C>(index, size))).await,
            _ => all(connections.iter_mut().map(|connection| self.closed_loop(connection))).await,
        }
    }

    /// Keeps a request in every slot until the limit. The clock is read once for each batch of answers,
    /// and the requests that replace them are sent together.
    async fn closed_loop(&self, connection: &mut impl Connection) -> Result {
        let mut now = Instant::now();
        let mut slots = vec![Slot { sent: now, created: String::new() }; self.plan.in_flight];
        let mut free: Vec<_> = (0..slots.len()).collect();
        let mut busy = 0;
        loop {
            for slot in free.drain(..).take_while(|_| self.meter.admit(now)) {
                slots[slot].sent = now;
                self.send_next(connection, slot, &mut slots[slot].created)?;
                busy += 1;
            }
            if busy == 0 {
                return Ok(());
            }
            connection.receive(&mut free).await?;
            now = Instant::now();
            busy -= free.len();
            free.iter().for_each(|&slot| self.meter.record(slots[slot].sent, now));
        }
    }

    /// Sends each request when it is released. It is timed from then, even if it must wait for a free slot.
    async fn open_loop(&self, connection: &mut impl Connection, mut releases: Releases) -> Result {
        let mut slots = vec![Slot { sent: Instant::now(), created: String::new() }; self.plan.in_flight];
        let (mut free, mut answered) = (Vec::from_iter(0..slots.len()), Vec::new());
        loop {
            tokio::select! {
                Some(released) = releases.recv(), if !free.is_empty() => {
                    let slot = free.pop().expect("one is free");
                    slots[slot].sent = released;
                    self.meter.admit(released);
                    self.send_next(connection, slot, &mut slots[slot].created)?;
                }
                outcome = connection.receive(&mut answered), if free.len() < slots.len() => {
                    let now = outcome.map(|()| Instant::now())?;
                    answered.iter().for_each(|&slot| self.meter.record(slots[slot].sent, now));
                    free.append(&mut answered);
                }
                else => return Ok(()),
            }
        }
    }

    fn send_next(&self, connection: &mut impl Connection, slot: usize, created: &mut String) -> Result {
        let nodes = &self.nodes;
        let request = match self.plan.work {
            Work::CreateDelete if !created.is_empty() => {
                return connection.send(slot, Request::Delete(created)).map(|()| created.clear());
            }
            Work::CreateDelete | Work::Load => {
                nodes.name_new(created);
                create(created, nodes.value(), &nodes.acl)
            }
            Work::Transactions => Request::SetMany(nodes.random_keys(self.plan.size), nodes.value()),
            Work::MultiReads => Request::GetMany(nodes.random_keys(self.plan.size)),
            Work::List => Request::List(&nodes.root),
            Work::Reads => Request::Get(nodes.random_key()),
            Work::Mixed | Work::Acl | Work::Deep if fastrand::u8(..10) != 0 => {
                Request::Get(nodes.random_key())
            }
            _ => self.write(),
        };
        connection.send(slot, request)
    }

    /// An operation lasts from one acknowledged write to the next, whatever fails between them. It
    /// never pauses before it reconnects, so the gap is the ensemble's and not the client's.
    async fn write_through_failures(&self, connection: &mut impl Connection) -> Result {
        let mut server = 0;
        let write = async || {
            let mut outcome = timeout(ATTEMPT_TIMEOUT, connection.call(self.write())).await;
            loop {
                match outcome {
                    Ok(Err(error)) if !is_outage(&error) => return Err(error),
                    Ok(Ok(())) => return Ok(()),
                    _ => server += 1,
                }
                // A connection that is refused at once would otherwise starve the supervisor.
                tokio::task::yield_now().await;
                let attempt = async {
                    connection.reconnect(self.plan, server).await?;
                    connection.call(self.write()).await
                };
                outcome = timeout(ATTEMPT_TIMEOUT, attempt).await;
            }
        };
        self.meter.repeat(write).await
    }

    /// An operation makes `changes` writes, and lasts until every watcher has heard of them all.
    async fn notify<C: Connection>(&self, connections: &mut [C], changes: usize) -> Result {
        let (writer, watchers) = connections.split_last_mut().expect("the writer is there");
        let round = async || {
            let send = |writer: &mut C, slot, _| writer.send(slot, self.write());
            let writing = self.burst(writer, changes, self.plan.in_flight, send);
            let watching = all(watchers.iter_mut().map(|watcher| watcher.events(changes)));
            tokio::try_join!(writing, watching).map(drop)
        };
        self.meter.repeat(round).await
    }

    async fn contend(&self, connection: &mut impl Connection) -> Result {
        self.meter.repeat(async || connection.lock_and_release(&self.nodes.keys[0]).await).await
    }

    /// An operation opens a session, creates ephemeral nodes, and closes the session, which deletes them.
    async fn cycle_sessions<C: Connection>(&self, index: usize, ephemerals: usize) -> Result {
        let (nodes, mut path) = (&self.nodes, String::new());
        let session = async || {
            let mut connection = C::open(self.plan, index).await?;
            let send = |connection: &mut C, slot, _| {
                nodes.name_new(&mut path);
                let (path, data, acl) = (&path, nodes.value(), &nodes.acl);
                connection.send(slot, Request::Create { path, data, acl, ephemeral: true })
            };
            self.burst(&mut connection, ephemerals, self.plan.in_flight, send).await?;
            connection.close().await
        };
        self.meter.repeat(session).await
    }

    /// Each key has an ephemeral child, which keeps it from being swept. The one operation closes the
    /// children's sessions, and lasts until a watcher has seen every child and key deleted.
    async fn sweep<C: Connection>(&self, lifetime: Lifetime) -> Result<Report> {
        let Nodes { root, keys, .. } = &self.nodes;
        let mut holders = self.connect::<C>().await?;
        self.meter.begin("creating keys", Limit::Count(keys.len() as u64));
        let shares = keys.chunks(keys.len().div_ceil(holders.len()));
        let hold = async |(holder, keys): (&mut C, &[String])| {
            let send = |holder: &mut C, slot, key: usize| {
                self.meter.admit(Instant::now());
                let (path, child) = (&keys[key], &format!("{}/child", keys[key]));
                holder.send(slot, Request::CreateHeld { path, lifetime, child })
            };
            self.burst(holder, keys.len(), self.plan.in_flight, send).await
        };
        all(holders.iter_mut().zip(shares).map(hold)).await?;
        let mut watcher = C::open(self.plan, 0).await?;
        watcher.watch(root, true).await?;

        self.meter.begin("measuring", Limit::Count(2 * keys.len() as u64));
        let start = Instant::now();
        let watching = async {
            while self.meter.admit(start) {
                watcher.events(1).await?;
                self.meter.note_answer();
            }
            Ok(())
        };
        tokio::try_join!(all(holders.into_iter().map(C::close)), watching)?;
        self.meter.record(start, Instant::now());
        let report = self.meter.report();
        watcher.close().await.map(|()| report)
    }

    fn write(&self) -> Request<'_> {
        Request::Set(self.nodes.random_key(), self.nodes.value())
    }

    /// Makes `count` requests that are not timed one by one. `send` gets a slot and the request's number.
    async fn burst<C: Connection>(
        &self,
        connection: &mut C,
        count: usize,
        slots: usize,
        mut send: impl FnMut(&mut C, usize, usize) -> Result,
    ) -> Result {
        let (mut unsent, mut answered) = (0..count, 0);
        let mut free: Vec<_> = (0..slots).collect();
        while answered < count {
            free.drain(..).zip(&mut unsent).try_for_each(|(slot, number)| send(connection, slot, number))?;
            connection.receive(&mut free).await?;
            answered += free.len();
            self.meter.note_answer();
        }
        Ok(())
    }

    /// Opens or closes connections, a few at a time.
    async fn few_at_a_time<T>(
        &self,
        steps: impl Iterator<Item: Future<Output = Result<T>>>,
    ) -> Result<Vec<T>> {
        let count = |_: &T| {
            self.meter.admit(Instant::now());
            self.meter.note_answer();
        };
        stream::iter(steps).buffered(CONNECTING_AT_ONCE).inspect_ok(count).try_collect().await
    }
}

/// Runs them all at once, until the first error.
async fn all(futures: impl Iterator<Item: Future<Output = Result>>) -> Result {
    futures.collect::<stream::FuturesUnordered<_>>().try_collect().await
}

fn create<'a>(path: &'a str, data: Bytes, acl: &'a Acl) -> Request<'a> {
    Request::Create { path, data, acl, ephemeral: false }
}

fn is_outage(error: &Error) -> bool {
    use model::Error::{NoQuorum, OutcomeUnknown, Unavailable};
    matches!(error, Error::Request(NoQuorum | OutcomeUnknown | Unavailable(_)))
}
