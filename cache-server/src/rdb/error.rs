//! Why RDB data could not be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the data ends in the middle of a value")]
    Truncated,
    #[error("damaged {0}")]
    Damaged(&'static str),
    /// Old versions of Redis could leave these behind. All of the value has been read.
    #[error("a collection has no elements")]
    Empty,
    #[error("RDB version {0} is later than any that this server reads")]
    UnknownVersion(u16),
    #[error("value type {0} is not supported")]
    UnknownType(u8),
    #[error("values of the module type {name} (version {version}) are not supported")]
    UnknownModule { name: String, version: u16 },
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Io(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Fails with [`Error::Damaged`] unless `sound`.
pub(super) fn ensure(sound: bool, what: &'static str) -> Result<()> {
    sound.then_some(()).ok_or(Error::Damaged(what))
}
