//! The jobs' requests in ZooKeeper's protocol.

use super::{Connection, Request};
use crate::{
    api::zookeeper::codes::{Code, Opcode},
    bench::{Error, Plan, Result, meter::Meter},
    jute::Writer,
    model::{Acl, Lifetime},
    zkclient::{self, ANY_VERSION, NO_STEP, Reply, ZooKeeper},
};

const EPHEMERAL: i32 = 1;
const EPHEMERAL_SEQUENTIAL: i32 = 3;
const CONTAINER: i32 = 4;
const WITH_TTL: i32 = 5;
const DELETING_AT_ONCE: usize = 1000;

impl Connection for ZooKeeper {
    async fn open(plan: &Plan, index: usize) -> Result<ZooKeeper> {
        Ok(ZooKeeper::connect(&plan.target, index).await?)
    }

    async fn reconnect(&mut self, plan: &Plan, index: usize) -> Result {
        Ok(self.resume(&plan.target, index).await?)
    }

    fn send(&mut self, slot: usize, request: Request) -> Result {
        match request {
            Request::Get(path) => self.queue(slot, Opcode::GetData, |body| body.string(path).bool(false)),
            Request::GetMany(paths) => self.queue(slot, Opcode::MultiRead, |body| {
                for path in paths {
                    step(body, Opcode::GetData).string(path).bool(false);
                }
                end_steps(body)
            }),
            Request::Set(path, data) => self.queue(slot, Opcode::SetData, |body| set(body, path, &data)),
            Request::Create { path, data, acl, ephemeral } => self.queue(slot, Opcode::Create, |body| {
                create(body, path, &data, acl, if ephemeral { EPHEMERAL } else { 0 })
            }),
            Request::CreateHeld { path, lifetime, child } => self.queue(slot, Opcode::Multi, |body| {
                let open = &Acl::default();
                match lifetime {
                    Lifetime::Ttl { ms } => {
                        create(step(body, Opcode::CreateTtl), path, &[], open, WITH_TTL).long(ms as i64)
                    }
                    _ => create(step(body, Opcode::CreateContainer), path, &[], open, CONTAINER),
                };
                end_steps(create(step(body, Opcode::Create), child, &[], open, EPHEMERAL))
            }),
            Request::Delete(path) => {
                self.queue(slot, Opcode::Delete, |body| body.string(path).int(ANY_VERSION))
            }
            Request::SetMany(paths, data) => self.queue(slot, Opcode::Multi, |body| {
                for path in paths {
                    set(step(body, Opcode::SetData), path, &data);
                }
                end_steps(body)
            }),
            Request::List(path) => {
                self.queue(slot, Opcode::GetChildren, |body| body.string(path).bool(false))
            }
        }
        Ok(())
    }

    async fn receive(&mut self, free: &mut Vec<usize>) -> Result {
        while free.is_empty() {
            self.exchange().await?;
            while let Some(reply) = self.take_reply()? {
                free.push(reply.slot());
                reply.success()?;
            }
        }
        Ok(())
    }

    async fn watch(&mut self, path: &str, recursive: bool) -> Result {
        self.queue(0, Opcode::AddWatch, |body| body.string(path).int(recursive.into()));
        Ok(self.reply(|reply| reply.success().map(drop)).await?)
    }

    async fn events(&mut self, count: usize) -> Result {
        Ok(self.await_events(count).await?)
    }

    /// ZooKeeper's recipe: take a ticket, and watch the one before it until there is none.
    async fn lock_and_release(&mut self, path: &str) -> Result {
        self.queue(0, Opcode::Create, |body| {
            body.string(&format!("{path}/lock-")).buffer(None).acl(&Acl::default()).int(EPHEMERAL_SEQUENTIAL)
        });
        let ticket = self.reply(|reply| Ok(reply.success()?.string()?.into_owned())).await?;
        while let Some(before) = children(self, path).await?.into_iter().filter(|other| *other < ticket).max()
        {
            self.queue(0, Opcode::GetData, |body| body.string(&before).bool(true));
            if !self.reply(|reply| reply.failed_with(Code::NoNode)).await? {
                self.events(1).await?;
            }
        }
        self.call(Request::Delete(&ticket)).await
    }

    /// Most nodes are leaves, so it lists only those that it could not delete.
    async fn delete_all(&mut self, path: &str, meter: &Meter) -> Result {
        let mut levels = vec![vec![path.to_owned()]];
        while let Some(level) = levels.pop() {
            let (mut parents, mut below) = (Vec::new(), Vec::new());
            for batch in level.chunks(DELETING_AT_ONCE) {
                for parent in delete_leaves(self, batch).await? {
                    below.extend(children(self, parent).await?);
                    parents.push(parent.to_owned());
                }
                meter.note_answer();
            }
            if !parents.is_empty() {
                levels.extend([parents, below]);
            }
        }
        Ok(())
    }

    async fn close(self) -> Result {
        Ok(self.end_session().await?)
    }
}

/// Tries to delete each path. Returns those that remain because they have children.
async fn delete_leaves<'a>(client: &mut ZooKeeper, paths: &'a [String]) -> Result<Vec<&'a str>> {
    paths.iter().try_for_each(|path| client.send(0, Request::Delete(path)))?;
    let has_children =
        |reply: Reply| Ok(reply.code != Code::NoNode as i32 && reply.failed_with(Code::NotEmpty)?);
    let mut parents = Vec::new();
    for path in paths {
        if client.reply(has_children).await? {
            parents.push(path.as_str());
        }
    }
    Ok(parents)
}

/// The full paths of a node's children.
async fn children(client: &mut ZooKeeper, path: &str) -> Result<Vec<String>> {
    client.send(0, Request::List(path))?;
    Ok(client
        .reply(|reply| Ok(reply.success()?.list(|names| Ok(format!("{path}/{}", names.string()?)))?))
        .await?)
}

/// Begins a step of a transaction or of a multi-read.
fn step(body: &mut Writer, opcode: Opcode) -> &mut Writer {
    body.int(opcode as i32).bool(false).int(-1)
}

fn end_steps(body: &mut Writer) -> &mut Writer {
    body.int(NO_STEP).bool(true).int(-1)
}

fn create<'a>(body: &'a mut Writer, path: &str, data: &[u8], acl: &Acl, flags: i32) -> &'a mut Writer {
    body.string(path).buffer(Some(data)).acl(acl).int(flags)
}

fn set<'a>(body: &'a mut Writer, path: &str, data: &[u8]) -> &'a mut Writer {
    body.string(path).buffer(Some(data)).int(ANY_VERSION)
}

impl From<zkclient::Error> for Error {
    fn from(error: zkclient::Error) -> Error {
        match error {
            zkclient::Error::Request(error) => Error::Request(error),
            zkclient::Error::Refused(cause) => Error::Refused(cause),
        }
    }
}
