//! The paths and values of a run.

use std::{cell::Cell, fmt::Write};

use bytes::Bytes;

use super::{Plan, Work, driver::Route};
use crate::{
    api::login::digest_id,
    model::{Acl, Grant, Identity, Perms},
};

/// Values are cut in turn from this much noise, so none recurs within a compressor's reach.
const NOISE_BYTES: usize = 256 << 10;

/// A run's tree is `root`, then `trunk`, then the `keys`. New nodes go below the keys.
pub struct Nodes {
    pub root: String,
    /// Each is the only child of the one before.
    pub trunk: Vec<String>,
    pub keys: Vec<String>,
    /// That of the keys.
    pub acl: Acl,
    value_bytes: usize,
    noise: Bytes,
    noise_offset: Cell<usize>,
    created: Cell<u64>,
}

impl Nodes {
    pub fn new(plan: Plan, route: &Route) -> Nodes {
        let root = format!("/bench-{:08x}", fastrand::u32(..));
        let depth = if plan.work == Work::Deep { plan.size } else { 0 };
        let trunk: Vec<_> = (1..=depth).map(|levels| root.clone() + &"/level".repeat(levels)).collect();
        let key_count = match plan.work {
            Work::Gap | Work::FanOut | Work::Lock | Work::Sessions => 1,
            Work::List => plan.size,
            Work::Transactions => plan.keys.max(plan.size),
            _ => plan.keys,
        };
        let keys = (0..key_count).map(|key| format!("{}/key-{key}", trunk.last().unwrap_or(&root))).collect();
        let acl = match route.credential() {
            Some(credential) if plan.work == Work::Acl => acl_ending_with(credential, plan.size),
            _ => Acl::default(),
        };
        let mut noise = vec![0; NOISE_BYTES + plan.value_bytes];
        fastrand::fill(&mut noise);
        Nodes {
            root,
            trunk,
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

    /// Makes `path` one that no node has had.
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
