//! Which rules own a key.

use std::collections::{BTreeSet, HashMap};

use unstale_schemas::mapping::{Inventory, Mappings, Rule};
use unstale_schemas::pattern::Pattern;
use unstale_schemas::plan::Planner;
use unstale_schemas::table::Table;

/// One database of one cache.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub cache: &'a str,
    pub db: u32,
    /// The database of the cache's URL.
    pub home: u32,
}

impl Place<'_> {
    pub fn is_reached_by(self, rule: &Rule) -> bool {
        rule.deletes_from(self.cache) && rule.db.unwrap_or(self.home) == self.db
    }

    /// Any other database is taken to be another application's.
    pub fn is_in_use(self, mappings: &Mappings) -> bool {
        self.db == self.home || mappings.rules().iter().any(|rule| self.is_reached_by(rule))
    }
}

/// The keys that a sweep of one template would delete.
pub struct Claim<'a> {
    pub rule: &'a Rule,
    /// Its place among the rule's templates.
    pub template: usize,
    pub pattern: Pattern,
    pub has_wildcard: bool,
    /// Those whose keys have this very shape, each after the index of its source.
    pub tables: Vec<(usize, &'a Table)>,
}

#[derive(Default)]
pub struct Claims<'a> {
    pub all: Vec<Claim<'a>>,
    by_prefix: HashMap<Vec<u8>, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl<'a> Claims<'a> {
    pub fn new(mappings: &'a Mappings, inventories: &'a [Inventory]) -> Self {
        let (mut claims, mut known) = (Self::default(), HashMap::new());
        for (source, inventory) in inventories.iter().enumerate() {
            for table in &inventory.tables {
                let mut counts = HashMap::<usize, usize>::new();
                Planner::new(mappings).guarded_templates(&inventory.source, table, |rule, it| {
                    let template = *counts
                        .entry(rule.index)
                        .and_modify(|n| *n += 1)
                        .or_default();
                    let identity = (rule.index, template, it.pattern.clone());
                    let index = *known.entry(identity).or_insert_with(|| {
                        claims.add(Claim {
                            rule: &mappings.rules()[rule.index],
                            template,
                            pattern: it.pattern,
                            has_wildcard: it.has_wildcard,
                            tables: Vec::new(),
                        })
                    });
                    claims.all[index].tables.push((source, table));
                });
            }
        }
        claims
    }

    fn add(&mut self, claim: Claim<'a>) -> usize {
        let (index, prefix) = (self.all.len(), claim.pattern.prefix());
        self.prefix_lengths.insert(prefix.len());
        self.by_prefix
            .entry(prefix.to_vec())
            .or_default()
            .push(index);
        self.all.push(claim);
        index
    }

    /// The claims that a key fits, by index, wherever it is cached and even if its rule keeps it.
    pub fn fitting(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let lengths = self.prefix_lengths.range(..=key.len());
        let near = lengths.filter_map(|&length| self.by_prefix.get(&key[..length]));
        let near = near.flatten().copied();
        near.filter(|&index| self.all[index].pattern.matches(key))
    }

    /// Those whose rules reach the key where it is.
    pub fn at(&self, place: Place, key: &[u8]) -> impl Iterator<Item = &Claim<'a>> {
        let claims = self.fitting(key).map(|index| &self.all[index]);
        claims.filter(move |claim| place.is_reached_by(claim.rule))
    }
}
