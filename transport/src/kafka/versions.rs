//! Which record of the store's topic holds each key's value, and when it needs writing again.
//!
//! A topic that is not compacted drops old records, so live values are copied forward. A copy
//! names the offset of the write that it repeats, its *version*, and never outranks a later write
//! that it raced with.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

/// Far longer than a copy can be in flight.
const REMOVAL_MEMORY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(super) struct Written {
    pub(super) version: u64,
    pub(super) offset: u64,
    pub(super) at: SystemTime,
    pub(super) removed: bool,
}

struct Entry {
    written: Written,
    /// A stale copy follows the value in the topic, and compaction would keep that copy.
    buried: bool,
}

#[derive(Default)]
pub(super) struct Versions(HashMap<String, Entry>);

impl Versions {
    /// Takes note of a record, and says whether it holds the key's value now.
    pub(super) fn admit(&mut self, key: &str, written: Written) -> bool {
        if let Some(known) = self.0.get_mut(key)
            && known.written.version > written.version
        {
            known.buried = true;
            return false;
        }
        let buried = false;
        self.0.insert(key.to_owned(), Entry { written, buried });
        true
    }

    pub(super) fn of(&self, key: &str) -> Option<u64> {
        Some(self.0.get(key)?.written.version)
    }

    /// The keys to copy forward, with their versions: those older than `age`, those before the
    /// topic's `first_offset`, and those that a stale copy has buried.
    pub(super) fn due(&mut self, age: Duration, first_offset: u64) -> Vec<(String, u64)> {
        let older = |written: &Written, age| written.at.elapsed().is_ok_and(|time| time > age);
        self.0.retain(|_, Entry { written, buried }| {
            *buried || !written.removed || !older(written, REMOVAL_MEMORY)
        });
        let due = self.0.iter().filter(|(_, Entry { written, buried })| {
            *buried || !written.removed && (written.offset < first_offset || older(written, age))
        });
        due.map(|(key, entry)| (key.clone(), entry.written.version))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn written(version: u64, offset: u64, removed: bool) -> Written {
        let at = SystemTime::now();
        Written {
            version,
            offset,
            at,
            removed,
        }
    }

    #[test]
    fn a_copy_that_lost_a_race_is_ignored_and_written_over() {
        for removed in [false, true] {
            let mut versions = Versions::default();
            assert!(versions.admit("key", written(1, 1, false)));
            assert!(versions.admit("key", written(5, 5, removed)));
            assert!(!versions.admit("key", written(1, 6, false)));
            assert_eq!(versions.due(HOUR, 0), [("key".to_owned(), 5)]);
            assert!(versions.admit("key", written(5, 7, removed)));
            assert_eq!(versions.due(HOUR, 0), []);
        }
    }

    #[test]
    fn values_are_due_when_old_or_dropped_and_removals_are_forgotten() {
        let mut versions = Versions::default();
        let at = SystemTime::now() - 2 * HOUR;
        versions.admit(
            "old",
            Written {
                at,
                ..written(1, 1, false)
            },
        );
        versions.admit(
            "removed",
            Written {
                at,
                ..written(2, 2, true)
            },
        );
        assert_eq!(versions.due(3 * HOUR, 0), []);
        assert_eq!(versions.due(HOUR, 0), [("old".to_owned(), 1)]);
        assert_eq!(versions.due(3 * HOUR, 3), [("old".to_owned(), 1)]);
        assert_eq!(versions.of("removed"), None);
    }
}
