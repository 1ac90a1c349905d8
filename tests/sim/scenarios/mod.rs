//! Stories of how ZAB and its relatives have failed, and what zabra does in their place.
//!
//! The world checks agreement, primary order and durability throughout each. With equal logs the
//! highest id wins an election, so in a new ensemble that server leads.

mod disks;
mod election;
mod epochs;
mod forks;
mod founding;
mod links;
mod membership;
mod memory;
mod offers;
mod reads;
mod room;
mod sessions;
mod slow_disks;
mod status;
mod sync;
mod watches;

use std::time::Duration;

use zabra::{
    internal::{
        replica::{Call, ConnectionId, Output, Reply, Request},
        state::{Attachment, Caller, Command, Outcome},
        zab::{Downstream, Message, Upstream},
    },
    model::{Epoch, Error, Password, Zxid},
};

use crate::{
    clients::{create, path, write},
    world::{World, ms},
};

const PASSWORD: Password = Password([1; 16]);

/// A running ensemble in epoch 1, led by server `size`.
fn ensemble(size: u64) -> World {
    started(World::new(size, 1))
}

fn started(mut world: World) -> World {
    let ids = world.ids();
    ids.iter().for_each(|&id| world.start(id));
    // Otherwise the first to be connected to a quorum could win.
    world.hold(|_, _, _| true);
    world.run_for(ms(20));
    world.heal();
    world.settle(&ids);
    assert_eq!(world.leader(), ids.last().copied());
    world
}

/// An ensemble of three that keeps so little log that a server which misses any write needs a snapshot.
fn forgetful_ensemble() -> World {
    let mut world = World::new(3, 1);
    world.settings.zab.catch_up_bytes = 200;
    started(world)
}

fn is_proposal(message: &Message) -> bool {
    matches!(message, Message::ToFollower(_, Downstream::Proposal { .. }))
}

fn is_commit(message: &Message) -> bool {
    matches!(message, Message::ToFollower(_, Downstream::Commit(_) | Downstream::Offer(_)))
}

fn is_new_epoch(message: &Message) -> bool {
    matches!(message, Message::ToFollower(_, Downstream::NewEpoch(_)))
}

fn is_ack(message: &Message) -> bool {
    matches!(message, Message::ToLeader(_, Upstream::Ack(_)))
}

fn is_ack_epoch(message: &Message) -> bool {
    matches!(message, Message::ToLeader(_, Upstream::AckEpoch { .. }))
}

/// The words that the stories are told in.
impl World {
    /// Runs until these servers serve under one leader, with all of its log applied and on disk.
    #[track_caller]
    fn settle(&mut self, ids: &[u64]) -> u64 {
        self.run_until("the servers agree", |world| {
            world.agree(ids) && ids.iter().all(|&id| world.disk(id).last() == world.last(id))
        });
        self.leader().unwrap()
    }

    fn client(&mut self, server: u64) -> ConnectionId {
        self.connect(server, Caller::default())
    }

    fn send_call(&mut self, client: ConnectionId, call: Call) {
        self.submit(client, vec![Request { tag: 0, call }]);
    }

    fn is_answered(&self, client: ConnectionId) -> bool {
        self.outputs(client).iter().any(|(_, it)| matches!(it, Output::Reply { .. } | Output::Closed(_)))
    }

    /// The next reply, or the reason that the connection closed. Events before it are passed over.
    #[track_caller]
    fn reply(&mut self, client: ConnectionId) -> Result<(Zxid, Reply), Error> {
        self.run_until("a reply comes", |world| world.is_answered(client));
        let reply = self.take_outputs(client).into_iter().find_map(|(_, output)| match output {
            Output::Reply { zxid, result, .. } => Some(result.map(|reply| (zxid, reply))),
            Output::Closed(error) => Some(Err(error)),
            _ => None,
        });
        reply.unwrap()
    }

    #[track_caller]
    fn call(&mut self, client: ConnectionId, call: Call) -> Result<(Zxid, Reply), Error> {
        self.send_call(client, call);
        self.reply(client)
    }

    /// Starts creating a node through a server.
    fn begin_create(&mut self, server: u64, name: &str) -> ConnectionId {
        let client = self.client(server);
        self.send_call(client, write(create(name)));
        client
    }

    #[track_caller]
    fn create(&mut self, server: u64, name: &str) -> Zxid {
        let client = self.begin_create(server, name);
        self.reply(client).unwrap().0
    }

    /// Has the leader log a write that no other server gets, and leaves the leader cut off.
    fn log_on_leader_alone(&mut self, leader: u64, name: &str) -> Zxid {
        let before = self.last(leader);
        self.isolate(leader);
        self.begin_create(leader, name);
        self.run_until("the leader has logged it", |world| world.disk(leader).last() > before);
        self.last(leader)
    }

    #[track_caller]
    fn open_session(&mut self, server: u64, timeout_ms: u32) -> (ConnectionId, Attachment) {
        let client = self.client(server);
        match self.call(client, write(Command::OpenSession { password: PASSWORD, timeout_ms })) {
            Ok((_, Reply::Written(Outcome::Session { attachment, .. }))) => (client, attachment),
            other => panic!("no session: {other:?}"),
        }
    }

    /// Keeps creating nodes through a server, one at a time, and tells how long each took.
    fn write_for(&mut self, server: u64, duration: Duration) -> Vec<Duration> {
        let (end, mut times) = (self.now + duration, Vec::new());
        while self.now < end {
            let start = self.now;
            self.create(server, &format!("/{}", start.as_micros()));
            times.push(self.now - start);
            self.run_for(ms(50));
        }
        times
    }

    fn has(&self, server: u64, name: &str) -> bool {
        self.image(server).state.peek(&path(name)).is_some()
    }

    fn epoch(&self, server: u64) -> Epoch {
        self.last(server).epoch()
    }
}
