//! The time of day, and the commands that await a reading of it.

use std::time::SystemTime;

pub(super) const MOST_SHARERS: usize = 16;

#[inline]
pub fn unix_nanos() -> i64 {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.map_or(0, |time| time.as_nanos() as i64)
}

/// The commands that have run since the clock was last read.
#[derive(Default)]
pub(super) struct Untimed {
    pub ids: [u16; MOST_SHARERS],
    pub len: usize,
    /// More than one request is being run, so there is something to gain.
    pub in_batch: bool,
}
