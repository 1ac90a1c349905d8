//! The `Admin` service.

use std::io::{self, Write};

use bytes::Bytes;
use tonic::{Request, Status};

use super::{Api, Outlet, Rpc, Streamed, dialogue::Dialogue, reply::SLICE_BYTES, stream};
use crate::{
    model::{self, Error, Health, Member, MemberRole, ServerId, Zxid},
    node::Handle,
    proto::wire::{self, admin_server::Admin},
    replica::Call,
    snapshot,
    state::{Command, RosterChange},
};

#[tonic::async_trait]
impl Admin for Api {
    async fn status(&self, _: Request<wire::StatusRequest>) -> Rpc<wire::StatusResponse> {
        self.status_once(|_| true).await
    }

    type WatchStatusStream = Streamed<wire::StatusResponse>;

    async fn watch_status(&self, _: Request<wire::StatusRequest>) -> Rpc<Self::WatchStatusStream> {
        let mut statuses = self.context.node.status();
        stream(|outlet| async move {
            let mut shown = statuses.borrow().clone();
            loop {
                outlet.send(shown.clone().into()).await?;
                let next = statuses.wait_for(|status| outline(status) != outline(&shown)).await;
                shown = next.map_err(|_| Handle::stopped())?.clone();
            }
        })
    }

    async fn add_member(&self, request: Request<wire::AddMemberRequest>) -> Rpc<wire::StatusResponse> {
        let (dialogue, request) = self.accept_super(request)?;
        let change = joining(ServerId(request.id), request.address.parse()?);
        self.reconfigure(dialogue, change, request.request_id).await
    }

    async fn remove_member(&self, request: Request<wire::MemberRequest>) -> Rpc<wire::StatusResponse> {
        let (dialogue, request) = self.accept_super(request)?;
        let change = RosterChange { leaving: vec![ServerId(request.id)], ..RosterChange::default() };
        self.reconfigure(dialogue, change, request.request_id).await
    }

    async fn promote_member(&self, request: Request<wire::MemberRequest>) -> Rpc<wire::StatusResponse> {
        let (mut dialogue, request) = self.accept_super(request)?;
        let id = ServerId(request.id);
        dialogue.call(Call::Sync).await?;
        let member = self.context.node.inspect().await?.image.state.roster().get(&id).cloned();
        let member = member.ok_or_else(|| Error::BadMembership(format!("server {id} is not a member")))?;
        let change = joining(id, Member { role: MemberRole::Participant, ..member });
        self.reconfigure(dialogue, change, request.request_id).await
    }

    async fn transfer_leadership(
        &self,
        request: Request<wire::TransferLeadershipRequest>,
    ) -> Rpc<wire::StatusResponse> {
        let (mut dialogue, request) = self.accept_super(request)?;
        let successor = request.successor.map(ServerId);
        dialogue.call(Call::Sync).await?;
        let before = self.context.node.status().borrow().clone();
        let succeeds = |id| successor.map_or(Some(id) != before.leader, |successor| id == successor);
        if !before
            .members
            .iter()
            .any(|member| succeeds(member.id) && member.voting && member.health == Health::Up)
        {
            let who = successor.map_or("no other server is".into(), |id| format!("server {id} is not"));
            return Err(Error::BadRequest(format!("{who} a healthy voter")).into());
        }
        if !before.leader.is_some_and(succeeds) {
            self.context.node.transfer_leadership(successor);
        }
        let done = self.status_once(|status| status.ready && status.leader.is_some_and(succeeds));
        let late = |_| Error::Unavailable("the successor did not take over in time".into());
        tokio::time::timeout(self.context.config.quorum_patience, done).await.map_err(late)?
    }

    type BackupStream = Streamed<wire::BackupResponse>;

    async fn backup(&self, request: Request<wire::BackupRequest>) -> Rpc<Self::BackupStream> {
        let (mut dialogue, request) = self.accept_super(request)?;
        if !request.local {
            dialogue.call(Call::Sync).await?;
        }
        let image = self.context.node.inspect().await?.image;
        stream(|outlet| async move {
            let chunks = Chunks { outlet, zxid: image.base.zxid };
            let written = tokio::task::spawn_blocking(move || snapshot::write(&image, chunks)).await;
            (written.map_err(io::Error::other).flatten())
                .map_err(|error| Status::from(Error::Unavailable(format!("the backup failed: {error}"))))
        })
    }
}

impl Api {
    fn accept_super<T>(&self, request: Request<T>) -> Result<(Dialogue, T), Error> {
        if self.caller(&request)?.is_super { self.accept(request) } else { Err(Error::NotSuperUser) }
    }

    async fn reconfigure(
        &self,
        mut dialogue: Dialogue,
        change: RosterChange,
        request_id: String,
    ) -> Rpc<wire::StatusResponse> {
        let (zxid, _) = dialogue.write(Command::Reconfigure(change), request_id).await?;
        // A server that has been removed hears no more, so it cannot wait for the end.
        let is_out = |status: &model::Status| status.members.iter().all(|member| member.id != status.id);
        self.status_once(|status| status.applied_zxid >= zxid && (status.settled || is_out(status))).await
    }

    /// The status, once it meets `condition`.
    async fn status_once(&self, condition: impl FnMut(&model::Status) -> bool) -> Rpc<wire::StatusResponse> {
        let status =
            self.context.node.status().wait_for(condition).await.map_err(|_| Handle::stopped())?.clone();
        Ok(wire::StatusResponse::from(status).into())
    }
}

fn joining(id: ServerId, member: Member) -> RosterChange {
    RosterChange { joining: [(id, member)].into(), ..RosterChange::default() }
}

/// The part of a status whose changes are streamed.
fn outline(status: &model::Status) -> impl PartialEq {
    let members: Vec<_> = (status.members.iter())
        .map(|member| {
            (
                member.id,
                &member.member,
                member.voting,
                member.health,
                member.forked,
                member.role,
                member.disk_is_low,
            )
        })
        .collect();
    (status.role, status.ready, &status.reason, status.leader, status.epoch, status.settled, members)
}

/// Sends what a blocking thread writes, at the client's pace.
struct Chunks {
    outlet: Outlet<wire::BackupResponse>,
    zxid: Zxid,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(SLICE_BYTES);
        let response =
            wire::BackupResponse { chunk: Bytes::copy_from_slice(&bytes[..length]), zxid: self.zxid.0 };
        self.outlet.0.blocking_send(Ok(response)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
