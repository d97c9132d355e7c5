//! Keeps the fill guards' copy of the rules current, and brings their counters to `/metrics`.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use tokio::sync::watch;
use tokio::time::timeout;
use unstale_schemas::guard::{FILL_TIME_BOUNDS_MS, GuardedRule, Registration, RuleStats};
use unstale_schemas::mapping::{Mappings, Mode};
use unstale_schemas::plan::Planner;
use unstale_schemas::state::catalog_prefix;
use unstale_schemas::table::Table;
use unstale_transport::Log;

use crate::cache::Cache;
use crate::lane::TOPICS;
use crate::metrics::escape_label;
use crate::sync::lock;
use crate::tasks::Error;

const INTERVAL: Duration = Duration::from_secs(1);
/// Until a reader has catalogued the tables, as it may be doing just now.
const STARTING_INTERVAL: Duration = Duration::from_millis(100);

pub struct Liaison {
    pub log: Log,
    pub sources: Vec<String>,
    pub caches: Vec<Arc<Cache>>,
    pub mappings: watch::Receiver<Arc<Mappings>>,
    pub stats: GuardStats,
}

impl Liaison {
    /// Returns whether any table is known.
    pub fn register(&mut self) -> Result<bool, Error> {
        let mappings = self.mappings.borrow_and_update().clone();
        let mut catalogs = Vec::new();
        for source in &self.sources {
            catalogs.push((
                source,
                self.log.store().list::<Table>(&catalog_prefix(source))?,
            ));
        }
        let lanes = TOPICS
            .iter()
            .flat_map(|topic| (0..self.log.partitions(*topic)).map(|it| topic.lane(it)));
        let lanes: Vec<String> = lanes.map(|lane| lane.to_string()).collect();
        for cache in &self.caches {
            let rules = catalogs
                .iter()
                .flat_map(|(source, tables)| guarded_rules(&mappings, cache, source, tables));
            cache.register(Registration {
                rules: rules.collect(),
                lanes: lanes.clone(),
            });
        }
        Ok(catalogs.iter().any(|(_, tables)| !tables.is_empty()))
    }

    pub async fn run(mut self) -> Result<(), Error> {
        let (mut registered, mut has_tables) = (Vec::new(), false);
        loop {
            let store = self.log.store();
            let catalogs: Vec<u64> = self
                .sources
                .iter()
                .map(|it| store.fingerprint(&catalog_prefix(it)))
                .collect();
            if catalogs != registered {
                (registered, has_tables) = (catalogs, self.register()?);
            }
            for cache in self.caches.iter().filter(|_| has_tables) {
                let stats = cache.rule_stats().await;
                lock(&self.stats.0).insert(cache.name.clone(), stats);
            }
            let interval = if has_tables {
                INTERVAL
            } else {
                STARTING_INTERVAL
            };
            match timeout(interval, self.mappings.changed()).await {
                Ok(Ok(())) => registered.clear(),
                Ok(Err(_)) => tokio::time::sleep(interval).await,
                Err(_) => {}
            }
        }
    }
}

fn guarded_rules(
    mappings: &Mappings,
    cache: &Cache,
    source: &str,
    tables: &[(String, Table)],
) -> Vec<GuardedRule> {
    let (mut rules, mut seen) = (BTreeMap::new(), HashSet::new());
    for (_, table) in tables {
        Planner::new(mappings).guarded_templates(source, table, |rule, template| {
            let is_wanted = rule.mode == Mode::Live && rule.deletes_from(&cache.name);
            // Shards of one table mostly have the same templates.
            if is_wanted && seen.insert((rule.index, template.clone())) {
                let new = || GuardedRule {
                    name: rule.name.clone(),
                    source: source.to_owned(),
                    db: rule.db.unwrap_or(cache.db()),
                    keep: rule.keep.clone(),
                    protection: rule.protection.clone(),
                    templates: Vec::new(),
                };
                rules
                    .entry(rule.index)
                    .or_insert_with(new)
                    .templates
                    .push(template);
            }
        });
    }
    rules.into_values().collect()
}

/// The guards' latest counters, by cache and rule.
#[derive(Clone, Debug, Default)]
pub struct GuardStats(Arc<Mutex<BTreeMap<String, BTreeMap<String, RuleStats>>>>);

impl Collector for GuardStats {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let caches = lock(&self.0);
        let series = caches.iter().flat_map(|(cache, rules)| {
            rules.iter().map(|(rule, stats)| {
                (
                    [("cache", escape_label(cache)), ("rule", escape_label(rule))],
                    stats,
                )
            })
        });
        let series: Vec<_> = series.collect();
        let counters = [
            ("fills", "Values stored under a rule's keys"),
            ("refused_fills", "Fills that could not be proved fresh"),
            (
                "valve_fills",
                "Unproven fills that were kept for a short time",
            ),
            ("fills_without_miss", "Fills that answered no miss"),
        ];
        for (index, (name, help)) in counters.into_iter().enumerate() {
            let name = format!("unstale_guard_{name}");
            let mut metric = encoder.encode_descriptor(&name, help, None, MetricType::Counter)?;
            for (labels, stats) in &series {
                let value = [stats.fills, stats.refused, stats.valve, stats.without_miss][index];
                metric
                    .encode_family(labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
            }
        }
        let (name, help) = ("unstale_guard_fill_seconds", "Time from a miss to its fill");
        let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for (labels, stats) in &series {
            let bounds = FILL_TIME_BOUNDS_MS
                .iter()
                .map(|&ms| ms as f64 / 1000.0)
                .chain([f64::MAX]);
            let buckets: Vec<(f64, u64)> = bounds.zip(stats.fill_times).collect();
            let (sum, count) = (
                stats.fill_time_sum_ms as f64 / 1000.0,
                stats.fill_times.iter().sum(),
            );
            metric
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}
