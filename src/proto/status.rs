//! Conversions of a server's status.

use super::wire;
use crate::model::{ClusterId, Epoch, Error, MemberStatus, Role, ServerId, Status, Zxid};

/// Converts a struct to and from its message. The fields in brackets are the same in both. Each of the
/// others reads `name in the struct = name on the wire: value on the wire, value in the struct`.
macro_rules! conversions {
    ($model:ident = $wire:ident [$($same:ident),*] $($field:ident = $sent:ident: $to:expr, $from:expr;)*) => {
        impl From<$model> for wire::$wire {
            fn from($model { $($same,)* $($field,)* }: $model) -> wire::$wire {
                wire::$wire { $($same,)* $($sent: $to,)* }
            }
        }

        impl TryFrom<wire::$wire> for $model {
            type Error = Error;

            fn try_from(wire::$wire { $($same,)* $($sent,)* }: wire::$wire) -> Result<$model, Error> {
                Ok($model { $($same,)* $($field: $from,)* })
            }
        }
    };
}

conversions! {
    Status = StatusResponse [
        ready, reason, refusal, settled, nodes, data_bytes, state_bytes, state_limit_bytes, sessions, ephemerals,
        watches, digest
    ]
    id = id: id.0, ServerId(id);
    cluster = cluster: cluster.map(|it| it.0), cluster.map(ClusterId);
    role = role: role.into(), role.try_into()?;
    leader = leader: leader.map(|it| it.0), leader.map(ServerId);
    epoch = epoch: epoch.0, Epoch(epoch);
    last_zxid = last_zxid: last_zxid.0, Zxid(last_zxid);
    applied_zxid = applied_zxid: applied_zxid.0, Zxid(applied_zxid);
    roster_version = roster_version: roster_version.0, Zxid(roster_version);
    members = members:
        members.into_iter().map(Into::into).collect(),
        members.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
}

conversions! {
    MemberStatus = MemberStatus [voting, counted, forked, ready, lag, version, disk_is_low, memory_is_low]
    id = id: id.0, ServerId(id);
    member = address: member.to_string(), address.parse()?;
    health = health: health.into(), health.try_into()?;
    role = role: role.map(i32::from), role.map(Role::try_from).transpose()?;
    last_zxid = last_zxid: last_zxid.map(|it| it.0), last_zxid.map(Zxid);
}
