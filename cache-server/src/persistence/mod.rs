//! The server's files, and what is known of the work on them. `storage` does that work.

mod appender;
mod disk;
mod manifest;
mod schedule;

use std::sync::Arc;

use parking_lot::Mutex;

pub use appender::{Appender, Status};
pub use disk::{Claims, Draft, Error, Result, at, create};
pub use manifest::{Directory, Manifest, Part};
pub use schedule::{Job, Schedule};

use crate::bell::Bell;
use crate::standing::Standing;

pub struct Persistence {
    pub appender: Appender,
    pub claims: Claims,
    pub schedule: Mutex<Schedule>,
    /// The number of the snapshot that is in place, held while another is put there.
    pub installed: Mutex<u64>,
    /// Wakes the thread that takes snapshots.
    pub snapshots: Bell,
    /// Has the append-only file synced now.
    pub syncs: Bell,
}

impl Persistence {
    pub fn new(standing: Arc<Standing>) -> Self {
        Self {
            appender: Appender::new(standing),
            claims: Claims::default(),
            schedule: Mutex::default(),
            installed: Mutex::default(),
            snapshots: Bell::default(),
            syncs: Bell::default(),
        }
    }
}
