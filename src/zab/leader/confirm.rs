//! Heartbeats, and the quorum rounds that make reads linearizable.
//!
//! A server leaves its leader before it promises a higher epoch. So if a quorum still follows after
//! a question was asked, no later leader had committed anything when it was asked. Only a follower
//! with an `offer` can have committed more than this leader.

use bytes::Bytes;

use super::{Leader, Learner};
use crate::{
    model::Zxid,
    zab::{Downstream, Effect, Message, Question, Time, core::Core},
};

#[derive(Default)]
pub(super) struct Rounds {
    /// The last round of pings sent.
    sent: u64,
    next_at: Time,
    questions: Vec<Pending>,
}

struct Pending {
    question: Question,
    zxid: Zxid,
    /// The most that a follower can have committed when it came.
    offered: Zxid,
    /// The first round of pings that went out after it came.
    round: u64,
}

impl Rounds {
    pub fn next(&self) -> u64 {
        self.sent + 1
    }
}

impl Leader {
    pub fn ask(&mut self, core: &mut Core, question: Question, note: Bytes) {
        if self.is_established() && note.is_empty() {
            self.noted(core, question, false);
        } else if self.is_established() {
            core.effects.push(Effect::Note(question, note));
        }
    }

    pub fn noted(&mut self, core: &Core, question: Question, awaits_proposals: bool) {
        self.rounds.questions.push(Pending {
            question,
            zxid: if awaits_proposals { self.last_proposed(core) } else { core.log.committed() },
            offered: self.offers.iter().map(|offer| offer.zxid).max().unwrap_or_default(),
            round: self.rounds.next(),
        });
    }

    pub(super) fn confirm(&mut self, core: &mut Core) {
        let mut questions = std::mem::take(&mut self.rounds.questions);
        questions.retain(|pending| {
            // The question shows that its asker still follows, so with three voters a follower's
            // needs no round at all.
            let still_follows = |id, learner: &Learner| {
                learner.has_promised()
                    && (learner.answered >= pending.round
                        || pending.question.asker == Some((id, learner.stream)))
            };
            let has_spoken = |(id, stream)| {
                self.learners.get(&id).is_some_and(|it| it.stream == stream && still_follows(id, it))
            };
            let knows_all_commits = core.log.committed() >= pending.offered
                || self.offers.iter().all(|offer| has_spoken(offer.to));
            let is_confirmed = knows_all_commits && self.has_quorum(core, still_follows);
            if is_confirmed {
                pending.answer(core);
            }
            !is_confirmed
        });
        let round_is_wanted = questions.last().is_some_and(|newest| newest.round > self.rounds.sent);
        self.rounds.questions = questions;

        if round_is_wanted || core.now >= self.rounds.next_at {
            self.rounds.sent += 1;
            self.rounds.next_at = core.now + core.settings.heartbeat;
            for (&id, learner) in &self.learners {
                learner.send(core, id, Downstream::Ping { round: self.rounds.sent });
            }
        }
    }
}

impl Pending {
    fn answer(&self, core: &mut Core) {
        let Pending { question: Question { asker, id }, zxid, offered, .. } = *self;
        let zxid = zxid.max(offered.min(core.log.committed()));
        match asker {
            Some((to, stream)) => {
                core.send(to, Message::ToFollower(stream, Downstream::Confirm { id, zxid }))
            }
            None => core.effects.push(Effect::Confirmed { id, zxid }),
        }
    }
}
