//! The rules against a sample of the cached keys: what each would reach, and what none does.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use unstale_schemas::mapping::{Action, Inventory, Mappings, Mode};
use unstale_worker::{CacheError, CacheOptions, Sample, Sampler};

use crate::census::claims::{Claims, Place, Treatment};
use crate::census::{shape, words};
use crate::commands::output::counted;

const FEW: usize = 10;
const SAMPLING_TIME: Duration = Duration::from_secs(2);

#[derive(Default, Serialize)]
pub struct Coverage {
    samples: Vec<Sampled>,
    rules: Vec<RuleCoverage>,
    /// The commonest first.
    uncovered: Vec<Uncovered>,
    /// Uncovered keys that are left out of that list.
    lone_keys: usize,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Sampled {
    cache: String,
    db: u32,
    seen: u64,
    total: u64,
}

#[derive(Serialize)]
struct RuleCoverage {
    name: String,
    location: String,
    is_shadow: bool,
    tables: BTreeSet<String>,
    claims: Vec<Claimed>,
    keeps: Vec<String>,
    /// Those that it publishes to.
    channels: Vec<String>,
    /// How many keys a sweep would delete. `None` when no key was sampled where the rule reaches.
    sweep_reach: Option<Count>,
    /// About how long the scan takes that a wildcard or a sweep needs. `None` if they need none.
    scan_ms: Option<u64>,
}

#[derive(Serialize)]
struct Claimed {
    pattern: String,
    treatment: Treatment,
    has_wildcard: bool,
    keys: Count,
}

#[derive(Serialize)]
struct Uncovered {
    cache: String,
    db: u32,
    shape: String,
    keys: Count,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Count {
    sampled: u64,
    /// In the whole cache.
    estimated: u64,
}

impl Count {
    fn add(&mut self, keys: usize, sample: &Sample) {
        self.sampled += keys as u64;
        self.estimated += keys as u64 * sample.total / sample.seen.max(1);
    }

    fn text(self) -> String {
        let about = if self.estimated == self.sampled {
            ""
        } else {
            "about "
        };
        format!("{about}{}", counted(self.estimated as usize, "key"))
    }
}

/// What is known of each claim while the samples are gone through.
#[derive(Clone, Default)]
struct Tally {
    keys: Count,
    /// A place that its rule does not reach, and where keys fit it.
    elsewhere: Option<String>,
}

impl Coverage {
    /// A cache that cannot be sampled only warns.
    pub async fn take(
        mappings: &Mappings,
        inventories: &[Inventory],
        caches: &[&CacheOptions],
        most: usize,
    ) -> Self {
        let claims = Claims::new(mappings, inventories);
        let mut tallies = vec![Tally::default(); claims.all.len()];
        let mut coverage = Self::of_rules(mappings, inventories);
        let names = names(inventories);
        let caches = if most == 0 { &[] } else { caches };
        for (cache, samples) in caches
            .iter()
            .zip(join_all(caches.iter().map(|it| sample(it, most))).await)
        {
            let (home, samples) = samples.unwrap_or_else(|error| {
                coverage
                    .warnings
                    .push(format!("keys could not be sampled: {error}"));
                Default::default()
            });
            for (&db, sample) in &samples {
                let cache = &cache.name;
                let place = Place { cache, db, home };
                let strays = coverage.count(mappings, &claims, &mut tallies, place, sample);
                if place.is_in_use(mappings) {
                    coverage.add_strays(strays, &names, place, sample);
                }
            }
        }
        coverage
            .uncovered
            .sort_by_key(|it| std::cmp::Reverse(it.keys.estimated));
        coverage.add_claims(&claims, &tallies);
        coverage
    }

    /// A shape that only one key has may spell that key out, and a key may be a secret.
    pub fn hide_lone_keys(&mut self) {
        let shapes = self.uncovered.len();
        self.uncovered.retain(|it| it.keys.sampled > 1);
        self.lone_keys = shapes - self.uncovered.len();
    }

    fn of_rules(mappings: &Mappings, inventories: &[Inventory]) -> Self {
        let rules = mappings.rules().iter().map(|rule| RuleCoverage {
            name: rule.name.clone(),
            location: rule.location(),
            is_shadow: rule.mode == Mode::Shadow,
            tables: BTreeSet::new(),
            claims: Vec::new(),
            keeps: rule.keep.iter().map(ToString::to_string).collect(),
            channels: rule.actions.iter().filter_map(channel).collect(),
            sweep_reach: None,
            scan_ms: None,
        });
        let mut rules: Vec<_> = rules.collect();
        for Inventory { source, tables, .. } in inventories {
            for table in tables {
                for (rule, _) in mappings.rules_for(source, &table.name) {
                    rules[rule.index].tables.insert(match inventories.len() {
                        1 => table.name.to_string(),
                        _ => format!("{} in `{source}`", table.name),
                    });
                }
            }
        }
        Self {
            rules,
            ..Self::default()
        }
    }

    /// Returns the keys that no rule reaches.
    fn count<'k>(
        &mut self,
        mappings: &Mappings,
        claims: &Claims,
        tallies: &mut [Tally],
        place: Place,
        sample: &'k Sample,
    ) -> Vec<&'k [u8]> {
        let (mut by_claim, mut by_rule) = (vec![0; tallies.len()], vec![0; self.rules.len()]);
        let mut strays = Vec::new();
        for key in &sample.keys {
            let (mut owners, mut is_known) = (BTreeSet::new(), false);
            for index in claims.fitting(key) {
                let rule = claims.all[index].rule;
                is_known |= place.is_reached_by(rule);
                if !place.is_reached_by(rule) {
                    let describe = || format!("db {} of cache `{}`", place.db, place.cache);
                    tallies[index].elsewhere.get_or_insert_with(describe);
                } else if !rule.keeps(key) {
                    by_claim[index] += 1;
                    let is_deleted = claims.all[index].treatment == Treatment::Delete;
                    owners.extend(is_deleted.then_some(rule.index));
                }
            }
            owners.into_iter().for_each(|rule| by_rule[rule] += 1);
            strays.extend((!is_known).then_some(key.as_slice()));
        }
        for (tally, keys) in tallies.iter_mut().zip(by_claim) {
            tally.keys.add(keys, sample);
        }
        for rule in mappings.rules().iter().filter(|it| place.is_reached_by(it)) {
            let own = &mut self.rules[rule.index];
            if !sample.keys.is_empty() {
                own.sweep_reach
                    .get_or_insert_default()
                    .add(by_rule[rule.index], sample);
            }
            own.scan_ms = own
                .scan_ms
                .max(sample.scan_time.map(|it| it.as_millis() as u64 + 1));
        }
        strays
    }

    fn add_strays(
        &mut self,
        keys: Vec<&[u8]>,
        names: &HashSet<String>,
        place: Place,
        sample: &Sample,
    ) {
        self.samples.push(Sampled {
            cache: place.cache.to_owned(),
            db: place.db,
            seen: sample.seen,
            total: sample.total,
        });
        let is_name = |word: &[u8]| names.contains(&words::stem(&String::from_utf8_lossy(word)));
        for shape in shape::group(keys, is_name) {
            let mut keys = Count::default();
            keys.add(shape.members.len(), sample);
            self.uncovered.push(Uncovered {
                cache: place.cache.to_owned(),
                db: place.db,
                shape: shape.to_string(),
                keys,
            });
        }
    }

    /// A template is idle only if it is so for all of its rule's tables.
    fn add_claims(&mut self, claims: &Claims, tallies: &[Tally]) {
        let mut templates = BTreeMap::<_, Vec<_>>::new();
        for (claim, tally) in claims.all.iter().zip(tallies) {
            self.rules[claim.rule.index].claims.push(Claimed {
                pattern: claim.pattern.to_string(),
                treatment: claim.treatment,
                has_wildcard: claim.template.has_wildcard(),
                keys: tally.keys,
            });
            let alike = templates.entry((claim.rule.index, claim.place));
            alike.or_default().push((claim, tally));
        }
        let is_whole = self.samples.iter().all(|it| it.seen == it.total);
        let among = if is_whole {
            "cached key"
        } else {
            "sampled key"
        };
        for ((index, _), alike) in templates {
            let rule = &self.rules[index];
            let elsewhere = alike.iter().find_map(|it| it.1.elsewhere.as_ref());
            let was_sought = rule.sweep_reach.is_some() || elsewhere.is_some();
            if was_sought && alike.iter().all(|it| it.1.keys.sampled == 0) {
                let mend = match (elsewhere, alike[0].0.treatment) {
                    (Some(place), _) => {
                        format!("; keys in {place} do, so check the rule's `db` and `cache`")
                    }
                    // The one key of a filter or a set is not likely to be among a few.
                    (None, Treatment::Mirror | Treatment::Bloom) if !is_whole => continue,
                    (None, Treatment::Mirror | Treatment::Bloom) => {
                        "; `unstale warm` loads it".into()
                    }
                    (None, _) => String::new(),
                };
                let (location, pattern) = (&rule.location, &alike[0].0.pattern);
                self.warnings
                    .push(format!("{location}: no {among} fits {pattern}{mend}"));
            }
        }
    }

    pub fn lines(&self, lists_all: bool) -> Vec<String> {
        let most = if lists_all { usize::MAX } else { FEW };
        let mut lines = Vec::new();
        for it in &self.samples {
            let (cache, db, seen, total) = (&it.cache, it.db, it.seen, it.total);
            lines.push(format!(
                "sample  cache `{cache}` db {db}: {seen} of {total} keys"
            ));
        }
        for rule in &self.rules {
            lines.push(String::new());
            rule.describe(most, &mut lines);
        }
        if !self.uncovered.is_empty() || self.lone_keys > 0 {
            lines.extend([String::new(), "no rule covers".to_owned()]);
            let shapes = self.uncovered.iter().map(|it| {
                let place = match self.samples.len() {
                    1 => String::new(),
                    _ => format!(" in cache `{}` db {}", it.cache, it.db),
                };
                format!("  shape   {}  ({}{place})", it.shape, it.keys.text())
            });
            list(shapes, most, &mut lines);
            if self.lone_keys > 0 {
                let keys = counted(self.lone_keys, "key");
                lines.push(format!("  {keys} like no other, which --all lists"));
            }
        }
        lines.extend(self.warnings.first().map(|_| String::new()));
        lines.extend(self.warnings.iter().map(|it| format!("warning {it}")));
        lines
    }
}

impl RuleCoverage {
    fn describe(&self, most: usize, lines: &mut Vec<String>) {
        let shadow = if self.is_shadow {
            ", in shadow mode"
        } else {
            ""
        };
        let tables = counted(self.tables.len(), "table");
        lines.push(format!("rule {} matches {tables}{shadow}", self.name));
        list(
            self.tables.iter().map(|it| format!("  table   {it}")),
            most,
            lines,
        );
        let claims = self
            .claims
            .iter()
            .map(|it| it.line(self.sweep_reach.is_some()));
        list(claims, most.saturating_mul(3), lines);
        lines.extend(self.keeps.iter().map(|it| format!("  keeps   {it}")));
        lines.extend(self.channels.iter().map(|it| format!("  channel {it}")));
        let Some(reach) = self.sweep_reach else {
            return;
        };
        if self
            .claims
            .iter()
            .any(|it| it.treatment == Treatment::Delete)
        {
            lines.push(format!("  sweep   would reach {}", reach.text()));
        }
        if self.claims.iter().any(|it| it.has_wildcard) {
            lines.push(match self.scan_ms {
                None => "  cost    its wildcards are indexed, and cost only what they match".into(),
                Some(ms) => format!(
                    "  cost    its wildcards scan every key, for about {:.2} s a pass, \
                     and a change waits for up to two passes",
                    ms.max(10) as f64 / 1000.0
                ),
            });
        }
    }
}

impl Claimed {
    fn line(&self, was_counted: bool) -> String {
        let heading = match self.treatment {
            Treatment::Delete => "claims",
            Treatment::DeleteField => "fields",
            Treatment::Mirror => "mirror",
            Treatment::Bloom => "bloom",
        };
        match was_counted {
            true => format!("  {heading:7} {}  ({})", self.pattern, self.keys.text()),
            false => format!("  {heading:7} {}", self.pattern),
        }
    }
}

fn channel(action: &Action) -> Option<String> {
    match action {
        Action::Publish { channel, .. } => Some(channel.get_ref().as_str().to_owned()),
        _ => None,
    }
}

fn list(items: impl ExactSizeIterator<Item = String>, most: usize, lines: &mut Vec<String>) {
    let hidden = items.len().saturating_sub(most);
    lines.extend(items.take(most));
    lines.extend((hidden > 0).then(|| format!("  and {hidden} more, which --all lists")));
}

/// After the database of the cache's URL.
async fn sample(
    cache: &CacheOptions,
    most: usize,
) -> Result<(u32, BTreeMap<u32, Sample>), CacheError> {
    let sampler = Sampler::connect(cache).await?;
    Ok((sampler.db(), sampler.sample(most, SAMPLING_TIME).await?))
}

fn names(inventories: &[Inventory]) -> HashSet<String> {
    let tables = inventories.iter().flat_map(|it| &it.tables);
    let names = tables.flat_map(|it| it.columns.iter().map(|it| &it.name).chain([&it.name.table]));
    names.map(|name| words::stem(name)).collect()
}
