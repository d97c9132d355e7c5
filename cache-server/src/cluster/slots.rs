//! Sets of hash slots.

use std::ops::RangeInclusive;
use std::sync::Arc;

use unstale_schemas::slot::SLOT_COUNT;

const WORDS: usize = SLOT_COUNT / 64;
pub const BITMAP_BYTES: usize = SLOT_COUNT / 8;

/// Cheap to copy and to compare, since every message carries one. `None` is the only empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots(Option<Arc<[u64; WORDS]>>);

impl Slots {
    fn of_words(words: [u64; WORDS]) -> Self {
        Self((words != [0; WORDS]).then(|| Arc::new(words)))
    }

    pub fn one(slot: u16) -> Self {
        Self::from_iter([slot])
    }

    /// Slot 0 is the lowest bit of the first byte.
    pub fn from_bitmap(bitmap: &[u8; BITMAP_BYTES]) -> Self {
        let (words, _) = bitmap.as_chunks();
        Self::of_words(std::array::from_fn(|at| u64::from_le_bytes(words[at])))
    }

    pub fn write_bitmap(&self, out: &mut Vec<u8>) {
        for word in self.0.as_deref().unwrap_or(&[0; WORDS]) {
            out.extend_from_slice(&word.to_le_bytes());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn words(&self) -> &[u64] {
        self.0.as_deref().map_or(&[], |words| words)
    }

    pub fn len(&self) -> usize {
        let counts = self.words().iter().map(|word| word.count_ones() as usize);
        counts.sum()
    }

    pub fn contains(&self, slot: u16) -> bool {
        let word = self.words().get(usize::from(slot / 64));
        word.is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    /// `None` if either is empty.
    fn combine(&self, other: &Self, pick: impl Fn(u64, u64) -> u64) -> Option<Self> {
        let own = self.0.as_ref()?;
        let other = other.0.as_ref()?;
        let words = std::array::from_fn(|at| pick(own[at], other[at]));
        Some(Self::of_words(words))
    }

    pub fn and(&self, other: &Self) -> Self {
        self.combine(other, |a, b| a & b).unwrap_or_default()
    }

    pub fn or(&self, other: &Self) -> Self {
        let either = || Self(self.0.clone().or(other.0.clone()));
        self.combine(other, |a, b| a | b).unwrap_or_else(either)
    }

    pub fn without(&self, other: &Self) -> Self {
        if self == other {
            return Self::default();
        }
        self.combine(other, |a, b| a & !b)
            .unwrap_or_else(|| self.clone())
    }

    /// The unbroken runs, in order.
    pub fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
        for (&word, base) in self.words().iter().zip((0..).step_by(64)) {
            let mut left = word;
            while left != 0 {
                let start = left.trailing_zeros();
                let end = start + (left >> start).trailing_ones();
                left &= u64::MAX.checked_shl(end).unwrap_or(0);
                let first = base + start as u16;
                let last = base + end as u16 - 1;
                match ranges.last_mut() {
                    Some(run) if run.end() + 1 == first => *run = *run.start()..=last,
                    _ => ranges.push(first..=last),
                }
            }
        }
        ranges
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> + use<> {
        self.ranges().into_iter().flatten()
    }
}

impl FromIterator<u16> for Slots {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        let mut words = [0; WORDS];
        for slot in slots {
            words[usize::from(slot / 64)] |= 1 << (slot % 64);
        }
        Self::of_words(words)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn sets_agree_with_a_model() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = || -> BTreeSet<u16> {
            let runs = (0..random.usize(..5)).map(|_| (random.u16(..16_500), random.u16(..200)));
            let slots = runs.flat_map(|(last, len)| last.saturating_sub(len)..=last);
            slots.filter(|slot| *slot < 16_384).collect()
        };
        for _ in 0..200 {
            let (a, b) = (draw(), draw());
            let set = |model: &BTreeSet<u16>| Slots::from_iter(model.iter().copied());
            assert!(set(&a).iter().eq(a.iter().copied()));
            assert_eq!(set(&a).len(), a.len());
            assert_eq!(set(&a).and(&set(&b)), set(&(&a & &b)));
            assert_eq!(set(&a).or(&set(&b)), set(&(&a | &b)));
            assert_eq!(set(&a).without(&set(&b)), set(&(&a - &b)));
            let ranges = set(&a).ranges();
            assert!(ranges.is_sorted_by(|a, b| a.end() + 1 < *b.start()));
        }
    }
}
