//! Canal's flat JSON message: rows of one table that changed in one way.

mod read;
mod write;

pub(crate) use read::Text;
pub use read::{ReadError, Rows, named_table};
pub use write::{Envelope, Writer, write_ddl};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Change {
    #[default]
    Insert,
    Update,
    Delete,
}

impl Change {
    pub fn named(name: &str) -> Option<Self> {
        let mut changes = [Self::Insert, Self::Update, Self::Delete].into_iter();
        changes.find(|change| change.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// One column of one row image, in Canal's spelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cell<'a> {
    /// Not logged, or not decodable.
    #[default]
    Unknown,
    Null,
    Text(&'a str),
}
