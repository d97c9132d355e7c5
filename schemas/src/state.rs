//! The entries of the shared store that one role writes and another reads.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};

use serde::{Deserialize, Serialize};

use crate::record::encode;
use crate::table::{Table, TableName};

/// Where the catalog of a source's mapped tables starts. Each entry is a
/// [`Table`] with all its columns. A dropped table keeps its entry, and so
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

/// Where a source's [`Swept`] entries start.
pub fn swept_prefix(source: &str) -> String {
    format!("swept/{source}/")
}

/// Tells a reader what a worker or an operator knew of its tables when they swept them. Tables
/// or separators may have been missing from the catalog, and the reader then sweeps again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swept {
    /// `None` is every table.
    pub table: Option<TableName>,
    digest: u64,
}

impl Swept {
    pub fn one(table: &Table) -> Self {
        Self::new(Some(table.name.clone()), table)
    }

    /// Takes the entries under [`catalog_prefix`].
    pub fn all(catalog: &[(String, Table)]) -> Self {
        Self::new(None, &catalog)
    }

    fn new(table: Option<TableName>, known: &impl Serialize) -> Self {
        // Builds that hash differently would only sweep once more.
        let mut hasher = DefaultHasher::new();
        hasher.write(&encode(known));
        let digest = hasher.finish();
        Self { table, digest }
    }

    /// Its key and value in the store.
    pub fn entry(self, source: &str) -> (String, Self) {
        (
            format!("{}{:016x}", swept_prefix(source), self.digest),
            self,
        )
    }
}
