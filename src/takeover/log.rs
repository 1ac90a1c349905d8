//! The framing of ZooKeeper's log files.
//!
//! After a 16-byte header, each record is an Adler-32 as a `long`, a buffer, and the byte `B`. The file
//! is grown ahead of time with zeros, so a crash leaves the start of a record and then zeros or nothing.

use adler2::adler32_slice;

use super::error::Damage;
use crate::jute::Reader;

/// The magic number and the format version. A database id, which nothing uses, follows.
const MAGIC: &[u8] = b"ZKLG\0\0\0\x02";
const HEADER_BYTES: usize = 16;
const END_OF_RECORD: u8 = b'B';

/// The bodies of the whole records in a log file.
pub(super) fn records(file: &[u8]) -> Result<Vec<&[u8]>, Damage> {
    let file = without_padding(file);
    if !file.starts_with(MAGIC) && !MAGIC.starts_with(file) {
        return Err(Damage("it does not start as a log does".into()));
    }
    let mut rest = file.get(HEADER_BYTES..).unwrap_or_default();
    let mut records = Vec::new();
    while let Some((body, after)) = whole_record(rest) {
        records.push(body);
        rest = after;
    }
    if !is_torn(rest) {
        return Err(Damage(format!("the record at byte {} fails its checksum", file.len() - rest.len())));
    }
    Ok(records)
}

/// The body of the sound record at the start of `bytes`, and what follows that record.
fn whole_record(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut reader = Reader(bytes);
    let checksum = u32::try_from(reader.long().ok()?).ok()?;
    let body = reader.buffer().ok()??;
    let after = reader.0.strip_prefix(&[END_OF_RECORD])?;
    (!body.is_empty() && adler32_slice(body) == checksum).then_some((body, after))
}

/// Whether `tail` can be the start of a record that was never finished.
///
/// A damaged length also makes a record seem to run past the end. It is told from a torn record by
/// the valid records after it or, if it is the last one, by a checksum that matches the rest of the file.
fn is_torn(tail: &[u8]) -> bool {
    let mut reader = Reader(tail);
    let (Ok(checksum), Ok(length)) = (reader.long(), reader.int()) else { return true };
    let runs_past_end = usize::try_from(length).is_ok_and(|length| length >= reader.0.len());
    let is_whole = reader
        .0
        .strip_suffix(&[END_OF_RECORD])
        .is_some_and(|body| checksum == i64::from(adler32_slice(body)));
    runs_past_end && !is_whole && (1..tail.len()).all(|start| whole_record(&tail[start..]).is_none())
}

fn without_padding(mut file: &[u8]) -> &[u8] {
    // There can be 64 MiB of zeros, so strip whole pages first.
    for zeros in [&[0; 4096][..], &[0]] {
        while let Some(shorter) = file.strip_suffix(zeros) {
            file = shorter;
        }
    }
    file
}
