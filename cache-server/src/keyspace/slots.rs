//! Finds a table's keys by hash slot. Only tables in cluster mode have this index.

use foldhash::{HashMap, HashSet};
use unstale_schemas::slot::slot_of;

/// Holds keys as their hashes, which lead to their buckets and stay true when entries move.
#[derive(Default)]
pub struct SlotIndex(HashMap<u16, HashSet<u64>>);

impl SlotIndex {
    #[inline(never)]
    pub fn insert(&mut self, key: &[u8], hash: u64) {
        self.0.entry(slot_of(key)).or_default().insert(hash);
    }

    #[inline(never)]
    pub fn remove(&mut self, key: &[u8], hash: u64) {
        let slot = slot_of(key);
        let Some(hashes) = self.0.get_mut(&slot) else {
            return;
        };
        hashes.remove(&hash);
        if hashes.is_empty() {
            self.0.remove(&slot);
        } else if hashes.len() < hashes.capacity() / 8 {
            hashes.shrink_to(2 * hashes.len());
        }
    }

    pub fn hashes(&self, slot: u16) -> Option<&HashSet<u64>> {
        self.0.get(&slot)
    }
}
