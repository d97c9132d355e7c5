//! JSON whose values stay as they were written, since numbers must not pass through a float.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::text::{from_base64, is_clock};
pub(super) use crate::canal::Text;
use crate::table::MAX_COLUMNS;

/// A row: names, and the JSON text of their values.
#[derive(Debug, Default)]
pub(super) struct Object<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

pub(super) enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    /// An array or an object, or a string that is no Unicode.
    Other(&'a str),
}

impl<'a> Token<'a> {
    /// `json` is one valid value.
    pub fn of(json: &'a str) -> Self {
        match json.bytes().next() {
            Some(b'n') => Self::Null,
            Some(first @ (b't' | b'f')) => Self::Bool(first == b't'),
            Some(b'-' | b'0'..=b'9') => Self::Number(json),
            _ => serde_json::from_str(json).map_or(Self::Other(json), |Text(it)| Self::Text(it)),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = fields.next_entry::<_, &RawValue>()? {
            if self.0.len() == MAX_COLUMNS {
                return Err(Error::custom("too many columns"));
            }
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

/// A JSON column's document as MySQL prints it. `None` if a tool may have printed one of its values
/// otherwise: a double in Java's notation, a date without its microseconds, or bytes.
pub(super) fn as_mysql_prints(document: &str, keeps_doubles: bool) -> Option<String> {
    let mut rest = serde_json::from_str::<&RawValue>(document).ok()?.get();
    let mut printed = String::with_capacity(rest.len());
    while let Some(first) = rest.bytes().next() {
        let length = match first {
            b'"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
                let Text(text) = strings.next()?.ok()?;
                let is_key = rest[strings.byte_offset()..].trim_start().starts_with(':');
                let may_be_typed = is_clock(&text) || from_base64(&text).is_some();
                if may_be_typed && !is_key || text.contains('\u{fffd}') {
                    return None;
                }
                printed += &serde_json::to_string(&text).ok()?;
                strings.byte_offset()
            }
            b'-' | b'0'..=b'9' => {
                let is_figure = |it: char| it.is_ascii_digit() || "+-.eE".contains(it);
                let number = &rest[..rest.find(|it| !is_figure(it)).unwrap_or(rest.len())];
                let is_doubtful = match number.contains('.') {
                    true => number.len() > 15,
                    // A binlog library may write a whole double from 10^7 up as an integer.
                    false => !keeps_doubles && number.trim_start_matches('-').len() > 7,
                };
                if is_doubtful || number.contains(['e', 'E']) {
                    return None;
                }
                printed += number;
                number.len()
            }
            _ => {
                printed.extend((!first.is_ascii_whitespace()).then_some(char::from(first)));
                printed.extend(matches!(first, b',' | b':').then_some(' '));
                1
            }
        };
        rest = rest.get(length..)?;
    }
    Some(printed)
}
