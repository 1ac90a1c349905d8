//! An input is a series of pieces, such as records, that a target wraps in lengths and checksums.

use serde::Serialize;

/// Unlike a length, a separator stays right when a piece grows or shrinks.
const SEPARATOR: [u8; 4] = *b"~8<~";

pub fn pieces(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = find_separator(bytes);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

fn find_separator(bytes: &[u8]) -> Option<usize> {
    bytes.array_windows().position(|window| *window == SEPARATOR)
}

pub fn join(pieces: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    Vec::from_iter(pieces).join(&SEPARATOR[..])
}

pub fn encoded(value: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}
