//! Counters for INFO. Each event loop has its own, so counting needs no atomic read-modify-write.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::error::Error;

/// Scripts can invent error codes without end.
const MOST_ERROR_CODES: usize = 128;

#[derive(Clone, Copy)]
pub enum Stat {
    Connections,
    RejectedConnections,
    InputBytes,
    OutputBytes,
    Hits,
    Misses,
    Changes,
    ExpiredKeys,
    ExpiredFields,
    EvictedKeys,
    MovedKeys,
    ErrorReplies,
    QueryLimitDisconnections,
    OutputLimitDisconnections,
}

#[derive(Clone, Copy)]
pub enum CommandStat {
    Calls,
    Nanoseconds,
    Rejected,
    Failed,
}

/// The counter for one statistic of the command with this id.
impl From<(usize, CommandStat)> for Counter {
    fn from((id, stat): (usize, CommandStat)) -> Self {
        Self(FIRST_COMMAND_COUNTER + id * COUNTERS_PER_COMMAND + stat as usize)
    }
}

impl From<Stat> for Counter {
    fn from(stat: Stat) -> Self {
        Self(stat as usize)
    }
}

const FIRST_COMMAND_COUNTER: usize = Stat::OutputLimitDisconnections as usize + 1;
const COUNTERS_PER_COMMAND: usize = FIRST_DURATION_COUNTER + DURATION_BUCKETS;
const FIRST_DURATION_COUNTER: usize = CommandStat::Failed as usize + 1;
pub const DURATION_BUCKETS: usize = 20;

pub struct Counter(usize);

impl Counter {
    /// Counts a command's calls of at least `2^bucket` microseconds, and under twice that. The last
    /// bucket has no upper end.
    pub fn of_duration(id: usize, bucket: usize) -> Self {
        let Self(first) = (id, CommandStat::Calls).into();
        Self(first + FIRST_DURATION_COUNTER + bucket.min(DURATION_BUCKETS - 1))
    }
}

/// One event loop's counters.
pub struct Counters(Box<[AtomicU64]>);

impl Counters {
    #[inline]
    pub fn add(&self, counter: impl Into<Counter>, amount: u64) {
        let counter = &self.0[counter.into().0];
        counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

thread_local! {
    static OWN_COUNTERS: Cell<usize> = const { Cell::new(0) };
}

pub struct Stats {
    threads: Box<[Counters]>,
    /// The totals at the latest reset. Zeroing the counters would race with their owners.
    baseline: Mutex<Vec<u64>>,
    errors: Mutex<BTreeMap<String, u64>>,
}

impl Stats {
    pub fn new(threads: usize, commands: usize) -> Self {
        let len = FIRST_COMMAND_COUNTER + commands * COUNTERS_PER_COMMAND;
        let counters = |_| Counters((0..len).map(|_| AtomicU64::new(0)).collect());
        Self {
            threads: (0..threads).map(counters).collect(),
            baseline: Mutex::new(vec![0; len]),
            errors: Mutex::default(),
        }
    }

    /// Says which counters are the calling thread's.
    pub fn enrol_thread(index: usize) {
        OWN_COUNTERS.set(index);
    }

    #[inline]
    pub fn local(&self) -> &Counters {
        &self.threads[OWN_COUNTERS.get()]
    }

    fn sum(&self, index: usize) -> u64 {
        let values = self.threads.iter().map(|own| own.0[index].load(Relaxed));
        values.fold(0, u64::wrapping_add)
    }

    pub fn total(&self, counter: impl Into<Counter>) -> u64 {
        let Counter(index) = counter.into();
        let baseline = self.baseline.lock();
        self.sum(index).wrapping_sub(baseline[index])
    }

    pub fn count_error(&self, error: &Error) {
        self.local().add(Stat::ErrorReplies, 1);
        let mut errors = self.errors.lock();
        if let Some(count) = errors.get_mut(error.code()) {
            *count += 1;
        } else if errors.len() < MOST_ERROR_CODES && error.code().len() <= 32 {
            errors.insert(error.code().replace(['\r', '\n', ':'], "_"), 1);
        }
    }

    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().clone()
    }

    pub fn reset(&self) {
        for (index, baseline) in self.baseline.lock().iter_mut().enumerate() {
            if index != Stat::Changes as usize {
                *baseline = self.sum(index);
            }
        }
        self.errors.lock().clear();
    }
}
