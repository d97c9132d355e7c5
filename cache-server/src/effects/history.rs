//! The replication stream: its name, its length, and the recent part that replicas read from.
//!
//! An id and an offset name one state of the data. A promoted replica takes a new id, and remembers
//! up to where the former one still applies, so that its siblings can go on from there. All replicas
//! read the same blocks, which are kept for the slowest of them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use super::unit::Unit;

const BLOCK_BYTES: usize = 32 << 10;
const BLOCKS_PER_READ: usize = 8;

pub fn random_id() -> String {
    (0..40).map(|_| fastrand::digit(16)).collect()
}

pub fn is_id(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A point in a stream, with the database that is selected there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub id: String,
    pub offset: u64,
    pub db: usize,
}

/// How far a replica has been sent the stream.
#[derive(Clone)]
pub struct Cursor {
    offset: Arc<AtomicU64>,
    era: u64,
}

pub struct History {
    id: String,
    former: Option<(String, u64)>,
    /// Rises when the id changes, which ends every cursor.
    era: u64,
    /// False until a replica needs the stream. Changes are then not counted.
    is_kept: bool,
    /// The stream is a primary's, passed on byte for byte.
    is_relayed: bool,
    db: Option<usize>,
    /// All are full but the last.
    blocks: VecDeque<Vec<u8>>,
    start: u64,
    end: u64,
    last_change: u64,
    backlog_bytes: u64,
    most_bytes: u64,
    cursors: Vec<Weak<AtomicU64>>,
    sleepers: Vec<Waker>,
}

impl Default for History {
    fn default() -> Self {
        Self {
            id: random_id(),
            former: None,
            era: 0,
            is_kept: false,
            is_relayed: false,
            db: None,
            blocks: VecDeque::new(),
            start: 0,
            end: 0,
            last_change: 0,
            backlog_bytes: 0,
            most_bytes: u64::MAX,
            cursors: Vec::new(),
            sleepers: Vec::new(),
        }
    }
}

impl History {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The former id, and the last offset that it shares with this one.
    pub fn former(&self) -> Option<&(String, u64)> {
        self.former.as_ref()
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// The end, less any pings and requests that follow the latest change.
    pub fn last_change(&self) -> u64 {
        self.last_change
    }

    pub fn held_bytes(&self) -> usize {
        self.blocks.len() * BLOCK_BYTES
    }

    /// Whether this server's own changes make the stream.
    pub fn is_own(&self) -> bool {
        self.is_kept && !self.is_relayed
    }

    /// `None` while no stream describes the data.
    pub fn position(&self) -> Option<Position> {
        self.is_kept.then(|| Position {
            id: self.id.clone(),
            offset: self.end,
            db: self.db.unwrap_or(0),
        })
    }

    /// Keeps `backlog_bytes` for replicas that return, and up to `most_bytes` for slow ones.
    pub fn limit(&mut self, backlog_bytes: usize, most_bytes: Option<usize>) {
        self.backlog_bytes = backlog_bytes as u64;
        self.most_bytes = most_bytes.map_or(u64::MAX, |most| most.max(backlog_bytes) as u64);
        self.trim();
    }

    fn rename(&mut self, id: String) {
        let former = std::mem::replace(&mut self.id, id);
        self.former = self.is_kept.then_some((former, self.end));
        self.era += 1;
        self.cursors.clear();
        self.sleepers.drain(..).for_each(Waker::wake);
    }

    /// Says that the data is no longer what the stream made it.
    pub fn forget(&mut self) {
        self.is_kept = false;
        self.db = None;
        self.start = self.end;
        self.blocks = VecDeque::new();
        self.rename(random_id());
    }

    /// Says that the data is what another stream had made it at `position`.
    pub fn adopt(&mut self, position: Position) {
        self.forget();
        self.id = position.id;
        self.db = Some(position.db);
        self.is_kept = true;
        self.start = position.offset;
        self.end = position.offset;
        self.last_change = position.offset;
    }

    pub fn start_relaying(&mut self) {
        self.is_relayed = true;
    }

    /// Goes on under the id that the primary now has.
    pub fn continue_as(&mut self, id: &str) {
        if id != self.id {
            self.rename(id.to_owned());
        }
    }

    /// Makes the stream this server's own from here on.
    pub fn branch(&mut self) {
        self.is_relayed = false;
        self.db = None;
        self.rename(random_id());
    }

    #[inline]
    pub(super) fn record(&mut self, unit: &Unit) {
        if self.is_own() {
            let mut db = self.db;
            unit.emit(&mut db, |bytes| self.push(bytes));
            self.db = db;
            self.last_change = self.end;
        }
    }

    /// Adds a command that changes nothing, unless the stream is another server's.
    pub fn announce(&mut self, command: &[u8]) {
        if self.is_own() {
            self.push(command);
        }
    }

    /// Adds whole units of a primary's stream, after which `db` is selected.
    pub fn relay(&mut self, bytes: &[u8], db: usize) {
        self.push(bytes);
        self.db = Some(db);
        self.last_change = self.end;
    }

    fn push(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some(last) = self.blocks.back_mut().filter(|it| it.len() < BLOCK_BYTES) else {
                let mut block = self
                    .trim()
                    .unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
                block.clear();
                self.blocks.push_back(block);
                continue;
            };
            let fitting;
            (fitting, bytes) = bytes.split_at(bytes.len().min(BLOCK_BYTES - last.len()));
            last.extend_from_slice(fitting);
            self.end += fitting.len() as u64;
        }
        while let Some(sleeper) = self.sleepers.pop() {
            sleeper.wake();
        }
    }

    /// Drops the blocks that nobody needs or that are past the limit, and returns one of them.
    fn trim(&mut self) -> Option<Vec<u8>> {
        self.cursors.retain(|cursor| cursor.strong_count() > 0);
        let cursors = self.cursors.iter().filter_map(Weak::upgrade);
        let needed = cursors
            .map(|cursor| cursor.load(Relaxed))
            .fold(self.end.saturating_sub(self.backlog_bytes), u64::min);
        let kept_from = needed.max(self.end.saturating_sub(self.most_bytes));
        let mut spare = None;
        while self.start + BLOCK_BYTES as u64 <= kept_from {
            spare = self.blocks.pop_front();
            self.start += BLOCK_BYTES as u64;
        }
        spare
    }

    fn cursor(&mut self, offset: u64) -> Cursor {
        let offset = Arc::new(AtomicU64::new(offset));
        let era = self.era;
        self.cursors.push(Arc::downgrade(&offset));
        Cursor { offset, era }
    }

    /// For a replica that gets a snapshot of this moment. Needs exclusive mode.
    pub fn join(&mut self) -> Cursor {
        self.is_kept = true;
        // A client of plain SYNC does not read the selected database from the snapshot.
        self.db = self.db.filter(|_| self.is_relayed);
        self.cursor(self.end)
    }

    /// For a replica that has stream `id` up to `offset`, if all that follows is still here.
    pub fn resume(&mut self, id: &str, offset: u64) -> Option<Cursor> {
        let was_ours = |(former, until): &(String, u64)| former == id && offset <= *until;
        let is_ours = self.is_kept && (id == self.id || self.former().is_some_and(was_ours));
        (is_ours && (self.start..=self.end).contains(&offset)).then(|| self.cursor(offset))
    }

    /// How much is left to read. `None` when it can no longer be had.
    pub fn unread_bytes(&self, cursor: &Cursor) -> Option<u64> {
        let offset = cursor.offset.load(Relaxed);
        (cursor.era == self.era && offset >= self.start).then(|| self.end - offset)
    }

    /// Copies some of what follows `cursor`. Gives false when that can no longer be had.
    pub fn poll_read(&mut self, cursor: &Cursor, out: &mut Vec<u8>, waker: &Waker) -> Poll<bool> {
        match self.unread_bytes(cursor) {
            None => return Poll::Ready(false),
            Some(0) => {
                self.sleepers.retain(|sleeper| !sleeper.will_wake(waker));
                self.sleepers.push(waker.clone());
                return Poll::Pending;
            }
            Some(_) => {}
        }
        let passed = (cursor.offset.load(Relaxed) - self.start) as usize;
        let mut skipped = passed % BLOCK_BYTES;
        for block in self
            .blocks
            .range(passed / BLOCK_BYTES..)
            .take(BLOCKS_PER_READ)
        {
            let unread = &block[std::mem::take(&mut skipped)..];
            out.extend_from_slice(unread);
            cursor.offset.fetch_add(unread.len() as u64, Relaxed);
        }
        Poll::Ready(true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn read(history: &mut History, cursor: &Cursor, out: &mut Vec<u8>) -> Poll<bool> {
        history.poll_read(cursor, out, Waker::noop())
    }

    proptest! {
            #[test]
            fn a_reader_gets_every_byte_at_any_pace(steps in vec((0..100_000usize, any::<bool>()), 1..20)) {
                let mut history = History::default();
    let cursor = history.join();
    let mut sent = Vec::new();
    let mut received = Vec::new();
                for (length, reads) in steps {
                    let bytes = format!("{length:07}").repeat(length / 7);
                    history.announce(bytes.as_bytes());
                    sent.extend_from_slice(bytes.as_bytes());
                    if reads {
                        let _ = read(&mut history, &cursor, &mut received);
                    }
                }
                while read(&mut history, &cursor, &mut received) == Poll::Ready(true) {}
                prop_assert!(sent == received);
            }
        }

    #[test]
    fn a_reader_past_the_limit_is_lost_and_holds_no_memory() {
        let mut history = History::default();
        history.limit(BLOCK_BYTES, Some(4 * BLOCK_BYTES));
        let cursor = history.join();
        history.announce(&vec![0; 100 * BLOCK_BYTES]);
        assert_eq!(history.unread_bytes(&cursor), None);
        assert!(history.held_bytes() <= 5 * BLOCK_BYTES);
    }

    #[test]
    fn a_former_id_holds_only_up_to_the_branch() {
        let mut history = History::default();
        let id = history.id().to_owned();
        let cursor = history.join();
        history.announce(b"shared");
        history.branch();
        history.announce(b"own");
        assert_eq!(history.unread_bytes(&cursor), None);
        assert!(history.resume(&id, 6).is_some());
        assert!(history.resume(&id, 7).is_none());
    }
}
