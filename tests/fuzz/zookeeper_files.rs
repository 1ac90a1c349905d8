//! ZooKeeper's snapshot and log, through a whole takeover.
//!
//! The first piece is the snapshot, behind a byte for its form and one for its zxid. The last is the
//! end of the log as it stands, and those between are the log's records.

use fastrand::Rng;
use zabra::internal::jute::Writer;

use crate::{
    input::{join, pieces},
    shared::files::{Directory, SESSION, ZooKeeper, churn, forms, sealed},
    snapshot::assert_round_trip,
};

/// The extension of each form that is taken as it stands. Any other form is given its seal.
const EXTENSIONS: [&str; 3] = ["", ".gz", ".snappy"];
const UNSEALED: u8 = EXTENSIONS.len() as u8;

pub fn seeds() -> Vec<Vec<u8>> {
    (0..24).map(seed).collect()
}

fn seed(number: u8) -> Vec<u8> {
    let (mut zookeeper, rng) = (ZooKeeper::new(), &mut Rng::with_seed(number.into()));
    (0..number).for_each(|_| churn(&mut zookeeper, rng));
    let zxid = zookeeper.zxid as u8;
    zookeeper.log.clear();
    let whole = zookeeper.fuzzy_snapshot(|zookeeper| churn(zookeeper, rng));
    (0..number).for_each(|_| churn(&mut zookeeper, rng));
    // A failed write, and a digest behind it.
    zookeeper.append(SESSION, -1, &Writer::default().int(-101).int(2).long(0).0);

    let form = number.min(UNSEALED);
    let snapshot = match forms(&whole).get(usize::from(form)) {
        Some((_, file)) => file.clone(),
        None => whole[..whole.len() - sealed(Vec::new()).len()].to_vec(),
    };
    let torn = Writer::default().long(1).int(40).int(9).0.clone();
    join([[vec![form, zxid], snapshot].concat()].into_iter().chain(zookeeper.log).chain([torn]))
}

pub fn run(input: &[u8]) -> bool {
    let pieces: Vec<_> = pieces(input).collect();
    let [[form, zxid, snapshot @ ..], records @ .., end] = &pieces[..] else { return false };
    let (extension, snapshot) = match EXTENSIONS.get(usize::from(*form)) {
        Some(extension) => (*extension, snapshot.to_vec()),
        None => ("", sealed(snapshot.to_vec())),
    };
    let log = records.iter().map(|record| record.to_vec()).collect();
    let log = [&ZooKeeper { log, ..ZooKeeper::new() }.roll_log(), *end].concat();
    let name = format!("snapshot.{zxid:x}{extension}");
    let directory = Directory::with(&[(&name, &snapshot), ("log.1", &log), ("currentEpoch", b"0")]);
    directory.import().inspect(|imported| assert_round_trip(&imported.image)).is_ok()
}
