//! One bucket of a hash table: a pack, and a byte of each record's hash.
//!
//! The tags let a search go straight to its record, and let most searches for a missing key end
//! without reading the pack.

use smallvec::SmallVec;

use super::item::Item;
use super::pack::Pack;

const TAGGED_RECORDS: usize = 16;
/// The tag of a record that was appended beyond the tagged ones. It matches every key.
const UNKNOWN: u8 = 0;

fn tag_of(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(UNKNOWN + 1)
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bucket<const WIDTH: usize> {
    /// `UNKNOWN` past the last record.
    tags: [u8; TAGGED_RECORDS],
    pub pack: Pack,
}

impl<const WIDTH: usize> Bucket<WIDTH> {
    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.pack.len() / WIDTH
    }

    /// The index and the position of the record with this key.
    #[inline(always)]
    pub fn find(&self, key: Item<'_>, hash: u64) -> Option<(usize, usize)> {
        let tag = tag_of(hash);
        // One byte per record, all ones if it is worth a look. This compiles to vector code.
        let suspects = self
            .tags
            .map(|held| u8::from(held == tag || held == UNKNOWN) * u8::MAX);
        let mut suspects = u128::from_le_bytes(suspects);
        let (mut index, mut at) = (0, 0);
        loop {
            let passed = suspects.trailing_zeros() as usize / 8;
            index += passed;
            if index >= self.len() {
                return None;
            }
            at = self.pack.skip(at, passed * WIDTH);
            if self.pack.read(at).0 == key {
                return Some((index, at));
            }
            (index, at) = (index + 1, self.pack.skip(at, WIDTH));
            suspects = !(!suspects).unbounded_shr(8 * (passed as u32 + 1));
        }
    }

    #[inline]
    pub fn push(&mut self, record: &[Item<'_>; WIDTH], hash: u64) {
        self.set_tag(self.len(), tag_of(hash));
        self.pack.push(record);
    }

    pub fn remove(&mut self, index: usize, at: usize) {
        self.pack.remove(at, WIDTH);
        if index < TAGGED_RECORDS {
            self.tags.copy_within(index + 1.., index);
            self.tags[TAGGED_RECORDS - 1] = UNKNOWN;
        }
    }

    pub fn append(&mut self, other: &Self) {
        for (index, tag) in (self.len()..).zip(other.tags) {
            self.set_tag(index, tag);
        }
        self.pack.append(&other.pack);
    }

    /// Moves the records whose hash has `bit` set into a new bucket.
    pub fn split_off(&mut self, bit: u64, hash: impl Fn(Item<'_>) -> u64) -> Self {
        let mut halves = [Self::default(), Self::default()];
        let mut sizes = [0, 0];
        let mut hashes = SmallVec::<[u64; TAGGED_RECORDS]>::new();
        let half_of = |hash| usize::from(hash & bit != 0);
        for at in self.pack.positions(WIDTH) {
            let hash = hash(self.pack.read(at).0);
            sizes[half_of(hash)] += self.pack.skip(at, WIDTH) - at;
            hashes.push(hash);
        }
        for (half, size) in halves.iter_mut().zip(sizes) {
            half.pack.reserve(size);
        }
        for (at, hash) in self.pack.positions(WIDTH).zip(hashes) {
            halves[half_of(hash)].push(&self.pack.record(at), hash);
        }
        let upper;
        [*self, upper] = halves;
        upper
    }

    #[inline]
    fn set_tag(&mut self, index: usize, tag: u8) {
        if let Some(slot) = self.tags.get_mut(index) {
            *slot = tag;
        }
    }
}
