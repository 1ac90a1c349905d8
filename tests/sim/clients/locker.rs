//! Contenders for one lock, as trusting as ZooKeeper's clients: a holder believes in its lock for
//! two thirds of the session timeout after anything at all arrives.

use zabra::{
    internal::{
        replica::{Call, Output, Reply, Turn},
        state::Outcome,
        zab::Time,
    },
    model::{Error, OpResult, Path},
};

use super::{
    delete,
    session::{News, Session, TIMEOUT},
    ticket, write,
};
use crate::world::{World, ms};

#[derive(Default)]
pub struct Locker {
    pub grants: u64,
    session: Session,
    stage: Stage,
    /// The client is stalled, and says nothing, until then. What is sent to it still counts.
    paused_until: Time,
    waits: u64,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Queueing,
    Waiting(Path),
    Holding {
        ticket: Path,
        trusts_until: Time,
    },
    Releasing,
}

pub fn check_exclusion(lockers: &[Locker], now: Time) {
    let believes =
        |locker: &&Locker| matches!(locker.stage, Stage::Holding { trusts_until, .. } if now < trusts_until);
    assert!(lockers.iter().filter(believes).count() <= 1, "two clients believe that they hold the lock");
}

impl Locker {
    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Idle)
    }

    pub fn step(&mut self, world: &mut World, is_busy: bool) {
        for (at, news) in self.session.receive(world) {
            if let Stage::Holding { trusts_until, .. } = &mut self.stage {
                *trusts_until = at + TIMEOUT * 2 / 3;
            }
            self.take(world, at, news);
        }
        if world.now < self.paused_until {
            return;
        }
        self.session.keep_alive(world);
        match &self.stage {
            Stage::Idle if is_busy && world.rng.u8(..20) == 0 => {
                self.stage = Stage::Queueing;
                self.session.call(world, write(ticket()));
            }
            Stage::Holding { .. } if is_busy && world.rng.u8(..200) == 0 => {
                self.paused_until = world.now + world.up_to(ms(2500));
            }
            Stage::Holding { ticket, .. } if world.rng.u8(..40) == 0 => {
                self.session.call(world, write(delete(ticket.clone())));
                self.stage = Stage::Releasing;
            }
            _ => {}
        }
    }

    fn take(&mut self, world: &mut World, at: Time, news: News) {
        match (news, &self.stage) {
            (News::Expired, _) | (News::Answer(Call::Write { .. }, Ok(_)), Stage::Releasing) => {
                self.stage = Stage::Idle
            }
            (News::Answer(_, Ok(Reply::Written(Outcome::Op(OpResult::Created { path, .. })))), _) => {
                self.wait(world, path);
            }
            (News::Attached, Stage::Waiting(ticket)) => self.wait(world, ticket.clone()),
            (News::Other(Output::Turn { id, turn: Turn::Granted { .. } }), Stage::Waiting(ticket))
                if id == self.waits =>
            {
                self.grants += 1;
                self.stage = Stage::Holding { ticket: ticket.clone(), trusts_until: at + TIMEOUT * 2 / 3 };
            }
            // A wait that was sent again, for a ticket that has since been given up.
            (News::Answer(Call::AwaitTurn { .. }, Err(Error::NoNode(_))), Stage::Releasing | Stage::Idle) => {
            }
            (News::Answer(call, Err(error)), _) => panic!("a locker's {call:?} got {error}"),
            _ => {}
        }
    }

    fn wait(&mut self, world: &mut World, ticket: Path) {
        self.waits += 1;
        self.session.call(world, Call::AwaitTurn { id: self.waits, ticket: ticket.clone() });
        self.stage = Stage::Waiting(ticket);
    }
}
