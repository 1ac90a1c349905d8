//! `zabra bench`.

use std::{ops::RangeInclusive, time::Duration};

use clap::{ValueEnum, builder::RangedU64ValueParser};
use serde_json::{Value, json};

use super::{
    ClientFlags, ConnectArgs, Failure, Result, input,
    output::{self, Out},
    signals::Signals,
};
use crate::{
    bench::{self, Driver, Limit, Plan, Report, Target, Work},
    model::Path,
    server,
};

/// The latency columns: each one's name and percentile.
const PERCENTILES: [(&str, f64); 5] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

#[derive(clap::Args)]
pub(super) struct Bench {
    /// What to measure, one after another
    #[arg(default_values = ["writes", "reads"])]
    work: Vec<Work>,
    /// How to send it, one after another
    #[arg(short, long, value_delimiter = ',', default_value = "unary,stream")]
    driver: Vec<Driver>,
    /// Connections, which go to the servers in turn [default: 30, and 1 for list]
    #[arg(short, long, value_name = "N", value_parser = within(1..=100_000))]
    connections: Option<usize>,
    /// Requests in flight on each connection [default: 32, and 1 for list]
    #[arg(short, long, value_name = "N", value_parser = within(1..=100_000))]
    in_flight: Option<usize>,
    /// Send this many requests a second in all, without waiting for answers
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    rate: Option<u32>,
    /// The work's SIZE
    #[arg(short, long, value_parser = within(1..=10_000_000))]
    size: Option<usize>,
    /// The nodes that requests are spread over
    #[arg(short, long, value_name = "N", default_value = "10000", value_parser = within(1..=10_000_000))]
    keys: usize,
    /// The length of each value
    #[arg(short = 'b', long, value_name = "N", default_value = "100", value_parser = within(0..=64 << 20))]
    value_bytes: usize,
    /// How long to measure. A load or a sweep ends with its last node instead
    #[arg(short = 't', long, value_name = "TIME", default_value = "3s", value_parser = input::duration)]
    duration: Duration,
    /// Measure this many operations instead
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "duration", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// How long to work before measuring. A load, a gap or a sweep has no warm-up
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = input::duration)]
    warm_up: Duration,
    /// Do not delete the nodes afterwards
    #[arg(long)]
    keep: bool,
}

impl Bench {
    pub async fn run(self, connect: &ConnectArgs, flags: &ClientFlags) -> Result {
        let target = connect.target()?;
        if self.duration.is_zero() {
            return Err(Failure::bad_input("a --duration of zero would measure nothing"));
        }
        if self.work.contains(&Work::Deep) && self.size > Some(Path::MAX_DEPTH - 2) {
            return Err(Failure::bad_input(format!("the deepest size is {}", Path::MAX_DEPTH - 2)));
        }
        if let Some(&work) = self.work.iter().find(|work| self.rate.is_some() && !work.can_be_paced()) {
            return Err(Failure::bad_input(format!("{} cannot run at a fixed --rate", name(work))));
        }
        server::allow_many_files();
        let (mut signals, mut out) = (Signals::catch()?, Out::new(flags.json));
        let mut heading =
            Some(line(["work", "driver", "shape", "per second"], PERCENTILES.map(|(name, _)| name.into())));
        for &work in &self.work {
            for &driver in &self.driver {
                let plan = self.plan(target.clone(), work, driver, flags.local);
                let label = format!("{}, {}", name(work), name(driver));
                let bar = output::progress("{prefix}: {msg:13} {wide_bar}").with_prefix(label.clone());
                let mut caught = None;
                let report = bench::run(&plan, &bar, async || caught = Some(signals.next().await)).await;
                drop(bar);
                let report = report.map_err(|error| match (error, caught) {
                    (bench::Error::Request(error), _) => error.into(),
                    (bench::Error::Interrupted, Some(signal)) => Failure::signalled(signal.as_raw()),
                    (error, _) => Failure::new(format!("{label}: {error}")),
                })?;
                out.show(
                    || as_json(&plan, &report),
                    heading.take().into_iter().chain([as_line(&plan, &report)]),
                )?;
            }
        }
        Ok(())
    }

    fn plan(&self, mut target: Target, work: Work, driver: Driver, local: bool) -> Plan {
        if work == Work::Acl {
            target.login.get_or_insert_with(|| ("bench".into(), fastrand::u64(..).to_string()));
        }
        let size = work.default_size().map_or(1, |default| self.size.unwrap_or(default));
        let (connections, in_flight) = work.shape(size, self.connections, self.in_flight);
        let limit = match work {
            Work::Load => Limit::Count(size as u64),
            _ => self.count.map_or(Limit::Time(self.duration), Limit::Count),
        };
        Plan {
            target,
            work,
            driver,
            // A connection that is idle for long would lose its session.
            connections: self.rate.map_or(connections, |rate| connections.min(rate as usize)),
            in_flight,
            rate: self.rate,
            size,
            keys: self.keys,
            value_bytes: self.value_bytes,
            local,
            warm_up: if matches!(work, Work::Load | Work::Gap) { Duration::ZERO } else { self.warm_up },
            limit,
            keep: self.keep,
        }
    }
}

fn within(range: RangeInclusive<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("none is hidden").get_name().into()
}

fn as_json(plan: &Plan, report: &Report) -> Value {
    let latency =
        PERCENTILES.map(|(name, percentile)| (name, report.latency(percentile).as_nanos() as f64 / 1e6));
    json!({
        "work": name(plan.work),
        "driver": name(plan.driver),
        "connections": plan.connections,
        "in_flight": plan.in_flight,
        "rate": plan.rate,
        "size": plan.work.default_size().map(|_| plan.size),
        "value_bytes": plan.value_bytes,
        "operations": report.operations(),
        "seconds": report.elapsed.as_secs_f64(),
        "per_second": report.per_second(),
        "latency_ms": Value::from_iter(latency),
    })
}

fn as_line(plan: &Plan, report: &Report) -> String {
    let shape = format!("{}x{}", plan.connections, plan.in_flight);
    let decimals = usize::from(report.per_second() < 100.0);
    let rate = format!("{:.decimals$}", report.per_second());
    let latency = PERCENTILES.map(|(_, percentile)| format!("{:.1?}", report.latency(percentile)));
    line([&name(plan.work), &name(plan.driver), &shape, &rate], latency)
}

fn line([work, driver, shape, rate]: [&str; 4], latency: [String; 5]) -> String {
    format!(
        "{work:<16}{driver:<10}{shape:>8}{rate:>12}{}",
        latency.map(|cell| format!("{cell:>10}")).concat()
    )
}
