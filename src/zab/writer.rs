//! Tracks what the disk has been asked to do and what it has done. Every ack, the leader's own
//! included, is read from [`Writer::durable`], which only a completion can raise.

use std::collections::VecDeque;

use super::{TaskId, Time};
use crate::model::Zxid;

pub(super) struct Writer {
    issued: TaskId,
    pending: VecDeque<Pending>,
    /// The last install, which may rightly take as long as the state is large.
    install: TaskId,
    durable: Zxid,
}

struct Pending {
    task_id: TaskId,
    since: Time,
    /// How far the log is on disk once this task is done.
    log_end: Zxid,
}

impl Writer {
    pub fn new(durable: Zxid) -> Writer {
        Writer { issued: TaskId::default(), pending: VecDeque::new(), install: TaskId::default(), durable }
    }

    /// The zxid through which the disk is known to hold the same log as memory does.
    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn issue(&mut self, log_end: Zxid, now: Time) -> TaskId {
        self.issued.0 += 1;
        self.pending.push_back(Pending { task_id: self.issued, since: now, log_end });
        self.issued
    }

    /// For a snapshot at `zxid` that replaces the whole log.
    pub fn issue_install(&mut self, zxid: Zxid, now: Time) -> TaskId {
        self.rewind(Zxid::ZERO);
        self.install = self.issue(zxid, now);
        self.install
    }

    /// The log in memory was cut back to `keep`, so nothing that the disk has, or is about to have,
    /// counts beyond there.
    pub fn rewind(&mut self, keep: Zxid) {
        self.durable = self.durable.min(keep);
        for pending in &mut self.pending {
            pending.log_end = pending.log_end.min(keep);
        }
    }

    pub fn complete(&mut self, task_id: TaskId, now: Time) {
        while let Some(done) = self.pending.pop_front_if(|pending| pending.task_id <= task_id) {
            self.durable = done.log_end;
            if done.task_id == self.install {
                self.pending.iter_mut().for_each(|behind| behind.since = now);
            }
        }
    }

    pub fn is_done(&self, task_id: TaskId) -> bool {
        self.pending.front().is_none_or(|oldest| oldest.task_id > task_id)
    }

    /// Since when the disk has been busy with a task that should be quick.
    pub fn waiting_since(&self) -> Option<Time> {
        self.pending.front().filter(|_| self.is_done(self.install)).map(|oldest| oldest.since)
    }
}
