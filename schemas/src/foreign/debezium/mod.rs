//! Debezium's messages, with or without their schemas.

mod schema;
mod value;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub(super) use schema::fields;
pub(super) use value::{may_hide_null, value};

use super::json::{Object, Text};
use super::notice::{Flaw, Format, Notice, Row, Rows};
use crate::canal::Change;
use crate::table::TableName;

/// A payload, or a payload and its schema.
#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<Box<Message<'a>>>,
    #[serde(borrow)]
    op: Option<Text<'a>>,
    #[serde(borrow)]
    before: Option<Object<'a>>,
    #[serde(borrow)]
    after: Option<Object<'a>>,
    source: Option<Source>,
    ddl: Option<String>,
    #[serde(rename = "databaseName")]
    database_name: Option<String>,
}

#[derive(Deserialize)]
struct Source {
    db: Option<String>,
    table: Option<String>,
    ts_ms: Option<u64>,
    #[serde(default)]
    snapshot: serde_json::Value,
}

impl Source {
    fn table(self) -> Option<TableName> {
        Some(TableName::new(self.db?, self.table?))
    }

    fn is_snapshot(&self) -> bool {
        let flag = &self.snapshot;
        flag == true || flag.as_str().is_some_and(|text| text != "false")
    }
}

/// A tombstone, a heartbeat or a transaction's marker, which have no other fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(dead_code, reason = "only the names of the fields matter")]
struct Aside {
    schema: Option<IgnoredAny>,
    payload: Option<Box<Aside>>,
    ts_ms: Option<IgnoredAny>,
    status: Option<String>,
    id: Option<String>,
    event_count: Option<IgnoredAny>,
    data_collections: Option<IgnoredAny>,
}

pub(super) fn parse(text: &str) -> Result<Notice<'_>, Flaw> {
    let mut message: Message = serde_json::from_str(text)?;
    let description = message.schema.map_or("", RawValue::get);
    if let Some(payload) = message.payload.take() {
        message = *payload;
    }
    let Some(source) = message.source else {
        let aside = serde_json::from_str::<Aside>(text).ok();
        return aside.map(|_| Notice::Nothing).ok_or(Flaw::Lacks("source"));
    };
    if let Some(sql) = message.ddl {
        let database = message.database_name.unwrap_or_default();
        // A snapshot sets the server's character set, and then drops and creates every table.
        return Ok(match source.is_snapshot() {
            true if sql.starts_with("SET ") => Notice::Snapshot,
            true => Notice::Nothing,
            false => Notice::Statement { database, sql },
        });
    }
    let event_ms = source.ts_ms.filter(|_| !source.is_snapshot());
    let table = source.table().ok_or(Flaw::Lacks("source.table"))?;
    let (change, image, old) = match &*message.op.ok_or(Flaw::Lacks("op"))?.0 {
        "c" | "r" => (Change::Insert, message.after, None),
        "u" => (Change::Update, message.after, message.before),
        "d" => (Change::Delete, message.before, None),
        _ => return Ok(Notice::Changed(table)),
    };
    let row = Row {
        image: image.ok_or(Flaw::Lacks("before` or `after"))?,
        old: old.unwrap_or_default(),
    };
    Ok(Notice::Rows(Rows {
        table,
        change,
        event_ms,
        rows: vec![row],
        format: Format::Debezium,
        description,
        primary_key: Vec::new(),
    }))
}

pub(super) fn named_table(body: &[u8]) -> Option<TableName> {
    #[derive(Deserialize)]
    struct Named {
        payload: Option<Box<Named>>,
        source: Option<Source>,
    }
    let named: Named = serde_json::from_slice(body).ok()?;
    let inner = named.payload.and_then(|payload| payload.source);
    inner.or(named.source)?.table()
}
