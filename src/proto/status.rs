//! Conversions of a server's status.

use super::wire;
use crate::model::{ClusterId, Epoch, Error, MemberStatus, Role, ServerId, Status, Zxid};

impl From<Status> for wire::StatusResponse {
    fn from(status: Status) -> wire::StatusResponse {
        wire::StatusResponse {
            id: status.id.0,
            cluster: status.cluster.map(|cluster| cluster.0),
            role: status.role.into(),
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
            role: status.role.try_into()?,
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
        wire::MemberStatus {
            id: status.id.0,
            address: status.member.to_string(),
            voting: status.voting,
            forked: status.forked,
            health: status.health.into(),
            role: status.role.map(i32::from),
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
        Ok(MemberStatus {
            id: ServerId(status.id),
            member: status.address.parse()?,
            voting: status.voting,
            forked: status.forked,
            health: status.health.try_into()?,
            role: status.role.map(Role::try_from).transpose()?,
            last_zxid: status.last_zxid.map(Zxid),
            lag: status.lag,
            version: status.version,
            disk_is_low: status.disk_is_low,
        })
    }
}
