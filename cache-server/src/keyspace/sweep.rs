//! Background passes over all tables, in steps short enough that no client notices the lock.

use super::db::Db;
use super::entry::Entry;
use super::locks::StripeSet;
use super::table::Table;
use super::written::ShortKey;
use crate::error::Result;
use crate::stats::Stat;

/// How many groups of buckets one hold of a lock may look over, and how many it may work on.
const GROUPS_SEARCHED: usize = 4096;
const GROUPS_VISITED: usize = 8;

/// How far a background pass over all tables has come.
#[derive(Default)]
pub struct SweepCursor {
    pub stripe: usize,
    db: usize,
    group: usize,
}

impl Db<'_> {
    /// Takes one short step of a pass over all tables. `work` is given a stripe, with a database
    /// selected, and a group to start from, and returns the group to go on from. Returns whether
    /// the pass is over.
    fn sweep(
        &mut self,
        cursor: &mut SweepCursor,
        work: impl FnOnce(&mut Self, usize, usize) -> usize,
    ) -> Result<bool> {
        self.lock(StripeSet::one(cursor.stripe))?;
        let shards = &self.locks.get(cursor.stripe).shards;
        while (shards.get(cursor.db)).is_some_and(|shard| cursor.group >= shard.table.groups()) {
            (cursor.db, cursor.group) = (cursor.db + 1, 0);
        }
        let stripe_is_done = cursor.db == shards.len();
        if stripe_is_done {
            (cursor.stripe, cursor.db) = ((cursor.stripe + 1) % self.keyspace.stripes.len(), 0);
        } else {
            cursor.group = self.within(cursor.db, |db| work(db, cursor.stripe, cursor.group));
        }
        self.locks.hand_over();
        Ok(stripe_is_done && cursor.stripe == 0)
    }

    fn table_in(&mut self, stripe: usize) -> &mut Table {
        &mut self.locks.get_mut(stripe).shards[self.index].table
    }

    /// A step of active expiry. Returns whether the pass is over.
    pub fn expire_some(&mut self, cursor: &mut SweepCursor) -> Result<bool> {
        self.sweep(cursor, |db, stripe, mut next| {
            let (end, now) = (next + GROUPS_SEARCHED, db.now);
            for _ in 0..GROUPS_VISITED {
                let table = db.table_in(stripe);
                let Some(group) = table.first_due(next..end, now) else {
                    return end;
                };
                let mut due: Vec<ShortKey> = Vec::new();
                table.take_due(group, now, |key| due.push(key.into()));
                for key in due {
                    db.find(&key);
                    db.end_unit();
                }
                next = group + 1;
            }
            next
        })
    }

    /// Where in memory some entries of each database are. It takes its own lock.
    pub fn sample_addresses(&mut self, each: usize) -> Result<Vec<usize>> {
        let stripe = fastrand::usize(..self.keyspace.stripes.len());
        self.lock(StripeSet::one(stripe))?;
        let shards = self.locks.get(stripe).shards.iter();
        let entries = shards.flat_map(|shard| shard.table.entries_from_random(false).take(each));
        let addresses = entries.map(Entry::address).collect();
        self.unlock();
        Ok(addresses)
    }

    /// Moves about `bytes` of entries, so that they fill fewer pages. Returns whether the pass is over.
    pub fn relocate(&mut self, cursor: &mut SweepCursor, bytes: usize) -> Result<bool> {
        let (mut passed_bytes, mut is_over) = (0, false);
        while passed_bytes < bytes && !is_over {
            is_over = self.sweep(cursor, |db, stripe, first| {
                let counters = db.counters;
                let table = db.table_in(stripe);
                for group in first..table.groups().min(first + GROUPS_VISITED) {
                    table.relocate_group(group, |entry| {
                        entry.relocate();
                        passed_bytes += entry.allocated_bytes();
                        counters.add(Stat::MovedKeys, 1);
                    });
                }
                first + GROUPS_VISITED
            })?;
        }
        Ok(is_over)
    }
}
