//! Chooses keys to drop when memory is full, by sampling.

use smallvec::SmallVec;

use super::changes::Event;
use super::db::{Db, ShortKey};
use super::entry::Entry;
use super::locks::StripeSet;
use crate::config::{Config, EvictionPolicy as Policy};
use crate::error::Result;
use crate::stats::Stat;

/// Neighbouring entries are fetched together, so a sample costs little, and taking more of them
/// does the job of Redis's pool of earlier candidates.
const SAMPLES_PER_SETTING: usize = 3;

struct Victim {
    /// Higher goes first.
    score: i64,
    db: usize,
    key: ShortKey,
}

impl Db<'_> {
    /// Evicts one key, taking the locks for it. Returns false if the policy allows none.
    pub fn evict_one(&mut self, config: &Config) -> Result<bool> {
        let policy = config.maxmemory_policy;
        let wanted = match policy {
            Policy::NoEviction => return Ok(false),
            Policy::AllKeysRandom | Policy::VolatileRandom => 1,
            _ => config.maxmemory_samples * SAMPLES_PER_SETTING,
        };
        let stripes = self.keyspace.stripes.len();
        let first = fastrand::usize(..stripes);
        let (mut sampled, mut victim) = (0, None);
        for stripe in (first..stripes).chain(0..first) {
            self.lock(StripeSet::one(stripe))?;
            sampled += self.sample(stripe, policy, wanted, &mut victim);
            if sampled >= wanted {
                break;
            }
        }
        let Some(victim) = victim else {
            return Ok(false);
        };
        self.lock(self.keyspace.stripes_of([&victim.key]))?;
        self.within(victim.db, |db| db.evict(&victim.key, policy));
        self.end_unit();
        Ok(true)
    }

    /// Looks at up to `wanted` keys of each database in a stripe, and returns how many it saw.
    fn sample(
        &self,
        stripe: usize,
        policy: Policy,
        wanted: usize,
        best: &mut Option<Victim>,
    ) -> usize {
        let expiring = only_expiring(policy);
        let mut sampled = 0;
        for (db, shard) in self.locks.get(stripe).shards.iter().enumerate() {
            let table = &shard.table;
            let eligible = if expiring {
                table.deadlines().count
            } else {
                table.len()
            };
            if eligible == 0 {
                continue;
            }
            let entries: SmallVec<[&Entry; 32]> = (table.entries_from_random(expiring))
                .filter(|entry| !expiring || entry.deadline().is_some())
                .take(wanted.max(8).min(eligible))
                .inspect(|entry| entry.prefetch())
                .collect();
            sampled += entries.len();
            let score = |entry: &Entry| match policy {
                _ if entry.is_expired(self.now) => i64::MAX,
                Policy::VolatileTtl => -entry.deadline().unwrap_or(i64::MAX),
                // The largest of `eligible` draws, so that every key has the same chance.
                Policy::AllKeysRandom | Policy::VolatileRandom => {
                    (fastrand::f64().ln() / eligible as f64 * 1e17) as i64
                }
                _ => self.usage.coldness(entry.usage(), self.now),
            };
            let scored = entries.into_iter().map(|entry| (score(entry), entry));
            if let Some((score, entry)) = scored.max_by_key(|(score, _)| *score)
                && best.as_ref().is_none_or(|best| score > best.score)
            {
                let key = entry.key().into();
                *best = Some(Victim { score, db, key });
            }
        }
        sampled
    }

    /// The key may have changed since it was sampled, if its lock was let go.
    fn evict(&mut self, key: &[u8], policy: Policy) {
        let (hash, Some(place)) = self.find(key) else {
            return;
        };
        let table = self.table_mut(hash);
        if only_expiring(policy) && table.at(place).deadline().is_none() {
            return;
        }
        // Freed at once, so that the caller sees what it gained.
        drop(self.take_at(hash, place));
        self.counters.add(Stat::EvictedKeys, 1);
        self.dropped(key, Event::EVICTED);
    }
}

fn only_expiring(policy: Policy) -> bool {
    !matches!(
        policy,
        Policy::AllKeysLru | Policy::AllKeysLfu | Policy::AllKeysRandom
    )
}
