//! The paths and values of a run.

use std::{cell::Cell, fmt::Write};

use bytes::Bytes;

use super::{Plan, Work};
use crate::{
    api::login::digest_id,
    model::{Acl, Grant, Identity, Perms},
};

/// Values are successive slices of this many random bytes, so none repeats within a compressor's window.
const NOISE_BYTES: usize = 256 << 10;

/// A run's tree is `root`, then the `ancestors`, then the `keys`. New nodes go below the keys.
pub struct Nodes {
    pub root: String,
    /// The chain of nodes between the root and the keys, from the top down.
    pub ancestors: Vec<String>,
    pub keys: Vec<String>,
    /// The ACL of the keys, and of new nodes.
    pub acl: Acl,
    value_bytes: usize,
    noise: Bytes,
    noise_offset: Cell<usize>,
    created: Cell<u64>,
}

impl Nodes {
    pub fn new(plan: &Plan) -> Nodes {
        let root = format!("/bench-{:08x}", fastrand::u32(..));
        let depth = if plan.work == Work::Deep { plan.size } else { 0 };
        let ancestors: Vec<_> = (1..=depth).map(|levels| root.clone() + &"/level".repeat(levels)).collect();
        let key_count = match plan.work {
            Work::Gap | Work::FanOut | Work::Lock | Work::Sessions => 1,
            Work::List | Work::TtlSweep | Work::ContainerSweep => plan.size,
            Work::Transactions | Work::MultiReads => plan.keys.max(plan.size),
            _ => plan.keys,
        };
        let keys =
            (0..key_count).map(|key| format!("{}/key-{key}", ancestors.last().unwrap_or(&root))).collect();
        let acl = match plan.target.credential() {
            Some(credential) if plan.work == Work::Acl => acl_ending_with(credential, plan.size),
            _ => Acl::default(),
        };
        let mut noise = vec![0; NOISE_BYTES + plan.value_bytes];
        fastrand::fill(&mut noise);
        Nodes {
            root,
            ancestors,
            keys,
            acl,
            value_bytes: plan.value_bytes,
            noise: noise.into(),
            noise_offset: Cell::new(0),
            created: Cell::new(0),
        }
    }

    pub fn random_key(&self) -> &str {
        &self.random_keys(1)[0]
    }

    pub fn random_keys(&self, count: usize) -> &[String] {
        &self.keys[fastrand::usize(..=self.keys.len() - count)..][..count]
    }

    /// Overwrites `path` with a path that this run has not used yet.
    pub fn name_new(&self, path: &mut String) {
        path.clear();
        let number = self.created.replace(self.created.get() + 1);
        write!(path, "{}/{number}", self.random_key()).expect("a string takes any text");
    }

    pub fn value(&self) -> Bytes {
        let offset = self.noise_offset.replace((self.noise_offset.get() + self.value_bytes) % NOISE_BYTES);
        self.noise.slice(offset..offset + self.value_bytes)
    }
}

fn acl_ending_with(credential: String, entries: usize) -> Acl {
    let grant = |credential: String| Grant {
        identity: Identity::Digest(digest_id(credential.as_bytes())),
        perms: Perms::ALL,
    };
    let others = (1..entries).map(|other| format!("other-{other}:{}", fastrand::u64(..)));
    Acl::new(others.chain([credential]).map(grant).collect())
}
