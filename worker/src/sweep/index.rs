//! Tests a key against many patterns at the cost of a few.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use unstale_schemas::pattern::Pattern;

use crate::cache::{OWN_KEY_PREFIX, Places};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub db: u32,
    pub pattern: Pattern,
    /// All that its template claims, which includes the pattern.
    pub whole: Arc<Pattern>,
    pub wants_guard: bool,
    /// The rule's exemptions.
    pub keep: Arc<[Pattern]>,
    /// Only the nodes that own any of these.
    pub places: Option<Arc<Places>>,
}

/// Jobs by the literal text at the two ends of their patterns.
pub struct Index<'a> {
    by_ends: HashMap<(&'a [u8], &'a [u8]), Vec<&'a Job>>,
    end_lengths: BTreeSet<(usize, usize)>,
    common_prefix: &'a [u8],
}

impl<'a> Index<'a> {
    /// `None` when there are no jobs.
    pub fn new(jobs: impl Iterator<Item = &'a Job>) -> Option<Self> {
        let mut jobs = jobs.peekable();
        let mut index = Self {
            by_ends: HashMap::new(),
            end_lengths: BTreeSet::new(),
            common_prefix: jobs.peek()?.pattern.prefix(),
        };
        for job in jobs {
            let (prefix, suffix) = (job.pattern.prefix(), job.pattern.suffix());
            index.by_ends.entry((prefix, suffix)).or_default().push(job);
            index.end_lengths.insert((prefix.len(), suffix.len()));
            let shared = prefix
                .iter()
                .zip(index.common_prefix)
                .take_while(|(a, b)| a == b);
            index.common_prefix = &prefix[..shared.count()];
        }
        Some(index)
    }

    /// A glob for SCAN that lets through every key that may match.
    pub fn glob(&self) -> Vec<u8> {
        let mut glob = Vec::new();
        for &byte in self.common_prefix {
            if b"*?[]\\".contains(&byte) {
                glob.push(b'\\');
            }
            glob.push(byte);
        }
        glob.push(b'*');
        glob
    }

    pub fn claims(&self, key: &[u8]) -> bool {
        let fits =
            |job: &&Job| job.pattern.matches(key) && !job.keep.iter().any(|keep| keep.matches(key));
        let candidates = self.end_lengths.iter().filter_map(|&(prefix, suffix)| {
            let ends = (key.get(..prefix)?, &key[key.len().checked_sub(suffix)?..]);
            self.by_ends.get(&ends).map(|jobs| jobs.iter().any(fits))
        });
        candidates.into_iter().any(|claimed| claimed) && !key.starts_with(OWN_KEY_PREFIX.as_bytes())
    }
}
