//! The read-only commands of ZooKeeper's AdminServer, which answer in JSON.
//!
//! As there, a command that fails gets status 200 too, and says why in its `error` field.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::SystemTime};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, Uri, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{NOT_SERVING, VERSION, listings, server};
use crate::{
    api::{
        Context, unix_ms,
        zookeeper::{ClientReport, codes::Opcode},
    },
    model::{MemberRole, MemberStatus, Role, Status},
    node::Inspection,
};

/// Each command's name, and then its other names.
const COMMANDS: [&[&str]; 19] = [
    &["configuration", "conf", "config"],
    &["connections", "cons"],
    &["dirs"],
    &["dump"],
    &["environment", "env", "envi"],
    &["get_trace_mask", "gtmk"],
    &["hash"],
    &["is_read_only", "isro"],
    &["leader", "lead"],
    &["monitor", "mntr"],
    &["observers", "obsr"],
    &["ruok"],
    &["server_stats", "srvr"],
    &["stats", "stat"],
    &["voting_view"],
    &["watch_summary", "wchs"],
    &["watches", "wchc"],
    &["watches_by_path", "wchp"],
    &["zabstate"],
];

pub fn routes(context: &Context) -> Router {
    Router::new().fallback_service(get(answer).with_state(context.clone()))
}

async fn answer(State(context): State<Context>, uri: Uri) -> Response {
    let base = context.config.admin_server.as_ref().map_or("", |admin| &admin.path);
    let asked = match uri.path().strip_prefix(base) {
        Some("" | "/") => {
            let link = |names: &[&str]| format!("<a href=\"{base}/{0}\">{0}</a><br/>\n", names[0]);
            return Html(COMMANDS.map(link).concat()).into_response();
        }
        Some(rest) if rest.starts_with('/') => &rest[1..],
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let name = COMMANDS.iter().find(|names| names.contains(&asked)).map(|names| names[0]);
    let result = match name {
        Some(name) => run(name, &context).await,
        None => Err(format!("Unknown command: {asked}")),
    };
    let mut fields = result.unwrap_or_else(|error| json!({ "error": error }));
    (fields["command"], fields["error"]) = (json!(name.unwrap_or(asked)), fields["error"].take());
    let text = tokio::task::spawn_blocking(move || pretty(&fields)).await.unwrap_or_default();
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}

async fn run(name: &'static str, context: &Context) -> Result<Value, String> {
    let (config, status) = (&context.config, &context.node.status().borrow().clone());
    let (is_leader, not_serving) = (status.role == Role::Leading, || NOT_SERVING.trim_end().to_owned());
    let members = |test: fn(&&MemberStatus) -> bool| status.members.iter().filter(test);
    Ok(match name {
        "environment" => server::environment().into_iter().collect(),
        "get_trace_mask" => json!({ "tracemask": 0 }),
        "zabstate" if server::is_standalone(status) || !status.ready => {
            json!({ "voting": false, "zabstate": "" })
        }
        _ if !status.ready && !config.read_only_mode => return Err(not_serving()),

        "ruok" => json!({}),
        "is_read_only" => json!({ "read_only": !status.ready }),
        "monitor" => server::figures(context, status).into_iter().collect(),
        "server_stats" => server_stats(context, status).await,
        "stats" => with_connections(server_stats(context, status).await, context, false),
        "connections" => with_connections(json!({}), context, true),
        "configuration" => json!({
            "client_port": config.client_address.map_or(-1, |address| i32::from(address.port())),
            "data_dir": config.data_dir.display().to_string(),
            "data_log_dir": config.log_dir.display().to_string(),
            "tick_time": config.tick_time_ms,
            "max_client_cnxns": config.max_connections_per_ip,
            "min_session_timeout": config.session_timeout_ms.start(),
            "max_session_timeout": config.session_timeout_ms.end(),
            "server_id": status.id,
            "client_port_listen_backlog": -1,
        }),
        "dirs" => {
            let [data_bytes, log_bytes] = server::directory_sizes(context).await;
            json!({ "datadir_size": data_bytes, "logdir_size": log_bytes })
        }
        "hash" => json!({ "digests": [{ "zxid": status.applied_zxid.0, "digest": status.digest as i64 }] }),
        "leader" if server::is_standalone(status) => return Err("server is not initialized".into()),
        "leader" => {
            let leader = status.members.iter().find(|it| Some(it.id) == status.leader);
            let (id, host) = leader.map_or((-1, ""), |it| (it.id.0 as i64, &it.member.host));
            json!({ "is_leader": is_leader, "leader_id": id, "leader_ip": host })
        }
        "observers" => {
            let synced = members(|it| it.role == Some(Role::Observing)).filter(|_| is_leader);
            let describe = |it: &MemberStatus| json!({ "sid": it.id, "remote_socket_address": it.member.peer_address() });
            json!({ "synced_observers": synced.clone().count(), "observers": Value::from_iter(synced.map(describe)) })
        }
        "voting_view" => {
            let voters = members(|it| it.member.role == MemberRole::Participant && it.member.peer_port != 0);
            json!({ "current_config": Value::from_iter(voters.map(|it| (it.id.to_string(), addresses(it)))) })
        }
        "zabstate" => json!({
            "myid": status.id,
            "is_leader": is_leader,
            "voting": members(|it| it.voting).any(|it| it.id == status.id),
            "last_zxid": status.applied_zxid.to_string(),
            "zab_epoch": status.applied_zxid.epoch(),
            "zab_counter": status.applied_zxid.counter(),
            "zabstate": "broadcast",
        }),
        _ => listings::inspect(context, move |it, _| listing(name, it)).await.ok_or_else(not_serving)?,
    })
}

async fn server_stats(context: &Context, status: &Status) -> Value {
    let figures: BTreeMap<_, _> = server::figures(context, status).into_iter().collect();
    let [data_bytes, log_bytes] = server::directory_sizes(context).await;
    let mut stats = json!({
        "last_processed_zxid": status.applied_zxid.0,
        "num_alive_client_connections": figures["num_alive_connections"],
        "data_dir_size": data_bytes,
        "log_dir_size": log_bytes,
    });
    let latencies = ["min_latency", "avg_latency", "max_latency"];
    for key in ["packets_sent", "packets_received", "outstanding_requests", "server_state", "uptime"]
        .into_iter()
        .chain(latencies)
    {
        stats[key] = figures[key].clone();
    }
    json!({ "version": *VERSION, "read_only": !status.ready, "server_stats": stats, "node_count": status.nodes })
}

/// Lists the connections of every port together.
fn with_connections(mut fields: Value, context: &Context, is_detailed: bool) -> Value {
    let describe = |client: &ClientReport| {
        let (traffic, activity) = (&client.traffic, client.activity());
        let mut all = json!({
            "remote_socket_address": client.address.to_string(),
            "interest_ops": 1,
            "outstanding_requests": traffic.outstanding.load(Relaxed),
            "packets_received": traffic.received.load(Relaxed),
            "packets_sent": traffic.sent.load(Relaxed),
        });
        let details = [
            ("session_id", json!(client.session.map_or(0, |id| id.0 as i64))),
            ("last_operation", json!(activity.opcode.map_or("NA", Opcode::label))),
            ("established", json!(unix_ms(client.established))),
            ("session_timeout", json!(client.timeout_ms)),
            ("last_cxid", json!(activity.xid)),
            ("last_zxid", json!(activity.zxid.0)),
            (
                "last_response_time",
                json!(activity.answered_at.map_or(0, |at| unix_ms(SystemTime::now() - at.elapsed()))),
            ),
            ("last_latency", json!(activity.last.as_millis())),
            ("min_latency", json!(activity.min.unwrap_or_default().as_millis())),
            ("avg_latency", json!(activity.total.as_millis() / u128::from(activity.samples.max(1)))),
            ("max_latency", json!(activity.max.as_millis())),
        ];
        details.into_iter().filter(|_| is_detailed).for_each(|(key, value)| all[key] = value);
        all
    };
    fields["connections"] = context.zookeeper_clients.reports().iter().map(|it| describe(it)).collect();
    fields["secure_connections"] = json!([]);
    fields
}

fn addresses(MemberStatus { member, .. }: &MemberStatus) -> Value {
    json!({
        "server_addresses": [member.peer_address()],
        "election_addresses": [format!("{}:{}", member.host, member.shown_election_port())],
        "client_address": member.client.as_ref().map_or(String::new(), |(host, port)| format!("{host}:{port}")),
        "learner_type": member.role.to_string(),
    })
}

/// A command that needs the whole state. Session ids are signed and in decimal, as Java prints them.
fn listing(name: &str, inspection: &Inspection) -> Value {
    let watches = listings::watches(inspection).map(|(session, path)| (session.0 as i64, path.as_str()));
    match name {
        "watches" => json!({ "session_id_to_watched_paths": grouped(watches) }),
        "watches_by_path" => json!({ "path_to_session_ids": grouped(watches.map(|(id, path)| (path, id))) }),
        "watch_summary" => {
            let [connections, paths, total] = listings::watch_counts(inspection);
            json!({ "num_connections": connections, "num_paths": paths, "num_total_watches": total })
        }
        _ => {
            let sessions = inspection.image.state.sessions();
            let owned =
                sessions.flat_map(|(id, it)| it.ephemerals().map(move |path| (id.0 as i64, path.as_str())));
            json!({ "session_id_to_ephemeral_paths": grouped(owned) })
        }
    }
}

fn grouped(pairs: impl Iterator<Item = (impl ToString, impl Into<Value>)>) -> Map<String, Value> {
    let mut groups = BTreeMap::<String, Vec<Value>>::new();
    pairs.for_each(|(key, item)| groups.entry(key.to_string()).or_default().push(item.into()));
    groups.into_iter().map(|(key, items)| (key, items.into())).collect()
}

/// Probes search the text for such things as `"error" : null`, so it has ZooKeeper's space before the colon.
fn pretty(value: &impl Serialize) -> String {
    let text = serde_json::to_string_pretty(value).expect("its keys are strings");
    // A quote inside a string has a backslash before it, so the first bare one after the opening ends a key.
    let spaced = |line: &str| match line.match_indices("\": ").find(|&(at, _)| !line[..at].ends_with('\\')) {
        Some((at, _)) => format!("{} {}\n", &line[..=at], &line[at + 1..]),
        None => format!("{line}\n"),
    };
    text.lines().map(spaced).collect()
}
