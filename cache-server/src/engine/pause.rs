//! CLIENT PAUSE.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paused {
    Writes,
    Everything,
}

/// Until when, in Unix milliseconds, commands are held back.
#[derive(Default)]
pub struct Pause {
    writes_until: AtomicI64,
    everything_until: AtomicI64,
}

impl Pause {
    /// A pause never shortens or weakens one that is in force.
    pub fn begin(&self, what: Paused, until: i64, now: i64) {
        let stricter = what == Paused::Everything || self.at(now) == Some(Paused::Everything);
        let until = self.writes_until.fetch_max(until, Relaxed).max(until);
        if stricter {
            self.everything_until.store(until, Relaxed);
        }
    }

    pub fn end(&self) {
        self.writes_until.store(0, Relaxed);
        self.everything_until.store(0, Relaxed);
    }

    #[inline]
    pub fn at(&self, now: i64) -> Option<Paused> {
        if now >= self.ends_at() {
            None
        } else if now < self.everything_until.load(Relaxed) {
            Some(Paused::Everything)
        } else {
            Some(Paused::Writes)
        }
    }

    #[inline]
    pub fn ends_at(&self) -> i64 {
        self.writes_until.load(Relaxed)
    }
}
