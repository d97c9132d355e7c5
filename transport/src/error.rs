//! What can go wrong for good, each with its cause and mend.

use std::io;
use std::path::{Path, PathBuf};

use crate::Lane;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The only error that a caller can work around.
    #[error("the log no longer holds offset {offset} of {lane}")]
    Gone { lane: Lane, offset: u64 },

    #[error("the log has no lane {0}")]
    NoSuchLane(Lane),

    #[error("a message of {bytes} bytes is over the log's limit of {limit}")]
    TooLarge { bytes: usize, limit: usize },

    #[error("the stored value {key:?} is not what this version expects: {cause}")]
    Value {
        key: String,
        cause: serde_json::Error,
    },

    #[error("cannot use {path:?}: {cause}; state_dir must be writable and have free space")]
    Files { path: PathBuf, cause: io::Error },

    #[error(
        "{path:?} holds state in the format {found:?}, which this version cannot read; \
         run the version that wrote it, or set state_dir to another directory"
    )]
    Format { path: PathBuf, found: String },

    #[error(
        "the state in {0:?} is damaged; move state_dir away, start again, \
         and invalidate what was missed with `unstale sweep --all`"
    )]
    Damaged(PathBuf),

    #[error("Kafka: {0}")]
    Kafka(String),
}

impl Error {
    pub(crate) fn files(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Files {
            path: path.to_owned(),
            cause,
        }
    }
}
