//! etcd's unary calls `Put`, `Range` and `DeleteRange`, in which a node is a key.

use bytes::Bytes;
use tonic::{Status, client::Grpc, codegen::http::uri::PathAndQuery, transport::Channel};

use super::{
    Connection, Request,
    unary::{Calls, channel},
};
use crate::bench::{Error, Plan, Result, Work, meter::Meter};

const PUT: &str = "/etcdserverpb.KV/Put";
const RANGE: &str = "/etcdserverpb.KV/Range";
const DELETE_RANGE: &str = "/etcdserverpb.KV/DeleteRange";

#[derive(prost::Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `DeleteRange` takes the first two fields too.
#[derive(prost::Message)]
struct RangeRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    range_end: String,
    #[prost(bool, tag = "7")]
    serializable: bool,
}

#[derive(prost::Message)]
struct RangeResponse {
    #[prost(int64, tag = "4")]
    count: i64,
}

pub struct Etcd {
    channel: Channel,
    local: bool,
    calls: Calls,
}

impl Connection for Etcd {
    async fn open(plan: &Plan, index: usize) -> Result<Etcd> {
        if plan.target.login.is_some() || matches!(plan.work, Work::Sessions | Work::Ephemerals) {
            return Err(Error::Unsupported("logins or sessions"));
        }
        let channel = channel(plan, index)?;
        // A linearizable read brings this server up to date.
        call::<_, ()>(channel.clone(), RANGE, one_key("/")).await?;
        Ok(Etcd { channel, local: plan.local, calls: Calls::default() })
    }

    fn send(&mut self, slot: usize, request: Request) -> Result {
        let channel = self.channel.clone();
        match request {
            Request::Get(path) => {
                self.calls
                    .start(slot, get(channel, RangeRequest { serializable: self.local, ..one_key(path) }));
            }
            Request::Set(path, value) | Request::Create { path, data: value, .. } => {
                self.calls.start(slot, call::<_, ()>(channel, PUT, PutRequest { key: path.into(), value }));
            }
            Request::Delete(path) => {
                self.calls.start(slot, call::<_, ()>(channel, DELETE_RANGE, one_key(path)))
            }
            Request::GetMany(_) | Request::CreateHeld { .. } | Request::SetMany(..) | Request::List(_) => {
                return Err(Error::Unsupported("multi-reads, transactions or lists"));
            }
        }
        Ok(())
    }

    async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        self.calls.receive(free).await
    }

    async fn delete_all(&mut self, path: &str, _: &Meter) -> Result {
        // `0` is the character after `/`.
        let subtree = RangeRequest { range_end: format!("{path}0"), ..one_key(path) };
        Ok(call(self.channel.clone(), DELETE_RANGE, subtree).await?)
    }

    async fn close(self) -> Result {
        Ok(())
    }
}

fn one_key(key: &str) -> RangeRequest {
    RangeRequest { key: key.into(), ..RangeRequest::default() }
}

/// etcd does not treat a missing key as an error, so this checks the count.
async fn get(channel: Channel, request: RangeRequest) -> tonic::Result<()> {
    let RangeResponse { count } = call(channel, RANGE, request).await?;
    if count == 1 { Ok(()) } else { Err(Status::not_found("a key is missing")) }
}

async fn call<Q, R>(channel: Channel, method: &'static str, request: Q) -> tonic::Result<R>
where
    Q: prost::Message + 'static,
    R: prost::Message + Default + 'static,
{
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let (method, codec) = (PathAndQuery::from_static(method), tonic_prost::ProstCodec::default());
    Ok(grpc.unary(tonic::Request::new(request), method, codec).await?.into_inner())
}
