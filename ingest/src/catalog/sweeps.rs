//! Asking for sweeps: which tables, under which layout, and why.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use unstale_schemas::{
    state::{Swept, catalog_key, catalog_prefix, swept_prefix},
    table::{Table, TableName},
};

use super::{Catalog, Entry};
use crate::{error::Result, message::Message};

/// A statement-format session can ask for the same sweep many times a second.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Reason {
    Ddl,
    Swap,
    Statement,
    Layout,
    Unreadable,
    Gap,
    Xa,
    Separators,
}

impl Reason {
    /// The metric's label, and the words for people.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Ddl => ("ddl", "DDL changed its rows"),
            Self::Swap => ("swap", "another table was renamed into its place"),
            Self::Statement => ("statement", "a write was logged as a statement"),
            Self::Layout => ("layout", "its layout was in doubt"),
            Self::Unreadable => ("unreadable", "a binlog event was not understood"),
            Self::Gap => ("gap", "part of the binlog is lost"),
            Self::Xa => ("xa", "an XA transaction's rows are unknown"),
            Self::Separators => ("separators", "its keys reach further than an earlier sweep"),
        }
    }
}

/// The sweeps that have not been published yet.
#[derive(Default)]
pub(super) struct Sweeps {
    pending: BTreeMap<TableName, Vec<(Table, Reason)>>,
    logged: HashMap<(TableName, Reason), Instant>,
}

impl Sweeps {
    pub fn add(&mut self, table: &Table, reason: Reason) {
        let layouts = self.pending.entry(table.name.clone()).or_default();
        match layouts.iter_mut().find(|(layout, _)| layout == table) {
            // A rule may let a swap pass, and no other reason.
            Some((_, earlier)) if *earlier == Reason::Swap => *earlier = reason,
            Some(_) => {}
            None => layouts.push((table.clone(), reason)),
        }
    }
}

impl Catalog {
    /// Sweeps a table if it is mapped.
    pub fn sweep(&mut self, name: &TableName, reason: Reason) {
        let Some(entry) = self.entries.get(name).filter(|it| it.interest.is_some()) else {
            return;
        };
        match self.stand_in(entry) {
            Some(table) => self.sweeps.add(&table, reason),
            None => self.sweeps.add(&entry.shared, reason),
        }
        if reason != Reason::Separators {
            self.doubt_values(name);
        }
        self.note_widening(name);
    }

    /// Columns for a table that was gone before it could be read, from another table of its rule.
    /// With none, a sweep would take every placeholder for text, and reach keys of other shapes.
    fn stand_in(&self, entry: &Entry) -> Option<Table> {
        if !entry.shared.columns.is_empty() {
            return None;
        }
        let source = self.context.source();
        let rules = |name| {
            self.mappings
                .rules_for(source, name)
                .map(|(rule, _)| rule.index)
        };
        let own: Vec<usize> = rules(&entry.name).collect();
        let mut known = self
            .entries
            .values()
            .filter(|it| !it.shared.columns.is_empty());
        let sibling = known.find(|it| rules(&it.name).any(|rule| own.contains(&rule)))?;
        Some(Table {
            name: entry.name.clone(),
            columns: sibling.shared.columns.clone(),
        })
    }

    /// Sweeps a table, and every table that a change to it can cascade to.
    pub fn sweep_family(&mut self, name: &TableName, reason: Reason) {
        let descendants = self.cascades(name).iter().map(|it| it.table.clone());
        for name in descendants.chain([name.clone()]).collect::<BTreeSet<_>>() {
            self.sweep(&name, reason);
        }
    }

    pub fn sweep_everything(&mut self, reason: Reason) {
        let known = self
            .entries
            .values()
            .filter(|it| !it.shared.columns.is_empty());
        for name in known.map(|it| it.name.clone()).collect::<Vec<_>>() {
            self.sweep(&name, reason);
        }
    }

    /// Makes up for what others did not know when they swept. Everything must have been shared.
    /// Returns the keys to remove from the store once the sweeps are durable.
    pub fn follow_up_sweeps(&mut self) -> Result<Vec<String>> {
        let context = Arc::clone(&self.context);
        let (store, source) = (context.log.store(), context.source());
        let mut keys = Vec::new();
        for (key, swept) in store.list::<Swept>(&swept_prefix(source))? {
            let (names, known_now) = match &swept.table {
                Some(name) => {
                    let table = store.get(&catalog_key(source, name))?.unwrap_or_default();
                    (vec![name.clone()], Swept::one(&table))
                }
                None => {
                    let tables = store.list::<Table>(&catalog_prefix(source))?;
                    let names = tables.iter().map(|(_, table)| table.name.clone());
                    (names.collect(), Swept::all(&tables))
                }
            };
            for name in &names {
                match swept.agrees_with(&known_now, name) {
                    true => self.note_widening(name),
                    false => self.sweep(name, Reason::Separators),
                }
            }
            keys.push(key);
        }
        Ok(keys)
    }

    pub fn has_sweeps(&self) -> bool {
        !self.sweeps.pending.is_empty()
    }

    pub fn take_sweeps(&mut self, messages: &mut Vec<Message>) {
        if !self.has_sweeps() {
            return;
        }
        let (source, logged) = (self.context.source(), &mut self.sweeps.logged);
        logged.retain(|_, at| at.elapsed() < LOG_INTERVAL);
        for (table, reason) in mem::take(&mut self.sweeps.pending).into_values().flatten() {
            let (label, words) = reason.describe();
            self.context.metrics.count_sweep(label);
            logged.entry((table.name.clone(), reason)).or_insert_with(|| {
                tracing::warn!(source, table = ?table.name.to_string(), "asking for a sweep: {words}");
                Instant::now()
            });
            messages.push(Message::sweep(source, table, words, reason == Reason::Swap));
        }
    }
}
