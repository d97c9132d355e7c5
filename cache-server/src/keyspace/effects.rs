//! The log of effects: commands that, replayed in order, repeat every change to the keyspace.
//!
//! A unit's effects are appended while its locks are held, so conflicting units appear in the order
//! in which they ran. Nothing is encoded while nobody follows the log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::number::print_integer;
use crate::resp::Reply;

/// Is given each unit's effects, in RESP.
pub type Follower = Box<dyn FnMut(&[u8]) + Send>;

/// The effects of one command, transaction or script.
#[derive(Default)]
pub struct Unit {
    encoded: Reply,
    commands: usize,
    first_db: usize,
    last_db: usize,
}

impl Unit {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    pub fn push(&mut self, db: usize, argv: &[&[u8]]) {
        if self.is_empty() {
            self.first_db = db;
        } else if db != self.last_db {
            select(&mut self.encoded, db);
        }
        self.last_db = db;
        self.commands += 1;
        self.encoded.bulks(argv);
    }
}

fn select(out: &mut Reply, db: usize) {
    out.bulks([b"SELECT", &*print_integer(db)]);
}

#[derive(Default)]
pub struct Effects {
    /// The follower, and the database that it has selected.
    follower: Mutex<Option<(Follower, Option<usize>)>>,
    followed: AtomicBool,
}

impl Effects {
    /// Call this in exclusive mode, so that no unit is half logged.
    pub fn follow(&self, follower: Follower) {
        *self.follower.lock() = Some((follower, None));
        self.followed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_followed(&self) -> bool {
        self.followed.load(Relaxed)
    }

    pub(super) fn append(&self, unit: Unit) {
        let Some((follower, selected)) = &mut *self.follower.lock() else {
            return;
        };
        let mut out = Reply::default();
        if selected.replace(unit.last_db) != Some(unit.first_db) {
            select(&mut out, unit.first_db);
        }
        if unit.commands > 1 {
            out.bulks([b"MULTI"]);
        }
        out.raw(unit.encoded.bytes());
        if unit.commands > 1 {
            out.bulks([b"EXEC"]);
        }
        follower(out.bytes());
    }
}
