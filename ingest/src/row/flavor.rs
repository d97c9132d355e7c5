//! The family that a server belongs to.

/// The two families count different columns in a table map's optional metadata.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    MySql,
    MariaDb,
}
