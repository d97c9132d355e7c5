//! Where a setting came from, so that an error can point at it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::text_file;

/// Where a directive was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Line { file: PathBuf, number: usize },
    File(PathBuf),
    CommandLine,
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line { file, number } => write!(formatter, "{}:{number}", file.display()),
            Self::File(file) => file.display().fmt(formatter),
            Self::CommandLine => formatter.write_str("command line"),
        }
    }
}

/// A setting that cannot be used. The message never repeats a value, which may be a password.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ConfigError {
    pub origin: Origin,
    pub problem: String,
}

impl Origin {
    pub(crate) fn file(&self) -> Option<&Path> {
        match self {
            Self::Line { file, .. } | Self::File(file) => Some(file),
            Self::CommandLine => None,
        }
    }

    pub(crate) fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError {
            origin: self.clone(),
            problem: problem.into(),
        }
    }

    /// The lines of a file's `text`, each with its origin.
    pub(crate) fn lines<'a>(
        file: &'a Path,
        text: &'a [u8],
    ) -> impl Iterator<Item = (Origin, &'a [u8])> {
        text_file::lines(text).zip(1..).map(|(line, number)| {
            let file = file.to_owned();
            (Origin::Line { file, number }, line)
        })
    }
}
