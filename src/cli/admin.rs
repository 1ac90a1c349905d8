//! The commands that look after an ensemble.

use indicatif::BinaryBytes;
use serde_json::{Value, json};

use super::{Failure, Remote, Result, exit, output::table};
use crate::model::{MemberRole, MemberStatus, Role, ServerId, Status};

#[derive(clap::Args)]
pub(super) struct ShowStatus {
    /// Print it again whenever the members, their health or the leader change
    #[arg(short, long)]
    watch: bool,
}

impl ShowStatus {
    pub async fn run(self, remote: &mut Remote) -> Result {
        if self.watch {
            let mut statuses = remote.admin()?.watch_status();
            loop {
                let status = statuses.next().await?;
                remote.out().show(|| status_json(&status), status_lines(&status).chain([String::new()]))?;
            }
        }
        let status = remote.admin()?.status().await?;
        show(remote, &status)?;
        if status.ready { Ok(()) } else { Err(Failure::silent(exit::UNAVAILABLE)) }
    }
}

pub(super) async fn transfer(remote: &Remote, successor: Option<ServerId>) -> Result {
    show(remote, &remote.admin()?.transfer_leadership(successor).await?)
}

pub(super) fn show(remote: &Remote, status: &Status) -> Result {
    remote.out().show(|| status_json(status), status_lines(status))
}

fn status_lines(status: &Status) -> impl Iterator<Item = String> {
    let Status { id, role, epoch, last_zxid, nodes, data_bytes, sessions, watches, .. } = status;
    let leader = match status.leader {
        Some(leader) if status.ready => format!("server {leader}"),
        Some(leader) => format!("server {leader}, with which this server has yet to catch up"),
        None => match status.members.iter().find(|it| it.ready && it.role == Some(Role::Leading)) {
            Some(leader) => format!("server {}, which this server does not follow", leader.id),
            None => "none that this server can reach".into(),
        },
    };
    let summary = [
        format!("Server:     {id}, {role}"),
        format!("Leader:     {leader}"),
        format!("Epoch:      {epoch}"),
        format!("Last zxid:  {last_zxid}"),
        format!("Cluster:    {}", status.cluster.map_or("not yet founded".into(), |id| id.to_string())),
        format!(
            "Holds:      {nodes} nodes, {data_bytes} bytes of data, {sessions} sessions, {watches} watches"
        ),
        format!(
            "Memory:     {} of the {} that the tree may take ({}%)",
            BinaryBytes(status.state_bytes),
            BinaryBytes(status.state_limit_bytes),
            status.state_bytes * 100 / status.state_limit_bytes.max(1)
        ),
    ];
    let reason = status.why_not_ready().map(|reason| format!("Not ready:  {reason}"));
    let refusal = status.refusal.as_ref().map(|refusal| format!("Refusing:   {refusal}"));
    let heading =
        ["ID", "PEER ADDRESS", "ROLE", "VOTES", "HEALTH", "LAST ZXID", "LAG", "VERSION"].map(String::from);
    summary
        .into_iter()
        .chain(reason)
        .chain(refusal)
        .chain([String::new()])
        .chain(table([heading].into_iter().chain(status.members.iter().map(member_row)).collect()))
}

fn member_row(status: &MemberStatus) -> [String; 8] {
    fn known(value: Option<impl ToString>) -> String {
        value.map_or("-".into(), |value| value.to_string())
    }
    let votes = match (status.voting, status.member.role) {
        (true, _) => "yes",
        (false, MemberRole::Participant) => "not yet",
        (false, MemberRole::Observer) => "no",
    };
    [
        status.id.to_string(),
        known((status.member.peer_port != 0).then(|| status.member.peer_address())),
        known(status.role),
        votes.into(),
        match (status.forked, status.disk_is_low) {
            (true, _) => format!("{}, forked or foreign history", status.health),
            (_, true) => format!("{}, disk low", status.health),
            _ if status.memory_is_low => format!("{}, memory low", status.health),
            _ if !status.ready && matches!(status.role, Some(Role::Following | Role::Observing)) => {
                format!("{}, catching up", status.health)
            }
            _ => status.health.to_string(),
        },
        known(status.last_zxid),
        known(status.lag),
        known(status.version.as_ref()),
    ]
}

fn status_json(status: &Status) -> Value {
    let member = |status: &MemberStatus| {
        json!({
            "id": status.id,
            "address": status.member.to_string(),
            "voting": status.voting,
            "counted": status.counted,
            "health": status.health.to_string(),
            "role": status.role.map(|role| role.to_string()),
            "last_zxid": status.last_zxid,
            "ready": status.ready,
            "forked": status.forked,
            "lag": status.lag,
            "version": status.version,
            "disk_is_low": status.disk_is_low,
            "memory_is_low": status.memory_is_low,
        })
    };
    json!({
        "id": status.id,
        "cluster": status.cluster.map(|id| id.to_string()),
        "role": status.role.to_string(),
        "ready": status.ready,
        "reason": status.why_not_ready(),
        "refusal": status.refusal,
        "leader": status.leader,
        "epoch": status.epoch,
        "last_zxid": status.last_zxid,
        "applied_zxid": status.applied_zxid,
        "settled": status.settled,
        "members": status.members.iter().map(member).collect::<Value>(),
        "nodes": status.nodes,
        "data_bytes": status.data_bytes,
        "state_bytes": status.state_bytes,
        "state_limit_bytes": status.state_limit_bytes,
        "sessions": status.sessions,
        "ephemerals": status.ephemerals,
        "watches": status.watches,
        "digest": format!("{:#x}", status.digest),
    })
}
