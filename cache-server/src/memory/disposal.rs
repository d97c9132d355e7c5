//! Hands large values to a background thread to be freed.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::{Meter, slab};

/// Beyond this the caller frees for itself, so garbage cannot pile up.
const LONGEST_QUEUE: usize = 1024;

/// Something to drop, and how many keys it stands for.
type Garbage = (Box<dyn Send>, usize);

#[derive(Default)]
pub struct Disposal {
    queue: Mutex<Vec<Garbage>>,
    arrived: Condvar,
    pending_keys: AtomicUsize,
    freed_keys: AtomicU64,
}

impl Disposal {
    pub fn discard(&self, garbage: impl Send + 'static, keys: usize) {
        let mut queue = self.queue.lock();
        if queue.len() < LONGEST_QUEUE {
            self.pending_keys.fetch_add(keys, Relaxed);
            queue.push((Box::new(garbage), keys));
            self.arrived.notify_one();
        }
    }

    /// Frees what is queued, waiting until `deadline` if there is nothing.
    pub fn free_or_wait(&self, deadline: Instant, meter: &Meter) {
        let mut queue = self.queue.lock();
        if queue.is_empty() {
            self.arrived.wait_until(&mut queue, deadline);
        }
        let taken = std::mem::take(&mut *queue);
        drop(queue);
        for (garbage, keys) in taken {
            drop(garbage);
            slab::flush_cache();
            meter.publish();
            self.freed_keys.fetch_add(keys as u64, Relaxed);
            self.pending_keys.fetch_sub(keys, Relaxed);
        }
    }

    /// Ends the wait in [`Self::free_or_wait`].
    pub fn interrupt(&self) {
        self.arrived.notify_one();
    }

    pub fn pending_keys(&self) -> usize {
        self.pending_keys.load(Relaxed)
    }

    pub fn freed_keys(&self) -> u64 {
        self.freed_keys.load(Relaxed)
    }

    pub fn reset_stats(&self) {
        self.freed_keys.store(0, Relaxed);
    }
}
