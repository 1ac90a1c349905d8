//! What a release told its clients, and the checks that the binary under test says the same.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use tokio::time::timeout;
use tonic::{Request, transport::Channel};
use zabra::{
    internal::proto::{
        SessionToken,
        wire::{self, admin_client::AdminClient, reply::Kind, tree_client::TreeClient},
    },
    model::{ServerId, Status},
};

use crate::harness::{DEADLINE, Ensemble, SUPER_LOGIN};

/// The `expected` directory of an unpacked archive.
pub struct Expected {
    dir: PathBuf,
}

impl Expected {
    /// `dir` is where the archive was unpacked.
    pub fn in_dir(dir: &Path) -> Expected {
        Expected { dir: dir.join("expected") }
    }

    /// Every node, with its data, stat, ACL, lifetime and next sequence number.
    pub fn nodes(&self) -> Vec<wire::Entry> {
        decode::<wire::ScanResponse>(&self.dir.join("nodes")).entries
    }

    /// The leader's last status.
    pub fn status(&self) -> Status {
        decode::<wire::StatusResponse>(&self.dir.join("status")).try_into().unwrap()
    }

    /// The sessions that were alive when the servers stopped.
    pub fn sessions(&self) -> Vec<SessionToken> {
        let token = |client: PathBuf| match replies(&client).swap_remove(0) {
            Kind::Session(opened) => Some(opened.session.parse().unwrap()),
            _ => None,
        };
        self.clients().into_iter().filter_map(token).collect()
    }

    /// Has each client resume its session and send all its writes again. Each must get its first answer.
    pub async fn assert_repeats(&self, ensemble: &Ensemble, id: ServerId) {
        for client in self.clients() {
            let message: wire::PipelineRequest = decode(&client.join("calls"));
            let login = fs::read_to_string(client.join("login")).ok();
            let request = request(login.as_deref(), tokio_stream::once(message.clone()));
            let mut stream = tree(ensemble, id).pipeline(request).await.unwrap().into_inner();
            let mut answers = Vec::new();
            while let Some(response) = timeout(DEADLINE, stream.message()).await.unwrap().unwrap() {
                answers.extend(response.replies.into_iter().map(comparable));
            }
            assert_eq!(answers.len(), message.calls.len(), "{client:?}");
            for ((call, answer), first) in message.calls.iter().zip(answers).zip(replies(&client)) {
                assert_eq!(answer, first, "server {id} answered {call:?} of {client:?}");
            }
        }
    }

    /// Sends again the request that added a member, and gives the status that answers it.
    pub async fn repeat_add_member(&self, ensemble: &Ensemble, id: ServerId) -> Status {
        let message: wire::AddMemberRequest = decode(&self.dir.join("add-member"));
        let mut admin = AdminClient::new(channel(ensemble, id));
        admin.add_member(request(Some(SUPER_LOGIN), message)).await.unwrap().into_inner().try_into().unwrap()
    }

    fn clients(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.join("clients")).unwrap();
        let mut clients: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        assert!(!clients.is_empty());
        clients.sort();
        clients
    }
}

/// The whole tree as one server has it, in the form of [`Expected::nodes`].
pub async fn scan(ensemble: &Ensemble, id: ServerId) -> Vec<wire::Entry> {
    let request = request(Some(SUPER_LOGIN), wire::ScanRequest { path: "/".into(), ..Default::default() });
    let mut stream = tree(ensemble, id).scan(request).await.unwrap().into_inner();
    let mut entries = Vec::new();
    while let Some(response) = timeout(DEADLINE, stream.message()).await.unwrap().unwrap() {
        entries.extend(response.entries);
    }
    entries
}

/// Compares node by node, so that a failure shows one node and not two trees.
#[track_caller]
pub fn assert_same_nodes(found: &[wire::Entry], expected: &[wire::Entry]) {
    let paths = |entries: &[wire::Entry]| entries.iter().map(|entry| entry.path.clone()).collect::<Vec<_>>();
    assert_eq!(paths(found), paths(expected));
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found, expected);
    }
}

fn replies(client: &Path) -> Vec<Kind> {
    decode::<wire::PipelineResponse>(&client.join("replies")).replies.into_iter().map(comparable).collect()
}

/// A reply without what a repeat may change. Its `zxid` is the repeat's own, and an error's `message`
/// is worded afresh from its reason and metadata.
fn comparable(reply: wire::Reply) -> Kind {
    let mut kind = reply.kind.unwrap();
    match &mut kind {
        Kind::Error(error) => error.message.clear(),
        Kind::Done(done) => done.zxid = 0,
        Kind::Delete(deleted) => deleted.zxid = 0,
        Kind::Multi(multi) => {
            multi.zxid = 0;
            for result in &mut multi.results {
                if let Some(wire::step_result::Kind::Deleted(deleted)) = &mut result.kind {
                    deleted.zxid = 0;
                }
            }
        }
        _ => {}
    }
    kind
}

fn decode<M: Message + Default>(path: &Path) -> M {
    M::decode(&fs::read(path).unwrap()[..]).unwrap()
}

fn channel(ensemble: &Ensemble, id: ServerId) -> Channel {
    Channel::from_shared(format!("http://{}", ensemble.address(id))).unwrap().timeout(DEADLINE).connect_lazy()
}

fn tree(ensemble: &Ensemble, id: ServerId) -> TreeClient<Channel> {
    TreeClient::new(channel(ensemble, id))
}

fn request<T>(login: Option<&str>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(login) = login {
        let header = format!("Basic {}", BASE64_STANDARD.encode(login));
        request.metadata_mut().insert("authorization", header.parse().unwrap());
    }
    request
}
