//! Runs SQL on a server, and decodes what that wrote to its binlog file.

use std::fmt;

use unstale_schemas::value::ColumnType;
use unstale_tests::{MySql, MySqlVersion, Session, on_exclusive_servers, unique};

use crate::binlog::cursor::little_endian;
use crate::row::{ColumnLayout, Flavor, Layout, Plan, RowsEvent, Scratch, TableMap, Value};

pub const TABLE_MAP: u8 = 19;

/// A session in a database of its own, with the server to itself.
pub struct Recorder<'a> {
    mysql: &'a MySql,
    pub session: Session,
    pub version: MySqlVersion,
    pub flavor: Flavor,
}

#[derive(Clone)]
pub struct Event {
    pub kind: u8,
    pub server: u32,
    pub body: Vec<u8>,
}

/// A value as it would stand in a key.
#[derive(Clone, PartialEq)]
pub enum Seen {
    Key(Vec<u8>),
    Null,
    Unknown,
}

pub struct Change {
    pub before: Vec<Seen>,
    pub after: Vec<Seen>,
    pub changed: Vec<usize>,
}

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Seen::Key(bytes) => match std::str::from_utf8(bytes) {
                Ok(text) => write!(f, "{:.300}", text.escape_debug().to_string()),
                Err(_) => write!(f, "{:.300}", bytes.escape_ascii().to_string()),
            },
            Seen::Null => f.write_str("NULL"),
            Seen::Unknown => f.write_str("?"),
        }
    }
}

/// Runs `test` on each version side by side.
pub fn on_each(versions: &[MySqlVersion], test: impl Fn(&mut Recorder) + Sync) {
    on_exclusive_servers(versions, |mysql| test(&mut Recorder::new(mysql)));
}

impl Recorder<'_> {
    fn new(mysql: &MySql) -> Recorder<'_> {
        let (mut session, version, database) = (mysql.session(), mysql.version(), unique("rows"));
        session.execute(&format!(
            "CREATE DATABASE {database} CHARACTER SET utf8mb4; USE {database}; SET NAMES utf8mb4;
             SET sql_mode = '', time_zone = '+00:00' /*M!, check_constraint_checks = OFF */"
        ));
        let flavor = match version {
            MySqlVersion::MariaDb => Flavor::MariaDb,
            _ => Flavor::MySql,
        };
        Recorder {
            mysql,
            session,
            version,
            flavor,
        }
    }

    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        self.session.execute(sql);
    }

    #[track_caller]
    pub fn record(&mut self, sql: &str) -> Vec<Event> {
        self.execute("FLUSH BINARY LOGS");
        let file = self
            .session
            .rows("SHOW BINARY LOGS")
            .pop()
            .unwrap()
            .remove(0);
        self.execute(sql);
        let bytes = std::fs::read(self.mysql.data_directory().join(file)).unwrap();
        let mut rest = &bytes[4..];
        let mut events = Vec::new();
        while !rest.is_empty() {
            let event = rest
                .split_off(..little_endian(&rest[9..13]) as usize)
                .unwrap();
            let (kind, body) = (event[4], event[19..event.len() - 4].to_vec());
            let server = little_endian(&event[5..9]) as u32;
            events.push(Event { kind, server, body });
        }
        events
    }

    pub fn layout(&mut self, table: &str) -> Layout {
        let rows = self.session.rows(&format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME, EXTRA FROM information_schema.COLUMNS
             WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{table}' ORDER BY ORDINAL_POSITION"
        ));
        let column = |row: Vec<String>| {
            let [name, mysql_type, charset, extra] = row.try_into().unwrap();
            let charset = Some(charset).filter(|charset| charset != "NULL");
            ColumnLayout {
                name,
                mysql_type,
                charset,
                is_virtual: extra.contains("VIRTUAL"),
            }
        };
        Layout {
            columns: rows.into_iter().map(column).collect(),
        }
    }

    /// What the server returns for every column, in the order of `id`.
    pub fn select(&mut self, table: &str) -> Vec<Vec<Seen>> {
        let expression = |column: ColumnLayout| match column.mysql_type.starts_with("bit") {
            true => format!("`{}` + 0", column.name),
            false => format!("`{}`", column.name),
        };
        let list: Vec<_> = self
            .layout(table)
            .columns
            .into_iter()
            .map(expression)
            .collect();
        let rows = self.session.raw_rows(&format!(
            "SELECT {} FROM {table} ORDER BY id",
            list.join(",")
        ));
        let seen = |cell: Option<_>| cell.map_or(Seen::Null, Seen::Key);
        rows.into_iter()
            .map(|row| row.into_iter().map(seen).collect())
            .collect()
    }

    /// Runs `sql`, which changes only `t`, and decodes it with the layout of `information_schema`.
    #[track_caller]
    pub fn changes(&mut self, sql: &str) -> Vec<Change> {
        let (events, layout) = (self.record(sql), self.layout("t"));
        self.decode(&events, &layout)
    }

    pub fn table_map(&self, events: &[Event]) -> TableMap {
        let event = events.iter().find(|event| event.kind == TABLE_MAP).unwrap();
        TableMap::parse(&event.body, self.flavor).unwrap()
    }

    #[track_caller]
    pub fn decode(&self, events: &[Event], layout: &Layout) -> Vec<Change> {
        let all: Vec<_> = (0..layout.columns.len()).collect();
        let plan = Plan::compile(&self.table_map(events), layout, &all).unwrap();
        let types = layout
            .columns
            .iter()
            .map(|column| ColumnType::parse(&column.mysql_type));
        let types: Vec<_> = types.collect();
        let (mut scratch, mut buffer, mut changes) =
            (Scratch::default(), String::new(), Vec::new());
        for event in events.iter().filter(|event| RowsEvent::handles(event.kind)) {
            let event = RowsEvent::parse(event.kind, &event.body).unwrap();
            let mut rows = plan.rows(&event, &mut scratch).unwrap();
            while let Some(row) = rows.next_row().unwrap() {
                changes.push(Change {
                    before: all
                        .iter()
                        .map(|&i| see(&types[i], row.before(i, &mut buffer)))
                        .collect(),
                    after: all
                        .iter()
                        .map(|&i| see(&types[i], row.after(i, &mut buffer)))
                        .collect(),
                    changed: row.changed().collect(),
                });
            }
        }
        changes
    }
}

fn see(column_type: &ColumnType, value: Value) -> Seen {
    let mut key = Vec::new();
    match value {
        Value::Text(text) if column_type.key_text(text, &mut key).is_some() => Seen::Key(key),
        Value::Null => Seen::Null,
        _ => Seen::Unknown,
    }
}
