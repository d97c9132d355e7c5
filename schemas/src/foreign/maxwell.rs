//! Maxwell's messages: one row each, with typed JSON values and no word on the columns' types.

use serde::Deserialize;

use super::field::{Authority, Field, Value};
use super::json::{Object, Text, Token};
use super::notice::{Flaw, Format, Notice, Row, Rows};
use super::text::{from_base64, from_bytes, is_clock};
use crate::canal::Change;
use crate::table::TableName;
use crate::value::ColumnType;

#[derive(Deserialize)]
struct Message<'a> {
    database: String,
    table: Option<String>,
    #[serde(rename = "type", borrow)]
    kind: Text<'a>,
    sql: Option<String>,
    ts: Option<u64>,
    primary_key_columns: Option<Vec<String>>,
    #[serde(borrow)]
    data: Option<Object<'a>>,
    #[serde(borrow)]
    old: Option<Object<'a>>,
}

pub(super) fn parse(text: &str) -> Result<Notice<'_>, Flaw> {
    let message: Message = serde_json::from_str(text)?;
    let database = message.database;
    if let Some(sql) = message.sql {
        return Ok(Notice::Statement { database, sql });
    }
    let table = TableName::new(database, message.table.ok_or(Flaw::Lacks("table"))?);
    let event_ms = message.ts.map(|seconds| seconds.saturating_mul(1000));
    let (change, event_ms) = match &*message.kind.0 {
        "insert" => (Change::Insert, event_ms),
        "update" => (Change::Update, event_ms),
        "delete" => (Change::Delete, event_ms),
        "bootstrap-insert" => (Change::Insert, None),
        "bootstrap-start" | "bootstrap-complete" => return Ok(Notice::Nothing),
        _ => return Ok(Notice::Changed(table)),
    };
    let row = Row {
        image: message.data.ok_or(Flaw::Lacks("data"))?,
        old: message.old.unwrap_or_default(),
    };
    Ok(Notice::Rows(Rows {
        table,
        change,
        event_ms,
        rows: vec![row],
        format: Format::Maxwell,
        description: "",
        primary_key: message.primary_key_columns.unwrap_or_default(),
    }))
}

pub(super) fn value<'a>(field: &Field, json: &'a str) -> Value<'a> {
    let token = Token::of(json);
    if field.authority == Authority::Nobody {
        return untyped(token);
    }
    match (&field.column_type, token) {
        // JSON's own null and an ENUM's invalid value are written as NULL is.
        (ColumnType::Enum(_), Token::Null) => Value::LOST,
        (_, Token::Null) if field.is("json") => Value::LOST,
        (_, Token::Null) => Value::Null,
        _ if field.is("json") => Value::Exact(json.into()),
        // Bits beyond the 31st are shifted into the wrong places.
        (ColumnType::Integer { .. }, _) if field.is("bit") && field.size() > Some(31) => {
            Value::LOST
        }
        (
            ColumnType::Integer { .. }
            | ColumnType::Decimal { .. }
            | ColumnType::Float { .. }
            | ColumnType::Year,
            Token::Number(number),
        ) => Value::Exact(number.into()),
        (ColumnType::Enum(_), Token::Text(label)) => {
            Value::or_lost(field.number_of([&*label].into_iter()))
        }
        (ColumnType::Set(_), Token::Other(list)) => {
            let labels = serde_json::from_str::<Vec<String>>(list).ok();
            Value::or_lost(labels.and_then(|it| field.number_of(it.iter().map(String::as_str))))
        }
        (ColumnType::Bytes { .. }, Token::Text(text)) if !field.is("vector") => {
            Value::or_lost(from_base64(&text).map(from_bytes))
        }
        (ColumnType::Date | ColumnType::DateTime { .. } | ColumnType::Text, Token::Text(text)) => {
            Value::Exact(text)
        }
        // That leaves TIME, which Maxwell wraps into one day.
        _ => Value::LOST,
    }
}

fn untyped(token: Token<'_>) -> Value<'_> {
    match token {
        Token::Null => Value::Null,
        Token::Number(number) if number.parse::<i128>().is_ok() => Value::Exact(number.into()),
        Token::Text(time) if is_clock(&time) && !time.contains(' ') => Value::Lost(time),
        Token::Text(text) if !text.is_empty() && from_base64(&text).is_some() => Value::Lost(text),
        Token::Text(text) => Value::Exact(text),
        Token::Other(json) => Value::Lost(format!("{json} ").into()),
        // A DECIMAL keeps the zeros of its scale, and a float does not.
        Token::Number(_) | Token::Bool(_) => Value::LOST,
    }
}
