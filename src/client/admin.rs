//! Looking after an ensemble.

use std::sync::Arc;

use bytes::Bytes;
use tonic::Streaming;

use super::{
    Result, Updates,
    dialer::{Dialer, Line},
    driver::unique_id,
};
use crate::{
    model::{Member, ServerId, Status, Zxid},
    proto::wire::{self, admin_client::AdminClient},
};

/// Calls that need no session. All but the status need the super user's login.
///
/// A change of members returns when it has taken full effect, however long that takes: for a new
/// participant, once it runs and has caught up. Dropping the future does not undo the change.
#[derive(Clone)]
pub struct Admin {
    dialer: Arc<Dialer>,
}

impl Admin {
    pub(super) fn new(dialer: Arc<Dialer>) -> Admin {
        Admin { dialer }
    }

    /// The view of the first server that answers. It needs no quorum.
    pub async fn status(&self) -> Result<Status> {
        self.call(|line| async { AdminClient::new(line.transport).status(wire::StatusRequest {}).await })
            .await
    }

    /// The status now, and then whenever the members, their health or the leader change.
    pub fn watch_status(&self) -> Updates<Status> {
        let open = |line: Line| async {
            AdminClient::new(line.transport).watch_status(wire::StatusRequest {}).await
        };
        Updates::follow(self.dialer.clone(), open, Status::try_from)
    }

    /// Adds a member, or changes one's addresses or role.
    pub async fn add_member(&self, id: ServerId, member: &Member) -> Result<Status> {
        let request =
            wire::AddMemberRequest { id: id.0, address: member.to_string(), request_id: unique_id() };
        self.call(|line| async { AdminClient::new(line.transport).add_member(request.clone()).await }).await
    }

    pub async fn remove_member(&self, id: ServerId) -> Result<Status> {
        let request = wire::MemberRequest { id: id.0, request_id: unique_id() };
        self.call(|line| async { AdminClient::new(line.transport).remove_member(request.clone()).await })
            .await
    }

    /// Makes an observer a participant.
    pub async fn promote_member(&self, id: ServerId) -> Result<Status> {
        let request = wire::MemberRequest { id: id.0, request_id: unique_id() };
        self.call(|line| async { AdminClient::new(line.transport).promote_member(request.clone()).await })
            .await
    }

    /// Makes the leader hand over to `successor`, or to its most advanced follower.
    pub async fn transfer_leadership(&self, successor: Option<ServerId>) -> Result<Status> {
        let request = wire::TransferLeadershipRequest { successor: successor.map(|id| id.0) };
        self.call(|line| async { AdminClient::new(line.transport).transfer_leadership(request).await }).await
    }

    /// Starts a snapshot of everything. With `local` it needs no quorum, and may lack recent writes.
    pub async fn backup(&self, local: bool) -> Result<Backup> {
        let opening = self.dialer.retry(|line| async move {
            let mut rest =
                AdminClient::new(line.transport).backup(wire::BackupRequest { local }).await?.into_inner();
            let first = rest.message().await?.ok_or_else(|| tonic::Status::unavailable("it sent nothing"))?;
            let (zxid, dialer) = (Zxid(first.zxid), self.dialer.clone());
            Ok(Backup { zxid, first: Some(first.chunk), rest: Ok(rest), dialer, server: line.server })
        });
        opening.await
    }

    async fn call<F>(&self, attempt: impl Fn(Line) -> F) -> Result<Status>
    where
        F: Future<Output = std::result::Result<tonic::Response<wire::StatusResponse>, tonic::Status>>,
    {
        self.dialer.retry(attempt).await?.into_inner().try_into()
    }
}

/// The bytes of a snapshot file, as they arrive.
pub struct Backup {
    zxid: Zxid,
    first: Option<Bytes>,
    /// A failure is kept, so that a backup that was cut short never seems to end.
    rest: Result<Streaming<wire::BackupResponse>>,
    dialer: Arc<Dialer>,
    server: usize,
}

impl Backup {
    /// The last write that it holds.
    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    /// The next bytes, or `None` once the file is whole.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while self.first.is_none() {
            match self.rest.as_mut().map_err(|error| error.clone())?.message().await {
                Ok(response) => return Ok(response.map(|response| response.chunk)),
                Err(status) => self.rest = Err(self.dialer.error(self.server, &status)),
            }
        }
        Ok(self.first.take())
    }
}
