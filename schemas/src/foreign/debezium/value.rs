//! Debezium's values. Without a schema they are taken to be in the connector's default encodings,
//! and are lost wherever they could be in another.

use num_bigint::BigInt;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::foreign::field::{Authority, ColumnDefault, Encoding, Field, Value};
use crate::foreign::json::Token;
use crate::foreign::text::{datetime, from_base64, from_bytes, is_clock, plain_decimal};
use crate::value::ColumnType;

/// What stands for a value that the binlog left out, as text and as bytes.
const UNAVAILABLE: [&str; 2] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
];
const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// Enough for the 65 digits of a DECIMAL.
const MAX_DECIMAL_BYTES: usize = 32;

pub fn value<'a>(field: &Field, token: Token<'a>) -> Value<'a> {
    let is_dated = |field: &Field| match field.column_type {
        ColumnType::Date | ColumnType::DateTime { .. } => true,
        ColumnType::Figures => {
            (field.encoding.as_ref()).is_none_or(|it| it.logical.ends_with("stamp"))
        }
        _ => false,
    };
    match token {
        // A zero date is written as NULL is, or else as the epoch.
        Token::Null if is_dated(field) => Value::LOST,
        Token::Null => Value::Null,
        Token::Text(text) if UNAVAILABLE.contains(&&*text) => Value::LOST,
        // An ENUM's or SET's label keeps the escapes that it had in the DDL.
        Token::Text(text) if text.contains('\\') && may_be_label(field) => Value::Lost(text),
        token if field.authority == Authority::Nobody => untyped(token),
        Token::Text(text) if field.column_type == ColumnType::Text => Value::Exact(text),
        token => Value::or_lost(typed(field, token)),
    }
}

/// Unless it is told otherwise, the converter writes a column's default in place of NULL.
pub fn may_hide_null(field: &Field, json: &str) -> bool {
    match (&field.encoding, &field.default) {
        _ if json == "null" || !field.column.nullable => false,
        (Some(encoding), _) => encoding.stand_in.as_deref() == Some(json),
        (None, ColumnDefault::Unknown) => true,
        (None, ColumnDefault::Null) => false,
        (None, ColumnDefault::Text(default)) => match value(field, Token::of(json)) {
            Value::Exact(text) => !differs(&field.column_type, &text, default).unwrap_or(false),
            Value::Null | Value::Lost(_) => true,
        },
    }
}

/// Whether a value is sure not to be the default that MySQL shows. `None` if there is no telling.
fn differs(column_type: &ColumnType, value: &str, default: &str) -> Option<bool> {
    match column_type {
        // A FLOAT's default is shown with six digits.
        ColumnType::Integer { .. } | ColumnType::Decimal { .. } | ColumnType::Float { .. } => {
            let (value, default) = (value.parse::<f64>().ok()?, default.parse::<f64>().ok()?);
            Some((value - default).abs() > default.abs() * 1e-5)
        }
        // CURRENT_TIMESTAMP is written as the epoch, which is lost already.
        ColumnType::DateTime { .. } => Some(default.starts_with(char::is_alphabetic)),
        ColumnType::Text | ColumnType::Enum(_) => {
            let mut text = Vec::new();
            column_type.key_text(value, &mut text)?;
            let is_literal = default.is_ascii() && !default.contains(['\'', '\\', '(', '?']);
            let default = default.trim().as_bytes();
            is_literal.then(|| !text.trim_ascii().eq_ignore_ascii_case(default))
        }
        _ => None,
    }
}

fn may_be_label(field: &Field) -> bool {
    let is_label = |it: &Encoding| it.logical.starts_with("Enum");
    field.authority != Authority::MySql && field.encoding.as_ref().is_none_or(is_label)
}

/// A number may be a date or a time, and base64 may be bytes, bits or a DECIMAL.
fn untyped(token: Token<'_>) -> Value<'_> {
    match token {
        Token::Text(text) if text.is_empty() => Value::Exact(text),
        Token::Text(text) if from_base64(&text).is_some() => Value::Lost(text),
        Token::Text(text) if is_clock(&text) || text.starts_with(['{', '[']) => {
            Value::Lost(format!("{text}: ").into())
        }
        Token::Text(text) => Value::Exact(text),
        Token::Other(json) => Value::Lost(geometry(json).unwrap_or_default().into()),
        _ => Value::LOST,
    }
}

fn typed(field: &Field, token: Token<'_>) -> Option<String> {
    let encoding = field.encoding.as_ref();
    match (&field.column_type, token) {
        (ColumnType::Integer { .. }, token) => integer(field, token),
        (ColumnType::Decimal { scale, .. }, token) => decimal(field, *scale, token),
        (ColumnType::Float { .. } | ColumnType::Year, Token::Number(it)) => Some(it.into()),
        (ColumnType::Enum(_), Token::Text(label)) => field.number_of([&*label].into_iter()),
        (ColumnType::Set(_), Token::Text(labels)) => field.number_of(labels.split_terminator(',')),
        (ColumnType::Bytes { .. }, Token::Text(text)) => {
            let is_base64 = encoding.is_some_and(|it| it.literal == "bytes");
            let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let is_sure = is_base64 || text.is_empty() || !text.bytes().all(is_hex);
            from_base64(&text).filter(|_| is_sure).map(from_bytes)
        }
        (ColumnType::Bytes { .. }, Token::Other(json)) => geometry(json).or_else(|| vector(json)),
        (ColumnType::Date, Token::Number(days)) => {
            let days = days.parse::<i64>().ok().filter(|days| *days != 0)?;
            Some(
                datetime(days.checked_mul(DAY_MICROSECONDS)?)?
                    .get(..10)?
                    .into(),
            )
        }
        (ColumnType::DateTime { .. } | ColumnType::Figures, Token::Text(text)) => {
            let text = text.strip_suffix('Z')?.replacen('T', " ", 1);
            let is_epoch = text.trim_end_matches(['0', '.', ':']) == "1970-01-01 ";
            let is_padded = encoding.is_none_or(|it| it.logical == "ZonedTimestamp");
            (!is_epoch && (is_padded || field.authority == Authority::MySql)).then_some(text)
        }
        (&ColumnType::DateTime { precision }, Token::Number(count)) => {
            let usual = if precision > 3 { 1 } else { 1000 };
            let count = microseconds(count, encoding, usual, precision).filter(|it| *it != 0)?;
            // Milliseconds that were taken for microseconds end up in 1970.
            datetime(count).filter(|text| encoding.is_some() || !text.starts_with("1970"))
        }
        (&ColumnType::Time { precision }, Token::Number(count)) => {
            // Debezium makes no promise of negative times.
            let count = u64::try_from(microseconds(count, encoding, 1, precision)?).ok()?;
            let (seconds, fraction) = (count / 1_000_000, count % 1_000_000);
            let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
            Some(format!(
                "{hours:02}:{minutes:02}:{seconds:02}.{fraction:06}"
            ))
        }
        _ => None,
    }
}

fn integer(field: &Field, token: Token<'_>) -> Option<String> {
    let is_unsigned = field.column.mysql_type.contains("unsigned");
    match token {
        // A BOOL is a TINYINT, and true stands for all its values but 0.
        Token::Bool(flag) => (!flag || field.is("bit")).then(|| u8::from(flag).to_string()),
        Token::Text(text) if field.is("bit") => {
            let bytes = from_base64(&text).filter(|bytes| bytes.len() <= 8)?;
            let bytes = bytes.into_iter().rev();
            Some((bytes.fold(0, |number, byte| number << 8 | u64::from(byte))).to_string())
        }
        Token::Text(text) => unscaled(&text, 0),
        // BIGINT UNSIGNED wraps round, and a schema does not say whether a BIGINT is one.
        Token::Number(number) if number.starts_with('-') && field.is("bigint") => {
            let is_wide = (field.encoding.as_ref()).is_some_and(|it| it.literal == "int64");
            match number.parse::<i64>().ok()? {
                _ if is_wide && field.authority == Authority::Message => None,
                number if is_unsigned => Some(number.cast_unsigned().to_string()),
                number => Some(number.to_string()),
            }
        }
        Token::Number(number) => Some(number.into()),
        Token::Null | Token::Other(_) => None,
    }
}

fn decimal(field: &Field, scale: usize, token: Token<'_>) -> Option<String> {
    let encoding = field.encoding.as_ref();
    let is_decimal = encoding.map(|it| it.logical == "Decimal");
    match token {
        // A double keeps 15 digits.
        Token::Number(number) => {
            (is_decimal == Some(true) || field.size() <= Some(15)).then(|| number.into())
        }
        Token::Text(text) => {
            let as_bytes = unscaled(&text, encoding.and_then(|it| it.scale).unwrap_or(scale));
            let as_text = plain_decimal(&text);
            match is_decimal {
                Some(true) => as_bytes,
                Some(false) => as_text,
                None => as_bytes.xor(as_text),
            }
        }
        _ => None,
    }
}

/// A big-endian two's complement integer in base64, with a point `scale` places from its end.
fn unscaled(text: &str, scale: usize) -> Option<String> {
    let bytes = from_base64(text).filter(|it| (1..=MAX_DECIMAL_BYTES).contains(&it.len()))?;
    plain_decimal(&format!(
        "{}e-{scale}",
        BigInt::from_signed_bytes_be(&bytes)
    ))
}

/// `usual` is the microseconds in a unit when no schema names it.
fn microseconds(count: &str, encoding: Option<&Encoding>, usual: i64, digits: u32) -> Option<i64> {
    let count: i64 = count.parse().ok()?;
    match encoding.map(|it| &*it.logical) {
        None => count.checked_mul(usual),
        Some("MicroTime" | "MicroTimestamp") => Some(count),
        Some("NanoTime") => Some(count / 1000),
        Some("Time" | "Timestamp") if digits <= 3 => count.checked_mul(1000),
        Some(_) => None,
    }
}

/// MySQL stores the SRID, and then the well-known binary.
fn geometry(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Geometry {
        wkb: String,
        srid: Option<u32>,
    }
    let Geometry { wkb, srid } = serde_json::from_str(json).ok()?;
    let srid = srid.unwrap_or(0).to_le_bytes();
    Some(from_bytes(srid.into_iter().chain(from_base64(&wkb)?)))
}

fn vector(json: &str) -> Option<String> {
    let numbers: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    let bytes = |number: &&RawValue| Some(number.get().parse::<f32>().ok()?.to_le_bytes());
    let bytes = numbers.iter().map(bytes).collect::<Option<Vec<_>>>()?;
    Some(from_bytes(bytes.into_flattened()))
}
