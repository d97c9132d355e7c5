//! Global transaction identifiers, and the sets of them that serve as positions.

mod mariadb;
mod mysql;
#[cfg(test)]
mod tests;

pub use mariadb::{MariaGtid, MariaGtidEvent, MariaGtidSet};
pub use mysql::{Gtid, GtidSet};

use crate::binlog::cursor::Malformed;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GtidError {
    #[error("`{found}` in a GTID set is not {expected}")]
    Syntax {
        found: String,
        expected: &'static str,
    },
    #[error(transparent)]
    Event(#[from] Malformed),
}

impl GtidError {
    fn syntax(found: &str, expected: &'static str) -> GtidError {
        GtidError::Syntax {
            found: found.to_owned(),
            expected,
        }
    }
}

/// The members of a comma-separated set. Servers put a newline after each comma.
fn members(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|m| !m.is_empty())
}
