//! The bytes that we store. A change to the golden ones needs a new format version.

use std::fs;

use fastrand::Rng;
use zabra::{
    internal::{
        snapshot::{self, Image},
        storage::Error,
        zab::{Batch, Body, DiskId, Payloads},
    },
    model::{Epoch, Zxid},
};

use crate::fixture::*;

/// The bodies of the frames that fill `bytes`.
fn bodies(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let next = || {
        let length = u32::from_le_bytes(bytes.split_off(..12)?[..4].try_into().unwrap());
        Some(bytes.split_off(..length as usize)?.to_vec())
    };
    std::iter::from_fn(next).collect()
}

fn snapshot_of(bodies: &[Vec<u8>]) -> Vec<u8> {
    let frames = bodies.iter().zip(0..).flat_map(|(body, index)| frame(body, index));
    b"ZABRASNP".iter().copied().chain(frames).collect()
}

fn encoded(image: &Image) -> Vec<u8> {
    let mut bytes = Vec::new();
    snapshot::write(image, &mut bytes).unwrap();
    bytes
}

fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u32(1..4) {
        let at = rng.usize(..bytes.len());
        match rng.u32(..4) {
            0 => bytes[at] = rng.u8(..),
            1 => bytes[at] = bytes[at].wrapping_add(1),
            2 => drop(bytes.splice(at..at, vec![0xff; rng.usize(1..10)])),
            _ => bytes.truncate(at + 1),
        }
    }
}

const GOLDEN_SNAPSHOT: &str = include_str!("golden/snapshot.hex");

#[test]
fn a_snapshot_has_its_golden_bytes() {
    let image = image(zxid(1, 2));
    // Version 2 adds the lineage to the first frame of version 1.
    let mut blocks = bodies(&unhex(GOLDEN_SNAPSHOT)[8..]);
    blocks[0] = [&[2], &blocks[0][1..], &unhex("01  01 07 02")].concat();
    let mut newer = image.clone();
    newer.base.lineage.extend(&Batch { prev: Zxid(7), first: zxid(1, 0), ..golden_batch() });
    assert_eq!(hex::encode(encoded(&newer)), hex::encode(snapshot_of(&blocks)));
    assert_eq!(snapshot::read(&snapshot_of(&blocks)[..]).unwrap().base, newer.base);

    let read = snapshot::read(&unhex(GOLDEN_SNAPSHOT)[..]).unwrap();
    assert_eq!((read.base, read.state), (image.base, image.state));
}

/// Pairing 7, generation 1, disk 9, cluster 0xc1, epoch 3, committed (1,2); snapshot 1 at (1,2);
/// segment 2, empty; nothing to move aside.
const GOLDEN_MANIFEST: &str = "01  07 01 09 01c101 03 8280808010  01 01 8280808010 00  01 02 00 00 00  00";

/// Record 0, of two entries: a batch after (1,2) at (1,3) and time 1 with the one write "hi", and a
/// cut at (1,3).
const GOLDEN_RECORD: &str = "00 00 02  00 8280808010 8380808010 02 00 01 06 020000006869  01 8380808010";

fn golden_home(manifest: &[u8], record: &[u8]) -> Home {
    let home = Home::new();
    let segment = home.log().join("log.00000002");
    fs::create_dir_all(&segment).unwrap();
    fs::write(home.data().join("manifest.a"), frame(manifest, MANIFEST_SALT)).unwrap();
    fs::write(home.data().join("snapshot.00000001"), unhex(GOLDEN_SNAPSHOT)).unwrap();
    fs::write(segment.join("db"), "").unwrap();
    fs::write(segment.join("bulk"), frame(record, 9 ^ 2)).unwrap();
    home
}

fn golden_batch() -> Batch {
    Batch { prev: zxid(1, 2), first: zxid(1, 3), time_ms: 1, body: Body::Writes(Payloads::frame(["hi"])) }
}

#[test]
fn the_digest_of_a_version_1_snapshot_is_checked() {
    let mut blocks = bodies(&unhex(GOLDEN_SNAPSHOT)[8..]);
    *blocks.last_mut().unwrap() = vec![1, 0];
    let fault = snapshot::read(&snapshot_of(&blocks)[..]).unwrap_err().to_string();
    assert!(fault.ends_with("does not match its digest"), "{fault}");
}

#[test]
fn a_directory_of_golden_bytes_opens() {
    let recovered = golden_home(&unhex(GOLDEN_MANIFEST), &unhex(GOLDEN_RECORD)).recovered();
    assert_eq!((recovered.disk, recovered.cluster, recovered.accepted), (DiskId(9), Some(CLUSTER), Epoch(3)));
    assert_eq!((recovered.base, recovered.committed), (image(zxid(1, 2)).base, zxid(1, 2)));
    assert_eq!(recovered.batches, [golden_batch()]);
}

#[test]
fn a_manifest_of_format_2_adds_the_history_seen_whether_it_was_restored_and_the_files_to_come() {
    let manifest = [&[2], &unhex(GOLDEN_MANIFEST)[1..], &[5, 1, 0, 0]].concat();
    let recovered = golden_home(&manifest, &unhex(GOLDEN_RECORD)).recovered();
    assert_eq!((recovered.disk, recovered.history_seen, recovered.is_restored), (DiskId(9), Zxid(5), true));
}

#[test]
fn a_record_of_format_2_differs_in_its_tag() {
    let home = golden_home(&unhex(GOLDEN_MANIFEST), &[]);
    fs::write(home.segments()[0].join("bulk"), "").unwrap();
    home.perform(appends(&[golden_batch()]));
    let journal = fs::read(home.segments()[0].join("bulk")).unwrap();
    let record = unhex("00 02 01  00 8280808010 8380808010 02 00 01 06 020000006869");
    assert_eq!(hex::encode(&journal[..used_length(&journal)]), hex::encode(frame(&record, 9 ^ 3)));
}

#[test]
fn a_golden_database_file_opens() {
    let home = golden_home(&unhex(GOLDEN_MANIFEST), &[]);
    fs::write(home.segments()[0].join("db"), unhex(include_str!("golden/db.hex"))).unwrap();
    assert_eq!(home.recovered().batches, [golden_batch()]);
}

#[test]
fn an_unknown_format_is_refused_and_never_set_aside() {
    let home = Home::new();
    home.perform(appends(&chain(Zxid::ZERO, 1, 0..2, SMALL)));
    let newer = home.data().join("manifest.b");
    fs::write(&newer, frame(b"\x03whatever comes next", MANIFEST_SALT)).unwrap();
    let before = home.files();
    let advice = "is in format 3, and this zabra reads up to format 2: run the version that wrote it";
    assert_eq!(home.refusal().to_string(), format!("{} {advice}", newer.display()));
    assert!(matches!(home.set_aside(), Err(Error::UnknownFormat { found: 3, .. })));
    assert!(home.files() == before);
}

#[test]
fn a_snapshot_of_many_blocks_comes_back_whole_and_reading_stops_at_its_end() {
    let image = image_of(zxid(3, 4), 300, 3000);
    let bytes = [encoded(&image), b"next".to_vec()].concat();
    assert!(bodies(&bytes[8..]).len() > 4);
    let mut input = &bytes[..];
    let read = snapshot::read(&mut input).unwrap();
    assert_eq!((read.base, read.state, input), (image.base, image.state, &b"next"[..]));
}

#[test]
fn every_cut_and_every_flip_of_a_snapshot_is_detected() {
    let bytes = encoded(&image(zxid(1, 2)));
    for at in 0..bytes.len() {
        assert!(matches!(snapshot::read(&bytes[..at]), Err(snapshot::Error::Cut)), "cut at {at}");
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(snapshot::read(&flipped[..]).is_err(), "flip at {at}");
        assert!(snapshot::verify(&flipped[..]).is_err(), "flip at {at}");
    }
}

#[test]
fn a_bad_snapshot_says_what_is_wrong() {
    let fault = |bytes: &[u8]| snapshot::read(bytes).unwrap_err().to_string();
    let blocks = bodies(&encoded(&image(zxid(1, 2)))[8..]);
    assert_eq!(fault(b"ZKSN\0\0\0\x02 and so on"), "it is not a zabra snapshot");
    assert_eq!(
        fault(&snapshot_of(&[vec![3]])),
        "it is a snapshot of version 3, and this zabra reads up to version 2"
    );
    assert_eq!(fault(b"ZABRASNP\xff\xff\xff\xff four gigabytes, it says"), "it is cut short");

    let without_a_block = [snapshot_of(&blocks[..1]), frame(&blocks[2], 2)].concat();
    assert_eq!(fault(&without_a_block), "its block 1 fails its checksum");
    let other_digest = snapshot_of(&[blocks[0].clone(), blocks[1].clone(), vec![1, 0]]);
    assert_eq!(fault(&other_digest), "its content is invalid: the state does not match its digest");
}

#[test]
fn nonsense_under_a_good_checksum_never_panics_the_snapshot_reader() {
    let original = bodies(&encoded(&image(zxid(1, 2)))[8..]);
    for seed in seeds(20) {
        let mut rng = Rng::with_seed(seed);
        let mut is_refused = || {
            let mut blocks = original.clone();
            mutate(&mut blocks[rng.usize(..original.len())], &mut rng);
            snapshot::read(&snapshot_of(&blocks)[..]).is_err()
        };
        assert!((0..200).filter(|_| is_refused()).count() > 0, "seed {seed}");
    }
}

#[test]
fn nonsense_under_a_good_checksum_never_panics_recovery() {
    for seed in seeds(15) {
        let mut rng = Rng::with_seed(seed);
        for _ in 0..10 {
            let mut parts = [unhex(GOLDEN_MANIFEST), unhex(GOLDEN_RECORD)];
            mutate(&mut parts[rng.usize(..2)], &mut rng);
            let outcome = golden_home(&parts[0], &parts[1]).try_open().map(drop);
            let is_sane = matches!(
                outcome,
                Ok(()) | Err(Error::Damaged { .. } | Error::UnknownFormat { .. } | Error::Misplaced(_))
            );
            assert!(is_sane, "seed {seed}: {outcome:?}");
        }
    }
}
