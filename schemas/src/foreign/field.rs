//! One column of another tool's messages: what is known of it, and what its values must look like.

use std::borrow::Cow;
use std::sync::OnceLock;

use super::json::as_mysql_prints;
use super::notice::Format;
use super::text::{plain_decimal, with_precision};
use crate::canal::Cell;
use crate::pattern::Pattern;
use crate::value::ColumnType;

/// A column as MySQL declares it.
#[derive(Clone, Debug)]
pub struct Declared {
    pub name: String,
    pub mysql_type: String,
    pub charset: Option<String>,
    pub nullable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// In the spelling of our own messages.
    Exact(Cow<'a, str>),
    /// It may hold any punctuation of this text.
    Lost(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub(super) const LOST: Self = Self::Lost(Cow::Borrowed(""));

    pub(super) fn or_lost(text: Option<impl Into<Cow<'a, str>>>) -> Self {
        text.map_or(Self::LOST, |text| Self::Exact(text.into()))
    }

    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Exact(text) => Cell::Text(text),
            Self::Lost(_) => Cell::Unknown,
        }
    }
}

/// Who gave a column its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Authority {
    MySql,
    Message,
    /// Nobody did, and the type only says what shape the values seem to have.
    Nobody,
}

/// How Debezium's schema says that a column's values are written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub literal: String,
    /// The last part of the logical type's name.
    pub logical: String,
    pub scale: Option<usize>,
    /// The JSON that may be written in place of NULL.
    pub stand_in: Option<String>,
}

/// A column's DEFAULT, as MySQL shows it.
#[derive(Debug)]
pub(super) enum ColumnDefault {
    Unknown,
    Null,
    Text(String),
}

#[derive(Debug)]
pub(super) struct Field {
    pub column: Declared,
    pub authority: Authority,
    pub column_type: ColumnType,
    pub encoding: Option<Encoding>,
    pub default: ColumnDefault,
    /// Some rule names other keys for a NULL than for any value.
    pub minds_null: bool,
    shape: OnceLock<Pattern>,
}

impl Field {
    pub fn new(column: Declared, authority: Authority) -> Self {
        Self {
            column_type: ColumnType::parse(&column.mysql_type),
            column,
            authority,
            encoding: None,
            default: ColumnDefault::Unknown,
            minds_null: false,
            shape: OnceLock::new(),
        }
    }

    pub fn undeclared(name: &str, mysql_type: &str, authority: Authority) -> Self {
        let column = Declared {
            name: name.to_owned(),
            mysql_type: mysql_type.to_owned(),
            charset: None,
            nullable: true,
        };
        Self::new(column, authority)
    }

    /// Whether the type's name is this one, in any letter case.
    pub fn is(&self, name: &str) -> bool {
        let own = self.column.mysql_type.split(['(', ' ']).next();
        own.is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// The first number in the type's brackets.
    pub fn size(&self) -> Option<u32> {
        let (_, inside) = self.column.mysql_type.split_once('(')?;
        inside.split([',', ')']).next()?.trim().parse().ok()
    }

    /// Holds what a format has made of a value against the column's definition.
    pub fn vet<'a>(&self, value: Value<'a>, format: Format) -> Value<'a> {
        match value {
            Value::Null if !self.column.nullable => Value::LOST,
            Value::Exact(text) => self.checked(text, format),
            other => other,
        }
    }

    /// A value that its type cannot have was misread, by the tool or by us.
    fn checked<'a>(&self, text: Cow<'a, str>, format: Format) -> Value<'a> {
        let text = match &self.column_type {
            ColumnType::Text if self.is("json") => {
                let lost = || Value::Lost(format!("{text}: ").into());
                return as_mysql_prints(&text, format == Format::Canal)
                    .map_or_else(lost, |it| Value::Exact(it.into()));
            }
            ColumnType::Text if self.is_garbled(&text) => return Value::Lost(text),
            ColumnType::Text => return Value::Exact(text),
            ColumnType::Decimal { scale, .. } => plain_decimal(&text)
                .filter(|it| it.split_once('.').is_none_or(|it| it.1.len() <= *scale))
                .map(Cow::Owned),
            ColumnType::DateTime { precision } | ColumnType::Time { precision } => {
                with_precision(&text, *precision).map(Cow::Owned)
            }
            ColumnType::Year if matches!(&*text, "0" | "1900") => Some("0000".into()),
            _ => Some(text),
        };
        Value::or_lost(text.filter(|text| self.has_shape(text)))
    }

    fn has_shape(&self, text: &str) -> bool {
        let mut key = Vec::new();
        let shape = (self.shape).get_or_init(|| Pattern::from_iter(self.column_type.shape(&[])));
        // `information_schema` shows `?` in place of a label's character above U+FFFF.
        let has_labels = matches!(self.column_type, ColumnType::Enum(_) | ColumnType::Set(_));
        self.column_type.key_text(text, &mut key).is_some()
            && !(has_labels && key.contains(&b'?'))
            && shape.matches(&key)
    }

    /// Java and MySQL map parts of the legacy character sets differently, and Java takes a
    /// wide one's leading U+FEFF for a byte-order mark.
    fn is_garbled(&self, text: &str) -> bool {
        let is_sure = |character: char| match self.column.charset.as_deref() {
            _ if character == '\u{fffd}' => false,
            None | Some("latin1" | "utf8" | "utf8mb3" | "utf8mb4") => true,
            Some("ucs2" | "utf16" | "utf16le" | "utf32" | "swe7") => false,
            Some("gbk" | "gb2312" | "gb18030") if ('一'..='龥').contains(&character) => true,
            Some(_) => character.is_ascii(),
        };
        // These are stored as bytes, which the tools do not all know how to print.
        let is_binary = self.is("inet4") || self.is("inet6") || self.is("uuid") && text.len() != 36;
        is_binary || !text.chars().all(is_sure)
    }

    /// The position of an ENUM's label, or the bits of a SET's.
    pub fn number_of<'l>(&self, mut members: impl Iterator<Item = &'l str>) -> Option<String> {
        let find = |labels: &[String], member| labels.iter().position(|label| label == member);
        match &self.column_type {
            ColumnType::Enum(labels) => match members.next()? {
                "" => Some("0".to_owned()),
                member => Some((find(labels, member)? + 1).to_string()),
            },
            ColumnType::Set(labels) => {
                let bit = |member| 1u64.checked_shl(find(labels, member)? as u32);
                let mask = members.try_fold(0, |mask, member| Some(mask | bit(member)?));
                Some(mask?.to_string())
            }
            _ => None,
        }
    }
}
