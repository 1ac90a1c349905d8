//! Conversions of a server's status.

use super::{unknown, wire};
use crate::model::{ClusterId, Epoch, Error, Health, MemberStatus, Role, ServerId, Status, Zxid};

impl From<Status> for wire::StatusResponse {
    fn from(status: Status) -> wire::StatusResponse {
        wire::StatusResponse {
            id: status.id.0,
            cluster: status.cluster.map(|cluster| cluster.0),
            role: role_to_wire(status.role),
            ready: status.ready,
            reason: status.reason,
            leader: status.leader.map(|leader| leader.0),
            epoch: status.epoch.0,
            last_zxid: status.last_zxid.0,
            applied_zxid: status.applied_zxid.0,
            roster_version: status.roster_version.0,
            settled: status.settled,
            members: status.members.into_iter().map(Into::into).collect(),
            nodes: status.nodes,
            data_bytes: status.data_bytes,
            sessions: status.sessions,
            ephemerals: status.ephemerals,
            watches: status.watches,
            digest: status.digest,
        }
    }
}

impl TryFrom<wire::StatusResponse> for Status {
    type Error = Error;

    fn try_from(status: wire::StatusResponse) -> Result<Status, Error> {
        Ok(Status {
            id: ServerId(status.id),
            cluster: status.cluster.map(ClusterId),
            role: role_from_wire(status.role)?,
            ready: status.ready,
            reason: status.reason,
            leader: status.leader.map(ServerId),
            epoch: Epoch(status.epoch),
            last_zxid: Zxid(status.last_zxid),
            applied_zxid: Zxid(status.applied_zxid),
            roster_version: Zxid(status.roster_version),
            settled: status.settled,
            members: status.members.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            nodes: status.nodes,
            data_bytes: status.data_bytes,
            sessions: status.sessions,
            ephemerals: status.ephemerals,
            watches: status.watches,
            digest: status.digest,
        })
    }
}

impl From<MemberStatus> for wire::MemberStatus {
    fn from(status: MemberStatus) -> wire::MemberStatus {
        let health = match status.health {
            Health::Up => wire::Health::Up,
            Health::Suspicious => wire::Health::Suspicious,
            Health::Down => wire::Health::Down,
        };
        wire::MemberStatus {
            id: status.id.0,
            address: status.member.to_string(),
            voting: status.voting,
            forked: status.forked,
            health: health.into(),
            role: status.role.map(role_to_wire),
            last_zxid: status.last_zxid.map(|zxid| zxid.0),
            lag: status.lag,
            version: status.version,
            disk_is_low: status.disk_is_low,
        }
    }
}

impl TryFrom<wire::MemberStatus> for MemberStatus {
    type Error = Error;

    fn try_from(status: wire::MemberStatus) -> Result<MemberStatus, Error> {
        let health = match status.health() {
            wire::Health::Up => Health::Up,
            wire::Health::Suspicious => Health::Suspicious,
            wire::Health::Down => Health::Down,
            wire::Health::Unspecified => return Err(unknown("state of health", status.health)),
        };
        Ok(MemberStatus {
            id: ServerId(status.id),
            member: status.address.parse()?,
            voting: status.voting,
            forked: status.forked,
            health,
            role: status.role.map(role_from_wire).transpose()?,
            last_zxid: status.last_zxid.map(Zxid),
            lag: status.lag,
            version: status.version,
            disk_is_low: status.disk_is_low,
        })
    }
}

fn role_to_wire(role: Role) -> i32 {
    i32::from(match role {
        Role::Looking => wire::Role::Looking,
        Role::Following => wire::Role::Following,
        Role::Leading => wire::Role::Leading,
        Role::Observing => wire::Role::Observing,
    })
}

fn role_from_wire(number: i32) -> Result<Role, Error> {
    match wire::Role::try_from(number).unwrap_or_default() {
        wire::Role::Looking => Ok(Role::Looking),
        wire::Role::Following => Ok(Role::Following),
        wire::Role::Leading => Ok(Role::Leading),
        wire::Role::Observing => Ok(Role::Observing),
        wire::Role::Unspecified => Err(unknown("role", number)),
    }
}
