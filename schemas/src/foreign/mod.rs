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
mod notice;
mod text;

pub use decoder::{Decoded, Decoder, Definition, Nulls};
pub use field::{Declared, Value};
use notice::Flaw;
pub use notice::{Format, Notice, Row, Rows, Unreadable};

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
