//! The messages of other change-capture tools, brought to the spelling of our own.
//!
//! [`Format::parse`] finds out what a message says, and a table's [`Decoder`] then reads the values
//! of its rows. A value that a format has blurred is never guessed: it comes out as lost.

mod canal;
mod debezium;
mod decoder;
mod field;
mod json;
mod maxwell;
mod text;

use std::fmt;

pub use decoder::{Decoded, Decoder, Definition};
pub use field::{Declared, Value};
use json::Object;
use serde::Deserialize;

use crate::canal::Change;
use crate::table::TableName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Canal,
    Debezium,
    Maxwell,
}

/// What a message says.
#[derive(Debug)]
pub enum Notice<'a> {
    /// A tombstone, a heartbeat or a transaction's marker.
    Nothing,
    Rows(Rows<'a>),
    /// DDL, or a write that was logged as a statement.
    Statement {
        database: String,
        sql: String,
    },
    /// Any of the table's rows may have changed.
    Changed(TableName),
    /// The tool is starting afresh, from the tables as they are now.
    Snapshot,
}

/// Rows of one table that changed in one way.
#[derive(Debug)]
pub struct Rows<'a> {
    pub table: TableName,
    pub change: Change,
    /// `None` for rows that were copied from the table, and did not just change.
    pub event_ms: Option<u64>,
    pub rows: Vec<Row<'a>>,
    format: Format,
    /// The JSON in which the message gives its columns' types. It is empty if there is none.
    description: &'a str,
    primary_key: Vec<String>,
}

#[derive(Debug)]
pub struct Row<'a> {
    /// The row as it was inserted, deleted, or left by an update.
    image: Object<'a>,
    /// An update's previous values.
    old: Object<'a>,
}

/// It never quotes the message, whose values may be secret.
#[derive(Debug, thiserror::Error)]
#[error("it is not a {format} message: {cause}")]
pub struct Unreadable {
    format: Format,
    cause: Flaw,
    /// The table that it names all the same.
    pub table: Option<TableName>,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("it is not UTF-8")]
    Encoding(#[from] std::str::Utf8Error),
    #[error("its JSON does not fit, at column {}", .0.column())]
    Json(#[from] serde_json::Error),
    #[error("it lacks `{0}`")]
    Lacks(&'static str),
}

impl Format {
    pub fn parse(self, body: &[u8]) -> Result<Notice<'_>, Unreadable> {
        let outcome = str::from_utf8(body).map_err(Flaw::from).and_then(|text| {
            match (text.trim_start_matches('\u{feff}').trim(), self) {
                ("" | "null", _) => Ok(Notice::Nothing),
                (text, Self::Canal) => canal::parse(text),
                (text, Self::Debezium) => debezium::parse(text),
                (text, Self::Maxwell) => maxwell::parse(text),
            }
        });
        outcome.map_err(|cause| Unreadable {
            format: self,
            cause,
            table: crate::canal::named_table(body).or_else(|| debezium::named_table(body)),
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
