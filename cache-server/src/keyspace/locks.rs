//! Holds a set of stripe locks. They are always taken all at once and in ascending order, so
//! threads cannot deadlock.

use std::ops::{BitOr, BitOrAssign};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::error::{Error, Result};

const MOST_STRIPES: usize = u64::BITS as usize;
/// How often a waiting thread looks whether the holder has declared itself busy.
const BUSY_CHECK: Duration = Duration::from_millis(5);
const MOST_YIELDS: usize = 8;
const BUSY: Error = Error::fixed("BUSY Redis is busy running a script.");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StripeSet(u64);

impl StripeSet {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn one(index: usize) -> Self {
        Self(1 << index)
    }

    #[inline]
    fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    #[inline]
    pub fn indices(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let index = (self.0 != 0).then(|| self.0.trailing_zeros() as usize);
            self.0 &= self.0.wrapping_sub(1);
            index
        })
    }
}

impl BitOr for StripeSet {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for StripeSet {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// Keeps neighbouring locks off each other's cache lines.
#[repr(align(128))]
struct Padded<T> {
    mutex: Mutex<T>,
    /// How many threads are waiting for it.
    waiting: AtomicUsize,
}

pub struct Striped<T> {
    stripes: Box<[Padded<T>]>,
    pub busy: AtomicBool,
}

impl<T> Striped<T> {
    pub fn new(wanted: usize, stripe: impl Fn() -> T) -> Self {
        let len = wanted.next_power_of_two().min(MOST_STRIPES);
        let padded = |_| Padded {
            mutex: Mutex::new(stripe()),
            waiting: AtomicUsize::new(0),
        };
        Self {
            stripes: (0..len).map(padded).collect(),
            busy: AtomicBool::new(false),
        }
    }

    pub fn len(&self) -> usize {
        self.stripes.len()
    }

    /// Uses bits of the hash that tables do not.
    #[inline]
    pub fn index_of(&self, hash: u64) -> usize {
        (hash >> 48) as usize & (self.len() - 1)
    }

    #[inline]
    pub fn all(&self) -> StripeSet {
        StripeSet(u64::MAX >> (MOST_STRIPES - self.len()))
    }

    #[cold]
    fn wait_for(&self, index: usize) -> Result<MutexGuard<'_, T>> {
        let (stripe, mut guard) = (&self.stripes[index], None);
        stripe.waiting.fetch_add(1, Relaxed);
        while guard.is_none() && !self.busy.load(Relaxed) {
            guard = stripe.mutex.try_lock_for(BUSY_CHECK);
        }
        stripe.waiting.fetch_sub(1, Relaxed);
        guard.ok_or(BUSY)
    }

    /// A waiter gives up its core several times before it joins the lock's queue. If the holder
    /// shares that core, it has to give it back, or each time would cost the waiter a time slice.
    fn make_way(&self, stripes: StripeSet) {
        let is_awaited = |index: usize| self.stripes[index].waiting.load(Relaxed) > 0;
        for _ in 0..MOST_YIELDS {
            if !stripes.indices().any(is_awaited) {
                return;
            }
            std::thread::yield_now();
        }
    }
}

pub struct Locks<'a, T> {
    striped: &'a Striped<T>,
    held: StripeSet,
    /// In ascending order.
    guards: SmallVec<[MutexGuard<'a, T>; 8]>,
}

impl<'a, T> Locks<'a, T> {
    pub fn new(striped: &'a Striped<T>) -> Self {
        Self {
            striped,
            held: StripeSet::NONE,
            guards: SmallVec::new(),
        }
    }

    /// Keeps what is held if that covers `wanted`, and otherwise lets go of it first. Returns
    /// whether there was a wait.
    #[inline]
    pub fn acquire(&mut self, wanted: StripeSet) -> Result<bool> {
        match self.held.contains(wanted) {
            true => Ok(false),
            false => self.switch_to(wanted),
        }
    }

    fn switch_to(&mut self, wanted: StripeSet) -> Result<bool> {
        self.release();
        let (striped, mut waited) = (self.striped, false);
        for index in wanted.indices() {
            let guard = striped.stripes[index].mutex.try_lock();
            waited |= guard.is_none();
            let guard = match guard {
                Some(guard) => guard,
                None => striped.wait_for(index).inspect_err(|_| self.release())?,
            };
            self.guards.push(guard);
        }
        self.held = wanted;
        Ok(waited)
    }

    /// Takes those of `wanted` that are free, without waiting, in place of what is held.
    #[inline]
    pub fn acquire_free(&mut self, wanted: StripeSet) {
        self.release();
        for index in wanted.indices() {
            if let Some(guard) = self.striped.stripes[index].mutex.try_lock() {
                self.guards.push(guard);
                self.held |= StripeSet::one(index);
            }
        }
    }

    #[inline]
    pub fn release(&mut self) {
        self.guards.clear();
        self.held = StripeSet::NONE;
    }

    /// Lets a waiting thread go first. Background work would otherwise retake the lock at once.
    pub fn hand_over(&mut self) {
        self.guards.drain(..).for_each(MutexGuard::unlock_fair);
        self.striped.make_way(std::mem::take(&mut self.held));
    }

    #[inline]
    pub fn holds(&self, index: usize) -> bool {
        self.held.contains(StripeSet::one(index))
    }

    pub fn first(&self) -> Option<&T> {
        self.guards.first().map(|guard| &**guard)
    }

    pub fn holds_all(&self) -> bool {
        self.held == self.striped.all()
    }

    #[inline(always)]
    fn position(&self, index: usize) -> usize {
        match self.held == StripeSet::one(index) {
            true => 0,
            false => self.position_among_many(index),
        }
    }

    #[inline(never)]
    fn position_among_many(&self, index: usize) -> usize {
        assert!(self.holds(index), "a command used a key it did not declare");
        (self.held.0 & ((1 << index) - 1)).count_ones() as usize
    }

    #[inline]
    pub fn get(&self, index: usize) -> &T {
        &self.guards[self.position(index)]
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut T {
        let position = self.position(index);
        &mut self.guards[position]
    }
}
