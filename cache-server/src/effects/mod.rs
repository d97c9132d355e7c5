//! The log of effects: commands that, replayed in order, repeat every change to the keyspace.
//!
//! A unit's effects are appended while its locks are held, so conflicting units appear in the order
//! in which they ran. They go to the [`History`] that replicas read, and to the tail that waits for
//! the append-only file. Nothing is encoded while there is neither, and either starts only in
//! exclusive mode, so that no unit is half logged.

mod history;
mod unit;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

pub use history::{Cursor, History, Position, is_id, random_id};
pub use unit::Unit;

/// How much has been logged, for the file and for replicas.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Extent {
    pub file: u64,
    pub stream: u64,
}

#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    db: Option<usize>,
}

#[derive(Default)]
struct Logs {
    history: History,
    tail: Option<Tail>,
    file_end: u64,
}

#[derive(Default)]
pub struct Effects {
    logs: Mutex<Logs>,
    // Copies of what `logs` says, for readers that take no lock.
    followed: AtomicBool,
    file_end: AtomicU64,
    held_bytes: AtomicUsize,
}

impl Effects {
    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut Logs) -> T) -> T {
        let mut logs = self.logs.lock();
        let outcome = change(&mut logs);
        let tail = logs.tail.as_ref();
        let held = logs.history.held_bytes() + tail.map_or(0, |tail| tail.bytes.capacity());
        self.followed
            .store(tail.is_some() || logs.history.is_own(), Relaxed);
        self.file_end.store(logs.file_end, Release);
        self.held_bytes.store(held, Relaxed);
        outcome
    }

    #[inline]
    pub fn is_followed(&self) -> bool {
        self.followed.load(Relaxed)
    }

    /// Rises with all that is logged for the file, or lost to it.
    #[inline]
    pub fn file_end(&self) -> u64 {
        self.file_end.load(Acquire)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.load(Relaxed)
    }

    pub fn history<T>(&self, work: impl FnOnce(&mut History) -> T) -> T {
        self.change(|logs| work(&mut logs.history))
    }

    /// `None` while no stream describes the data.
    pub fn position(&self) -> Option<Position> {
        self.logs.lock().history.position()
    }

    pub fn stream_end(&self) -> u64 {
        self.logs.lock().history.end()
    }

    /// Says that the data is no longer what the stream made it.
    pub fn forget_stream(&self) {
        self.history(History::forget);
    }

    /// Logs the unit and empties it.
    pub fn append(&self, unit: &mut Unit) {
        self.change(|logs| {
            logs.history.record(unit);
            if let Some(tail) = logs.tail.as_mut().filter(|_| unit.writes()) {
                let before = tail.bytes.len();
                unit.emit(&mut tail.db, |bytes| tail.bytes.extend_from_slice(bytes));
                logs.file_end += (tail.bytes.len() - before) as u64;
            }
        });
        unit.clear();
    }

    /// Logs for a new file from here on. The old tail must have been drained.
    pub fn start_tail(&self) {
        self.change(|logs| logs.tail = Some(Tail::default()));
    }

    /// A unit that is running now will be missing from the file, so the end moves beyond what any
    /// write has committed, and that unit's client waits for the next whole file.
    pub fn stop_tail(&self) {
        self.change(|logs| (logs.tail, logs.file_end) = (None, logs.file_end + 1));
    }

    /// Moves the tail to the end of `bytes`, and says how far that reaches.
    pub fn drain_tail(&self, bytes: &mut Vec<u8>) -> Extent {
        self.change(|logs| {
            match &mut logs.tail {
                Some(tail) if bytes.is_empty() => std::mem::swap(bytes, &mut tail.bytes),
                Some(tail) => bytes.append(&mut tail.bytes),
                None => {}
            }
            Extent {
                file: logs.file_end,
                stream: logs.history.end(),
            }
        })
    }
}
