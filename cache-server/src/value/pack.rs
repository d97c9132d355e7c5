//! Items laid end to end in one allocation.
//!
//! A small collection is one pack, and a large one is many packs of bounded size, so no element
//! has an allocation or a pointer of its own. Positions are byte offsets, valid until a change.

use std::ops::Range;

use super::item::Item;
use crate::memory::slab::{self, Buffer};

#[derive(Clone, Debug, Default)]
pub(super) struct Pack {
    buffer: Buffer,
    used: u32,
    len: u32,
}

impl Pack {
    pub fn from_items<'a>(items: impl Iterator<Item = Item<'a>> + Clone) -> Self {
        let mut pack = Pack::default();
        pack.reserve(items.clone().map(Item::encoded_len).sum());
        items.for_each(|item| pack.push(&[item]));
        pack
    }

    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The position after the last item, which is also the bytes in use.
    #[inline]
    pub fn end(&self) -> usize {
        self.used as usize
    }

    pub fn heap_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// The item at `at`, and the position of the next.
    #[inline(always)]
    pub fn read(&self, at: usize) -> (Item<'_>, usize) {
        Item::decode(&self.buffer, at)
    }

    /// The `WIDTH` items at `at`.
    #[inline(always)]
    pub fn record<const WIDTH: usize>(&self, mut at: usize) -> [Item<'_>; WIDTH] {
        self.next_record(&mut at)
    }

    /// The `WIDTH` items at `at`, which moves past them.
    #[inline(always)]
    pub fn next_record<const WIDTH: usize>(&self, at: &mut usize) -> [Item<'_>; WIDTH] {
        let mut record = [Item::Int(0); WIDTH];
        for item in &mut record {
            (*item, *at) = self.read(*at);
        }
        record
    }

    /// The position `count` items after `at`.
    #[inline(always)]
    pub fn skip(&self, mut at: usize, count: usize) -> usize {
        for _ in 0..count {
            at = Item::skip(&self.buffer, at);
        }
        at
    }

    /// The positions of the records, which are runs of `width` items.
    #[inline]
    pub fn positions(&self, width: usize) -> Positions<'_> {
        Positions {
            pack: self,
            at: 0,
            width,
        }
    }

    /// The position of the first record of `width` items that starts with `key`.
    #[inline(always)]
    pub fn find(&self, key: Item<'_>, width: usize) -> Option<usize> {
        let marker = key.marker();
        self.positions(width)
            .find(|&at| self.buffer[at] == marker && self.read(at).0.is(key))
    }

    /// The position of a random record of `width` items, in a pack that is not empty.
    pub fn random_position(&self, width: usize) -> usize {
        self.skip(0, fastrand::usize(..self.len() / width) * width)
    }

    #[inline]
    pub fn push(&mut self, items: &[Item<'_>]) {
        self.replace(self.end(), 0, items);
    }

    #[inline]
    pub fn remove(&mut self, at: usize, count: usize) {
        self.replace(at, count, &[]);
    }

    /// Puts `items` in place of the `count` items at `at`.
    #[inline]
    pub fn replace(&mut self, mut at: usize, count: usize, items: &[Item<'_>]) {
        let size = items.iter().map(|item| item.encoded_len()).sum();
        self.resize_span(at..self.skip(at, count), size);
        for item in items {
            let end = at + item.encoded_len();
            item.encode(&mut self.buffer[at..end]);
            at = end;
        }
        self.len = (self.len() - count + items.len()) as u32;
    }

    pub fn append(&mut self, other: &Pack) {
        self.append_span(other, 0..other.end(), other.len());
    }

    /// Appends the `count` items that fill `span` of `other`.
    fn append_span(&mut self, other: &Pack, span: Range<usize>, count: usize) {
        let at = self.end();
        self.resize_span(at..at, span.len());
        self.buffer[at..at + span.len()].copy_from_slice(&other.buffer[span]);
        self.len += count as u32;
    }

    /// Moves the items from the `index`th on into a new pack.
    pub fn split_off(&mut self, index: usize) -> Pack {
        let span = self.skip(0, index)..self.end();
        let mut rest = Pack::default();
        rest.append_span(self, span.clone(), self.len() - index);
        self.resize_span(span, 0);
        self.len = index as u32;
        self.shrink_to_fit();
        rest
    }

    /// Keeps the items that `keep` approves.
    pub fn retain(&mut self, mut keep: impl FnMut(Item<'_>) -> bool) {
        let (mut at, mut kept_end) = (0, 0);
        while at < self.end() {
            let (item, next) = self.read(at);
            if keep(item) {
                if kept_end != at {
                    self.buffer.copy_within(at..next, kept_end);
                }
                kept_end += next - at;
            } else {
                self.len -= 1;
            }
            at = next;
        }
        self.used = kept_end as u32;
        self.shrink_to_fit();
    }

    /// Makes room for `size` bytes in all, for a pack that is about to fill.
    pub fn reserve(&mut self, size: usize) {
        if size > self.buffer.len() {
            self.reallocate(with_room_to_grow(size.max(self.buffer.len() + 8)));
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.reallocate(self.end());
    }

    /// Makes `span` `size` bytes long, moving what follows it.
    #[inline]
    fn resize_span(&mut self, span: Range<usize>, size: usize) {
        if span.len() == size {
            return;
        }
        let old_end = self.end();
        let new_end = old_end - span.len() + size;
        self.reserve(new_end);
        if span.end < old_end {
            self.buffer
                .copy_within(span.end..old_end, span.start + size);
        }
        self.used = u32::try_from(new_end).expect("packs are split long before 4 GiB");
        if new_end < old_end && new_end < self.buffer.len() / 2 {
            self.shrink_to_fit();
        }
    }

    fn reallocate(&mut self, size: usize) {
        let capacity = match size {
            0 => 0,
            _ => slab::capacity_for(size),
        };
        if capacity != self.buffer.len() {
            self.buffer = Buffer::new(&self.buffer[..self.end()], capacity);
        }
    }
}

/// A short pack is moved whenever it grows, a longer one eight times in a doubling, and a long one
/// four times. Past the sizes at which packs are split, a pack holds one long element.
fn with_room_to_grow(size: usize) -> usize {
    match size {
        ..=slab::LARGEST_FINE_SLOT => size,
        _ if size <= slab::LARGEST_SLOT => size.next_multiple_of(size.next_power_of_two() / 16),
        _ if size <= 64 << 10 => size.next_multiple_of(size.next_power_of_two() / 8),
        _ => size,
    }
}

#[derive(Clone)]
pub(super) struct Positions<'a> {
    pack: &'a Pack,
    at: usize,
    width: usize,
}

impl Iterator for Positions<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let at = self.at;
        if at >= self.pack.end() {
            return None;
        }
        self.at = self.pack.skip(at, self.width);
        Some(at)
    }
}
