//! The refusals that ACL LOG shows.

use std::collections::VecDeque;

/// A refusal is counted with an equal one among this many of the latest, within this time.
const GROUPING_ENTRIES: usize = 10;
const GROUPING_MS: i64 = 60_000;
/// Names come from clients that need not have authenticated, so they are cut short.
const NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Auth,
    Command,
    Key,
    Channel,
}

impl Reason {
    pub fn name(self) -> &'static str {
        ["auth", "command", "key", "channel"][self as usize]
    }
}

#[derive(PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// `toplevel`, `multi` or `lua`.
    pub context: &'static str,
    /// The command, key or channel.
    pub object: Vec<u8>,
    pub user: Vec<u8>,
}

impl Refusal {
    pub fn new(reason: Reason, context: &'static str, object: &[u8], user: &[u8]) -> Self {
        let cut = |name: &[u8]| name[..name.len().min(NAME_BYTES)].to_vec();
        Self {
            reason,
            context,
            object: cut(object),
            user: cut(user),
        }
    }
}

pub struct LogEntry {
    pub refusal: Refusal,
    pub id: usize,
    pub count: usize,
    pub client: String,
    pub created_ms: i64,
    pub updated_ms: i64,
}

#[derive(Default)]
pub struct RefusalLog {
    /// The latest first.
    pub entries: VecDeque<LogEntry>,
    /// By [`Reason`].
    pub totals: [u64; 4],
    next_id: usize,
}

impl RefusalLog {
    pub fn add(&mut self, refusal: Refusal, client: String, now_ms: i64, max_len: usize) {
        self.totals[refusal.reason as usize] += 1;
        let is_same =
            |entry: &LogEntry| entry.refusal == refusal && now_ms - entry.updated_ms < GROUPING_MS;
        let same = self.entries.iter().take(GROUPING_ENTRIES).position(is_same);
        let (id, count, created_ms) = match same.and_then(|index| self.entries.remove(index)) {
            Some(earlier) => (earlier.id, earlier.count + 1, earlier.created_ms),
            None => (self.next_id, 1, now_ms),
        };
        self.next_id = self.next_id.max(id + 1);
        self.entries.push_front(LogEntry {
            refusal,
            id,
            count,
            client,
            created_ms,
            updated_ms: now_ms,
        });
        self.entries.truncate(max_len);
    }
}
