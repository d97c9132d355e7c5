//! Each thread's spare slots, which let it go to the pools and their lock only once in many calls.

use std::cell::RefCell;
use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::classes::{CLASSES, Class};
use super::pages;
use super::pool::{Pool, REGION_BYTES};

const MOST_SPARE_OF_A_CLASS: usize = 64;
/// A spare slot keeps its whole slab resident. A thread gives all of them back when it has freed
/// this many more than it took, so that few are left behind by a mass deletion.
const MOST_SURPLUS: usize = 128;

/// By the number of the server's arena. Threads that belong to no server share pool 0.
static POOLS: Mutex<BTreeMap<u32, Pool>> = Mutex::new(BTreeMap::new());

thread_local! {
    static CACHE: RefCell<Cache> = const { RefCell::new(Cache::new()) };
}

pub fn with_pool<T>(pool: u32, work: impl FnOnce(&mut Pool) -> T) -> T {
    work(POOLS.lock().entry(pool).or_default())
}

/// A thread that is ending may have lost its own cache already, and gets one for the call.
#[inline]
pub fn with_cache<T>(work: impl Fn(&mut Cache) -> T) -> T {
    #[cold]
    #[inline(never)]
    fn with_new<T>(work: impl Fn(&mut Cache) -> T) -> T {
        work(&mut Cache::new())
    }
    let outcome = CACHE.try_with(|cache| work(&mut cache.borrow_mut()));
    outcome.unwrap_or_else(|_| with_new(work))
}

pub struct Cache {
    pool: u32,
    spare: [Vec<usize>; CLASSES],
    surplus: usize,
    is_on: bool,
}

#[inline]
fn most_spare(class: Class) -> usize {
    class.slots().min(MOST_SPARE_OF_A_CLASS)
}

impl Cache {
    const fn new() -> Self {
        Self {
            pool: 0,
            spare: [const { Vec::new() }; CLASSES],
            surplus: 0,
            is_on: true,
        }
    }

    #[inline]
    pub fn take(&mut self, class: Class) -> usize {
        self.surplus = self.surplus.saturating_sub(1);
        (self.spare[class.index()].pop()).unwrap_or_else(|| self.refill(class))
    }

    #[cold]
    fn refill(&mut self, class: Class) -> usize {
        let most = if self.is_on { most_spare(class) / 2 } else { 1 };
        let spare = &mut self.spare[class.index()];
        let map = || pages::map_aligned(REGION_BYTES);
        with_pool(self.pool, |pool| pool.take(class, most, spare, map));
        spare.reverse();
        spare.pop().expect("a pool gives at least one slot")
    }

    #[inline]
    pub fn put_back(&mut self, class: Class, slot: usize) {
        let spare = &mut self.spare[class.index()];
        spare.push(slot);
        self.surplus += 1;
        if self.surplus > MOST_SURPLUS {
            self.flush();
        } else if spare.len() >= most_spare(class) || !self.is_on {
            return_to_pools(self.pool, std::slice::from_mut(spare));
        }
    }

    #[cold]
    pub fn flush(&mut self) {
        self.surplus = 0;
        return_to_pools(self.pool, &mut self.spare);
    }

    pub fn join(&mut self, pool: u32) {
        self.flush();
        self.pool = pool;
    }

    /// Returns whether it was on.
    pub fn switch(&mut self, on: bool) -> bool {
        self.flush();
        std::mem::replace(&mut self.is_on, on)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.flush();
    }
}

#[cold]
fn return_to_pools(likely: u32, lists: &mut [Vec<usize>]) {
    let mut pools = POOLS.lock();
    for slots in lists.iter_mut().filter(|slots| !slots.is_empty()) {
        if let Some(pool) = pools.get_mut(&likely) {
            slots.retain(|&slot| !pool.put_back(slot));
        }
        for slot in slots.drain(..) {
            let is_known = pools.values_mut().any(|pool| pool.put_back(slot));
            assert!(is_known, "a slot belongs to a pool");
        }
    }
}
