//! Which keys a client that caches values for itself has asked to hear about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::RwLock;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrackingMode {
    /// Every key that the client reads.
    Reads,
    /// Only reads that follow CLIENT CACHING YES.
    OptIn,
    /// All reads but those that follow CLIENT CACHING NO.
    OptOut,
    /// Every key with one of the client's prefixes, read or not.
    Broadcast,
}

/// The options of CLIENT TRACKING.
#[derive(Clone)]
pub struct Tracking {
    pub mode: TrackingMode,
    /// The client that gets the messages in this one's place.
    pub redirect: Option<u64>,
    pub skips_own_changes: bool,
    pub prefixes: BTreeSet<Vec<u8>>,
}

/// The clients in broadcast mode, by prefix.
#[derive(Default)]
pub struct Broadcasts {
    pub(super) prefixes: RwLock<BTreeMap<Vec<u8>, BTreeSet<u64>>>,
    pub(super) in_use: AtomicBool,
}

impl Broadcasts {
    #[inline]
    pub fn in_use(&self) -> bool {
        self.in_use.load(Relaxed)
    }

    pub fn prefix_count(&self) -> usize {
        self.prefixes.read().len()
    }
}
