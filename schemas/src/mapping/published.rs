//! Tells whether a reader's mappings give a worker all that its own need.

use std::collections::BTreeMap;

use super::Mappings;
use super::table_pattern::TablePattern;
use crate::state::Published;
use crate::table::same_name;

impl Mappings {
    /// What a reader with these mappings publishes.
    pub fn published(&self, source: &str, all_columns: bool) -> Published {
        let mut tables = BTreeMap::<String, Vec<String>>::new();
        for rule in self.rules.iter().filter(|rule| rule.reads(source)) {
            let table = rule.table.get_ref().as_str().to_lowercase();
            let columns = tables.entry(table).or_default();
            columns.extend(rule.inputs.iter().map(|it| it.name.to_lowercase()));
            columns.sort_unstable();
            columns.dedup();
        }
        Published {
            tables,
            all_columns,
        }
    }

    /// Describes each table and column that these mappings need and a reader does not publish.
    pub fn unpublished(&self, source: &str, published: &Published) -> Vec<String> {
        let patterns: Vec<_> = (published.tables.iter())
            .filter_map(|(text, columns)| Some((TablePattern::parse(text).ok()?, columns)))
            .filter(|(pattern, _)| pattern.literal().is_none())
            .collect();
        let mut missing = Vec::new();
        for rule in self.rules.iter().filter(|rule| rule.reads(source)) {
            let table = rule.table.get_ref();
            let mut lists = Vec::from_iter(published.tables.get(&table.as_str().to_lowercase()));
            if let Some(name) = table.literal() {
                let wider = patterns.iter().filter(|it| it.0.captures(&name).is_some());
                lists.extend(wider.map(|(_, columns)| *columns));
            }
            if lists.is_empty() {
                missing.push(format!("table {}", table.as_str()));
            } else if !published.all_columns {
                let has = |name| {
                    lists
                        .iter()
                        .copied()
                        .flatten()
                        .any(|it| same_name(it, name))
                };
                let absent = rule.inputs.iter().filter(|it| !has(&it.name));
                missing.extend(absent.map(|it| format!("column {}.{}", table.as_str(), it.name)));
            }
        }
        missing.sort_unstable();
        missing.dedup();
        missing
    }
}
