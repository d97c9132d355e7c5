//! Cache-line buckets, and an array of them that grows without ever moving more than 2 MiB.
#![allow(unsafe_code)]

use std::ops::{Index, IndexMut};

use super::entry::Entry;
use crate::memory::HUGE_PAGE_BYTES;

const SLOTS: usize = 8;
const _: () = assert!(size_of::<Bucket>() == 64);
const SEGMENT_LEN: usize = HUGE_PAGE_BYTES / size_of::<Bucket>();

#[inline]
pub fn tag_of(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(1)
}

/// Entries fill a chain's slots from the front, and a chain never ends in an empty bucket.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Bucket {
    /// A byte of each entry's hash, never zero, so that a lookup rarely visits the wrong entry.
    tags: [u8; SLOTS],
    pub slots: [Option<Entry>; SLOTS],
    pub next: Option<Box<Bucket>>,
}

impl Bucket {
    /// The slots that may hold an entry with this tag. Empty slots are never among them.
    #[inline]
    pub fn candidates(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
        let differences = u64::from_le_bytes(self.tags) ^ u64::from_le_bytes([tag; 8]);
        let mut equal = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        std::iter::from_fn(move || {
            let slot = (equal != 0).then(|| equal.trailing_zeros() as usize / 8);
            equal &= equal.wrapping_sub(1);
            slot
        })
    }

    #[inline]
    fn len(&self) -> usize {
        SLOTS - u64::from_le_bytes(self.tags).leading_zeros() as usize / 8
    }

    /// The entries of the whole chain.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        std::iter::successors(Some(self), |bucket| bucket.next.as_deref())
            .flat_map(|bucket| bucket.slots.iter().map_while(Option::as_ref))
    }

    pub fn for_each_mut(&mut self, mut visit: impl FnMut(&mut Entry)) {
        let mut chain = Some(self);
        while let Some(bucket) = chain {
            bucket.slots.iter_mut().flatten().for_each(&mut visit);
            chain = bucket.next.as_deref_mut();
        }
    }

    #[inline]
    pub fn push(&mut self, tag: u8, entry: Entry) -> &mut Entry {
        let mut last = self;
        while last.len() == SLOTS {
            last = last.next.get_or_insert_default();
        }
        let slot = last.len();
        last.tags[slot] = tag;
        last.slots[slot].insert(entry)
    }

    /// Takes the chain's last entry.
    pub fn pop(&mut self) -> Option<(u8, Entry)> {
        if let Some(next) = &mut self.next {
            let last = next.pop();
            self.next.take_if(|next| next.len() == 0);
            return last;
        }
        let slot = self.len().checked_sub(1)?;
        let tag = std::mem::take(&mut self.tags[slot]);
        Some((tag, self.slots[slot].take()?))
    }

    /// Takes the entry at a place in the chain, and fills the gap with the last one.
    pub fn take(&mut self, depth: usize, slot: usize) -> Option<Entry> {
        let (tag, last) = self.pop()?;
        let bucket = (0..depth).try_fold(self, |bucket, _| bucket.next.as_deref_mut());
        match bucket.filter(|bucket| slot < bucket.len()) {
            Some(bucket) => {
                bucket.tags[slot] = tag;
                bucket.slots[slot].replace(last)
            }
            None => Some(last),
        }
    }
}

/// One huge page of buckets, which costs a lookup a single TLB entry.
#[repr(C, align(2097152))]
struct Segment([Bucket; SEGMENT_LEN]);

impl Segment {
    fn filled_from(buckets: Vec<Bucket>) -> Box<Self> {
        let mut memory = Box::<Self>::new_uninit();
        advise(memory.as_mut_ptr(), true);
        let (first, mut buckets) = (memory.as_mut_ptr().cast::<Bucket>(), buckets.into_iter());
        // SAFETY: a segment is an array of this many buckets, and each is written.
        unsafe {
            for index in 0..SEGMENT_LEN {
                first.add(index).write(buckets.next().unwrap_or_default());
            }
            memory.assume_init()
        }
    }
}

/// Small allocations may reuse the memory, and a huge page would keep their gaps resident.
impl Drop for Segment {
    fn drop(&mut self) {
        advise(self, false);
    }
}

fn advise(segment: *mut Segment, huge: bool) {
    #[cfg(target_os = "linux")]
    {
        let advice = [libc::MADV_NOHUGEPAGE, libc::MADV_HUGEPAGE][usize::from(huge)];
        // SAFETY: this advice changes no contents, and a kernel that lacks it only returns an error.
        unsafe { libc::madvise(segment.cast(), HUGE_PAGE_BYTES, advice) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (segment, huge);
}

#[derive(Default)]
pub struct Buckets {
    full: Vec<Box<Segment>>,
    /// What does not fill a segment yet.
    tail: Vec<Bucket>,
}

impl Buckets {
    #[inline]
    pub fn len(&self) -> usize {
        self.full.len() * SEGMENT_LEN + self.tail.len()
    }

    /// Reserving by small steps keeps memory use smooth, which matters close to `maxmemory`.
    fn spare_room(&self) -> usize {
        (self.len() / 32).max(self.tail.len() / 8) + 1
    }

    pub fn push(&mut self, bucket: Bucket) {
        if self.tail.len() == self.tail.capacity() {
            let room = self.spare_room().min(SEGMENT_LEN - self.tail.len());
            self.tail.reserve_exact(room);
        }
        self.tail.push(bucket);
        if self.tail.len() == SEGMENT_LEN {
            let buckets = std::mem::take(&mut self.tail);
            self.full.push(Segment::filled_from(buckets));
        }
    }

    pub fn pop(&mut self) -> Option<Bucket> {
        if self.tail.is_empty() {
            self.tail = self.full.pop()?.0.iter_mut().map(std::mem::take).collect();
        }
        if self.tail.capacity() - self.tail.len() > 2 * self.spare_room() {
            self.tail.shrink_to_fit();
        }
        self.tail.pop()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Bucket> {
        let segment = self.full.get(index / SEGMENT_LEN);
        let buckets = segment.map_or(&self.tail[..], |segment| &segment.0);
        buckets.get(index % SEGMENT_LEN)
    }
}

impl Index<usize> for Buckets {
    type Output = Bucket;

    #[inline]
    fn index(&self, index: usize) -> &Bucket {
        self.get(index).expect("a bucket within the table")
    }
}

impl IndexMut<usize> for Buckets {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Bucket {
        let segment = self.full.get_mut(index / SEGMENT_LEN);
        let buckets = segment.map_or(&mut self.tail[..], |segment| &mut segment.0);
        &mut buckets[index % SEGMENT_LEN]
    }
}
