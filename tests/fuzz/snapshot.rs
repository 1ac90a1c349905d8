//! Our snapshots. The first piece is the version and base, and each of the others a block of records.

use zabra::{
    internal::{
        snapshot::{self, Image},
        state::{Builder, State},
    },
    model::Zxid,
};

use crate::{
    input::{encoded, join, pieces},
    shared::{fixture, generate::Generator},
};

const MAGIC: &[u8] = b"ZABRASNP";
const VERSION: u32 = 2;
const RECORDS_BLOCK: u8 = 0;
const END_BLOCK: u8 = 1;

pub fn seeds() -> Vec<Vec<u8>> {
    let saved = |seed| {
        let (mut generator, Image { base, mut state }) = (Generator::wild(seed), fixture::image(Zxid(1)));
        for zxid in (2..3 * seed).map(Zxid) {
            let (time_ms, txn) = generator.txn(zxid);
            state.admit(txn.origin.unwrap());
            _ = state.apply(zxid, time_ms, txn, &mut Vec::new());
        }
        join([encoded((VERSION, base))].into_iter().chain(state.records().map(encoded)))
    };
    (0..30).map(saved).collect()
}

pub fn run(input: &[u8]) -> bool {
    // Bare, the input tries the framing itself.
    _ = snapshot::verify(&[MAGIC, input].concat()[..]);

    let file = file(input);
    let Ok(image) = snapshot::read(&file[..]) else { return false };
    assert_eq!(snapshot::verify(&file[..]).unwrap(), image.base);
    assert_round_trip(&image);
    assert_round_trip(&Image { state: image.state.without_sessions(), ..image });
    true
}

pub fn assert_round_trip(image: &Image) {
    let mut file = Vec::new();
    snapshot::write(image, &mut file).unwrap();
    let again = snapshot::read(&file[..]).unwrap();
    assert_eq!(again.state.digest(), image.state.digest());
    assert_eq!((&again.base, &again.state), (&image.base, &image.state));
}

/// The pieces as a file whose checksums and digest are right.
fn file(input: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = pieces(input).collect();
    let (header, blocks) = pieces.split_first().unwrap();
    let digest = if header.starts_with(&[1]) { State::digest_without_retries } else { State::digest };
    let end = encoded((END_BLOCK, build(blocks).as_ref().map_or(0, digest)));
    let blocks = blocks.iter().map(|records| [&[RECORDS_BLOCK], *records].concat());
    let bodies = [header.to_vec()].into_iter().chain(blocks).chain([end]);
    let mut file = MAGIC.to_vec();
    (0..).zip(bodies).for_each(|(index, body)| file.extend(fixture::frame(&body, index)));
    file
}

fn build(blocks: &[&[u8]]) -> Option<State> {
    let mut builder = Builder::default();
    for mut block in blocks.iter().copied() {
        while !block.is_empty() {
            let (record, rest) = postcard::take_from_bytes(block).ok()?;
            builder.add(record).ok()?;
            block = rest;
        }
    }
    builder.finish().ok()
}
