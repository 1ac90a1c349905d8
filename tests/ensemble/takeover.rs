//! Servers that start on ZooKeeper's files. How those are read is tested in `tests/state/takeover`.

use std::fs;

use zabra::{
    jute::Writer,
    model::{Acl, Epoch, ServerId, Zxid},
};

use crate::harness::Ensemble;

/// The nodes of a ZooKeeper that has had no write.
const SYSTEM_NODES: u64 = 4;

/// A ZooKeeper log in which `/1`, `/2` and so on are created.
fn log_of_creates(count: u32) -> Vec<u8> {
    let mut file = Writer(b"ZKLG".into());
    file.int(2).long(0);
    for number in 1..=count {
        let mut record = Writer::default();
        record.long(1).int(0).zxid(Zxid::new(Epoch(1), number)).long(0).int(1);
        record.string(&format!("/{number}")).buffer(None).acl(&Acl::default()).bool(false).int(number as i32);
        file.long(adler2::adler32_slice(&record.0).into()).buffer(Some(&record.0)).0.push(b'B');
    }
    file.0
}

fn leave_files(ensemble: &Ensemble, id: ServerId, log: &[u8]) {
    let directory = ensemble.data_dir(id).join("version-2");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("acceptedEpoch"), "7").unwrap();
    fs::write(directory.join("log.100000001"), log).unwrap();
}

#[tokio::test]
async fn members_converge_on_the_newest_files_in_an_epoch_above_zookeepers() {
    let mut ensemble = Ensemble::new(3);
    ensemble.set("foundingGraceMs", 600_000);
    for (id, creates) in ensemble.ids().into_iter().zip([5, 3, 4]) {
        leave_files(&ensemble, id, &log_of_creates(creates));
    }
    ensemble.start_all();
    let status = ensemble.converged().await;
    assert_eq!(status.nodes, SYSTEM_NODES + 5);
    assert!(status.epoch > Epoch(7), "{status:?}");
}

#[tokio::test]
async fn damage_stops_every_start_until_it_is_mended() {
    let (mut ensemble, id) = (Ensemble::new(1), ServerId(1));
    let mut damaged = log_of_creates(2);
    damaged[40] ^= 1;
    leave_files(&ensemble, id, &damaged);
    for _ in 0..2 {
        ensemble.start(id);
        assert!(!ensemble.exit(id).await.success());
        assert!(ensemble.log(id).contains("log.100000001 is damaged"), "{}", ensemble.log(id));
    }
    leave_files(&ensemble, id, &log_of_creates(2));
    ensemble.start(id);
    assert_eq!(ensemble.converged().await.nodes, SYSTEM_NODES + 2);
}
