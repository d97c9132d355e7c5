//! The entries of the shared store that one role writes and another reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::table::TableName;

/// Where the catalog of a source's mapped tables starts. Each entry is a
/// [`Table`](crate::table::Table) with all its columns. A dropped table keeps its entry, and so
/// does a dropped column that a rule uses, because their keys may still be cached.
pub fn catalog_prefix(source: &str) -> String {
    format!("table/{source}/")
}

pub fn catalog_key(source: &str, name: &TableName) -> String {
    // The length keeps `a.b`.`c` apart from `a`.`b.c`.
    format!("{}{}/{name}", catalog_prefix(source), name.database.len())
}

/// The key of a source's latest [`Heartbeat`].
pub fn heartbeat_key(source: &str) -> String {
    format!("heartbeat/{source}")
}

/// Every change committed before `before_ms` is visible on the source and its replicas, and lies
/// in the log before `offsets`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub before_ms: u64,
    /// The next offset of each lane, by the lane's name. Those from before a reader's restart count.
    pub offsets: BTreeMap<String, u64>,
}

/// The key of a source's [`Published`].
pub fn published_key(source: &str) -> String {
    format!("published/{source}")
}

/// What a reader's mappings make it publish.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    /// Columns, by table pattern.
    pub tables: BTreeMap<String, Vec<String>>,
    pub all_columns: bool,
}

/// An entry under this key, holding the time of the request in milliseconds, cancels a sweep.
pub fn cancelled_key(sweep_id: &str) -> String {
    format!("cancelled/{sweep_id}")
}
