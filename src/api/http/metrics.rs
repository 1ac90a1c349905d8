//! `/metrics`, for Prometheus. `docs/operations.md` lists the names, and a test holds it to them.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use axum::{extract::State, http::header, response::IntoResponse};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use crate::{
    api::Context,
    logging,
    model::{Health, MemberStatus, Role, Status},
    node::{Handle, Latency, Metrics},
};

pub(super) async fn scrape(State(context): State<Context>) -> impl IntoResponse {
    let (mut registry, mut body) = (Registry::with_prefix("zabra"), String::new());
    registry.register_collector(Box::new(ServerCollector(context.node)));
    text::encode(&mut body, &registry).expect("a string takes any text");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}

struct ServerCollector(Handle);

impl fmt::Debug for ServerCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerCollector")
    }
}

impl Collector for ServerCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut encoder, status) = (Encoder(encoder), self.0.status().borrow().clone());
        encoder.server(&status, self.0.metrics())?;
        encoder.members(&status.members)?;
        encoder.contents(&status)?;
        encoder.requests(self.0.metrics())?;
        encoder.disk(self.0.metrics())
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
        self.gauge("membership_settled", "1 if all participants have their seats.", status.settled.into())?;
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
        self.gauges("member_lag_records", "How far its log trails the leader's.", "member", each(|it| it.lag))
    }

    fn contents(&mut self, status: &Status) -> fmt::Result {
        self.gauge("nodes", "Nodes in the tree.", status.nodes)?;
        self.gauge("data_bytes", "The size of their data.", status.data_bytes)?;
        self.gauge("ephemerals", "Nodes that end with a session.", status.ephemerals)?;
        self.gauge("sessions", "Sessions in the ensemble.", status.sessions)?;
        self.gauge("watches", "Watches on this server.", status.watches)
    }

    fn requests(&mut self, metrics: &Metrics) -> fmt::Result {
        let help = "Requests from this server's clients.";
        let mut family = self.0.encode_descriptor("requests", help, None, MetricType::Counter)?;
        for (kind, count) in
            [("read", &metrics.reads), ("write", &metrics.writes), ("other", &metrics.other_requests)]
        {
            let labels = [("kind", kind)];
            family
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, u64>(&count.load(Relaxed), None)?;
        }
        self.counter("sent", "Replies and events sent to clients.", &metrics.sent)?;
        self.gauge("outstanding_requests", "Requests not yet answered.", metrics.outstanding.load(Relaxed))?;
        self.histogram("request_duration_seconds", "From a request to its reply.", &metrics.request_latency)
    }

    fn disk(&mut self, metrics: &Metrics) -> fmt::Result {
        let used = [("snapshots", &metrics.data_dir_bytes), ("log", &metrics.log_dir_bytes)];
        let used = used.map(|(kind, bytes)| (kind, bytes.load(Relaxed)));
        self.gauges("disk_used_bytes", "The size of this server's files.", "kind", used)?;
        self.gauge("disk_free_bytes", "The room that is left for them.", metrics.free_bytes.load(Relaxed))?;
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

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) -> fmt::Result {
        let mut buckets: Vec<_> =
            latency.buckets().map(|(bound, count)| (bound.as_secs_f64(), count)).collect();
        buckets.last_mut().expect("a histogram has buckets").0 = f64::INFINITY;
        let count = buckets.iter().map(|(_, count)| count).sum();
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Histogram)?;
        metric.encode_histogram::<NoLabelSet>(latency.total().as_secs_f64(), count, &buckets, None)
    }
}
