//! Clients who only look, and hold what they see against the committed history.

use zabra::{
    internal::replica::{Call, Freshness, Output, Subscription},
    model::{Error, Path, Scope, Zxid},
};

use super::{Line, stat};
use crate::world::World;

/// A linearizable read reflects all that any server had committed when it was made.
#[derive(Default)]
pub struct Reader {
    line: Line,
}

impl Reader {
    pub fn step(&mut self, world: &mut World, is_busy: bool) {
        for (_, output) in self.line.receive(world) {
            if let Output::Reply { tag, zxid, result: Ok(_) } = output {
                assert!(zxid >= Zxid(tag), "a read at {zxid} missed the earlier commit of {}", Zxid(tag));
            }
        }
        if self.line.unanswered == 0 && world.rng.u8(..8) == 0 {
            self.line.close(world);
        }
        self.line.ensure_open(world);
        if is_busy && world.rng.u8(..3) == 0 {
            self.line.send(world, [(world.checker.truth.base.zxid.0, stat("/", Freshness::Linearizable))]);
        }
    }
}

/// A watcher who resumes where it left off gets every change, once and in order, or is told that
/// the history is gone.
#[derive(Default)]
pub struct Watcher {
    line: Line,
    through: Zxid,
}

impl Watcher {
    pub fn is_done(&self, world: &World) -> bool {
        world.checker.changes.last().is_none_or(|change| change.zxid <= self.through)
    }

    pub fn step(&mut self, world: &mut World) {
        for (_, output) in self.line.receive(world) {
            match output {
                Output::Events { events, through, .. } => {
                    let changes = &world.checker.changes;
                    let index = |zxid| changes.partition_point(|change| change.zxid <= zxid);
                    let expected = changes[index(self.through)..index(through)].iter();
                    assert!(
                        events
                            .iter()
                            .map(|it| (it.zxid, it.kind, &it.path))
                            .eq(expected.map(|it| (it.zxid, it.kind, &it.path))),
                        "a watcher at {} was sent {events:?} through {through}",
                        self.through
                    );
                    self.through = through;
                }
                Output::Reply { result: Err(error), .. } => {
                    assert!(!matches!(error, Error::ZxidNotReached { .. }), "a watcher was told: {error}");
                    if let Error::HistoryGone { oldest } = error {
                        assert!(oldest > self.through);
                        self.through = oldest;
                    }
                    self.line.close(world);
                }
                _ => {}
            }
        }
        if world.rng.u8(..100) == 0 {
            self.line.close(world);
        }
        if self.line.ensure_open(world) {
            let after = Some(self.through);
            let subscription = Subscription {
                path: Path::root(),
                scope: Scope::Subtree,
                after,
                once: false,
                with_node: true,
            };
            self.line.send(world, [(0, Call::Subscribe { id: 0, subscription })]);
        }
    }
}
