//! A place in a source's history, by file and by GTIDs.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::binlog::gtid::{Gtid, GtidSet, MariaGtid, MariaGtidSet};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Identifies the server whose binlog `file` and `offset` refer to.
    pub server: String,
    /// Empty while only the GTIDs are known.
    pub file: String,
    pub offset: u64,
    /// When `file` was begun, or 0. Tells it from a namesake written after the binlog was reset.
    pub file_created: u32,
    pub gtids: GtidSet,
    pub maria_gtids: MariaGtidSet,
    /// Whether the GTIDs name everything before this place, so that any server can resume from them.
    pub portable: bool,
}

/// The GTID of one transaction, in either dialect.
#[derive(Debug, Clone, Copy)]
pub(crate) enum TransactionId {
    Anonymous,
    MySql(Gtid),
    MariaDb(MariaGtid),
}

impl Position {
    pub fn has_gtids(&self) -> bool {
        !self.gtids.is_empty() || !self.maria_gtids.is_empty()
    }

    pub fn add(&mut self, id: TransactionId) {
        match id {
            TransactionId::MySql(gtid) => self.gtids.add(gtid),
            TransactionId::MariaDb(gtid) => self.maria_gtids.add(gtid),
            // The set no longer says how far we are.
            TransactionId::Anonymous if self.portable || !self.gtids.is_empty() => {
                self.gtids = GtidSet::default();
                self.portable = false;
            }
            TransactionId::Anonymous => {}
        }
    }

    /// Whether everything before `other` is known to be before this place too.
    pub fn has_reached(&self, other: &Position) -> bool {
        if self.server == other.server && !self.file.is_empty() && !other.file.is_empty() {
            self.file_order() >= other.file_order()
        } else {
            other.has_gtids() && self.covers_gtids_of(other)
        }
    }

    pub fn covers_gtids_of(&self, other: &Position) -> bool {
        self.gtids.covers(&other.gtids) && self.maria_gtids.covers(&other.maria_gtids)
    }

    /// Takes on the GTIDs of an earlier place, which completes a set begun in mid-stream.
    pub fn absorb(&mut self, earlier: &Position) {
        if earlier.portable {
            self.gtids.merge(&earlier.gtids);
            self.maria_gtids.merge(&earlier.maria_gtids);
            self.portable = true;
        }
    }

    /// File numbers outgrow their zero padding, so names do not sort.
    fn file_order(&self) -> (u64, u64) {
        let number = self.file.rsplit('.').next().and_then(|n| n.parse().ok());
        (number.unwrap_or(0), self.offset)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.file.is_empty() {
            write!(f, "{}{}", self.gtids, self.maria_gtids)
        } else {
            write!(f, "{}:{}", self.file, self.offset)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn at(server: &str, file: &str, offset: u64, gtids: &str) -> Position {
        Position {
            server: server.into(),
            file: file.into(),
            offset,
            gtids: gtids.parse().unwrap(),
            portable: !gtids.is_empty(),
            ..Position::default()
        }
    }

    #[test]
    fn files_are_ordered_by_number() {
        let (early, late) = (at("a", "b.999999", 900, ""), at("a", "b.1000000", 4, ""));
        assert!(late.has_reached(&early));
        assert!(!early.has_reached(&late));
    }

    #[test]
    fn only_gtids_compare_across_servers() {
        assert!(!at("a", "b.9", 4, "").has_reached(&at("b", "b.1", 4, "")));
        let early = at("a", "b.9", 4, &format!("{UUID}:1-5"));
        let late = at("b", "b.1", 4, &format!("{UUID}:1-6"));
        assert!(late.has_reached(&early));
        assert!(!early.has_reached(&late));
    }

    #[test]
    fn an_anonymous_transaction_ties_the_position_to_its_server() {
        let mut position = at("a", "b.1", 4, &format!("{UUID}:1-5"));
        position.add(TransactionId::Anonymous);
        assert!(!position.portable && !position.has_gtids());
    }
}
