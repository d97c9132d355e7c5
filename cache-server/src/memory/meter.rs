//! Adds up what the server's threads have allocated and not freed, by the allocator's own count.

use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::allocator::ThreadTotals;

/// How far a thread's count may run ahead of the shared total in the middle of a batch.
const UNPUBLISHED_BYTES: usize = 16 << 10;

struct ThreadCount {
    totals: ThreadTotals,
    published: Cell<u64>,
}

impl ThreadCount {
    fn new() -> Self {
        Self {
            totals: ThreadTotals::of_this_thread().expect("jemalloc is built with statistics"),
            published: Cell::new(0),
        }
    }

    #[inline]
    fn unpublished(&self) -> isize {
        let held = self.totals.held_bytes();
        held.wrapping_sub(self.published.get()) as isize
    }

    fn take(&self) -> isize {
        let change = self.unpublished();
        (self.published).update(|published| published.wrapping_add(change as u64));
        change
    }
}

thread_local! {
    static COUNT: ThreadCount = ThreadCount::new();
}

#[derive(Default)]
#[repr(align(128))]
pub struct Meter(AtomicIsize);

impl Meter {
    /// Leaves out what the calling thread has allocated so far.
    pub fn start_counting() {
        COUNT.with(ThreadCount::take);
    }

    /// Adds the calling thread's latest allocations to the total.
    #[inline]
    pub fn publish(&self) {
        let change = COUNT.with(ThreadCount::take);
        if change != 0 {
            self.0.fetch_add(change, Relaxed);
        }
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        let mut own = COUNT.with(ThreadCount::unpublished);
        if own.unsigned_abs() > UNPUBLISHED_BYTES {
            self.publish();
            own = 0;
        }
        (self.0.load(Relaxed) + own).max(0) as usize
    }
}
