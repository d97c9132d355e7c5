//! Column types: how Canal's spelling of a value becomes the text that `SELECT` gives, and what
//! shape that text has when the value is unknown.

use crate::double::{write_double, write_fixed};
use crate::pattern::{ByteSet, Part};

/// The name of [`ColumnType::Figures`], which no MySQL type has.
pub const FIGURES: &str = "figures";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// BIT too. `width` is what ZEROFILL pads to, or 0.
    Integer {
        width: usize,
    },
    Decimal {
        scale: usize,
        width: usize,
    },
    Float {
        single: bool,
        scale: Option<usize>,
        width: usize,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    /// `width` is set for BINARY(n), which is padded with zero bytes.
    Bytes {
        width: Option<usize>,
    },
    Date,
    DateTime {
        precision: u32,
    },
    Time {
        precision: u32,
    },
    Year,
    /// A number, a date or a time, in a message that does not say which.
    Figures,
    Text,
}

impl ColumnType {
    /// Reads `COLUMN_TYPE` text. A type that it does not know is text.
    pub fn parse(mysql_type: &str) -> Self {
        let name_end = mysql_type.find(['(', ' ']).unwrap_or(mysql_type.len());
        let (name, rest) = mysql_type.split_at(name_end);
        let inside = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let mut numbers = (inside.map_or("", |(inside, _)| inside).split(','))
            .map(|number| number.trim().parse::<u8>().ok().map(usize::from));
        let (size, scale) = (numbers.next().flatten(), numbers.next().flatten());
        let zerofill = rest.to_ascii_lowercase().ends_with("zerofill");
        let width = |usual: usize| if zerofill { size.unwrap_or(usual) } else { 0 };
        let precision = size.unwrap_or(0) as u32;
        match name.to_ascii_lowercase().as_str() {
            "tinyint" | "bool" | "boolean" => Self::Integer { width: width(3) },
            "smallint" => Self::Integer { width: width(5) },
            "mediumint" => Self::Integer { width: width(8) },
            "int" | "integer" => Self::Integer { width: width(10) },
            "bigint" | "bit" => Self::Integer { width: width(20) },
            "decimal" | "numeric" => {
                let scale = scale.unwrap_or(0);
                let width = width(10) + usize::from(zerofill && scale > 0);
                Self::Decimal { scale, width }
            }
            "float" => Self::Float {
                single: true,
                scale,
                width: width(12),
            },
            "double" | "real" => Self::Float {
                single: false,
                scale,
                width: width(22),
            },
            "enum" => Self::Enum(labels(rest)),
            "set" => Self::Set(labels(rest)),
            "binary" => Self::Bytes {
                width: size.or(Some(1)),
            },
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector"
            | "geometry" | "point" | "linestring" | "polygon" | "multipoint"
            | "multilinestring" | "multipolygon" | "geomcollection" | "geometrycollection" => {
                Self::Bytes { width: None }
            }
            "date" => Self::Date,
            "datetime" | "timestamp" => Self::DateTime { precision },
            "time" => Self::Time { precision },
            "year" => Self::Year,
            FIGURES => Self::Figures,
            _ => Self::Text,
        }
    }

    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Integer { .. } | Self::Decimal { .. } | Self::Float { .. } | Self::Year
        )
    }

    /// Whether its values may hold any character, so that sweeps must know which they do hold.
    pub fn is_free_text(&self) -> bool {
        matches!(self, Self::Text | Self::Bytes { width: None })
    }

    /// Appends what `SELECT` gives for a value. `None` means that the text is no value of this type.
    pub fn key_text(&self, canal: &str, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Integer { width } => pad_left(canal, *width, out),
            Self::Decimal { scale, width } => {
                let (whole, fraction) = canal.split_once('.').unwrap_or((canal, ""));
                let point = if *scale > 0 { "." } else { "" };
                pad_left(&format!("{whole}{point}{fraction:0<scale$}"), *width, out);
            }
            Self::Float {
                single,
                scale,
                width,
            } => {
                pad_left(&float_text(canal, *single, *scale)?, *width, out);
            }
            Self::Enum(labels) => {
                if let Some(index) = canal.parse::<usize>().ok()?.checked_sub(1) {
                    out.extend(labels.get(index)?.as_bytes());
                }
            }
            Self::Set(labels) => {
                let mask: u64 = canal.parse().ok()?;
                let members = (0..64).filter(|bit| mask & (1 << bit) != 0);
                let members = members.map(|bit| labels.get(bit).map(String::as_str));
                out.extend(members.collect::<Option<Vec<_>>>()?.join(",").as_bytes());
            }
            Self::Bytes { width } => {
                let start = out.len();
                for character in canal.chars() {
                    out.push(u8::try_from(character).ok()?);
                }
                out.resize(out.len().max(start + width.unwrap_or(0)), 0);
            }
            Self::Date
            | Self::DateTime { .. }
            | Self::Time { .. }
            | Self::Year
            | Self::Figures
            | Self::Text => {
                out.extend_from_slice(canal.as_bytes());
            }
        }
        Some(())
    }

    /// What any value may look like in a key. Free text ends at the first of `stops`.
    pub fn shape(&self, stops: &[u8]) -> Vec<Part> {
        let sign = Part::optional(b'-');
        match self {
            Self::Integer { width } => vec![sign, Part::digits(1, 20.max(*width as u32))],
            Self::Decimal { scale, .. } => {
                [vec![sign, Part::digits(1, 65)], fraction(*scale as u32)].concat()
            }
            Self::Float { .. } => {
                let rest = Part::any_of(ByteSet::of(b"0123456789.eE-"));
                vec![sign, Part::digits(1, 1), rest]
            }
            // `information_schema` shows `?` in place of a character above U+FFFF.
            Self::Enum(labels) | Self::Set(labels) if labels.iter().any(|l| l.contains('?')) => {
                let mut bytes = labels.join(",").into_bytes();
                bytes.extend(0x80..=0xff);
                vec![Part::any_of(ByteSet::of(&bytes))]
            }
            Self::Enum(labels) => {
                let labels = labels.iter().map(|label| label.clone().into_bytes());
                vec![Part::OneOf(labels.chain([Vec::new()]).collect())]
            }
            Self::Set(labels) => {
                // Each member is absent, or present with or without a comma before it.
                let member = |label: &String| ["".into(), label.clone(), format!(",{label}")];
                let member = |label| Part::OneOf(member(label).map(String::into_bytes).to_vec());
                labels.iter().map(member).collect()
            }
            Self::Bytes { width: Some(width) } => {
                let (min, max) = (*width as u32, *width as u32);
                vec![Part::Run {
                    of: ByteSet::ALL,
                    min,
                    max,
                }]
            }
            Self::Date => digit_groups("4-2-2"),
            Self::DateTime { precision } => {
                [digit_groups("4-2-2 2:2:2"), fraction(*precision)].concat()
            }
            Self::Time { precision } => {
                let hours = vec![sign, Part::digits(2, 3)];
                [hours, digit_groups(":2:2"), fraction(*precision)].concat()
            }
            Self::Year => digit_groups("4"),
            Self::Figures => {
                let kinds = ["double", "datetime", "time"].map(Self::parse);
                let kinds = kinds.map(|kind| kind.shape(stops).into_iter().collect());
                let point = Part::optional(b'.');
                vec![Part::Either(kinds.into()), point, Part::digits(0, 6)]
            }
            Self::Bytes { width: None } | Self::Text => vec![Part::any_of(ByteSet::except(stops))],
        }
    }
}

pub(crate) fn digit_groups(layout: &str) -> Vec<Part> {
    let part = |character: char| match character.to_digit(10) {
        Some(count) => Part::digits(count, count),
        None => Part::Literal(vec![character as u8]),
    };
    layout.chars().map(part).collect()
}

fn fraction(digits: u32) -> Vec<Part> {
    match digits {
        0 => Vec::new(),
        _ => vec![Part::Literal(b".".to_vec()), Part::digits(digits, digits)],
    }
}

fn pad_left(text: &str, width: usize, out: &mut Vec<u8>) {
    out.resize(out.len() + width.saturating_sub(text.len()), b'0');
    out.extend_from_slice(text.as_bytes());
}

/// The labels of `('a','it''s')`.
fn labels(list: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut characters = list.chars().peekable();
    while characters.any(|character| character == '\'') {
        let mut label = String::new();
        while let Some(character) = characters.next() {
            label.push(match character {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next() {
                    Some('0') => '\0',
                    Some('n') => '\n',
                    Some('r') => '\r',
                    escaped => escaped.unwrap_or('\\'),
                },
                _ => character,
            });
        }
        labels.push(label);
    }
    labels
}

/// MySQL prints a FLOAT with six significant digits.
fn float_text(canal: &str, single: bool, scale: Option<usize>) -> Option<String> {
    let number: f64 = if single {
        canal.parse::<f32>().ok()?.into()
    } else {
        canal.parse().ok()?
    };
    let mut text = String::new();
    match scale {
        _ if !number.is_finite() => return None,
        Some(scale) => write_fixed(number, scale, &mut text),
        None if single => write_double(format!("{number:.5e}").parse().ok()?, &mut text),
        None => write_double(number, &mut text),
    }
    Some(text)
}
