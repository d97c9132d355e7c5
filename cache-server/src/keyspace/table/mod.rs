//! The hash table of one database's keys in one stripe.
//!
//! It grows by linear hashing: an insert splits at most one bucket and a removal merges at most
//! one, so there is no rehashing pause and never a second table. With `n` buckets, a hash's low
//! bits give its bucket: as many bits as `n - 1` has, or one fewer if that bucket does not exist yet.
//!
//! There is no second index of keys that expire. Each group of buckets keeps a time before which
//! nothing in it expires, and active expiry visits only the groups whose time has come.

mod times;
mod walks;

use std::hash::{BuildHasher, Hasher};

use self::times::Times;
use super::buckets::{Bucket, Buckets, tag_of};
use super::capture::Capture;
use super::entry::Entry;
use super::slots::SlotIndex;

/// The average number of entries per bucket above which the table grows.
const MOST_PER_BUCKET: usize = 6;
const GROUP_LEN: usize = 6;
const NEVER: i64 = i64::MAX;

/// Hashes keys with a seed that differs for each server.
#[derive(Clone, Default)]
pub struct KeyHasher(foldhash::quality::RandomState);

impl KeyHasher {
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        hasher.finish()
    }
}

/// Most keys are too short to pay for a call to `memcmp`, and two loads from each end cover them.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends<const N: usize>(key: &[u8]) -> (Option<&[u8; N]>, Option<&[u8; N]>) {
        (key.first_chunk(), key.last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        8..=16 => ends::<8>(a) == ends(b),
        17..=32 => ends::<16>(a) == ends(b),
        _ => a == b,
    }
}

/// Where an entry is, until the next insert or removal.
#[derive(Clone, Copy)]
pub struct Place {
    bucket: usize,
    depth: u32,
    slot: u32,
}

const STALE_PLACE: &str = "the table has not changed since the lookup";

#[inline]
fn entry_at(buckets: &mut Buckets, place: Place) -> &mut Entry {
    let mut bucket = &mut buckets[place.bucket];
    for _ in 0..place.depth {
        bucket = bucket.next.as_deref_mut().expect(STALE_PLACE);
    }
    let slot = &mut bucket.slots[place.slot as usize];
    slot.as_mut().expect(STALE_PLACE)
}

/// How many keys have deadlines, and their sum.
#[derive(Clone, Copy, Default)]
pub struct Deadlines {
    pub count: usize,
    pub sum: i128,
}

impl Deadlines {
    #[inline]
    fn replace(&mut self, old: Option<i64>, new: Option<i64>) {
        if old != new {
            self.count = self.count + usize::from(new.is_some()) - usize::from(old.is_some());
            self.sum += i128::from(new.unwrap_or(0)) - i128::from(old.unwrap_or(0));
        }
    }
}

pub struct Table {
    buckets: Buckets,
    /// One less than the number of buckets rounded up to a power of two.
    mask: usize,
    len: usize,
    /// For each group of buckets, a time before which no key or field in it expires.
    earliest: Times,
    deadlines: Deadlines,
    hasher: KeyHasher,
    /// That of every entry, but for those that `capture` still lacks.
    colour: bool,
    capture: Option<Box<Capture>>,
    by_slot: Option<Box<SlotIndex>>,
}

impl Table {
    pub fn new(hasher: KeyHasher) -> Self {
        Self {
            buckets: Buckets::default(),
            mask: 0,
            len: 0,
            earliest: Times::default(),
            deadlines: Deadlines::default(),
            hasher,
            colour: false,
            capture: None,
            by_slot: None,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    /// Leaves the table empty and returns what it was.
    pub fn take_all(&mut self) -> Self {
        let mut empty = Self::new(self.hasher.clone());
        empty.by_slot = self.by_slot.as_ref().map(|_| Box::default());
        std::mem::replace(self, empty)
    }

    pub fn index_slots(&mut self) {
        self.by_slot = Some(Box::default());
    }

    pub fn count_in_slot(&self, slot: u16) -> usize {
        let hashes = self.by_slot.as_ref().and_then(|index| index.hashes(slot));
        hashes.map_or(0, |hashes| hashes.len())
    }

    pub fn keys_in_slot(&self, slot: u16) -> impl Iterator<Item = &[u8]> {
        let hashes = self.by_slot.as_ref().and_then(|index| index.hashes(slot));
        hashes.into_iter().flatten().filter_map(|&hash| {
            let mut keys = self.bucket_of(hash)?.entries().map(Entry::key);
            keys.find(|key| self.hasher.hash(key) == hash)
        })
    }

    /// The bits of `hash` that choose its bucket.
    #[inline]
    fn mask_for(&self, hash: u64) -> usize {
        self.mask >> usize::from(hash as usize & self.mask >= self.buckets.len())
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        hash as usize & self.mask_for(hash)
    }

    #[inline]
    pub fn bucket_of(&self, hash: u64) -> Option<&Bucket> {
        self.buckets.get(self.home(hash))
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<(Place, &Entry)> {
        let home = self.home(hash);
        let (mut bucket, mut depth) = (self.buckets.get(home)?, 0);
        loop {
            for slot in bucket.candidates(tag_of(hash)) {
                if let Some(entry) = &bucket.slots[slot]
                    && are_equal(entry.key(), key)
                {
                    let place = Place {
                        bucket: home,
                        depth,
                        slot: slot as u32,
                    };
                    return Some((place, entry));
                }
            }
            (bucket, depth) = (bucket.next.as_deref()?, depth + 1);
        }
    }

    /// Only its record of use may be changed.
    #[inline]
    pub fn at(&mut self, place: Place) -> &mut Entry {
        entry_at(&mut self.buckets, place)
    }

    /// Use [`Self::update`] for a change that may affect deadlines.
    #[inline]
    pub fn writable(&mut self, place: Place) -> &mut Entry {
        let entry = entry_at(&mut self.buckets, place);
        if let Some(capture) = &mut self.capture {
            capture.preserve(entry);
        }
        entry
    }

    /// Changes anything about an entry but its key.
    #[inline]
    pub fn update<T>(&mut self, place: Place, change: impl FnOnce(&mut Entry) -> T) -> T {
        let colour = self.colour;
        let entry = self.writable(place);
        let old = entry.deadline();
        let outcome = change(entry);
        entry.set_colour(colour);
        let (new, next) = (entry.deadline(), entry.next_deadline());
        self.deadlines.replace(old, new);
        self.expect_expiry(place.bucket, next);
        outcome
    }

    #[inline]
    fn expect_expiry(&mut self, bucket: usize, deadline: i64) {
        if deadline != NEVER {
            let earliest = &mut self.earliest[bucket / GROUP_LEN];
            *earliest = deadline.min(*earliest);
        }
    }

    /// Adds an entry whose key is not in the table.
    #[inline]
    pub fn insert(&mut self, hash: u64, mut entry: Entry) -> &mut Entry {
        entry.set_colour(self.colour);
        if self.len >= self.buckets.len() * MOST_PER_BUCKET {
            self.split();
        }
        if let Some(index) = &mut self.by_slot {
            index.insert(entry.key(), hash);
        }
        self.len += 1;
        self.deadlines.replace(None, entry.deadline());
        self.put(hash, entry)
    }

    #[inline]
    fn put(&mut self, hash: u64, entry: Entry) -> &mut Entry {
        let home = self.home(hash);
        self.expect_expiry(home, entry.next_deadline());
        self.buckets[home].push(tag_of(hash), entry)
    }

    pub fn remove(&mut self, place: Place) -> Entry {
        let bucket = &mut self.buckets[place.bucket];
        let entry = bucket.take(place.depth as usize, place.slot as usize);
        let mut entry = entry.expect(STALE_PLACE);
        if let Some(capture) = &mut self.capture {
            capture.preserve(&mut entry);
        }
        if let Some(index) = &mut self.by_slot {
            index.remove(entry.key(), self.hasher.hash(entry.key()));
        }
        self.len -= 1;
        self.deadlines.replace(entry.deadline(), None);
        if self.len * 2 < (self.buckets.len() - 1) * MOST_PER_BUCKET {
            self.merge();
        }
        entry
    }

    /// The bucket that bucket `index` was split from.
    fn parent(index: usize) -> usize {
        index.checked_ilog2().map_or(0, |top| index ^ (1 << top))
    }

    fn fit_to_buckets(&mut self) {
        self.mask = self.buckets.len().next_power_of_two() - 1;
        let groups = self.buckets.len().div_ceil(GROUP_LEN);
        self.earliest.resize(groups, NEVER);
    }

    fn split(&mut self) {
        let added = self.buckets.len();
        self.buckets.push(Bucket::default());
        self.fit_to_buckets();
        let mut old = std::mem::take(&mut self.buckets[Self::parent(added)]);
        while let Some((_, entry)) = old.pop() {
            self.put(self.hasher.hash(entry.key()), entry);
        }
        // The next split will have to read these keys.
        let upcoming = &self.buckets[Self::parent(added + 1)];
        upcoming.entries().for_each(Entry::prefetch);
    }

    fn merge(&mut self) {
        let last = self.buckets.len() - 1;
        let parent = Self::parent(last);
        self.expect_expiry(parent, self.earliest[last / GROUP_LEN]);
        let mut old = self.buckets.pop().unwrap_or_default();
        while let Some((tag, mut entry)) = old.pop() {
            // It may be moving to a bucket that a snapshot has passed.
            if let Some(capture) = &mut self.capture {
                capture.preserve(&mut entry);
            }
            self.buckets[parent].push(tag, entry);
        }
        self.fit_to_buckets();
    }

    pub fn reserve(&mut self, keys: usize) {
        while self.buckets.len() * MOST_PER_BUCKET < keys {
            self.split();
        }
    }
}
