//! Replies made of named fields: maps, and the lines of INFO.

use std::fmt::{Display, Write};

use crate::resp::Reply;

pub trait MapFields {
    /// Writes a map's key, and returns the reply for its value.
    fn field(&mut self, name: &str) -> &mut Reply;
}

impl MapFields for Reply {
    fn field(&mut self, name: &str) -> &mut Reply {
        self.text(name);
        self
    }
}

/// Lines of `name:value`.
#[derive(Default)]
pub struct Report(pub String);

impl Report {
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        let _ = write!(self.0, "{name}:{value}\r\n");
    }

    /// A size, and the same again for people.
    pub fn bytes(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let power = bytes.checked_ilog(1024).unwrap_or(0) as usize;
        let size = bytes as f64 / 1024f64.powi(power as i32);
        let unit = &"BKMGTPE"[power..=power];
        let decimals = if power == 0 { 0 } else { 2 };
        self.field(
            format_args!("{name}_human"),
            format_args!("{size:.decimals$}{unit}"),
        );
    }

    pub fn ratio(&mut self, name: &str, part: usize, whole: usize) {
        self.field(
            name,
            format_args!("{:.2}", part as f64 / whole.max(1) as f64),
        );
    }
}
