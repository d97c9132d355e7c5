//! MySQL's binary JSON, printed as the server prints it.
//!
//! A container is a count, a size, a table of keys for an object, and a table of values. Entries
//! point at their data by offset, and partial updates leave holes, so nothing is read in sequence.

use std::fmt::Write;

use unstale_schemas::double::write_double;

use super::number::{signed, write_decimal, write_integer};
use super::temporal;
use crate::binlog::cursor::{Cursor, big_endian, little_endian};

/// The server's own limit.
pub(super) const MAX_DEPTH: usize = 101;

/// A value's type byte, and the bytes from its start to the end of what holds it.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    kind: u8,
    data: &'a [u8],
}

#[derive(Clone, Copy)]
pub(super) struct Container<'a> {
    pub is_object: bool,
    pub count: usize,
    /// Bytes in each count and offset.
    width: usize,
    data: &'a [u8],
}

impl<'a> Stored<'a> {
    /// An empty document, which a lax `sql_mode` can store, reads as JSON null.
    pub fn document(bytes: &'a [u8]) -> Stored<'a> {
        let (&kind, data) = bytes.split_first().unwrap_or((&4, &[0]));
        Stored { kind, data }
    }

    pub fn container(self) -> Option<Container<'a>> {
        let width = *[2, 4, 2, 4].get(usize::from(self.kind))?;
        let number = |index: usize| {
            Some(little_endian(self.data.get(index * width..)?.get(..width)?) as usize)
        };
        let data = self.data.get(..number(1)?)?;
        Some(Container {
            is_object: self.kind < 2,
            count: number(0).filter(|&count| count <= data.len())?,
            width,
            data,
        })
    }
}

impl<'a> Container<'a> {
    pub fn key(&self, index: usize) -> Option<&'a str> {
        let mut entry = Cursor(self.data.get(2 * self.width + index * (self.width + 2)..)?);
        let offset = little_endian(entry.take(self.width).ok()?) as usize;
        let length = usize::from(entry.u16().ok()?);
        std::str::from_utf8(self.data.get(offset..)?.get(..length)?).ok()
    }

    pub fn value(&self, index: usize) -> Option<Stored<'a>> {
        let keys = usize::from(self.is_object) * self.count * (self.width + 2);
        let mut entry = Cursor(
            self.data
                .get(2 * self.width + keys + index * (self.width + 1)..)?,
        );
        let (kind, field) = (entry.u8().ok()?, entry.take(self.width).ok()?);
        let fits_in_entry = matches!((kind, self.width), (4..=6, _) | (7 | 8, 4));
        let data = if fits_in_entry {
            field
        } else {
            self.data.get(little_endian(field) as usize..)?
        };
        Some(Stored { kind, data })
    }
}

pub(super) fn write_document(bytes: &[u8], out: &mut String) -> Option<()> {
    Printer::new(bytes.len(), out).value(Stored::document(bytes))
}

pub(super) struct Printer<'a> {
    out: &'a mut String,
    depth: usize,
    /// Offsets that overlap could make a small corrupt document print for ever.
    limit: usize,
}

impl Printer<'_> {
    pub fn new(stored_bytes: usize, out: &mut String) -> Printer<'_> {
        let limit = out.len() + 64 + 8 * stored_bytes;
        Printer {
            out,
            depth: 0,
            limit,
        }
    }

    pub fn value(&mut self, stored: Stored) -> Option<()> {
        let Some(container) = stored.container() else {
            return write_scalar(stored, self.out);
        };
        self.members(container.is_object, container.count, |printer, index| {
            if container.is_object {
                printer.key(container.key(index)?)?;
            }
            printer.value(container.value(index)?)
        })
    }

    /// Prints the brackets and commas of a container, around what `member` prints.
    pub fn members(
        &mut self,
        is_object: bool,
        count: usize,
        member: impl Fn(&mut Self, usize) -> Option<()>,
    ) -> Option<()> {
        self.depth += 1;
        self.out.push(if is_object { '{' } else { '[' });
        for index in 0..count {
            if self.depth > MAX_DEPTH || self.out.len() > self.limit {
                return None;
            }
            if index > 0 {
                self.out.push_str(", ");
            }
            member(self, index)?;
        }
        self.out.push(if is_object { '}' } else { ']' });
        self.depth -= 1;
        Some(())
    }

    pub fn key(&mut self, key: &str) -> Option<()> {
        write_string(key, self.out)?;
        self.out.push_str(": ");
        Some(())
    }
}

fn write_scalar(Stored { kind, data }: Stored, out: &mut String) -> Option<()> {
    match kind {
        4 => out.push_str(["null", "true", "false"].get(usize::from(*data.first()?))?),
        5 | 7 | 9 => write_integer(signed(data.get(..1 << ((kind - 3) / 2))?), out),
        6 | 8 | 10 => write_integer(little_endian(data.get(..1 << ((kind - 4) / 2))?), out),
        11 => {
            let start = out.len();
            let number = f64::from_le_bytes(*data.first_chunk()?);
            write_double(number.is_finite().then_some(number)?, out);
            if !out[start..].contains(['.', 'e']) {
                out.push_str(".0");
            }
        }
        12 => write_string(std::str::from_utf8(counted(data)?).ok()?, out)?,
        15 => write_opaque(*data.first()?, counted(&data[1..])?, out)?,
        _ => return None,
    }
    Some(())
}

/// Bytes preceded by their count, seven bits to a byte.
fn counted(data: &[u8]) -> Option<&[u8]> {
    let last = data.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let (count, rest) = data.split_at(last + 1);
    rest.get(
        ..count
            .iter()
            .rfold(0, |n, byte| n << 7 | usize::from(byte & 0x7f)),
    )
}

fn write_string(text: &str, out: &mut String) -> Option<()> {
    out.push('"');
    for character in text.chars() {
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\x08' => out.push_str("\\b"),
            '\x0c' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            '\0'..' ' => write!(out, "\\u{:04x}", u32::from(character)).ok()?,
            _ => out.push(character),
        }
    }
    out.push('"');
    Some(())
}

/// A value that keeps its SQL type, which `code` names as in a table map.
fn write_opaque(code: u8, data: &[u8], out: &mut String) -> Option<()> {
    match (code, data) {
        (246, &[precision, scale, ref digits @ ..]) => {
            return write_decimal(digits, precision, scale, out);
        }
        (253, _) => return write_string(std::str::from_utf8(data).ok()?, out),
        _ => out.push('"'),
    }
    if let 7 | 10 | 11 | 12 = code {
        let packed = i64::from_le_bytes(data.try_into().ok()?);
        let (whole, micros) = (
            packed.unsigned_abs() >> 24,
            packed.unsigned_abs() & 0xff_ffff,
        );
        match code {
            10 => temporal::write_packed_date(whole, out),
            11 => temporal::write_packed_time(packed < 0, whole, out),
            _ => temporal::write_packed_datetime(whole, out),
        }
        temporal::write_fraction(micros, if code == 10 { 0 } else { 6 }, out)?;
    } else {
        write!(out, "base64:type{code}:").ok()?;
        write_base64(data, out);
    }
    out.push('"');
    Some(())
}

/// In lines of 76 characters, with the line breaks escaped.
fn write_base64(data: &[u8], out: &mut String) {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    for (index, group) in data.chunks(3).enumerate() {
        if index > 0 && index % 19 == 0 {
            out.push_str("\\n");
        }
        let bits = (big_endian(group) as usize) << (8 * (3 - group.len()));
        for place in 0..4 {
            let digit = DIGITS[bits >> (18 - 6 * place) & 63];
            out.push(if place <= group.len() {
                digit.into()
            } else {
                '='
            });
        }
    }
}
