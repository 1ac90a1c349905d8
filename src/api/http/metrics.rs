//! `/metrics`, for Prometheus. `docs/operations.md` lists the names, and a test holds it to them.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    api::{Context, certificates},
    logging,
    model::{Health, MemberStatus, Path, Role, Status},
    node::{Handle, Latency, Metrics, accounts::Protocol},
    state::{self, QuotaUse},
};

/// Clients choose how many quotas there are, so only the fullest limits become series.
const QUOTA_LIMITS_SHOWN: usize = 200;
const QUOTA_PATH_BYTES: usize = 1024;
/// The other metrics matter most when the replica is stuck, so a scrape then leaves out the quotas.
const REPLICA_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn scrape(State(context): State<Context>) -> impl IntoResponse {
    let (mut registry, mut body) = (Registry::with_prefix("zabra"), String::new());
    let enforce_quota = context.config.enforce_quota;
    let quotas = match timeout(REPLICA_PATIENCE, context.node.image()).await {
        Ok(Ok(image)) => {
            spawn_blocking(move || fullest_quotas(&image.state, enforce_quota)).await.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    registry.register_collector(Box::new(ServerCollector(context, quotas)));
    prometheus_text::encode(&mut body, &registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], body)
}

struct QuotaLimit {
    path: Path,
    unit: &'static str,
    used: u64,
    limit: u64,
}

fn fullest_quotas(state: &state::State, enforce_quota: bool) -> Vec<QuotaLimit> {
    let in_force = state.quota_uses().filter(|it| enforce_quota || it.always_holds);
    let shown =
        in_force.filter(|it| it.path.as_str().len() <= QUOTA_PATH_BYTES && state.is_quota_public(&it.path));
    let limits = shown.flat_map(|QuotaUse { path, quota, nodes, bytes, .. }| {
        [("nodes", nodes, quota.nodes), ("bytes", bytes, quota.bytes)]
            .map(|(unit, used, limit)| Some(QuotaLimit { path: path.clone(), unit, used, limit: limit? }))
    });
    let mut limits: Vec<_> = limits.flatten().collect();
    let fullness = |it: &QuotaLimit| it.used as f64 / it.limit.max(1) as f64;
    limits.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
    limits.truncate(QUOTA_LIMITS_SHOWN);
    limits
}

struct ServerCollector(Context, Vec<QuotaLimit>);

impl fmt::Debug for ServerCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerCollector")
    }
}

impl Collector for ServerCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let ServerCollector(context @ Context { node, .. }, quotas) = self;
        let (mut encoder, status) = (Encoder(encoder), node.status().borrow().clone());
        encoder.server(&status, node.metrics())?;
        encoder.members(&status.members)?;
        encoder.contents(&status)?;
        encoder.quotas(quotas)?;
        encoder.clients(context)?;
        encoder.requests(node.metrics())?;
        encoder.memory(node)?;
        encoder.disk(node.metrics(), context.config.min_free_bytes)
    }
}

struct Encoder<'a>(DescriptorEncoder<'a>);

impl Encoder<'_> {
    fn server(&mut self, status: &Status, metrics: &Metrics) -> fmt::Result {
        let mut build = self.0.encode_descriptor("build", "The release.", None, MetricType::Info)?;
        build.encode_info(&[("version", env!("CARGO_PKG_VERSION"))])?;
        let roles = [Role::Looking, Role::Following, Role::Leading, Role::Observing];
        let roles = roles.map(|role| (role, (role == status.role).into()));
        self.gauges("role", "1 for this server's role.", "role", roles)?;
        self.gauge("uptime_seconds", "Time since the start.", metrics.started.elapsed().as_secs())?;
        self.gauge("ready", "1 if it has a leader and has caught up.", status.ready.into())?;
        self.gauge("epoch", "The epoch of its last record.", status.epoch.0.into())?;
        self.gauge("last_zxid", "The last record in its log.", status.last_zxid.0)?;
        self.gauge("applied_zxid", "The last record that it applied.", status.applied_zxid.0)?;
        self.gauge(
            "membership_settled",
            "1 if every change of members has taken full effect.",
            status.settled.into(),
        )?;
        self.counter(
            "log_lines_dropped",
            "Lines that standard error was too slow for.",
            &logging::dropped_lines().into(),
        )?;
        self.counter("elections", "Elections that it has entered.", &metrics.elections)
    }

    fn members(&mut self, members: &[MemberStatus]) -> fmt::Result {
        let each = |value: fn(&MemberStatus) -> Option<u64>| {
            members.iter().filter_map(move |member| Some((member.id, value(member)?)))
        };
        let up = each(|member| Some((member.health == Health::Up).into()));
        let voting = each(|member| Some(member.voting.into()));
        self.gauges("member_up", "1 if this server sees the member as UP.", "member", up)?;
        self.gauges("member_voting", "1 if the member's vote counts.", "member", voting)?;
        let forked = each(|member| Some(member.forked.into()));
        self.gauges("member_forked", "1 if its history has forked from this server's.", "member", forked)?;
        self.gauges(
            "member_lag_records",
            "Committed records that it has yet to sync.",
            "member",
            each(|it| it.lag),
        )
    }

    fn contents(&mut self, status: &Status) -> fmt::Result {
        self.gauge("nodes", "Nodes in the tree.", status.nodes)?;
        self.gauge("data_bytes", "The size of their data.", status.data_bytes)?;
        self.gauge("state_bytes", "The memory that the tree and the sessions count as.", status.state_bytes)?;
        self.gauge("state_limit_bytes", "What writes may grow that to.", status.state_limit_bytes)?;
        self.gauge("ephemerals", "Nodes that end with a session.", status.ephemerals)?;
        self.gauge("sessions", "Sessions in the ensemble.", status.sessions)?;
        self.gauge("watches", "Watches on this server.", status.watches)
    }

    fn quotas(&mut self, limits: &[QuotaLimit]) -> fmt::Result {
        let mut encode = |name, help, value: fn(&QuotaLimit) -> u64| {
            let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
            limits.iter().try_for_each(|it| {
                family
                    .encode_family(&[("path", it.path.as_str()), ("unit", it.unit)])?
                    .encode_gauge(&value(it))
            })
        };
        encode("quota_used", "What a subtree with a quota holds.", |it| it.used)?;
        encode("quota_limit", "The most that it may hold.", |it| it.limit)
    }

    fn clients(&mut self, context: &Context) -> fmt::Result {
        let open = Protocol::ALL.map(|it| (it.name(), context.node.accounts().count(it) as u64));
        self.gauges("connections", "Open connections of clients.", "protocol", open)?;
        let errors = context.errors.by_reason().clone();
        self.counters("errors", "Requests that failed, and clients that were cut off.", "reason", errors)?;
        let expiries = &context.node.metrics().session_expiries;
        self.counter("session_expiries", "Sessions in the ensemble that expired.", expiries)?;
        let ends = certificates::of(context).map(|(port, tls)| (port, tls.validity().end.max(0) as u64));
        self.gauges(
            "certificate_expiry_timestamp_seconds",
            "When a port's certificate expires.",
            "port",
            ends,
        )
    }

    fn requests(&mut self, metrics: &Metrics) -> fmt::Result {
        let kinds =
            [("read", &metrics.reads), ("write", &metrics.writes), ("other", &metrics.other_requests)];
        let kinds = kinds.map(|(kind, count)| (kind, count.load(Relaxed)));
        self.counters("requests", "Requests from this server's clients.", "kind", kinds)?;
        self.counter("sent", "Replies and events sent to clients.", &metrics.sent)?;
        self.gauge("outstanding_requests", "Requests not yet answered.", metrics.outstanding.load(Relaxed))?;
        self.histogram("request_duration_seconds", "From a request to its reply.", &metrics.request_latency)
    }

    fn memory(&mut self, node: &Handle) -> fmt::Result {
        self.gauge(
            "memory_used_bytes",
            "The memory that is allocated.",
            node.metrics().memory_bytes.load(Relaxed),
        )?;
        self.gauge("memory_budget_bytes", "maxMemoryBytes.", node.budget().bytes() as u64)
    }

    fn disk(&mut self, metrics: &Metrics, min_free_bytes: u64) -> fmt::Result {
        let used = [("snapshots", &metrics.data_dir_bytes), ("log", &metrics.log_dir_bytes)];
        let used = used.map(|(kind, bytes)| (kind, bytes.load(Relaxed)));
        self.gauges("disk_used_bytes", "The size of this server's files.", "kind", used)?;
        self.gauge("disk_free_bytes", "The room that is left for them.", metrics.free_bytes.load(Relaxed))?;
        self.gauge("disk_min_free_bytes", "minFreeDiskBytes.", min_free_bytes)?;
        self.counter("snapshots", "Snapshots written.", &metrics.snapshots)?;
        self.histogram("disk_sync_duration_seconds", "Making one batch durable.", &metrics.sync_latency)
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (impl ToString, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        (values.into_iter()).try_for_each(|(key, value)| {
            family.encode_family(&[(label, key.to_string())])?.encode_gauge(&value)
        })
    }

    fn counter(&mut self, name: &str, help: &str, count: &AtomicU64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&count.load(Relaxed), None)
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        counts: impl IntoIterator<Item = (&'static str, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        counts.into_iter().try_for_each(|(key, count)| {
            family.encode_family(&[(label, key)])?.encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) -> fmt::Result {
        let mut buckets: Vec<_> =
            latency.buckets().map(|(bound, count)| (bound.as_secs_f64(), count)).collect();
        buckets.last_mut().expect("a histogram has buckets").0 = f64::INFINITY;
        let count = buckets.iter().map(|(_, count)| count).sum();
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(latency.total().as_secs_f64(), count, &buckets, None)
    }
}
