//! The rows events of every version, up to where their rows begin.

use super::table_map::table_id;
use crate::binlog::cursor::{Cursor, Malformed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowKind {
    Insert,
    Update,
    Delete,
}

pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub kind: RowKind,
    pub flags: u16,
    pub ends_statement: bool,
    /// The session had `foreign_key_checks=0`, so nothing cascaded.
    pub skips_foreign_keys: bool,
    pub(super) column_count: usize,
    /// Which columns the images hold. Only an update has two different ones.
    pub(super) before_columns: &'a [u8],
    pub(super) after_columns: &'a [u8],
    pub(super) rows: &'a [u8],
    pub(super) compressed: bool,
    pub(super) may_hold_json_diffs: bool,
}

const PARTIAL_UPDATE: u8 = 39;

/// Version 1, version 2, and MariaDB's compressed form of each.
#[inline]
fn kind(event_type: u8) -> Option<RowKind> {
    match event_type {
        23 | 30 | 166 | 169 => Some(RowKind::Insert),
        24 | 31 | 167 | 170 | PARTIAL_UPDATE => Some(RowKind::Update),
        25 | 32 | 168 | 171 => Some(RowKind::Delete),
        _ => None,
    }
}

impl<'a> RowsEvent<'a> {
    #[inline]
    pub fn handles(event_type: u8) -> bool {
        kind(event_type).is_some()
    }

    #[inline]
    pub fn parse(event_type: u8, body: &'a [u8]) -> Result<RowsEvent<'a>, Malformed> {
        let kind = kind(event_type).ok_or(Malformed("it is not a rows event"))?;
        let mut cursor = Cursor(body);
        let table_id = table_id(cursor.take(6)?)?;
        let flags = cursor.u16()?;
        if !matches!(event_type, 23..=25 | 166..=168) {
            let extra_with_its_length = cursor.u16()?;
            cursor.take(extra_with_its_length.saturating_sub(2).into())?;
        }
        let column_count = cursor.packed()?;
        let before_columns = cursor.take(column_count.div_ceil(8))?;
        let after_columns = match kind {
            RowKind::Update => cursor.take(before_columns.len())?,
            RowKind::Insert | RowKind::Delete => before_columns,
        };
        Ok(RowsEvent {
            table_id,
            kind,
            flags,
            ends_statement: flags & 1 != 0,
            skips_foreign_keys: flags & 2 != 0,
            column_count,
            before_columns,
            after_columns,
            rows: cursor.0,
            compressed: event_type >= 166,
            may_hold_json_diffs: event_type == PARTIAL_UPDATE,
        })
    }
}
