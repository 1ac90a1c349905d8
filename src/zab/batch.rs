//! The log's records.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::Membership;
use crate::model::Zxid;

/// A run of consecutive zxids that is proposed, stored, committed and cut as a whole.
///
/// Only the leader forms batches, so their boundaries are the same in every log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// The last zxid of the batch before it, so that a gap shows on first sight.
    pub prev: Zxid,
    pub first: Zxid,
    /// The leader's clock, in milliseconds since 1970.
    pub time_ms: i64,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// One zxid for each payload; never empty.
    Writes(Payloads),
    /// One zxid. Every epoch opens with one of these, at counter 0: ZAB's NEWLEADER.
    Membership(Box<Membership>),
}

impl Batch {
    /// What a batch costs in memory besides its payloads.
    const OVERHEAD_BYTES: usize = 128;

    /// Whether a leader could have formed it. One from a peer or a disk is checked before any use.
    pub fn is_sound(&self) -> bool {
        let has_one_zxid_each = |payloads: &Payloads| {
            let last = payloads.count.checked_sub(1).and_then(|more| self.first.checked_add(more));
            last.is_some() && payloads.is_well_framed()
        };
        self.prev < self.first
            && match &self.body {
                Body::Writes(payloads) => has_one_zxid_each(payloads),
                Body::Membership(_) => true,
            }
    }

    pub fn last(&self) -> Zxid {
        match &self.body {
            Body::Writes(payloads) => Zxid(self.first.0 + u64::from(payloads.count - 1)),
            Body::Membership(_) => self.first,
        }
    }

    /// Roughly its size, for the limits on queues and on the log.
    pub fn bytes(&self) -> usize {
        match &self.body {
            Body::Writes(payloads) => Batch::OVERHEAD_BYTES + payloads.framed.len(),
            Body::Membership(_) => Batch::OVERHEAD_BYTES,
        }
    }
}

/// Opaque writes, each behind its length. They are framed once, for both the wire and the disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Payloads {
    pub count: u32,
    pub framed: Bytes,
}

impl Payloads {
    pub fn frame<P: AsRef<[u8]>>(payloads: impl IntoIterator<Item = P, IntoIter: Clone>) -> Payloads {
        let payloads = payloads.into_iter();
        let bytes = payloads.clone().map(|payload| size_of::<u32>() + payload.as_ref().len()).sum();
        let (mut count, mut framed) = (0, Vec::with_capacity(bytes));
        for payload in payloads {
            framed.put_u32_le(payload.as_ref().len() as u32);
            framed.put_slice(payload.as_ref());
            count += 1;
        }
        Payloads { count, framed: framed.into() }
    }

    /// Whether `framed` is exactly `count` payloads.
    pub fn is_well_framed(&self) -> bool {
        let tally = |(count, bytes), payload: &[u8]| (count + 1, bytes + size_of::<u32>() + payload.len());
        self.iter().fold((0, 0), tally) == (self.count, self.framed.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.framed[..];
        let next = move || {
            let length = rest.try_get_u32_le().ok()?;
            rest.split_off(..length as usize)
        };
        std::iter::from_fn(next).take(self.count as usize)
    }
}
