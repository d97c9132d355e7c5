//! `allkeys-lhd`, least hit density: estimates how many hits a key will earn, to set against its size.
//!
//! An entry counts its uses, and the count halves with age. That alone is right while popularity is
//! steady, and far too slow when it shifts. So keys are put into classes by count and by age, and
//! each class's estimate is corrected by the hits that it really had. Hits are seen as they happen,
//! and eviction's samples say how many were expected. When yesterday's popular keys stop being read,
//! their classes lose worth at once, and so does that of new keys during a scan.
//!
//! Each stripe learns by itself, under its own lock. Its clock is driven by evictions, so nothing
//! depends on the rate of requests.

use super::entry::USAGE_BITS;
use super::ghosts::Ghosts;

/// A level is the logarithm of a count, in this many steps to a doubling. It falls by one each tick.
const DOUBLING: i32 = 256;
const LEVEL_BITS: u32 = 12;
const TOP_LEVEL: i32 = (1 << LEVEL_BITS) - 1;
const TICK_MASK: u32 = (1 << (USAGE_BITS - LEVEL_BITS - 1)) - 1;
/// The clock ticks this often while as many keys are evicted as the stripe holds.
const TICKS_PER_TURNOVER: usize = 40;
const LEAST_TICK_EVICTIONS: usize = 16;
/// Without hits the clock runs this much slower, so that a scan does not age the keys around it.
const SCAN_SLOWDOWN: usize = 16;

const COUNT_CLASSES: usize = 8;
const AGE_CLASSES: usize = 11;
/// The share of its evidence that a class keeps at each tick.
const RETAINED: f32 = 1.0 - 0.5 / TICKS_PER_TURNOVER as f32;
/// Keeps a class with little evidence near the plain estimate.
const PRIOR_HITS: f32 = 2.0;
/// Bounds what one tick can teach, since it may have lasted for days if memory was not full.
const MOST_HITS_PER_EXPECTED: f32 = 16.0;

/// What an entry's usage bits hold.
#[derive(Clone, Copy)]
struct Record {
    /// Of the latest use.
    tick: u32,
    /// It has not been used since it was stored.
    is_new: bool,
    /// As of `tick`.
    level: i32,
}

impl Record {
    fn unpack(bits: u32) -> Self {
        Self {
            tick: bits >> (LEVEL_BITS + 1),
            is_new: bits >> LEVEL_BITS & 1 == 1,
            level: bits as i32 & TOP_LEVEL,
        }
    }

    fn pack(self) -> u32 {
        let above = (self.tick & TICK_MASK) << 1 | u32::from(self.is_new);
        above << LEVEL_BITS | self.level.clamp(0, TOP_LEVEL) as u32
    }

    fn age(self, tick: u32) -> u32 {
        tick.wrapping_sub(self.tick) & TICK_MASK
    }

    fn level_at(self, tick: u32) -> i32 {
        self.level - self.age(tick) as i32
    }

    fn class_at(self, tick: u32) -> usize {
        let count = (((self.level + DOUBLING / 2) / DOUBLING) as usize).min(COUNT_CLASSES - 1);
        let age = ((u32::BITS - self.age(tick).leading_zeros()) as usize).min(AGE_CLASSES - 1);
        (count * AGE_CLASSES + age) * 2 + usize::from(self.is_new)
    }
}

fn count_of(level: i32) -> f32 {
    (level as f32 / DOUBLING as f32).exp2()
}

fn level_of(count: f32) -> f32 {
    count.log2() * DOUBLING as f32
}

/// The level after one more use. It is rounded at random, or a high one would never rise.
fn raised(level: i32) -> i32 {
    let exact = level_of(count_of(level) + 1.0);
    exact as i32 + i32::from(fastrand::f32() < exact.fract())
}

#[derive(Clone, Copy, Default)]
struct Class {
    hits: f32,
    expected_hits: f32,
    /// The rest is of the current tick.
    new_hits: u32,
    /// The sum of its keys' counts, as estimated by each sample.
    sampled_count: f32,
}

/// What one stripe has learnt. It allocates nothing until the first eviction.
#[derive(Default)]
pub struct Density {
    tick: u32,
    samples_in_tick: usize,
    hits_in_tick: usize,
    classes: Vec<Class>,
    ghosts: Ghosts,
}

impl Density {
    /// The record for a key that is being stored. `id` stands for the key and its database.
    #[inline(never)]
    pub fn first(&mut self, id: u64) -> u32 {
        let level = self.ghosts.take(id, self.tick).map_or(0, raised);
        self.record(true, level)
    }

    pub fn touched(&mut self, bits: u32) -> u32 {
        let record = Record::unpack(bits);
        if let Some(class) = self.classes.get_mut(record.class_at(self.tick)) {
            class.new_hits = class.new_hits.saturating_add(1);
            self.hits_in_tick += 1;
        }
        self.record(false, raised(record.level_at(self.tick)))
    }

    /// Remembers the count of a key that was evicted, expired or deleted, in case it returns.
    #[inline(never)]
    pub fn removed(&mut self, id: u64, bits: u32) {
        let level = Record::unpack(bits).level_at(self.tick);
        self.ghosts.add(id, level, self.tick);
    }

    fn record(&self, is_new: bool, level: i32) -> u32 {
        let record = Record {
            tick: self.tick,
            is_new,
            level,
        };
        record.pack()
    }

    /// The record that stands for an LFU counter. With Redis's default factor, a counter takes
    /// `5n² - 4n + 1` uses to rise by `n`.
    pub fn restored(&self, rises: u8) -> u32 {
        let rises = f32::from(rises);
        let level = level_of(5.0 * rises * rises - 4.0 * rises + 1.0);
        self.record(false, level.ceil() as i32)
    }

    /// The inverse of [`Self::restored`].
    pub fn counter_rises(bits: u32) -> u8 {
        let count = count_of(Record::unpack(bits).level);
        ((4.0 + (20.0 * count - 4.0).sqrt()) / 10.0) as u8
    }

    /// Comes before each sample of the stripe, which holds `keys`.
    pub fn begin_sample(&mut self, keys: usize) {
        (self.classes).resize(COUNT_CLASSES * AGE_CLASSES * 2, Class::default());
        self.ghosts.fit(keys);
        let step = (keys / TICKS_PER_TURNOVER).max(LEAST_TICK_EVICTIONS);
        let slowdown = match self.hits_in_tick < step {
            true => SCAN_SLOWDOWN,
            false => 1,
        };
        if self.samples_in_tick >= step * slowdown {
            self.end_tick();
        }
        self.samples_in_tick += 1;
    }

    /// Takes note of a sampled key, which stands for `weight` keys, and returns the rate of hits
    /// that it may expect, in no particular unit.
    pub fn appraise(&mut self, bits: u32, weight: f32) -> f32 {
        let record = Record::unpack(bits);
        let count = count_of(record.level_at(self.tick));
        let class = &mut self.classes[record.class_at(self.tick)];
        class.sampled_count += count * weight;
        count * (class.hits + PRIOR_HITS) / (class.expected_hits + PRIOR_HITS)
    }

    fn end_tick(&mut self) {
        // A count holds steady when its hits make up for what a tick takes from it.
        let hits_per_count = 1.0 - count_of(-1);
        for class in &mut self.classes {
            let expected = class.sampled_count / self.samples_in_tick as f32 * hits_per_count;
            let most = expected * MOST_HITS_PER_EXPECTED + PRIOR_HITS;
            *class = Class {
                hits: class.hits * RETAINED + most.min(class.new_hits as f32),
                expected_hits: class.expected_hits * RETAINED + expected,
                ..Class::default()
            };
        }
        self.tick = self.tick.wrapping_add(1);
        (self.samples_in_tick, self.hits_in_tick) = (0, 0);
    }

    /// Frees what is not needed by a stripe in which the policy governs `keys`.
    pub fn trim(&mut self, keys: usize) {
        self.ghosts.trim(keys);
        if keys == 0 {
            self.classes = Vec::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lfu_counter_survives_being_restored_and_read() {
        let density = Density::default();
        for rises in 0..=u8::MAX {
            let read = Density::counter_rises(density.restored(rises));
            assert_eq!(read, rises.min(114));
        }
    }

    #[test]
    fn a_count_follows_the_uses_and_halves_with_age_across_the_clocks_wrap() {
        fastrand::seed(1);
        let mut density = Density {
            tick: u32::MAX - 9,
            ..Density::default()
        };
        let first = density.first(1);
        let record = Record::unpack((1..1000).fold(first, |bits, _| density.touched(bits)));
        let later = density.tick.wrapping_add(DOUBLING as u32);
        let count = count_of(record.level_at(later));
        assert!((450.0..550.0).contains(&count), "{count}");
    }
}
