//! Keeps track of the separators that text key columns hold, which decide how far a sweep reaches.
//! One pass finds those in the rows that a table already has, and the stream shows the rest.

use std::{
    ops::Bound,
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use unstale_schemas::table::TableName;

use super::{Catalog, Entry, Reason};
use crate::{
    error::Result,
    mysql::{Endpoint, PunctuationPass},
    separators::Separators,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Runs the passes that a catalog is owed, one at a time.
pub(crate) struct Passes {
    endpoint: Endpoint,
    running: JoinSet<(PunctuationPass, u64, Result<()>)>,
    last: TableName,
    resume: Instant,
}

impl Passes {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            running: JoinSet::new(),
            last: TableName::default(),
            resume: Instant::now(),
        }
    }

    pub fn tend(&mut self, catalog: &mut Catalog) {
        while let Some(Ok((pass, generation, outcome))) = self.running.try_join_next() {
            match outcome {
                // A stream of statement-format writes must not keep a pass running all the time.
                Ok(()) if catalog.finish_pass(&pass, generation) => {
                    self.resume = Instant::now() + RETRY_INTERVAL;
                }
                Ok(()) => {}
                Err(error) => {
                    let (source, table) = (catalog.context.source(), pass.table.to_string());
                    tracing::warn!(source, ?table, "cannot read its key columns yet: {error}");
                    self.resume = Instant::now() + RETRY_INTERVAL;
                }
            }
        }
        if self.running.is_empty()
            && self.resume <= Instant::now()
            && let Some((mut pass, generation)) = catalog.owed_pass(&self.last)
        {
            self.last.clone_from(&pass.table);
            let endpoint = self.endpoint.clone();
            self.running.spawn(async move {
                let outcome = pass.run(&endpoint).await;
                (pass, generation, outcome)
            });
        }
    }
}

impl Catalog {
    pub fn note_separators(&mut self, table: &TableName, column: &str, found: Separators) {
        if self
            .entries
            .get_mut(table)
            .is_some_and(|it| it.note(column, found))
        {
            self.unshared.insert(table.clone());
            self.revision += 1;
        }
    }

    /// Values have been written that the stream did not show, so a pass must look at them.
    pub fn doubt_values(&mut self, table: &TableName) {
        if let Some(entry) = self.entries.get_mut(table) {
            entry.doubt_values();
            self.unsearched.insert(table.clone());
            self.unsaved.insert(table.clone());
        }
    }

    /// Records that workers will widen some of a table's keys.
    pub fn note_widening(&mut self, table: &TableName) {
        if self
            .entries
            .get_mut(table)
            .is_some_and(Entry::note_widening)
        {
            self.unsaved.insert(table.clone());
        }
    }

    /// The next pass that is owed and its generation, taking tables in turn from `after`.
    fn owed_pass(&mut self, after: &TableName) -> Option<(PunctuationPass, u64)> {
        loop {
            let mut later = self
                .unsearched
                .range((Bound::Excluded(after), Bound::Unbounded));
            let name = later.next().or(self.unsearched.first())?.clone();
            let entry = self.entries.get(&name);
            match entry.and_then(|entry| Some((entry.owed_pass()?, entry.generation))) {
                Some(owed) => return Some(owed),
                None => self.unsearched.remove(&name),
            };
        }
    }

    /// Takes in what a pass found, and says whether values changed unseen while it ran.
    fn finish_pass(&mut self, pass: &PunctuationPass, generation: u64) -> bool {
        for column in &pass.columns {
            self.note_separators(&pass.table, &column.name, column.found);
        }
        let Some(entry) = self.entries.get_mut(&pass.table) else {
            return false;
        };
        self.unsaved.insert(pass.table.clone());
        let is_void = entry.generation != generation;
        if entry.finish_pass(pass, generation) {
            self.sweep(&pass.table, Reason::Separators);
        }
        is_void
    }
}
