//! Keys that wait to be deleted again.
//!
//! An application may read a row, lose the race with its change and the deletion, and then store
//! the old value. So each deletion is repeated: soon, for the usual fill, and after the longest
//! fill that is promised. The keys wait on disk, and their holds keep the lane's offset behind
//! them, so a crash loses none.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use unstale_transport::Spool;

use crate::keys::{Destination, KeyList};
use crate::ledger::{Hold, Holds};
use crate::sync::lock;

pub const REPEAT_DELAYS: [Duration; 2] = [Duration::from_secs(1), unstale_schemas::FILL_WINDOW];
/// Keys that arrive within this time of each other are repeated together.
pub const REPEAT_GRAIN: Duration = Duration::from_millis(50);
const BATCH_BYTES: usize = 64 * 1024;

/// Where work came from, which decides what repeats it needs.
#[derive(Clone, Default)]
pub struct Origin {
    /// For `unstale why`.
    pub cause: Arc<str>,
    /// Its changes were known to be visible. A guard then needs no repeat at all.
    pub is_proven: bool,
    /// How long ago the newest of them was committed, as far as clocks can tell.
    pub age: Duration,
}

impl Origin {
    /// Only the last repeat carries the guarantee on stock Redis, so it does not depend on clocks.
    /// A guard's probation takes its place. The early one is for changes that were not yet visible,
    /// and for the usual fill; a backlog has already outwaited it.
    pub fn needs_repeat(&self, delay: Duration, is_guarded: bool) -> bool {
        match delay == unstale_schemas::FILL_WINDOW {
            true => !is_guarded,
            false => self.age < delay && !(is_guarded && self.is_proven),
        }
    }
}

/// Debug builds let a test switch a safeguard off, to show that the test would notice.
pub fn is_switched_off(safeguard: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var("UNSTALE_WITHOUT").is_ok_and(|list| list.contains(safeguard))
}

struct Bucket {
    due: Instant,
    /// The destination of each of its entries in the spool, as runs.
    entries: VecDeque<(Destination, usize)>,
    holds: Holds,
}

struct Waiting {
    spool: Spool,
    buckets: VecDeque<Bucket>,
}

pub struct RepeatQueue {
    delay: Duration,
    waiting: Mutex<Waiting>,
    filled: Notify,
}

impl RepeatQueue {
    pub fn new(delay: Duration, directory: &Path) -> Self {
        let waiting = Waiting {
            spool: Spool::new(directory),
            buckets: VecDeque::new(),
        };
        Self {
            delay,
            waiting: Mutex::new(waiting),
            filled: Notify::new(),
        }
    }

    pub fn delay(&self) -> Duration {
        self.delay
    }

    pub fn push(&self, destination: Destination, keys: &KeyList, hold: &Hold) -> io::Result<()> {
        let Waiting { spool, buckets } = &mut *lock(&self.waiting);
        spool.push(keys.as_bytes())?;
        let earliest = Instant::now() + self.delay;
        if buckets.back().is_none_or(|bucket| bucket.due < earliest) {
            let due = earliest + REPEAT_GRAIN;
            buckets.push_back(Bucket {
                due,
                entries: VecDeque::new(),
                holds: Holds::default(),
            });
            self.filled.notify_one();
        }
        let bucket = buckets
            .back_mut()
            .expect("one was just added if there was none");
        bucket.holds.add(hold);
        match bucket.entries.back_mut() {
            Some((last, count)) if *last == destination => *count += 1,
            _ => bucket.entries.push_back((destination, 1)),
        }
        Ok(())
    }

    /// Waits for keys to fall due, and takes a batch of them.
    pub async fn next(&self) -> io::Result<(Vec<(Destination, KeyList)>, Holds)> {
        loop {
            let due = lock(&self.waiting).buckets.front().map(|bucket| bucket.due);
            match due {
                Some(due) => break tokio::time::sleep_until(due).await,
                None => self.filled.notified().await,
            }
        }
        let Waiting { spool, buckets } = &mut *lock(&self.waiting);
        let bucket = buckets.front_mut().expect("only this task takes buckets");
        let mut batch: Vec<(Destination, KeyList)> = Vec::new();
        let mut bytes = 0;
        while let Some((destination, count)) =
            bucket.entries.front_mut().filter(|_| bytes < BATCH_BYTES)
        {
            let keys = spool.pop()?.ok_or(io::ErrorKind::UnexpectedEof)?;
            bytes += keys.len();
            let index = batch
                .iter()
                .position(|(own, _)| own == destination)
                .unwrap_or_else(|| {
                    batch.push((*destination, KeyList::default()));
                    batch.len() - 1
                });
            batch[index].1.append_bytes(&keys);
            *count -= 1;
            if *count == 0 {
                bucket.entries.pop_front();
            }
        }
        let holds = bucket.holds.clone();
        if bucket.entries.is_empty() {
            buckets.pop_front();
        }
        Ok((batch, holds))
    }
}
