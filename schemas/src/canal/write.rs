//! Writes rows straight into a message, with no allocation per row.

use std::sync::Arc;

use super::{Cell, Change};
use crate::record::Header;
use crate::table::{Table, TableName};

/// The parts of a message that depend only on its table.
#[derive(Debug)]
pub struct Envelope {
    table: Table,
    /// `"name":` for each column.
    labels: Vec<Vec<u8>>,
    before_event_time: Vec<u8>,
    before_old: Vec<u8>,
    before_send_time: Vec<u8>,
}

impl Envelope {
    /// `table` lists the published columns, in the order in which rows give their cells.
    pub fn new(table: Table, primary_key: &[String]) -> Self {
        let columns = || table.columns.iter();
        let labels = columns().map(|column| format!("{}:", json(&column.name)));
        let labels: Vec<String> = labels.collect();
        let object = |value: &dyn Fn(&str) -> String| {
            let pairs = labels.iter().zip(columns());
            let pairs =
                pairs.map(|(label, column)| format!("{label}{}", value(&column.mysql_type)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
        };
        let mysql_types = object(&|mysql_type| json(&mysql_type));
        let jdbc_types = object(&|mysql_type| jdbc_type(mysql_type).to_string());
        // A part of a key would pass for the whole of it.
        let key_is_published = primary_key.iter().all(|name| table.column(name).is_some());
        let key = json(&(key_is_published && !primary_key.is_empty()).then_some(primary_key));
        let (database, name) = (json(&table.name.database), json(&table.name.table));
        Self {
            labels: labels.into_iter().map(String::into_bytes).collect(),
            before_event_time: format!(r#"],"database":{database},"es":"#).into(),
            before_old: format!(
                r#","gtid":"","id":0,"isDdl":false,"mysqlType":{mysql_types},"old":"#
            )
            .into(),
            before_send_time: format!(
                r#","pkNames":{key},"sql":"","sqlType":{jdbc_types},"table":{name},"ts":"#
            )
            .into(),
            table,
        }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }
}

/// A message of a statement that changed a table. `kind` is Canal's name for it.
pub fn write_ddl(kind: &str, table: &TableName, sql: &str, event_ms: u64) -> Vec<u8> {
    crate::record::encode(&serde_json::json!({
        "data": null, "database": table.database, "es": event_ms, "gtid": "", "id": 0,
        "isDdl": true, "mysqlType": null, "old": null, "pkNames": null, "sql": sql,
        "sqlType": null, "table": table.table, "ts": crate::now_ms(), "type": kind,
    }))
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("strings and lists of them are JSON")
}

/// The `java.sql.Types` code that Canal gives a column.
fn jdbc_type(mysql_type: &str) -> i32 {
    let name = mysql_type.split(['(', ' ']).next().unwrap_or_default();
    match name {
        "bit" | "set" => -7,
        "tinyint" => -6,
        "bigint" if mysql_type.contains("unsigned") => 3,
        "bigint" => -5,
        "char" => 1,
        "decimal" => 3,
        "mediumint" | "int" | "enum" => 4,
        "smallint" => 5,
        "float" => 7,
        "double" => 8,
        "varchar" | "year" | "json" | "uuid" | "inet4" | "inet6" => 12,
        "date" => 91,
        "time" => 92,
        "datetime" | "timestamp" => 93,
        _ if name.ends_with("text") => 2005,
        _ => 2004,
    }
}

/// A message under construction. It is empty again after [`Writer::finish`].
#[derive(Debug)]
pub struct Writer {
    envelope: Arc<Envelope>,
    change: Change,
    data: Vec<u8>,
    old: Vec<u8>,
    unlogged: Vec<bool>,
    rows: usize,
}

impl Writer {
    pub fn new(envelope: Arc<Envelope>, change: Change) -> Self {
        Self {
            unlogged: vec![false; envelope.labels.len()],
            envelope,
            change,
            data: Vec::new(),
            old: Vec::new(),
            rows: 0,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the rows so far.
    pub fn bytes(&self) -> usize {
        self.data.len() + self.old.len()
    }

    /// Adds an inserted or a deleted row. `cell` gives its columns by index.
    pub fn push<'a>(&mut self, cell: impl Fn(usize) -> Cell<'a>) {
        debug_assert_ne!(self.change, Change::Update);
        write_object(&self.envelope.labels, cell, &mut self.data);
        self.rows += 1;
    }

    /// Adds an updated row. A column that the binlog leaves out of the new image because it did
    /// not change must be given in `after` too: here, unknown means that it may be anything.
    pub fn push_update<'a>(
        &mut self,
        before: impl Fn(usize) -> Cell<'a>,
        after: impl Fn(usize) -> Cell<'a>,
    ) {
        debug_assert_eq!(self.change, Change::Update);
        write_object(&self.envelope.labels, &after, &mut self.data);
        let previous = |column| match before(column) {
            cell if cell == after(column) => Cell::Unknown,
            Cell::Unknown => {
                self.unlogged[column] = true;
                Cell::Unknown
            }
            cell => cell,
        };
        write_object(&self.envelope.labels, previous, &mut self.old);
        self.rows += 1;
    }

    /// Replaces `body` with the message, and completes `header` with what its JSON cannot say.
    /// `event_ms` is when the oldest of its rows was written.
    pub fn finish(&mut self, event_ms: u64, header: &mut Header, body: &mut Vec<u8>) {
        let envelope = &*self.envelope;
        let mut number = itoa::Buffer::new();
        body.clear();
        body.extend(br#"{"data":["#);
        body.append(&mut self.data);
        body.extend(&envelope.before_event_time);
        body.extend(number.format(event_ms).as_bytes());
        body.extend(&envelope.before_old);
        if self.change == Change::Update {
            body.push(b'[');
            body.append(&mut self.old);
            body.push(b']');
        } else {
            body.extend(b"null");
        }
        body.extend(&envelope.before_send_time);
        body.extend(number.format(crate::now_ms()).as_bytes());
        body.extend(br#","type":""#);
        body.extend(self.change.name().as_bytes());
        body.extend(br#""}"#);

        header.unlogged.clear();
        header.holds.clear();
        for (column, unlogged) in envelope.table.columns.iter().zip(&mut self.unlogged) {
            if std::mem::take(unlogged) {
                header.unlogged.push(column.name.clone());
            }
            if !column.holds.is_empty() {
                header
                    .holds
                    .insert(column.name.clone(), column.holds.clone());
            }
        }
        self.rows = 0;
    }
}

/// Appends one element to a JSON array's inside, leaving unknown cells out.
fn write_object<'a>(
    labels: &[Vec<u8>],
    mut cell: impl FnMut(usize) -> Cell<'a>,
    out: &mut Vec<u8>,
) {
    if !out.is_empty() {
        out.push(b',');
    }
    out.push(b'{');
    let start = out.len();
    for (column, label) in labels.iter().enumerate() {
        let text = match cell(column) {
            Cell::Unknown => continue,
            Cell::Null => None,
            Cell::Text(text) => Some(text),
        };
        if out.len() > start {
            out.push(b',');
        }
        out.extend_from_slice(label);
        serde_json::to_writer(&mut *out, &text).expect("writing to memory does not fail");
    }
    out.push(b'}');
}
