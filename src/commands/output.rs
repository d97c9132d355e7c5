//! Results, on standard output.

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use unstale_schemas::now_ms;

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
    writeln!(io::stdout(), "{}", one_line(line.as_ref())).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow!("cannot write to standard output: {error}"),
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
