//! Chooses, for a wanted column, how its stored bytes become text.

use std::fmt::Write;
use std::net::Ipv4Addr;

use unstale_schemas::value::ColumnType;

use super::charset::Charset;
use super::flavor::Flavor;
use super::layout::ColumnLayout;
use super::storage::{Clock, Storage};
use super::table_map::MappedColumn;
use super::{json, number, temporal};
use crate::binlog::cursor::{big_endian, inflate, little_endian};
use crate::binlog::uuid::Hyphenated;

pub(super) enum Format {
    Signed,
    Unsigned,
    Bit,
    Float(Flavor),
    Double(Flavor),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Year,
    Date,
    Clock {
        kind: Clock,
        precision: u8,
    },
    OldClock {
        kind: Clock,
        precision: u8,
    },
    /// `doubtful` are the positions whose labels may not be what the layout says.
    Enum {
        doubtful: Vec<u64>,
    },
    /// Likewise, as a mask.
    Set {
        doubtful: u64,
    },
    Text(Charset),
    CompressedText(Charset),
    Json,
    Uuid,
    Inet4,
    Inet6,
}

impl Format {
    pub fn choose(
        storage: Storage,
        column: &ColumnLayout,
        mapped: &MappedColumn,
        flavor: Flavor,
    ) -> Format {
        let declared = column.declared();
        let charset = Charset::named(column.charset_name());
        match storage {
            Storage::Integer { .. } if declared.unsigned => Format::Unsigned,
            Storage::Integer { .. } => Format::Signed,
            Storage::Bit { .. } => Format::Bit,
            Storage::Float => Format::Float(flavor),
            Storage::Double => Format::Double(flavor),
            Storage::Decimal { precision, scale } => Format::Decimal { precision, scale },
            Storage::Year => Format::Year,
            Storage::Date => Format::Date,
            Storage::Clock { kind, precision } => Format::Clock { kind, precision },
            Storage::OldClock { kind, precision } => Format::OldClock { kind, precision },
            Storage::Enum { .. } => Format::Enum {
                doubtful: doubtful_labels(column, mapped)
                    .map(|index| index as u64 + 1)
                    .collect(),
            },
            Storage::Set { .. } => Format::Set {
                doubtful: doubtful_labels(column, mapped)
                    .fold(0, |mask, index| mask | 1 << (index % 64)),
            },
            Storage::Json { .. } | Storage::Array => Format::Json,
            Storage::VarChar {
                compressed: true, ..
            }
            | Storage::Blob {
                compressed: true, ..
            } => Format::CompressedText(charset),
            Storage::Char { .. } if declared.name == "uuid" => Format::Uuid,
            Storage::Char { .. } if declared.name == "inet4" => Format::Inet4,
            Storage::Char { .. } if declared.name == "inet6" => Format::Inet6,
            _ => Format::Text(charset),
        }
    }

    /// `bytes` has the length that the column's storage gives it, and `out` is empty.
    pub fn render<'a>(&self, bytes: &'a [u8], out: &'a mut String) -> Option<&'a str> {
        match *self {
            Format::Text(ref charset) => return charset.decode(bytes, out),
            Format::Signed => number::write_integer(number::signed(bytes), out),
            Format::Unsigned => number::write_integer(little_endian(bytes), out),
            Format::Bit => number::write_integer(big_endian(bytes), out),
            Format::Float(flavor) => {
                number::write_java_float(f32::from_le_bytes(bytes.try_into().ok()?), flavor, out)?
            }
            Format::Double(flavor) => {
                number::write_java_float(f64::from_le_bytes(bytes.try_into().ok()?), flavor, out)?
            }
            Format::Decimal { precision, scale } => {
                number::write_decimal(bytes, precision, scale, out)?
            }
            Format::Year => temporal::write_year(little_endian(bytes), out),
            Format::Date => temporal::write_date(little_endian(bytes), out),
            Format::Clock { kind, precision } => {
                temporal::write_clock(kind, precision, bytes, out)?
            }
            Format::OldClock { kind, precision } => {
                temporal::write_old_clock(kind, precision, bytes, out)?
            }
            Format::Enum { ref doubtful } if doubtful.contains(&little_endian(bytes)) => {
                return None;
            }
            Format::Set { doubtful } if doubtful & little_endian(bytes) != 0 => return None,
            Format::Enum { .. } | Format::Set { .. } => {
                number::write_integer(little_endian(bytes), out)
            }
            Format::CompressedText(ref charset) => write_compressed(bytes, charset, out)?,
            Format::Json => json::write_document(bytes, out)?,
            Format::Uuid => write!(out, "{}", Hyphenated(&padded(bytes)?)).ok()?,
            Format::Inet4 => write!(out, "{}", Ipv4Addr::from(padded::<4>(bytes)?)).ok()?,
            Format::Inet6 => write_inet6(padded(bytes)?, out).ok()?,
        }
        Some(out)
    }
}

/// `information_schema` is in utf8mb3, and shows `?` in place of an emoji in a label.
fn doubtful_labels(column: &ColumnLayout, mapped: &MappedColumn) -> impl Iterator<Item = usize> {
    let labels = match ColumnType::parse(&column.mysql_type) {
        ColumnType::Enum(labels) | ColumnType::Set(labels) => labels,
        _ => Vec::new(),
    };
    labels.into_iter().enumerate().filter_map(|(index, label)| {
        let doubtful = match mapped.labels {
            Some(_) => mapped.label(index) != Some(label),
            None => label.contains('?') && Charset::exceeds_utf8mb3(column.charset_name()),
        };
        doubtful.then_some(index)
    })
}

/// MariaDB marks a value that was too short to compress with a zero byte.
fn write_compressed(bytes: &[u8], charset: &Charset, out: &mut String) -> Option<()> {
    let mut inflated = Vec::new();
    let plain = match bytes {
        [] => bytes,
        [0, plain @ ..] => plain,
        _ => inflate(bytes, &mut inflated).ok().map(|()| &inflated)?,
    };
    charset.append(plain, out)
}

/// The binlog drops the trailing zero bytes of fixed-width binary values.
fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut whole = [0; N];
    whole.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(whole)
}

/// Unlike RFC 5952, MariaDB shortens a single zero group too, and writes an IPv4-compatible
/// address with dots.
fn write_inet6(address: [u8; 16], out: &mut String) -> std::fmt::Result {
    let number = u128::from_be_bytes(address);
    let groups = std::net::Ipv6Addr::from(number).segments();
    let ipv4 = Ipv4Addr::from(number as u32);
    match groups {
        [0, 0, 0, 0, 0, 0, 1..=0xffff, _] => return write!(out, "::{ipv4}"),
        [0, 0, 0, 0, 0, 0xffff, ..] => return write!(out, "::ffff:{ipv4}"),
        _ => {}
    }
    let zeros_from =
        |start: usize| start..start + groups[start..].iter().take_while(|&&g| g == 0).count();
    let gap = (0..8)
        .rev()
        .map(zeros_from)
        .max_by_key(|run| run.len())
        .unwrap_or_default();
    for (index, group) in groups.iter().enumerate() {
        if !gap.contains(&index) {
            let after_group = index > 0 && !gap.contains(&(index - 1));
            write!(out, "{}{group:x}", if after_group { ":" } else { "" })?;
        } else if index == gap.start {
            out.push_str("::");
        }
    }
    Ok(())
}
