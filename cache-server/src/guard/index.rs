//! The keys that wildcards and case-insensitive invalidations may have to find.

use std::cmp::Ordering;
use std::collections::BTreeSet;

/// Ordered without regard to ASCII case first, so that a key's spellings lie together.
#[derive(PartialEq, Eq)]
struct Indexed {
    db: u32,
    key: Box<[u8]>,
}

impl Ord for Indexed {
    fn cmp(&self, other: &Self) -> Ordering {
        let shared = self
            .key
            .iter()
            .zip(&other.key)
            .take_while(|(own, other)| own == other)
            .count();
        let own_rest = &self.key[shared..];
        let other_rest = &other.key[shared..];
        let folded = || {
            own_rest
                .iter()
                .map(u8::to_ascii_lowercase)
                .cmp(other_rest.iter().map(u8::to_ascii_lowercase))
        };
        self.db
            .cmp(&other.db)
            .then_with(folded)
            .then_with(|| own_rest.cmp(other_rest))
    }
}

impl PartialOrd for Indexed {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Default)]
pub struct KeyIndex(BTreeSet<Indexed>);

impl KeyIndex {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, db: usize, key: &[u8]) {
        self.0.insert(Indexed {
            db: db as u32,
            key: key.into(),
        });
    }

    pub fn remove(&mut self, db: usize, key: &[u8]) {
        self.0.remove(&Indexed {
            db: db as u32,
            key: key.into(),
        });
    }

    /// Takes out all of a database's keys.
    pub fn take(&mut self, db: usize) -> Self {
        let start = |db: usize| Indexed {
            db: db as u32,
            key: Box::default(),
        };
        let mut taken = self.0.split_off(&start(db));
        let mut later = taken.split_off(&start(db + 1));
        self.0.append(&mut later);
        Self(taken)
    }

    /// The keys that start with `prefix` in any case. Spellings of the prefix itself come first.
    pub fn starting_with<'a>(
        &'a self,
        db: usize,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = &'a [u8]> {
        let first = Indexed {
            db: db as u32,
            key: prefix.to_ascii_uppercase().into(),
        };
        let has_prefix = move |it: &&Indexed| {
            it.db as usize == db
                && it
                    .key
                    .get(..prefix.len())
                    .is_some_and(|it| it.eq_ignore_ascii_case(prefix))
        };
        self.0
            .range(first..)
            .take_while(has_prefix)
            .map(|indexed| &*indexed.key)
    }
}
