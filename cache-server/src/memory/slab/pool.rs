//! Which slots of which slabs are free. These records lie apart from the memory that they describe,
//! which is never read or written here.
//!
//! Every slab of a pool's regions is in one of four states: full, open with some slots taken, empty
//! and resident (dirty), or empty and not (clean). Slots come from the open slab at the lowest
//! address, so that allocating every block anew leaves all but one slab of a class full or empty.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::HashMap;

use super::classes::{CLASSES, Class, MOST_SLOTS, SLAB_BYTES};

/// The address space that a pool gains at a time, aligned to its size.
pub const REGION_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
struct Slab {
    /// A bit for each slot that is taken.
    taken: [u64; MOST_SLOTS.div_ceil(64)],
    len: u16,
    class: Class,
}

impl Slab {
    fn is_full(&self) -> bool {
        usize::from(self.len) == self.class.slots()
    }

    /// Takes the first `count` free slots, or all if there are fewer, and gives each one's offset.
    fn take(&mut self, count: usize, mut give: impl FnMut(usize)) {
        let mut left = count.min(self.class.slots() - usize::from(self.len));
        self.len += left as u16;
        for (index, word) in self.taken.iter_mut().enumerate() {
            while left > 0 && *word != u64::MAX {
                let bit = word.trailing_ones() as usize;
                *word |= 1 << bit;
                left -= 1;
                give((index * 64 + bit) * self.class.slot_bytes());
            }
        }
    }

    fn put_back(&mut self, offset: usize) {
        let slot = offset as u32 / self.class.slot_bytes() as u32;
        let (word, bit) = (&mut self.taken[slot as usize / 64], 1 << (slot % 64));
        assert!(*word & bit != 0, "a slot was freed twice");
        *word &= !bit;
        self.len -= 1;
    }
}

#[derive(Default)]
struct Regions(HashMap<usize, Box<[Slab]>>);

impl Regions {
    fn slab_at(&mut self, address: usize) -> Option<&mut Slab> {
        let slabs = self.0.get_mut(&(address / REGION_BYTES))?;
        Some(&mut slabs[address % REGION_BYTES / SLAB_BYTES])
    }
}

/// In bytes.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub taken: usize,
    /// Full and open slabs.
    pub active: usize,
    pub dirty: usize,
    /// A slab for each class that has an open one.
    pub play: usize,
}

/// One server's slabs, each known by its address.
pub struct Pool {
    regions: Regions,
    /// For each class.
    open: Vec<BTreeSet<usize>>,
    dirty: Vec<usize>,
    clean: BinaryHeap<Reverse<usize>>,
    taken_bytes: usize,
    active_slabs: usize,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            regions: Regions::default(),
            open: vec![BTreeSet::new(); CLASSES],
            dirty: Vec::new(),
            clean: BinaryHeap::new(),
            taken_bytes: 0,
            active_slabs: 0,
        }
    }
}

impl Pool {
    /// Adds between one and `most` slots to `slots`, which is empty. `map` gives a new region.
    pub fn take(
        &mut self,
        class: Class,
        most: usize,
        slots: &mut Vec<usize>,
        map: impl FnOnce() -> usize,
    ) {
        if self.open[class.index()].is_empty() {
            self.open_slab(class, map);
        }
        let open = &mut self.open[class.index()];
        while let Some(&start) = open.first().filter(|_| slots.len() < most) {
            let slab = self.regions.slab_at(start).expect("the pool's own slab");
            slab.take(most - slots.len(), |offset| slots.push(start + offset));
            if slab.is_full() {
                open.pop_first();
            }
        }
        self.taken_bytes += slots.len() * class.slot_bytes();
    }

    fn open_slab(&mut self, class: Class, map: impl FnOnce() -> usize) {
        let start = self.dirty.pop().unwrap_or_else(|| self.take_clean(map));
        let slab = self.regions.slab_at(start).expect("the pool's own slab");
        slab.class = class;
        self.open[class.index()].insert(start);
        self.active_slabs += 1;
    }

    fn take_clean(&mut self, map: impl FnOnce() -> usize) -> usize {
        if let Some(Reverse(start)) = self.clean.pop() {
            return start;
        }
        let start = map();
        let slabs = vec![Slab::default(); REGION_BYTES / SLAB_BYTES];
        self.regions.0.insert(start / REGION_BYTES, slabs.into());
        self.add_clean((start + SLAB_BYTES..start + REGION_BYTES).step_by(SLAB_BYTES));
        start
    }

    /// Returns false if the slot is another pool's.
    pub fn put_back(&mut self, slot: usize) -> bool {
        let Some(slab) = self.regions.slab_at(slot) else {
            return false;
        };
        let (start, open) = (slot - slot % SLAB_BYTES, &mut self.open[slab.class.index()]);
        if slab.is_full() {
            open.insert(start);
        }
        slab.put_back(slot - start);
        self.taken_bytes -= slab.class.slot_bytes();
        if slab.len == 0 {
            open.remove(&start);
            self.dirty.push(start);
            self.active_slabs -= 1;
        }
        true
    }

    /// The caller has these slabs to itself until it calls [`Self::add_clean`].
    pub fn take_dirty(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.dirty)
    }

    pub fn add_clean(&mut self, slabs: impl IntoIterator<Item = usize>) {
        self.clean.extend(slabs.into_iter().map(Reverse));
    }

    pub fn tally(&self) -> Tally {
        Tally {
            taken: self.taken_bytes,
            active: self.active_slabs * SLAB_BYTES,
            dirty: self.dirty.len() * SLAB_BYTES,
            play: self.open.iter().filter(|open| !open.is_empty()).count() * SLAB_BYTES,
        }
    }
}
