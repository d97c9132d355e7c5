//! What cluster mode asks about the keys of a slot. It needs exclusive mode.

use std::sync::Arc;

use super::db::Db;
use super::stripe::{Key, Waiter};

impl Db<'_> {
    /// The tables must be empty.
    pub fn index_slots(&mut self) {
        for stripe in 0..self.keyspace.stripes.len() {
            self.locks.get_mut(stripe).shards[0].table.index_slots();
        }
    }

    pub fn count_in_slot(&self, slot: u16) -> usize {
        self.tables(0).map(|table| table.count_in_slot(slot)).sum()
    }

    pub fn keys_in_slot(&self, slot: u16, most: usize) -> Vec<Key> {
        let keys = self.tables(0).flat_map(|table| table.keys_in_slot(slot));
        keys.take(most).map(Key::from).collect()
    }

    /// Deletes a key that belongs elsewhere now, here and on replicas.
    pub fn let_go(&mut self, key: &[u8]) {
        if self.delete(key) {
            self.log_as(&[b"DEL", key]);
        }
    }

    /// Every blocked command, once for each of its keys.
    pub fn waiters(&self) -> Vec<Arc<Waiter>> {
        let shards = (0..self.keyspace.stripes.len()).map(|at| &self.locks.get(at).shards[0]);
        let lines = shards.flat_map(|shard| shard.waiters.values());
        lines.flat_map(|line| line.values().cloned()).collect()
    }
}
