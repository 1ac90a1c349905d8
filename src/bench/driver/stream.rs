//! The Rust client.

use std::collections::VecDeque;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};

use super::{Connection, Request, SESSION_TIMEOUT};
use crate::{
    bench::{Plan, Result, Work, meter::Meter},
    client::{self, Client, NewNode, Options, Transaction, Watch, WatchOptions},
    model::Scope,
};

pub struct Stream {
    client: Client,
    /// The calls in flight, each with its slot. They are answered in this order.
    calls: VecDeque<(usize, LocalBoxFuture<'static, client::Result<()>>)>,
    watch: Option<Watch>,
}

impl Connection for Stream {
    async fn open(plan: &Plan, index: usize) -> Result<Stream> {
        let mut options = match plan.work {
            Work::Gap => Options::new(&plan.target.servers.join(",")),
            _ => Options::new(plan.target.server(index)),
        };
        if let Some((user, password)) = &plan.target.login {
            options = options.login(user, password);
        }
        if let Some(tls) = &plan.target.tls {
            options = options.tls(tls.for_grpc());
        }
        let client = options.session_timeout(SESSION_TIMEOUT).connect().await?;
        let client = if plan.local { client.local() } else { client };
        Ok(Stream { client, calls: VecDeque::new(), watch: None })
    }

    /// The client fails over by itself, and that is what is measured.
    async fn reconnect(&mut self, _: &Plan, _: usize) -> Result {
        self.calls.clear();
        Ok(())
    }

    fn send(&mut self, slot: usize, request: Request) -> Result {
        let client = &self.client;
        let call = match request {
            Request::Get(path) => client.get(path).map_ok(drop).boxed_local(),
            Request::GetMany(paths) => {
                let call = client.get_many(paths);
                async { call.await?.into_iter().try_for_each(|node| node.map(drop)) }.boxed_local()
            }
            Request::Set(path, data) => client.set(path, data, None).map_ok(drop).boxed_local(),
            Request::Create { path, data, acl, ephemeral } => {
                let node = NewNode::new(path).data(data).acl(acl);
                client.create_with(if ephemeral { node.ephemeral() } else { node }).map_ok(drop).boxed_local()
            }
            Request::CreateHeld { path, lifetime, child } => {
                let nodes = [NewNode::new(path).lifetime(lifetime), NewNode::new(child).ephemeral()];
                let transaction = nodes.into_iter().fold(Transaction::new(), Transaction::create_with);
                client.commit(transaction).map_ok(drop).boxed_local()
            }
            Request::Delete(path) => client.delete(path, None).boxed_local(),
            Request::SetMany(paths, data) => {
                let set = |transaction: Transaction, path| transaction.set(path, data.clone(), None);
                client.commit(paths.iter().fold(Transaction::new(), set)).map_ok(drop).boxed_local()
            }
            Request::List(path) => {
                let (client, path) = (client.clone(), path.to_owned());
                async move { client.list(path).await.map(drop) }.boxed_local()
            }
        };
        self.calls.push_back((slot, call));
        Ok(())
    }

    async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        while let Some((slot, call)) = self.calls.front_mut() {
            let answer = if free.is_empty() { Some(call.await) } else { call.now_or_never() };
            let Some(answer) = answer else { break };
            answer?;
            free.push(*slot);
            self.calls.pop_front();
        }
        Ok(())
    }

    async fn watch(&mut self, path: &str, recursive: bool) -> Result {
        let scope = if recursive { Scope::Subtree } else { Scope::Node };
        self.watch = Some(self.client.watch(path, WatchOptions { scope, ..WatchOptions::default() }).await?);
        Ok(())
    }

    async fn events(&mut self, count: usize) -> Result {
        let watch = self.watch.as_mut().expect("the watch is set first");
        for _ in 0..count {
            watch.next().await?;
        }
        Ok(())
    }

    async fn lock_and_release(&mut self, path: &str) -> Result {
        Ok(self.client.lock(path).await?.release().await?)
    }

    async fn delete_all(&mut self, path: &str, _: &Meter) -> Result {
        Ok(self.client.delete_all(path, None).await.map(drop)?)
    }

    async fn close(self) -> Result {
        Ok(self.client.close().await?)
    }
}
