//! The types of the settings for persistence and replication.

use std::fmt;

use super::values::{Parsed, Show, choice, count, port};

choice!(Fsync { EverySecond = "everysec", Always = "always", No = "no" });
choice!(
    /// The oldest servers that can read a snapshot.
    SnapshotFormat { Portable = "redis-7.0", Redis = "redis-7.4", Valkey = "valkey-9.0" }
);

/// Saves once there have been `changes`, and `secs` have passed since the last save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub secs: u64,
    pub changes: u64,
}

impl SaveRule {
    pub(super) fn usual() -> Vec<Self> {
        let rule = |(secs, changes)| Self { secs, changes };
        [(3600, 1), (300, 100), (60, 10_000)].map(rule).into()
    }

    pub(super) fn list(text: &str) -> Parsed<Vec<Self>> {
        let words: Vec<_> = text.split_whitespace().collect();
        let rule = |pair: &[&str]| {
            let secs = count(pair[0]).ok()?;
            let changes = count(pair.get(1)?).ok()?;
            (secs > 0).then_some(Self { secs, changes })
        };
        let rules: Option<_> = words.chunks(2).map(rule).collect();
        rules.ok_or_else(|| "Invalid save parameters".to_owned())
    }
}

impl Show for Vec<SaveRule> {
    fn show(&self) -> String {
        let pair = |rule: &SaveRule| format!("{} {}", rule.secs, rule.changes);
        self.iter().map(pair).collect::<Vec<_>>().join(" ")
    }
}

/// Where another server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

/// A host is shown in INFO and in logs, where other characters would start a new field.
pub fn is_host(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
    (1..=255).contains(&text.len()) && text.bytes().all(is_plain)
}

impl Address {
    /// `None` for `no one`.
    pub fn parse(text: &str) -> Parsed<Option<Self>> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => {
                Ok(None)
            }
            [host, number] if is_host(host) => {
                let port = port(number).or(Err("Invalid master port"))?;
                let host = host.to_owned();
                Ok(Some(Self { host, port }))
            }
            _ => Err("expected a host and a port".to_owned()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl Show for Option<Address> {
    fn show(&self) -> String {
        let words = |address: &Address| format!("{} {}", address.host, address.port);
        self.as_ref().map(words).unwrap_or_default()
    }
}

pub fn is_file_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '\\'])
}

pub(super) fn file_name(text: &str) -> Parsed<String> {
    let name = is_file_name(text).then(|| text.to_owned());
    name.ok_or_else(|| "argument can't be a path, just a filename".to_owned())
}
