//! Recent invalidations of single keys, in bounded memory.

use std::sync::Arc;

use foldhash::HashMap;

use super::{KeyId, WINDOW_MS};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Notice {
    pub at: i64,
    /// Rises with each command that invalidates.
    pub serial: u64,
    /// The misses that were open, if they were counted at the time.
    pub doomed: Option<u16>,
    /// The worker's words for it.
    pub cause: Arc<str>,
}

impl Notice {
    #[inline]
    pub fn is_recent(&self, now: i64) -> bool {
        now < self.at + WINDOW_MS
    }
}

#[derive(Clone, Default)]
struct Generation {
    notices: HashMap<KeyId, Notice>,
    /// The time and serial of its newest notice.
    newest: (i64, u64),
}

/// Two generations. When the younger is full, the older is forgotten.
#[derive(Clone)]
pub struct Notices {
    generations: [Generation; 2],
    capacity: usize,
    forgotten: (i64, u64),
}

impl Notices {
    pub fn new(capacity: usize) -> Self {
        Self {
            generations: Default::default(),
            capacity,
            forgotten: (0, 0),
        }
    }

    /// An empty cause, as a repeat has, keeps the one before.
    pub fn post(&mut self, id: KeyId, mut notice: Notice) {
        if notice.cause.is_empty()
            && let Some(earlier) = self.latest(id)
        {
            notice.cause = earlier.cause.clone();
        }
        if self.generations[0].notices.len() >= self.capacity {
            self.generations.swap(0, 1);
            self.forgotten = self.generations[0].newest;
            self.generations[0].notices.clear();
        }
        self.generations[0].newest = (notice.at, notice.serial);
        self.generations[0].notices.insert(id, notice);
    }

    pub fn latest(&self, id: KeyId) -> Option<&Notice> {
        self.generations
            .iter()
            .find_map(|generation| generation.notices.get(&id))
    }

    /// The key's notice within W. It costs nothing while there has been none.
    #[inline]
    pub fn recent(&self, id: KeyId, now: i64) -> Option<&Notice> {
        let generations = self
            .generations
            .iter()
            .filter(|it| now < it.newest.0 + WINDOW_MS);
        let notice = generations
            .into_iter()
            .find_map(|generation| generation.notices.get(&id));
        notice.filter(|notice| notice.is_recent(now))
    }

    /// Stands for the notices that had to be forgotten within W.
    #[inline]
    pub fn forgotten(&self, now: i64) -> Option<Notice> {
        let (at, serial) = self.forgotten;
        (now < at + WINDOW_MS).then(|| Notice {
            at,
            serial,
            doomed: None,
            cause: Arc::default(),
        })
    }
}
