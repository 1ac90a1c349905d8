//! A child's name, as the key of its parent's map.
//!
//! Finding a node is mostly comparing names. Nearly all are short, and those are held inline and
//! padded with zeros, which no name contains, so that they compare as three integers.

use std::cmp::Ordering;

use equivalent::{Comparable, Equivalent};

const INLINE_BYTES: usize = 22;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Name {
    Short { padded: [u8; INLINE_BYTES], length: u8 },
    Long(Box<str>),
}

/// A borrowed name, for looking up a child without allocating.
#[derive(Clone, Copy)]
pub(super) struct NameRef<'a> {
    text: &'a [u8],
    /// The padded name as integers, if it is short enough to be inline.
    words: Option<[u64; 3]>,
}

fn pad(text: &[u8]) -> Option<[u8; INLINE_BYTES]> {
    let mut padded = [0; INLINE_BYTES];
    padded.get_mut(..text.len())?.copy_from_slice(text);
    Some(padded)
}

/// The third word overlaps the second by two bytes. That is harmless: it is compared only if they were equal.
fn words(padded: &[u8; INLINE_BYTES]) -> [u64; 3] {
    [0, 8, INLINE_BYTES - 8].map(|at| u64::from_be_bytes(padded[at..at + 8].try_into().expect("eight bytes")))
}

impl Name {
    pub fn new(text: &str) -> Name {
        match pad(text.as_bytes()) {
            Some(padded) => Name::Short { padded, length: text.len() as u8 },
            None => Name::Long(text.into()),
        }
    }

    pub fn as_str(&self) -> &str {
        match self {
            Name::Short { .. } => str::from_utf8(self.bytes()).expect("it was text"),
            Name::Long(text) => text,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Name::Short { padded, length } => &padded[..usize::from(*length)],
            Name::Long(text) => text.as_bytes(),
        }
    }
}

impl<'a> NameRef<'a> {
    pub fn new(text: &'a str) -> NameRef<'a> {
        NameRef { text: text.as_bytes(), words: pad(text.as_bytes()).as_ref().map(words) }
    }
}

impl Comparable<Name> for NameRef<'_> {
    #[inline]
    fn compare(&self, name: &Name) -> Ordering {
        match (self.words, name) {
            (Some([a, b, c]), Name::Short { padded, .. }) => {
                let [x, y, z] = words(padded);
                (a, b, c).cmp(&(x, y, z))
            }
            _ => self.text.cmp(name.bytes()),
        }
    }
}

impl Equivalent<Name> for NameRef<'_> {
    fn equivalent(&self, name: &Name) -> bool {
        self.text == name.bytes()
    }
}

impl Ord for Name {
    #[inline]
    fn cmp(&self, other: &Name) -> Ordering {
        let words = if let Name::Short { padded, .. } = self { Some(words(padded)) } else { None };
        NameRef { text: self.bytes(), words }.compare(other)
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Name) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

const _: () = assert!(size_of::<Name>() == 24, "every node has one, so it must stay small");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_any_length_order_as_their_text_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = || {
            let tail: String =
                (0..rng.usize(..3)).map(|_| rng.choice([' ', 'a', 'b', 'é']).unwrap()).collect();
            "a".repeat(rng.usize(..26)) + &tail
        };
        for _ in 0..20_000 {
            let (a, b) = (text(), text());
            assert_eq!(Name::new(&a).as_str(), a);
            assert_eq!(Name::new(&a).cmp(&Name::new(&b)), a.cmp(&b), "{a:?} {b:?}");
            assert_eq!(NameRef::new(&a).compare(&Name::new(&b)), a.cmp(&b), "{a:?} {b:?}");
        }
    }
}
