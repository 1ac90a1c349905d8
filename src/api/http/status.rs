//! `/status.json`: all that the page shows but the tree. Ids and zxids are strings, because a
//! JavaScript number cannot hold 64 bits.

use std::{sync::atomic::Ordering::Relaxed, time::SystemTime};

use axum::{Json, extract::State};
use serde_json::{Value, json};

use super::history::Samples;
use crate::{
    api::{Context, unix_ms},
    model::{MemberRole, MemberStatus},
    node::Outage,
};

pub(super) async fn report(State((context, history)): State<(Context, Samples)>) -> Json<Value> {
    let Context { node, config, .. } = context;
    let (status, metrics) = (node.status().borrow().clone(), node.metrics());
    Json(json!({
        "now_ms": unix_ms(SystemTime::now()),
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_s": metrics.started.elapsed().as_secs(),
        "id": status.id.to_string(),
        "cluster": text(status.cluster),
        "role": status.role.to_string(),
        "ready": status.ready,
        "reason": status.reason,
        "refusal": status.refusal,
        "settled": status.settled,
        "leader": text(status.leader),
        "epoch": status.epoch,
        "applied_zxid": status.applied_zxid.to_string(),
        "nodes": status.nodes,
        "data_bytes": status.data_bytes,
        "state_bytes": status.state_bytes,
        "state_limit_bytes": status.state_limit_bytes,
        "sessions": status.sessions,
        "ephemerals": status.ephemerals,
        "watches": status.watches,
        "disk_used_bytes": metrics.data_dir_bytes.load(Relaxed) + metrics.log_dir_bytes.load(Relaxed),
        "disk_free_bytes": metrics.free_bytes.load(Relaxed),
        "members": status.members.iter().map(member).collect::<Value>(),
        "outages": node.outages().iter().map(outage).collect::<Value>(),
        "history": *history.borrow(),
        "tree_browser": config.tree_browser,
    }))
}

fn member(status: &MemberStatus) -> Value {
    json!({
        "id": status.id.to_string(),
        "address": (status.member.peer_port != 0).then(|| status.member.peer_address()),
        "observer": status.member.role == MemberRole::Observer,
        "voting": status.voting,
        "counted": status.counted,
        "health": status.health.to_string(),
        "role": text(status.role),
        "last_zxid": text(status.last_zxid),
        "ready": status.ready,
        "forked": status.forked,
        "lag": status.lag,
        "version": status.version,
        "disk_is_low": status.disk_is_low,
        "memory_is_low": status.memory_is_low,
    })
}

fn outage(outage: &Outage) -> Value {
    json!({
        "began_ms": unix_ms(outage.began),
        "cause": outage.cause,
        "reason": outage.reason,
        "lacked_quorum": outage.lacked_quorum,
        "found": outage.found.as_ref().map(|found| json!({
            "at_ms": unix_ms(found.at),
            "leader": found.leader.to_string(),
            "by_election": found.by_election,
        })),
        "ended": outage.ended.map(|(at, epoch)| json!({ "at_ms": unix_ms(at), "epoch": epoch })),
    })
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}
