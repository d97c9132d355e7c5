//! Results, on standard output.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use serde::Serialize;
use unstale_schemas::canal::{Cell, Change, Rows};
use unstale_schemas::now_ms;
use unstale_schemas::pattern::printable;
use unstale_schemas::value::ColumnType;

use crate::logs::one_line;

/// Whoever was reading, such as `head`, has had enough.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct ClosedPipe;

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.is::<ClosedPipe>()
}

/// Prints exactly one line, whatever names and values are in it.
pub fn say(line: impl AsRef<str>) -> Result<()> {
    print((one_line(line.as_ref()) + "\n").as_bytes())
}

/// For text that is all our own.
pub fn print(text: &[u8]) -> Result<()> {
    io::stdout()
        .write_all(text)
        .map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => ClosedPipe.into(),
            _ => anyhow!("cannot write to standard output: {error}"),
        })
}

/// How a command gives its results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Text,
    /// An object on each line.
    Json,
}

impl Output {
    /// Prints one result, as JSON or as the lines that `text` gives.
    pub fn give<L>(self, result: &impl Serialize, text: impl FnOnce() -> L) -> Result<()>
    where
        L: IntoIterator<Item: AsRef<str>>,
    {
        match self {
            Self::Text => text().into_iter().try_for_each(say),
            Self::Json => say(serde_json::to_string(result)?),
        }
    }

    /// Prints a line that adds nothing to the JSON, such as a count.
    pub fn remark(self, line: impl AsRef<str>) -> Result<()> {
        match self {
            Self::Text => say(line),
            Self::Json => Ok(()),
        }
    }
}

/// For a command whose exit status is its verdict, even if nobody reads to the end.
pub fn unless_closed(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| {
        if is_closed_pipe(&error) {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// As in `1 table` and `2 tables`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn ago(time_ms: u64) -> String {
    match now_ms().saturating_sub(time_ms) / 1000 {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds => format!("{} h ago", seconds / 3600),
    }
}

/// As in `UPDATE shop.products id=1 sku=old->new`. An unknown value is `?`.
pub fn title(rows: &Rows<'_>, row: usize) -> String {
    let mut new = Vec::new();
    rows.image(row, &mut new);
    let mut old = new.clone();
    if rows.change == Change::Update {
        rows.revert(row, &mut old);
    }
    let mut title = format!("{} {}", rows.change.name(), rows.table.name);
    for ((column, old), new) in rows.table.columns.iter().zip(old).zip(new) {
        let show = |cell| value(&column.mysql_type, cell);
        title += &match old == new {
            true => format!(" {}={}", column.name, show(new)),
            false => format!(" {}={}->{}", column.name, show(old), show(new)),
        };
    }
    title
}

fn value(mysql_type: &str, cell: Cell<'_>) -> String {
    let mut text = Vec::new();
    match cell {
        Cell::Null => "NULL".to_owned(),
        Cell::Text(value)
            if ColumnType::parse(mysql_type)
                .key_text(value, &mut text)
                .is_some() =>
        {
            printable(&text)
        }
        _ => "?".to_owned(),
    }
}
