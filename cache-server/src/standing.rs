//! The conditions under which the server refuses commands, in one word that every command reads.

use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Condition: u8 {
        /// Changes only in exclusive mode.
        const REPLICA = 1;
        const LINK_DOWN = 1 << 1;
        /// The server's own files are being read.
        const STARTING = 1 << 2;
        /// The keyspace holds a part of a primary's snapshot.
        const SYNCING = 1 << 3;
        const LOADING = Self::STARTING.bits() | Self::SYNCING.bits();
        const SAVE_FAILED = 1 << 4;
        const APPEND_FAILED = 1 << 5;
        /// A script was stopped after its first write, so nothing more may be saved.
        const HALF_WRITTEN = 1 << 6;
        /// Cluster mode is on, so commands are routed.
        const CLUSTERED = 1 << 7;
    }
}

#[derive(Default)]
pub struct Standing(AtomicU8);

impl Standing {
    #[inline]
    pub fn get(&self) -> Condition {
        Condition::from_bits_retain(self.0.load(SeqCst))
    }

    #[inline]
    pub fn has(&self, any_of: Condition) -> bool {
        self.get().intersects(any_of)
    }

    pub fn set(&self, conditions: Condition, on: bool) {
        match on {
            true => self.0.fetch_or(conditions.bits(), SeqCst),
            false => self.0.fetch_and(!conditions.bits(), SeqCst),
        };
    }
}
