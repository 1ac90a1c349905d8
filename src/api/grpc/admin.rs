//! The `Admin` service.

use std::io::{self, Write};

use bytes::Bytes;
use tonic::{Request, Status};

use super::{Responses, Rpc, Streamed, charge_for_walk, stream};
use crate::{
    api::{Context, HttpClient, inspect},
    history::{login_names, quoted_list},
    limits::BATCH_BYTES,
    model::{self, Error, Health, Member, MemberRole, ServerId, Zxid},
    node::{
        Connection, Handle,
        call::{Reconfigure, retry_key},
    },
    proto::wire::{self, admin_server::Admin},
    replica::Call,
    snapshot,
    state::RosterChange,
};

#[tonic::async_trait]
impl Admin for Context {
    async fn status(&self, _: Request<wire::StatusRequest>) -> Rpc<wire::StatusResponse> {
        self.status_once(|_| true).await
    }

    type WatchStatusStream = Streamed<wire::StatusResponse>;

    async fn watch_status(&self, _: Request<wire::StatusRequest>) -> Rpc<Self::WatchStatusStream> {
        let mut statuses = self.node.status();
        stream(|responses| async move {
            let mut shown = statuses.borrow().clone();
            loop {
                responses.send(shown.clone().into()).await?;
                let next = statuses.wait_for(|status| outline(status) != outline(&shown)).await;
                shown = next.map_err(|_| Handle::stopped())?.clone();
            }
        })
    }

    async fn add_member(&self, request: Request<wire::AddMemberRequest>) -> Rpc<wire::StatusResponse> {
        let (mut connection, request) = self.accept_super(request)?;
        let (id, mut member) = (ServerId(request.id), request.address.parse::<Member>()?);
        if let Some(earlier) = self.recorded(&mut connection, id).await? {
            member = member.replacing(&earlier);
        }
        self.reconfigure(connection, joining(id, member), request.request_id).await
    }

    async fn remove_member(&self, request: Request<wire::MemberRequest>) -> Rpc<wire::StatusResponse> {
        let (connection, request) = self.accept_super(request)?;
        let change = RosterChange { leaving: vec![ServerId(request.id)], ..RosterChange::default() };
        self.reconfigure(connection, change, request.request_id).await
    }

    async fn promote_member(&self, request: Request<wire::MemberRequest>) -> Rpc<wire::StatusResponse> {
        let (mut connection, request) = self.accept_super(request)?;
        let id = ServerId(request.id);
        let member = self.recorded(&mut connection, id).await?;
        let member = member.ok_or_else(|| Error::BadMembership(format!("server {id} is not a member")))?;
        let change = joining(id, Member { role: MemberRole::Participant, ..member });
        self.reconfigure(connection, change, request.request_id).await
    }

    async fn transfer_leadership(
        &self,
        request: Request<wire::TransferLeadershipRequest>,
    ) -> Rpc<wire::StatusResponse> {
        let (mut connection, request) = self.accept_super(request)?;
        let successor = request.successor.map(ServerId);
        connection.call(Call::Sync).await?;
        let before = self.node.status().borrow().clone();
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
            self.node.transfer_leadership(successor);
        }
        let done = self.status_once(|status| status.ready && status.leader.is_some_and(succeeds));
        let late = |_| Error::Unavailable("the successor did not take over in time".into());
        tokio::time::timeout(self.config.quorum_patience, done).await.map_err(late)?
    }

    async fn top(&self, request: Request<wire::TopRequest>) -> Rpc<wire::TopResponse> {
        Ok(inspect::top(&self.node, self.only_super(request)?).await?.into())
    }

    async fn list_sessions(
        &self,
        request: Request<wire::ListSessionsRequest>,
    ) -> Rpc<wire::ListSessionsResponse> {
        Ok(inspect::list_sessions(&self.node, self.only_super(request)?).await?.into())
    }

    async fn get_session(&self, request: Request<wire::GetSessionRequest>) -> Rpc<wire::GetSessionResponse> {
        Ok(inspect::get_session(&self.node, self.only_super(request)?).await?.into())
    }

    async fn kill_session(&self, request: Request<wire::KillSessionRequest>) -> Rpc<wire::Done> {
        let killer = HttpClient::of(request.extensions()).client.address;
        let logins = quoted_list(login_names(&self.caller(&request)?));
        let (connection, request) = self.accept_super(request)?;
        Ok(inspect::kill_session(&self.node, connection, request, &format!("{killer} ({logins})"))
            .await?
            .into())
    }

    async fn usage(&self, request: Request<wire::UsageRequest>) -> Rpc<wire::UsageResponse> {
        Ok(inspect::usage(&self.node, self.only_super(request)?).await?.into())
    }

    async fn history(&self, request: Request<wire::HistoryRequest>) -> Rpc<wire::HistoryResponse> {
        Ok(inspect::history(self, self.only_super(request)?).await?.into())
    }

    type BackupStream = Streamed<wire::BackupResponse>;

    async fn backup(&self, request: Request<wire::BackupRequest>) -> Rpc<Self::BackupStream> {
        let (mut connection, request) = self.accept_super(request)?;
        if !request.local {
            connection.call(Call::Sync).await?;
        }
        let busy = || Error::Unavailable("this server is making as many backups as it may at once".into());
        let permit = self.limits.backups.try_take(1).ok_or_else(busy)?;
        let image = self.node.image().await?;
        let held = (permit, charge_for_walk(image.state.memory_bytes() as usize));
        stream(|responses| async move {
            let (_held, chunks) = (held, Chunks { responses, zxid: image.base.zxid });
            let written = tokio::task::spawn_blocking(move || snapshot::write(&image, chunks)).await;
            (written.map_err(io::Error::other).flatten())
                .map_err(|error| Status::from(Error::Unavailable(format!("the backup failed: {error}"))))
        })
    }
}

impl Context {
    fn only_super<T>(&self, request: Request<T>) -> Result<T, Error> {
        if self.caller(&request)?.is_super { Ok(request.into_inner()) } else { Err(Error::NotSuperUser) }
    }

    fn accept_super<T>(&self, request: Request<T>) -> Result<(Connection, T), Error> {
        if self.caller(&request)?.is_super { self.accept(request) } else { Err(Error::NotSuperUser) }
    }

    /// A member as the ensemble has it now.
    async fn recorded(&self, connection: &mut Connection, id: ServerId) -> Result<Option<Member>, Error> {
        connection.call(Call::Sync).await?;
        Ok(self.node.image().await?.state.roster().get(&id).cloned())
    }

    async fn reconfigure(
        &self,
        mut connection: Connection,
        change: RosterChange,
        request_id: String,
    ) -> Rpc<wire::StatusResponse> {
        connection.call(Reconfigure(change, retry_key(request_id))).await?;
        let zxid = connection.last_zxid();
        // A server that has been removed hears no more, so it cannot wait for the end.
        let is_out = |status: &model::Status| status.members.iter().all(|member| member.id != status.id);
        self.status_once(|status| status.applied_zxid >= zxid && (status.settled || is_out(status))).await
    }

    /// The status, once it meets `condition`.
    async fn status_once(&self, condition: impl FnMut(&model::Status) -> bool) -> Rpc<wire::StatusResponse> {
        let status = self.node.status().wait_for(condition).await.map_err(|_| Handle::stopped())?.clone();
        Ok(wire::StatusResponse::from(status).into())
    }
}

fn joining(id: ServerId, member: Member) -> RosterChange {
    RosterChange { joining: [(id, member)].into(), ..RosterChange::default() }
}

/// The part of a status whose changes are streamed.
fn outline(status: &model::Status) -> impl PartialEq {
    let members: Vec<_> = (status.members.iter())
        .map(|it| {
            (
                it.id,
                &it.member,
                it.voting,
                it.health,
                it.forked,
                it.role,
                it.ready,
                [it.counted, it.disk_is_low, it.memory_is_low],
            )
        })
        .collect();
    (
        status.role,
        status.ready,
        [&status.reason, &status.refusal],
        status.leader,
        status.epoch,
        status.settled,
        members,
    )
}

/// Sends what a blocking thread writes, at the client's pace.
struct Chunks {
    responses: Responses<wire::BackupResponse>,
    zxid: Zxid,
}

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(BATCH_BYTES);
        let response =
            wire::BackupResponse { chunk: Bytes::copy_from_slice(&bytes[..length]), zxid: self.zxid.0 };
        self.responses.0.blocking_send(Ok(response)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
