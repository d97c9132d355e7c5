//! What a snapshot has taken of one table, with no fork and no copy of the table.
//!
//! Every entry has its table's colour until a snapshot begins, which changes the table's. From then
//! on an entry of the old colour is recorded and recoloured before it changes or leaves, or else when
//! the snapshot's own walk reaches it. New entries have the new colour. So each entry that was there
//! at the start is recorded once, as it was then.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::entry::{Entry, Value};
use super::usage::Usage;
use crate::config::{Config, EvictionPolicy};
use crate::rdb::{Encoder, Traits};

/// Turns the entries of one database into pieces of a snapshot, which may be joined in any order.
pub struct Recorder {
    encoder: Encoder,
    db: usize,
    /// Set if eviction would miss what it knows of each key.
    usage: Option<Usage>,
    now: i64,
}

impl Recorder {
    pub fn new(config: &Config, db: usize, now: i64) -> Self {
        let evicts = config.maxmemory_policy != EvictionPolicy::NoEviction;
        Self {
            encoder: Encoder::new(config),
            db,
            usage: evicts.then(|| Usage::of(config)),
            now,
        }
    }

    #[inline]
    pub fn record(&mut self, entry: &Entry) {
        if self.piece().is_empty() {
            self.encoder.select(self.db);
        }
        let mut traits = Traits {
            deadline: entry.deadline(),
            ..Traits::default()
        };
        if let Some(usage) = self.usage {
            let idle_ms = usage.idle_ms(entry.usage(), self.now);
            traits.idle_secs = idle_ms.map(|idle_ms| idle_ms as u64 / 1000);
            traits.frequency = usage.frequency(entry.usage(), self.now);
        }
        match entry.value() {
            Value::String(value) => self.encoder.string(entry.key(), traits, value),
            Value::Collection(value) => self.encoder.collection(entry.key(), traits, value),
        }
    }

    /// Once it has been emptied, the next entry starts a new piece.
    #[inline]
    pub fn piece(&mut self) -> &mut Vec<u8> {
        self.encoder.bytes()
    }
}

pub struct Capture {
    pub colour: bool,
    /// How many entries still have the old colour.
    pub left: usize,
    /// The walk has recoloured every bucket before this one.
    pub next_bucket: usize,
    /// `None` once the snapshot has failed, and only the colours remain to be set right.
    recorder: Option<Recorder>,
    /// The memory of all tables' pieces, and this one's share of it.
    held: (Arc<AtomicUsize>, usize),
}

impl Capture {
    pub fn new(recorder: Recorder, held_bytes: Arc<AtomicUsize>) -> Self {
        Self {
            colour: false,
            left: 0,
            next_bucket: 0,
            recorder: Some(recorder),
            held: (held_bytes, 0),
        }
    }

    #[inline(never)]
    pub fn preserve(&mut self, entry: &mut Entry) {
        if entry.colour() == self.colour {
            return;
        }
        entry.set_colour(self.colour);
        self.left -= 1;
        if let Some(recorder) = &mut self.recorder {
            recorder.record(entry);
            let bytes = recorder.piece().capacity();
            self.hold(bytes);
        }
    }

    #[inline]
    fn hold(&mut self, bytes: usize) {
        let (total, own) = &mut self.held;
        if bytes != *own {
            total.fetch_add(bytes.wrapping_sub(std::mem::replace(own, bytes)), Relaxed);
        }
    }

    pub fn piece_bytes(&mut self) -> usize {
        self.recorder
            .as_mut()
            .map_or(0, |recorder| recorder.piece().len())
    }

    pub fn take_piece(&mut self) -> Option<Vec<u8>> {
        self.hold(0);
        let piece = std::mem::take(self.recorder.as_mut()?.piece());
        (!piece.is_empty()).then_some(piece)
    }

    pub fn stop_recording(&mut self) {
        self.recorder = None;
    }
}
