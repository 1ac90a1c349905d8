//! Tracks what the disk has been asked to do and what it has done. Every ack, the leader's own
//! included, is read from [`Writer::durable`], which only a completion can raise.

use std::collections::VecDeque;

use super::{Ticket, Time};
use crate::model::Zxid;

pub(super) struct Writer {
    issued: Ticket,
    pending: VecDeque<Pending>,
    durable: Zxid,
}

struct Pending {
    ticket: Ticket,
    since: Time,
    /// How far the log is on disk once this task is done.
    log_end: Zxid,
}

impl Writer {
    pub fn new(durable: Zxid) -> Writer {
        Writer { issued: Ticket::default(), pending: VecDeque::new(), durable }
    }

    /// The zxid through which the disk is known to hold the same log as memory does.
    pub fn durable(&self) -> Zxid {
        self.durable
    }

    pub fn issue(&mut self, log_end: Zxid, now: Time) -> Ticket {
        self.issued.0 += 1;
        self.pending.push_back(Pending { ticket: self.issued, since: now, log_end });
        self.issued
    }

    /// The log in memory was cut back to `keep`, so nothing that the disk has, or is about to have,
    /// counts beyond there.
    pub fn rewind(&mut self, keep: Zxid) {
        self.durable = self.durable.min(keep);
        for pending in &mut self.pending {
            pending.log_end = pending.log_end.min(keep);
        }
    }

    pub fn complete(&mut self, ticket: Ticket) {
        while let Some(done) = self.pending.pop_front_if(|pending| pending.ticket <= ticket) {
            self.durable = done.log_end;
        }
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.pending.front().is_none_or(|oldest| oldest.ticket > ticket)
    }

    pub fn waiting_since(&self) -> Option<Time> {
        self.pending.front().map(|oldest| oldest.since)
    }
}
