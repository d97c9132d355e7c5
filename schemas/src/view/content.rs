//! The commands that make an entry equal its rows.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{Entry, View, image};
use crate::mapping::{Form, Rule};
use crate::sql::{Answer, Value};
use crate::table::Column;
use crate::value::ColumnType;

/// A script can pass only so many arguments at once. It is even, so that pairs stay together.
const ARGUMENTS_PER_COMMAND: usize = 1000;

/// A command's name, and the arguments that follow its key.
pub type Command = (&'static str, Vec<Vec<u8>>);

/// Takes an entry out of a rule's mirror. `member` is empty if the entry is a whole key.
pub fn removal(rule: &Rule, member: &[u8]) -> Command {
    let name = match rule.mirror().filter(|it| it.member.is_some()) {
        None => return ("DEL", Vec::new()),
        Some(mirror) if mirror.form == Form::Set => "SREM",
        Some(mirror) if mirror.form == Form::Zset => "ZREM",
        Some(_) => "HDEL",
    };
    (name, vec![member.to_vec()])
}

impl View<'_> {
    /// For a row of [`select`](Self::select).
    pub fn storing(&self, entry: &Entry, columns: &[Column], row: &[Value]) -> Vec<Command> {
        let commands = || {
            let form = self.rule.mirror()?.form;
            let value = || self.value.as_ref()?.text(image(row));
            let (member, own) = (entry.member.clone(), self.columns.len());
            Some(vec![match form {
                Form::Hash if self.member.is_some() => ("HSET", vec![member, value()?]),
                Form::Set => ("SADD", vec![member]),
                Form::Zset => ("ZADD", vec![value()?, member]),
                Form::String => ("SET", vec![value()?]),
                _ => return Some(whole_row(form, &columns[own..], &row[own..])),
            }])
        };
        commands().unwrap_or_else(|| vec![removal(self.rule, &entry.member)])
    }

    /// For the answer to [`query`](Self::query). Fails with why it cannot be stored.
    pub fn storing_answer(&self, answer: &Answer) -> Result<Vec<Command>, &'static str> {
        let form = self.rule.mirror().map(|it| it.form).unwrap_or_default();
        let (columns, rows) = (&answer.columns, &answer.rows);
        let first = |row: &Vec<Value>| row.first().cloned().flatten();
        Ok(match (form, rows.as_slice()) {
            _ if answer.is_cut => return Err("its query gave more than `max_rows`, or over 8 MiB"),
            (_, []) => vec![("DEL", Vec::new())],
            (Form::Set, _) => replacing("SADD", rows.iter().filter_map(first).collect()),
            (Form::Zset, _) => {
                let pair = |row: &Vec<Value>| Some([row.get(1)?.clone()?, first(row)?]);
                replacing("ZADD", rows.iter().filter_map(pair).flatten().collect())
            }
            (Form::JsonArray, _) => {
                let objects = Vec::from_iter(rows.iter().map(|row| object(columns, row)));
                vec![("SET", vec![format!("[{}]", objects.join(",")).into()])]
            }
            (Form::String, [row]) => match first(row) {
                Some(value) => vec![("SET", vec![value])],
                None => vec![("DEL", Vec::new())],
            },
            (_, [row]) => whole_row(form, columns, row),
            _ => return Err("its query gave several rows, and its form holds one"),
        })
    }
}

fn whole_row(form: Form, columns: &[Column], row: &[Value]) -> Vec<Command> {
    if form != Form::Hash {
        return vec![("SET", vec![object(columns, row).into()])];
    }
    let field =
        |(column, value): (&Column, &Value)| Some([column.name.clone().into(), value.clone()?]);
    replacing(
        "HSET",
        columns
            .iter()
            .zip(row)
            .filter_map(field)
            .flatten()
            .collect(),
    )
}

fn replacing(name: &'static str, arguments: Vec<Vec<u8>>) -> Vec<Command> {
    let parts = arguments.chunks(ARGUMENTS_PER_COMMAND);
    let parts = parts.map(|part| (name, part.to_vec()));
    [("DEL", Vec::new())].into_iter().chain(parts).collect()
}

fn object(columns: &[Column], row: &[Value]) -> String {
    let member = |(column, value): (&Column, &Value)| {
        let value = value.as_ref().map_or("null".into(), |it| json(column, it));
        format!("{}:{value}", string(&column.name))
    };
    format!(
        "{{{}}}",
        Vec::from_iter(columns.iter().zip(row).map(member)).join(",")
    )
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Numbers keep every digit, so they never pass through a float.
fn json(column: &Column, value: &[u8]) -> String {
    let text = String::from_utf8_lossy(value);
    match ColumnType::parse(&column.mysql_type) {
        ColumnType::Bytes { .. } => string(&BASE64_STANDARD.encode(value)),
        number if number.is_number() => match text.trim_start_matches('0') {
            unfilled if unfilled.is_empty() || unfilled.starts_with('.') => format!("0{unfilled}"),
            unfilled => unfilled.to_owned(),
        },
        _ if column.mysql_type == "json" => text.into_owned(),
        _ => string(&text),
    }
}
