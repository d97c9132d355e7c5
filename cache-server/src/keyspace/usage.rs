//! What an entry remembers of its use, for eviction: when it was last used, or how often.

use super::density::Density;
use super::entry::{Entry, USAGE_BITS};
use crate::config::{Config, EvictionPolicy};

const MASK: u32 = (1 << USAGE_BITS) - 1;
/// Gives the clock 198 days before it wraps.
const TICK_MS: i64 = 64;
/// Another thread may have read the time a little later than this one.
const SKEW_TICKS: u32 = 1 << 10;
const COUNT_BITS: u32 = 8;
/// A new key starts above zero, so that it has time to be used again.
const FIRST_COUNT: u8 = 5;

#[derive(Clone, Copy)]
pub enum Usage {
    /// The record is a clock reading.
    Recency,
    /// The record is the minute of the last use, above a logarithmic count that decays with time.
    Frequency { log_factor: u32, decay_minutes: u32 },
    /// The record means something to the [`Density`] of the key's stripe.
    Density,
}

impl Usage {
    pub fn of(config: &Config) -> Self {
        match config.maxmemory_policy {
            EvictionPolicy::AllKeysLfu | EvictionPolicy::VolatileLfu => Self::Frequency {
                log_factor: config.lfu_log_factor,
                decay_minutes: config.lfu_decay_minutes,
            },
            EvictionPolicy::AllKeysLhd => Self::Density,
            _ => Self::Recency,
        }
    }

    #[inline]
    pub fn first(self, hash: u64, db: usize, now: i64, density: &mut Density) -> u32 {
        match self {
            Self::Recency => ticks(now),
            Self::Frequency { .. } => counted(FIRST_COUNT, now),
            Self::Density => density.first(identity(hash, db)),
        }
    }

    #[inline]
    pub fn touched(self, record: u32, now: i64, density: &mut Density) -> u32 {
        match self {
            Self::Recency => ticks(now),
            _ => self.count_use(record, now, density),
        }
    }

    #[inline(never)]
    fn count_use(self, record: u32, now: i64, density: &mut Density) -> u32 {
        let Self::Frequency { log_factor, .. } = self else {
            return density.touched(record);
        };
        let count = self.frequency(record, now).unwrap_or(0);
        let odds = u64::from(count.saturating_sub(FIRST_COUNT)) * u64::from(log_factor);
        let rises = fastrand::u64(..=odds) == 0;
        counted(count.saturating_add(rises.into()), now)
    }

    #[inline]
    pub fn removed(self, hash: u64, db: usize, entry: &Entry, density: &mut Density) {
        if let Self::Density = self {
            density.removed(identity(hash, db), entry.usage());
        }
    }

    /// The record for a restored key, if what was given applies.
    pub fn restored(
        self,
        idle_secs: Option<u64>,
        count: Option<u8>,
        now: i64,
        density: &Density,
    ) -> Option<u32> {
        let longest_secs = i64::from(MASK - 2 * SKEW_TICKS) * TICK_MS / 1000;
        let idle_since = |secs: u64| now - secs.min(longest_secs as u64) as i64 * 1000;
        match self {
            Self::Recency => idle_secs.map(|secs| ticks(idle_since(secs))),
            Self::Frequency { .. } => count.map(|count| counted(count, now)),
            Self::Density => count.map(|count| density.restored(count.saturating_sub(FIRST_COUNT))),
        }
    }

    pub fn idle_ms(self, record: u32, now: i64) -> Option<i64> {
        let idle = ticks(now).wrapping_sub(record) & MASK;
        let idle = if idle > MASK - SKEW_TICKS { 0 } else { idle };
        matches!(self, Self::Recency).then_some(i64::from(idle) * TICK_MS)
    }

    pub fn frequency(self, record: u32, now: i64) -> Option<u8> {
        let decay_minutes = match self {
            Self::Recency => return None,
            Self::Frequency { decay_minutes, .. } => decay_minutes,
            Self::Density => return Some(FIRST_COUNT + Density::counter_rises(record)),
        };
        let decay = idle_minutes(record, now).checked_div(decay_minutes);
        let decay = u8::try_from(decay.unwrap_or(0)).unwrap_or(u8::MAX);
        Some((record as u8).saturating_sub(decay))
    }

    /// Higher for a key that is less worth keeping.
    #[inline]
    pub fn coldness(self, record: u32, now: i64) -> i64 {
        let by_count = || -i64::from(self.frequency(record, now).unwrap_or(0));
        self.idle_ms(record, now).unwrap_or_else(by_count)
    }
}

/// A hash of a key and its database.
fn identity(hash: u64, db: usize) -> u64 {
    hash ^ (db as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn ticks(now: i64) -> u32 {
    (now / TICK_MS) as u32 & MASK
}

fn counted(count: u8, now: i64) -> u32 {
    (((now / 60_000) as u32) << COUNT_BITS | u32::from(count)) & MASK
}

fn idle_minutes(record: u32, now: i64) -> u32 {
    let idle = (counted(u8::MAX, now).wrapping_sub(record) & MASK) >> COUNT_BITS;
    // All ones is the next minute, which another thread has already seen.
    if idle == MASK >> COUNT_BITS { 0 } else { idle }
}
