//! The fill guards' counters, on the worker's `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use unstale_schemas::guard::{FILL_TIME_BOUNDS_MS, RuleStats};

use crate::metrics::escape_label;

/// The guards' latest counters, by cache and rule.
#[derive(Clone, Debug, Default)]
pub struct GuardStats(Arc<Mutex<BTreeMap<String, BTreeMap<String, RuleStats>>>>);

impl GuardStats {
    pub(super) fn set(&self, cache: &str, stats: BTreeMap<String, RuleStats>) {
        self.0.lock().insert(cache.to_owned(), stats);
    }
}

impl Collector for GuardStats {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let caches = self.0.lock();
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
