//! The query event: a statement, and the session state needed to read it.

use std::borrow::Cow;

use super::Statement;
use super::classify::classify;
use super::parser::Parser;
use super::token::Dialect;
use crate::collation::charset_name;
use crate::cursor::{Cursor, Malformed, inflate};

const EXECUTE_LOAD_QUERY: u8 = 18;
const MARIADB_COMPRESSED_QUERY: u8 = 165;

/// It has no `Debug`, so that its text cannot reach a log.
pub struct Query<'a> {
    status: &'a [u8],
    database: &'a [u8],
    text: Cow<'a, [u8]>,
}

impl<'a> Query<'a> {
    /// Reads a query event, MariaDB's compressed one, or the one that runs `LOAD DATA`.
    pub fn parse(event_type: u8, body: &'a [u8]) -> Result<Query<'a>, Malformed> {
        let mut cursor = Cursor(body);
        let _thread_and_duration = cursor.take(8)?;
        let database_length = cursor.u8()?;
        let _error_code = cursor.u16()?;
        let status_length = cursor.u16()?;
        if event_type == EXECUTE_LOAD_QUERY {
            let _file_and_duplicate_handling = cursor.take(13)?;
        }
        let status = cursor.take(status_length.into())?;
        let database = cursor.take(database_length.into())?;
        let _terminator = cursor.u8()?;
        let mut text = Cow::Borrowed(cursor.0);
        if event_type == MARIADB_COMPRESSED_QUERY {
            let mut inflated = Vec::new();
            inflate(cursor.0, &mut inflated)?;
            text = Cow::Owned(inflated);
        }
        Ok(Query {
            status,
            database,
            text,
        })
    }

    #[inline]
    pub fn classify(&self) -> Statement {
        match &*self.text {
            b"BEGIN" => Statement::Begin,
            b"COMMIT" => Statement::Commit,
            _ => self.classify_tokens().unwrap_or(Statement::Unknown),
        }
    }

    fn classify_tokens(&self) -> Option<Statement> {
        let mut dialect = self.dialect().ok()?;
        let database = std::str::from_utf8(self.database).ok()?;
        let statement = classify(Parser::new(&self.text, dialect, database))?;
        if self.text.windows(4).any(|window| window == b"/*M!") {
            // MariaDB runs what is in such a comment and MySQL does not, so both must agree.
            dialect.runs_mariadb_comments = true;
            let other = classify(Parser::new(&self.text, dialect, database))?;
            return (other == statement).then_some(statement);
        }
        Some(statement)
    }

    /// Status variables have no lengths, but the two needed here come before any unknown one.
    fn dialect(&self) -> Result<Dialect, Malformed> {
        let mut cursor = Cursor(self.status);
        let (mut sql_mode, mut charset) = (0, None);
        while !cursor.is_empty() {
            match cursor.u8()? {
                0 | 3 => drop(cursor.take(4)?),
                1 => sql_mode = cursor.u64()?,
                4 => {
                    charset = charset_name(cursor.u16()?.into());
                    break;
                }
                5 | 6 => drop(cursor.short_bytes()?),
                _ => break,
            }
        }
        Ok(Dialect::new(sql_mode, charset))
    }
}
