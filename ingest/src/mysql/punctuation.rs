//! The one paced pass over a table that finds which separators its text key columns hold.

use std::time::Instant;

use mysql_async::{Row, Value, prelude::Queryable};
use unstale_schemas::table::TableName;

use super::{
    Definition, Endpoint,
    connection::{Connection, quoted, within},
    tables::qualified,
};
use crate::{error::Result, separators::Separators};

const ROWS_PER_QUERY: usize = 5_000;
/// The pass rests this many times as long as it works.
const REST: u32 = 2;

pub(crate) struct PunctuationPass {
    pub table: TableName,
    pub columns: Vec<Searched>,
    /// Empty when the table has to be read in one query.
    key: Vec<String>,
}

pub(crate) struct Searched {
    pub name: String,
    pub sought: Separators,
    pub found: Separators,
}

impl PunctuationPass {
    pub fn new(table: TableName, definition: &Definition, columns: Vec<Searched>) -> Self {
        // These types compare in another order than they sort, or do not survive the round trip.
        let pages_badly = |name: &String| {
            let kinds = ["enum", "set", "bit", "float"];
            definition.column(name).is_none_or(|(column, _)| {
                kinds.iter().any(|kind| column.mysql_type.starts_with(kind))
            })
        };
        let key = &definition.primary_key;
        let key = if key.iter().any(pages_badly) {
            &[][..]
        } else {
            key
        };
        Self {
            table,
            columns,
            key: key.to_vec(),
        }
    }

    /// Reads short ranges of the primary key, so as to hold no snapshot and block no DDL.
    pub async fn run(&mut self, endpoint: &Endpoint) -> Result<()> {
        let mut connection = endpoint.connect().await?;
        let mut after = Vec::new();
        loop {
            let began = Instant::now();
            let (count, last) = self.read(&mut connection, &after).await?;
            let is_settled = |column: &Searched| column.sought.without(column.found).is_empty();
            let is_over = self.key.is_empty() || self.columns.iter().all(is_settled);
            match last {
                Some(row) if count == ROWS_PER_QUERY && !is_over => {
                    after = row.unwrap().split_off(self.columns.len());
                }
                _ => break,
            }
            tokio::time::sleep(began.elapsed() * REST).await;
        }
        connection.close().await;
        Ok(())
    }

    async fn read(
        &mut self,
        from: &mut Connection,
        after: &[Value],
    ) -> Result<(usize, Option<Row>)> {
        let (sql, values) = self.query(after);
        let (server, deadline) = (&from.server, from.deadline);
        let mut rows = within(server, deadline, from.conn.exec_iter(sql, values)).await?;
        let (mut count, mut last) = (0, None);
        while let Some(row) = within(server, deadline, rows.next()).await? {
            for (index, column) in self.columns.iter_mut().enumerate() {
                if let Some(Value::Bytes(text)) = row.as_ref(index) {
                    column.found = column.found.with(column.sought.among(text));
                }
            }
            count += 1;
            last = Some(row);
        }
        Ok((count, last))
    }

    fn query(&self, after: &[Value]) -> (String, Vec<Value>) {
        let key: Vec<String> = self.key.iter().map(|name| quoted(name)).collect();
        let columns = self.columns.iter().map(|column| quoted(&column.name));
        let columns: Vec<String> = columns.chain(key.iter().cloned()).collect();
        let mut sql = format!(
            "SELECT {} FROM {}",
            columns.join(", "),
            qualified(&self.table)
        );
        // Spelt out, because MariaDB uses no index for `(a, b) > (?, ?)`.
        let mut values = Vec::new();
        for (index, _) in after.iter().enumerate() {
            sql += if index == 0 { " WHERE " } else { " OR " };
            for equal in &key[..index] {
                sql += &format!("{equal} = ? AND ");
            }
            sql += &format!("{} > ?", key[index]);
            values.extend_from_slice(&after[..=index]);
        }
        if !key.is_empty() {
            sql += &format!(" ORDER BY {} LIMIT {ROWS_PER_QUERY}", key.join(", "));
        }
        (sql, values)
    }
}
