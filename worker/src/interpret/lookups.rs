//! Runs the rules' lookups. One that cannot be answered widens, so MySQL holds up no deletion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;
use unstale_schemas::canal::Rows;
use unstale_schemas::mapping::{Mappings, Rule};
use unstale_schemas::plan::{Answers, Planner};
use unstale_schemas::record::Header;
use unstale_schemas::sql::{Answer, Databases, Fault};
use unstale_schemas::table::TableName;

/// A lookup that has failed is not tried again for this long.
const REST: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 4;

pub struct Lookups {
    databases: Arc<dyn Databases>,
    /// When each last failed, by source and the index of its rule.
    failures: Mutex<HashMap<(String, usize), Instant>>,
}

impl Lookups {
    pub fn new(databases: Arc<dyn Databases>) -> Self {
        Self {
            databases,
            failures: Mutex::default(),
        }
    }

    /// Finds out which columns a table's lookups give, if that is not known yet.
    pub async fn describe(&self, mappings: &Mappings, source: &str, table: &TableName) {
        if !mappings.has_lookups(source, table) {
            return;
        }
        for (rule, captures) in Vec::from_iter(mappings.rules_for(source, table)) {
            if let Some(lookup) = rule.lookup.as_ref().filter(|it| it.columns().is_none()) {
                let sql = lookup.query.get_ref().render(&[], &captures);
                self.ask(rule, source, &sql, 0).await;
            }
        }
    }

    /// Asks about `most` questions for the rows from `first` on. `None` when the table has no lookup.
    pub async fn answer(
        &self,
        mappings: &Mappings,
        header: &Header,
        rows: &Rows<'_>,
        first: usize,
        most: usize,
    ) -> Option<Answers> {
        if !mappings.has_lookups(&header.source, &rows.table.name) {
            return None;
        }
        self.describe(mappings, &header.source, &rows.table.name)
            .await;
        let (questions, end) = Planner::new(mappings).questions(header, rows, first, most);
        let mut found = HashMap::new();
        for some in questions.chunks(AT_ONCE) {
            let mut asking = Vec::new();
            for (rule, sql) in some {
                let rule = &mappings.rules()[*rule];
                asking.push(self.ask(rule, &header.source, sql, rule.lookup.as_ref()?.max_rows));
            }
            for (question, answer) in some.iter().zip(join_all(asking).await) {
                if let Some(answer) = answer.filter(|answer| !answer.is_cut) {
                    found.insert(question.clone(), answer.rows);
                }
            }
        }
        Some(Answers { rows: found, end })
    }

    async fn ask(&self, rule: &Rule, source: &str, sql: &str, most: usize) -> Option<Answer> {
        let name = (source.to_owned(), rule.index);
        let failed_at = self.failures.lock().get(&name).copied();
        if failed_at.is_some_and(|at| at.elapsed() < REST) {
            return None;
        }
        match self.databases.query(source, sql, most).await {
            Ok(answer) => {
                rule.lookup.as_ref()?.learn(&answer);
                return Some(answer);
            }
            Err(Fault::BadValue(_)) => {}
            Err(fault) => {
                if self.failures.lock().insert(name, Instant::now()) == failed_at {
                    let (rule, cause) = (rule.name.as_str(), fault.to_string());
                    warn!(
                        rule,
                        source, cause, "a lookup failed, so its keys are swept"
                    );
                }
            }
        }
        None
    }
}
