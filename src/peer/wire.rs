//! Between the protocol's messages and their protobuf form.

use std::time::Duration;

use super::proto::{self, Frame, frame::Body, log_outline, membership::Seat, vote};
use crate::{
    model::{ClusterId, Epoch, Member, MemberRole, Role, ServerId, Zxid},
    zab::{
        self, Batch, Binding, Candidate, DiskId, Downstream, EpochStart, LogOutline, Membership, Message,
        Payloads, Seats, StreamId, Upstream, Vote,
    },
};

pub(super) fn encode(from: ServerId, message: Message) -> Frame {
    let (stream, body) = match message {
        Message::Vote(vote) => (0, Body::Vote(Box::new(encode_vote(from, *vote)))),
        Message::ToLeader(stream, message) => (stream.0, encode_upstream(message)),
        Message::ToFollower(stream, message) => (stream.0, encode_downstream(message)),
    };
    Frame { stream, body: Some(body) }
}

/// `None` if the frame is not a well-formed message from `from`.
pub(super) fn decode(from: ServerId, frame: Frame) -> Option<Message> {
    let stream = StreamId(frame.stream);
    let (up, down) = (|it| Message::ToLeader(stream, it), |it| Message::ToFollower(stream, it));
    Some(match frame.body? {
        Body::Vote(vote) if vote.sender == from.0 => Message::Vote(Box::new(decode_vote(*vote)?)),

        Body::FollowerInfo(info) => {
            up(Upstream::FollowerInfo { accepted: Epoch(info.accepted_epoch), disk: DiskId(info.disk) })
        }
        Body::AckEpoch(proto::AckEpoch { raised, history }) => {
            up(Upstream::AckEpoch { raised, history: decode_history(history?) })
        }
        Body::Ack(ack) => up(Upstream::Ack(Zxid(ack.zxid))),
        Body::Forward(payloads) => up(Upstream::Forward(decode_payloads(payloads)?)),
        Body::Ask(proto::Ask { id, note, committed }) => {
            up(Upstream::Ask { id, note, committed: Zxid(committed) })
        }
        Body::Pong(pong) => up(Upstream::Pong { round: pong.round, committed: Zxid(pong.committed) }),
        Body::Resign(resign) => up(Upstream::Resign { successor: resign.successor.map(ServerId) }),

        Body::NewEpoch(new) => down(Downstream::NewEpoch(Epoch(new.epoch))),
        Body::Sync(sync) => down(Downstream::Sync { keep: Zxid(sync.keep) }),
        Body::Proposal(proposal) => {
            let batches = proposal.batches.into_iter().map(decode_batch).collect::<Option<_>>()?;
            down(Downstream::Proposal { batches, committed: Zxid(proposal.committed) })
        }
        Body::Commit(commit) => down(Downstream::Commit(Zxid(commit.zxid))),
        Body::Offer(offer) => down(Downstream::Offer(Zxid(offer.zxid))),
        Body::Confirm(proto::Confirm { id, zxid }) => down(Downstream::Confirm { id, zxid: Zxid(zxid) }),
        Body::Ping(proto::Ping { round }) => down(Downstream::Ping { round }),
        Body::TakeOver(_) => down(Downstream::TakeOver),
        Body::Dismiss(_) => down(Downstream::Dismiss),

        Body::Vote(_) | Body::Hello(_) | Body::Members(_) | Body::SnapshotChunk(_) | Body::Inquiry(_) => {
            return None;
        }
    })
}

fn encode_upstream(message: Upstream) -> Body {
    match message {
        Upstream::FollowerInfo { accepted, disk } => {
            Body::FollowerInfo(proto::FollowerInfo { accepted_epoch: accepted.0, disk: disk.0 })
        }
        Upstream::AckEpoch { raised, history } => {
            Body::AckEpoch(proto::AckEpoch { raised, history: Some(encode_history(history)) })
        }
        Upstream::Ack(zxid) => Body::Ack(proto::Ack { zxid: zxid.0 }),
        Upstream::Forward(Payloads { count, framed }) => Body::Forward(proto::Payloads { count, framed }),
        Upstream::Ask { id, note, committed } => Body::Ask(proto::Ask { id, note, committed: committed.0 }),
        Upstream::Pong { round, committed } => Body::Pong(proto::Pong { round, committed: committed.0 }),
        Upstream::Resign { successor } => Body::Resign(proto::Resign { successor: successor.map(|id| id.0) }),
    }
}

fn encode_downstream(message: Downstream) -> Body {
    match message {
        Downstream::NewEpoch(epoch) => Body::NewEpoch(proto::NewEpoch { epoch: epoch.0 }),
        Downstream::Sync { keep } => Body::Sync(proto::Sync { keep: keep.0 }),
        Downstream::Proposal { batches, committed } => Body::Proposal(proto::Proposal {
            batches: batches.into_iter().map(encode_batch).collect(),
            committed: committed.0,
        }),
        Downstream::Commit(zxid) => Body::Commit(proto::Commit { zxid: zxid.0 }),
        Downstream::Offer(zxid) => Body::Offer(proto::Offer { zxid: zxid.0 }),
        Downstream::Confirm { id, zxid } => Body::Confirm(proto::Confirm { id, zxid: zxid.0 }),
        Downstream::Ping { round } => Body::Ping(proto::Ping { round }),
        Downstream::TakeOver => Body::TakeOver(proto::Signal {}),
        Downstream::Dismiss => Body::Dismiss(proto::Signal {}),
    }
}

fn encode_vote(from: ServerId, vote: Vote) -> proto::Vote {
    let state = match vote.role {
        Role::Looking => vote::State::Looking,
        Role::Following => vote::State::Following,
        Role::Leading => vote::State::Leading,
        Role::Observing => vote::State::Observing,
    };
    let candidate = vote.candidate.map(|Candidate { zxid, favoured, id }| vote::Candidate {
        id: id.0,
        zxid: zxid.0,
        epoch: zxid.epoch().0,
        favoured,
    });
    proto::Vote {
        sender: from.0,
        state: state.into(),
        round: vote.round,
        candidate,
        established: vote.established,
        disk: vote.disk.0,
        cluster: vote.binding.cluster().map(|cluster| cluster.0),
        bound: matches!(vote.binding, Binding::Bound(_)),
        accepted_epoch: vote.accepted.0,
        history: Some(encode_history(vote.history)),
        history_seen: vote.history_seen.0,
        bootstrap: vote.bootstrap,
        forked: vote.forked.iter().map(|(id, disk)| (id.0, disk.0)).collect(),
        hears: vote.hears.iter().map(|(id, &stalls)| (id.0, stalls)).collect(),
        interval_ms: vote.interval.as_millis().try_into().unwrap_or(u32::MAX),
        rules: vote.rules,
        gossip: vote.gossip,
    }
}

fn decode_vote(vote: proto::Vote) -> Option<Vote> {
    let role = match vote.state() {
        vote::State::Looking => Role::Looking,
        vote::State::Following => Role::Following,
        vote::State::Leading => Role::Leading,
        vote::State::Observing => Role::Observing,
    };
    let binding = match vote.cluster.map(ClusterId) {
        None => Binding::Unfounded,
        Some(cluster) if vote.bound => Binding::Bound(cluster),
        Some(cluster) => Binding::Tentative(cluster),
    };
    Some(Vote {
        role,
        round: vote.round,
        candidate: vote.candidate.map(|it| Candidate {
            zxid: Zxid(it.zxid),
            favoured: it.favoured,
            id: ServerId(it.id),
        }),
        established: vote.established,
        disk: DiskId(vote.disk),
        binding,
        accepted: Epoch(vote.accepted_epoch),
        history: decode_history(vote.history?),
        history_seen: Zxid(vote.history_seen),
        bootstrap: vote.bootstrap,
        forked: vote.forked.into_iter().map(|(id, disk)| (ServerId(id), DiskId(disk))).collect(),
        hears: vote.hears.into_iter().map(|(id, stalls)| (ServerId(id), stalls)).collect(),
        interval: Duration::from_millis(vote.interval_ms.into()),
        rules: vote.rules,
        gossip: vote.gossip,
    })
}

fn encode_history(history: LogOutline) -> proto::LogOutline {
    let start = |EpochStart { epoch, prev, time_ms }| log_outline::EpochStart {
        epoch: epoch.0,
        prev: prev.0,
        time_ms,
    };
    proto::LogOutline {
        cluster: history.cluster.map(|cluster| cluster.0),
        founded_on: history.founded_on.0,
        first_epoch: history.first_epoch.0,
        committed: history.committed.0,
        last: history.last.0,
        starts: history.starts.into_iter().map(start).collect(),
    }
}

fn decode_history(history: proto::LogOutline) -> LogOutline {
    let start = |log_outline::EpochStart { epoch, prev, time_ms }| EpochStart {
        epoch: Epoch(epoch),
        prev: Zxid(prev),
        time_ms,
    };
    LogOutline {
        cluster: history.cluster.map(ClusterId),
        founded_on: Zxid(history.founded_on),
        first_epoch: Epoch(history.first_epoch),
        committed: Zxid(history.committed),
        last: Zxid(history.last),
        starts: history.starts.into_iter().map(start).collect(),
    }
}

fn encode_batch(batch: Batch) -> proto::Batch {
    let body = match batch.body {
        zab::Body::Writes(Payloads { count, framed }) => {
            proto::batch::Body::Writes(proto::Payloads { count, framed })
        }
        zab::Body::Membership(membership) => proto::batch::Body::Membership(encode_membership(*membership)),
    };
    proto::Batch { prev: batch.prev.0, first: batch.first.0, time_ms: batch.time_ms, body: Some(body) }
}

fn decode_batch(batch: proto::Batch) -> Option<Batch> {
    let (prev, first) = (Zxid(batch.prev), Zxid(batch.first));
    let body = match batch.body? {
        proto::batch::Body::Writes(proto::Payloads { count, framed }) => {
            zab::Body::Writes(Payloads { count, framed })
        }
        proto::batch::Body::Membership(membership) => {
            zab::Body::Membership(Box::new(decode_membership(membership)?))
        }
    };
    Some(Batch { prev, first, time_ms: batch.time_ms, body }).filter(Batch::is_sound)
}

/// Batches are formed by joining payloads end to end, so a false count would shift every later one.
fn decode_payloads(proto::Payloads { count, framed }: proto::Payloads) -> Option<Payloads> {
    Some(Payloads { count, framed }).filter(Payloads::is_well_framed)
}

fn encode_membership(membership: Membership) -> proto::Membership {
    let seats =
        |seats: Seats| seats.into_iter().map(|(id, disk)| Seat { id: id.0, disk: disk.map(|disk| disk.0) });
    let roster = membership.roster.into_iter().map(|(id, member)| {
        let (client_host, client_port) = member.client.unzip();
        proto::membership::Member {
            id: id.0,
            host: member.host,
            peer_port: member.peer_port.into(),
            election_port: member.election_port.map(u32::from),
            observer: member.role == MemberRole::Observer,
            client_host: client_host.unwrap_or_default(),
            client_port: client_port.map(u32::from),
        }
    });
    proto::Membership {
        cluster: membership.cluster.0,
        roster: roster.collect(),
        seats: seats(membership.seats).collect(),
        outgoing: seats(membership.outgoing.unwrap_or_default()).collect(),
        rules: membership.rules,
        founded_on: membership.founded_on.0,
    }
}

fn decode_membership(membership: proto::Membership) -> Option<Membership> {
    let seats = |seats: Vec<Seat>| -> Seats {
        seats.iter().map(|it| (ServerId(it.id), it.disk.map(DiskId))).collect()
    };
    let port = |port: Option<u32>| port.map(u16::try_from).transpose().ok();
    let roster = membership.roster.into_iter().map(|it| {
        let member = Member {
            host: it.host,
            peer_port: it.peer_port.try_into().ok()?,
            election_port: port(it.election_port)?,
            role: if it.observer { MemberRole::Observer } else { MemberRole::Participant },
            client: port(it.client_port)?.map(|port| (it.client_host, port)),
        };
        Some((ServerId(it.id), member))
    });
    Some(Membership {
        cluster: ClusterId(membership.cluster),
        roster: roster.collect::<Option<_>>()?,
        seats: seats(membership.seats),
        outgoing: Some(seats(membership.outgoing)).filter(|seats| !seats.is_empty()),
        rules: membership.rules,
        founded_on: Zxid(membership.founded_on),
    })
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    const SENDER: ServerId = ServerId(2);

    fn proposal(first: u64, body: zab::Body) -> Message {
        let batches = vec![Batch { prev: Zxid(4), first: Zxid(first), time_ms: 7, body }];
        Message::ToFollower(StreamId(9), Downstream::Proposal { batches, committed: Zxid(3) })
    }

    #[test]
    fn every_message_survives_the_wire() {
        let roster = [(ServerId(1), "a:1:2;b:3".parse().unwrap()), (SENDER, "c:4:observer".parse().unwrap())];
        let mut membership = Membership::founding(ClusterId(5), roster.into(), 1);
        membership.outgoing = Some([(SENDER, Some(DiskId(6)))].into());
        let history = LogOutline {
            cluster: Some(ClusterId(5)),
            founded_on: Zxid(1),
            first_epoch: Epoch(2),
            committed: Zxid(2),
            last: Zxid(3),
            starts: vec![EpochStart { epoch: Epoch(4), prev: Zxid(5), time_ms: 6 }],
        };
        let vote = Vote {
            role: Role::Observing,
            round: 3,
            candidate: Some(Candidate { zxid: Zxid(1 << 32 | 5), favoured: true, id: ServerId(1) }),
            established: true,
            disk: DiskId(6),
            binding: Binding::Tentative(ClusterId(5)),
            accepted: Epoch(7),
            history: history.clone(),
            history_seen: Zxid(8),
            bootstrap: true,
            forked: vec![(ServerId(3), DiskId(9))],
            hears: [(ServerId(1), 2)].into(),
            interval: Duration::from_millis(50),
            rules: 1,
            gossip: Bytes::from_static(b"news"),
        };
        let up = [
            Upstream::FollowerInfo { accepted: Epoch(1), disk: DiskId(2) },
            Upstream::AckEpoch { raised: true, history },
            Upstream::Ack(Zxid(1)),
            Upstream::Forward(Payloads::frame(["a", "bc"])),
            Upstream::Ask { id: 1, note: Bytes::from_static(b"note"), committed: Zxid(2) },
            Upstream::Pong { round: 1, committed: Zxid(2) },
            Upstream::Resign { successor: Some(ServerId(0)) },
        ];
        let down = [
            Downstream::NewEpoch(Epoch(1)),
            Downstream::Sync { keep: Zxid(1) },
            Downstream::Commit(Zxid(1)),
            Downstream::Offer(Zxid(1)),
            Downstream::Confirm { id: 1, zxid: Zxid(2) },
            Downstream::Ping { round: 1 },
            Downstream::TakeOver,
            Downstream::Dismiss,
        ];
        let others = [
            Message::Vote(Box::new(vote)),
            proposal(5, zab::Body::Writes(Payloads::frame(["a"]))),
            proposal(5, zab::Body::Membership(Box::new(membership))),
        ];
        let up = up.into_iter().map(|it| Message::ToLeader(StreamId(9), it));
        let down = down.into_iter().map(|it| Message::ToFollower(StreamId(9), it));
        for message in up.chain(down).chain(others) {
            assert_eq!(decode(SENDER, encode(SENDER, message.clone())), Some(message));
        }
    }

    #[test]
    fn a_malformed_batch_is_refused() {
        let two = Payloads::frame(["a", "b"]);
        for (first, payloads) in [
            (4, two.clone()),
            (u64::from(u32::MAX), two.clone()),
            (5, Payloads { count: 0, framed: Bytes::new() }),
            (5, Payloads { count: 1, ..two.clone() }),
            (5, Payloads { count: 3, ..two.clone() }),
            (5, Payloads { count: 2, framed: two.framed.slice(..9) }),
        ] {
            assert_eq!(decode(SENDER, encode(SENDER, proposal(first, zab::Body::Writes(payloads)))), None);
        }
    }
}
