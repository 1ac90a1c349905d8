//! The memory of a node: a head and a value, shared and copied on write.
//!
//! A request spends most of its time waiting for memory, once for each pointer that it follows. So a
//! short value lies in the same allocation as its head. A long one lies apart, where a change to the
//! head need not copy it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use triomphe::{Arc, HeaderSliceWithLengthProtected, ThinArc};

use crate::model::Data;

/// With nothing here and nothing apart, the value is null. So an empty one lies apart.
const INLINE_BYTES: RangeInclusive<usize> = 1..=256;

/// It holds a copy of its value, so that a small one never keeps alive the buffer that it arrived in.
#[derive(Clone, PartialEq)]
pub(super) struct Cell<H>(ThinArc<(H, Option<Apart>), u8>);

#[derive(Clone, PartialEq)]
struct Apart(ThinArc<(), u8>);

impl AsRef<[u8]> for Apart {
    fn as_ref(&self) -> &[u8] {
        &self.0.slice
    }
}

impl<H: Clone> Cell<H> {
    pub fn new(head: H, value: Option<&[u8]>) -> Cell<H> {
        let apart = value.filter(|value| !INLINE_BYTES.contains(&value.len()));
        let inline = value.filter(|_| apart.is_none()).unwrap_or_default();
        let apart = apart.map(|value| Apart(ThinArc::from_header_and_slice((), value)));
        Cell(ThinArc::from_header_and_slice((head, apart), inline))
    }

    pub fn head(&self) -> &H {
        &self.0.header.header.0
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.apart().map(Apart::as_ref).or((!self.0.slice.is_empty()).then_some(&self.0.slice))
    }

    /// A long value is shared, and a short one is cheaper to copy.
    pub fn data(&self) -> Data {
        match self.apart() {
            Some(apart) => Some(Bytes::from_owner(apart.clone())),
            None => self.bytes().map(Bytes::copy_from_slice),
        }
    }

    pub fn edit<T>(&mut self, edit: impl FnOnce(&mut H) -> T) -> T {
        self.make_mut(|cell| edit(&mut cell.header_mut().0))
    }

    pub fn replace(&mut self, value: Option<&[u8]>) {
        match value {
            Some(value) if !value.is_empty() && value.len() == self.0.slice.len() => {
                self.make_mut(|cell| cell.slice_mut().copy_from_slice(value))
            }
            _ => *self = Cell::new(self.head().clone(), value),
        }
    }

    fn apart(&self) -> Option<&Apart> {
        self.0.header.header.1.as_ref()
    }

    fn make_mut<T>(
        &mut self,
        edit: impl FnOnce(&mut HeaderSliceWithLengthProtected<(H, Option<Apart>), u8>) -> T,
    ) -> T {
        if !self.0.with_arc(Arc::is_unique) {
            self.0 = ThinArc::from_header_and_slice(self.0.header.header.clone(), &self.0.slice);
        }
        self.0.with_arc_mut(|cell| edit(Arc::get_mut(cell).expect("it is not shared")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_replaces_any_other_and_no_clone_changes() {
        let lengths = [None, Some(0), Some(1), Some(256), Some(257)];
        for (old, new) in lengths.into_iter().flat_map(|old| lengths.map(|new| (old, new))) {
            let (old, new) = (old.map(|length| vec![1; length]), new.map(|length| vec![2; length]));
            let first = Cell::new(1, old.as_deref());
            let (mut edited, mut replaced) = (first.clone(), first.clone());
            edited.edit(|head| *head = 2);
            replaced.replace(new.as_deref());
            for (cell, head, value) in [(first, 1, &old), (edited, 2, &old), (replaced, 1, &new)] {
                assert_eq!((*cell.head(), cell.bytes()), (head, value.as_deref()));
                assert_eq!(cell.data().as_deref(), value.as_deref());
            }
        }
    }
}
