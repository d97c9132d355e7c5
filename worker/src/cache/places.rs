//! Sets of places.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const PLACE_COUNT: usize = unstale_schemas::slot::SLOT_COUNT;

/// A set of Cluster slots or ring shards. It is stored as inclusive ranges.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<(u16, u16)>", into = "Vec<(u16, u16)>")]
pub struct Places(Box<[u64; PLACE_COUNT / 64]>);

impl Default for Places {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl Places {
    pub fn all() -> Self {
        Self(Box::new([u64::MAX; _]))
    }

    pub fn insert(&mut self, place: u16) {
        if let Some(word) = self.0.get_mut(usize::from(place / 64)) {
            *word |= 1 << (place % 64);
        }
    }

    pub fn contains(&self, place: u16) -> bool {
        self.0[usize::from(place / 64)] & (1 << (place % 64)) != 0
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.ranges()
            .into_iter()
            .flat_map(|(first, last)| first..=last)
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |own, other| own | other);
    }

    pub fn remove(&mut self, other: &Self) {
        self.combine(other, |own, other| own & !other);
    }

    pub fn shared_with(&self, other: &Self) -> Self {
        let mut shared = self.clone();
        shared.combine(other, |own, other| own & other);
        shared
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0
            .iter()
            .zip(&*other.0)
            .any(|(own, other)| own & other != 0)
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        for (own, other) in self.0.iter_mut().zip(&*other.0) {
            *own = operation(*own, *other);
        }
    }

    fn ranges(&self) -> Vec<(u16, u16)> {
        let mut ranges: Vec<(u16, u16)> = Vec::new();
        for (start, mut word) in (0u16..).step_by(64).zip(*self.0) {
            while word != 0 {
                let first = word.trailing_zeros();
                let last = first + (word >> first).trailing_ones() - 1;
                word &= (u64::MAX << last) << 1;
                let (first, last) = (start + first as u16, start + last as u16);
                match ranges.last_mut() {
                    Some((_, end)) if *end + 1 == first => *end = last,
                    _ => ranges.push((first, last)),
                }
            }
        }
        ranges
    }
}

impl From<Vec<(u16, u16)>> for Places {
    fn from(ranges: Vec<(u16, u16)>) -> Self {
        let mut places = Self::default();
        let members = ranges.into_iter().flat_map(|(first, last)| first..=last);
        members.for_each(|place| places.insert(place));
        places
    }
}

impl From<Places> for Vec<(u16, u16)> {
    fn from(places: Places) -> Self {
        places.ranges()
    }
}

impl fmt::Debug for Places {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ranges().fmt(f)
    }
}
