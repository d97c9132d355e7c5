//! A cursor over a command's arguments.

use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::number::{parse_f64, parse_i64, parse_u64};

const LONGEST_KEYWORD: usize = 32;
/// Leaves room to add the time of day.
const LONGEST_TIMEOUT_MS: i64 = i64::MAX - (1 << 42);

#[inline]
pub fn integer(text: &[u8]) -> Result<i64> {
    parse_i64(text).ok_or(Error::NOT_INTEGER)
}

#[inline]
pub fn float(text: &[u8]) -> Result<f64> {
    parse_f64(text).ok_or(Error::NOT_FLOAT)
}

/// An argument in lower case, for matching. One that cannot be a keyword reads as empty.
pub struct Keyword {
    bytes: [u8; LONGEST_KEYWORD],
    len: usize,
}

impl Keyword {
    #[inline]
    pub fn of(argument: &[u8]) -> Self {
        let mut bytes = [0; LONGEST_KEYWORD];
        let len = match bytes.get_mut(..argument.len()) {
            Some(used) => {
                used.copy_from_slice(argument);
                argument.len()
            }
            None => 0,
        };
        bytes.make_ascii_lowercase();
        Self { bytes, len }
    }
}

impl Deref for Keyword {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        std::str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }
}

/// Asking for an argument that is not there is a syntax error.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    all: &'a [&'a [u8]],
    at: usize,
}

impl<'a> Args<'a> {
    #[inline]
    pub fn new(all: &'a [&'a [u8]], at: usize) -> Self {
        Self { all, at }
    }

    /// The whole command, from its name.
    pub fn all(&self) -> &'a [&'a [u8]] {
        self.all
    }

    /// How many are left.
    #[inline]
    pub fn len(&self) -> usize {
        self.all.len() - self.at
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn finish(&self) -> Result {
        self.is_empty().then_some(()).ok_or(Error::SYNTAX)
    }

    /// For a subcommand whose arity gives only a minimum.
    pub fn at_most(&self, count: usize) -> Result {
        match self.len() <= count {
            true => Ok(()),
            false => Err(Error::subcommand_syntax(self.all())),
        }
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.all.get(self.at).copied()
    }

    #[inline]
    pub fn optional(&mut self) -> Option<&'a [u8]> {
        self.peek().inspect(|_| self.at += 1)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        self.optional().ok_or(Error::SYNTAX)
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [&'a [u8]]> {
        let taken = self.all[self.at..].get(..count).ok_or(Error::SYNTAX)?;
        self.at += count;
        Ok(taken)
    }

    #[inline]
    pub fn rest(&mut self) -> &'a [&'a [u8]] {
        &self.all[std::mem::replace(&mut self.at, self.all.len())..]
    }

    /// Passes over the next argument if it is `word`, in any case.
    #[inline]
    pub fn eat(&mut self, word: &str) -> bool {
        let found = (self.peek()).is_some_and(|next| next.eq_ignore_ascii_case(word.as_bytes()));
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.optional().map(Keyword::of)
    }

    #[inline]
    pub fn integer(&mut self) -> Result<i64> {
        integer(self.bytes()?)
    }

    pub fn integer_or(&mut self, error: &'static str) -> Result<i64> {
        parse_i64(self.bytes()?).ok_or(Error::fixed(error))
    }

    pub fn integer_in(&mut self, range: RangeInclusive<i64>) -> Result<i64> {
        let value = self.integer()?;
        if range.contains(&value) {
            return Ok(value);
        }
        let (min, max) = range.into_inner();
        Err(Error::new(format!(
            "ERR value is out of range, value must between {min} and {max}"
        )))
    }

    pub fn count(&mut self) -> Result<usize> {
        const ERROR: &str = "ERR value is out of range, must be positive";
        usize::try_from(self.integer_or(ERROR)?).map_err(|_| Error::fixed(ERROR))
    }

    #[inline]
    pub fn float(&mut self) -> Result<f64> {
        float(self.bytes()?)
    }

    pub fn cursor(&mut self) -> Result<u64> {
        parse_u64(self.bytes()?).ok_or(Error::fixed("ERR invalid cursor"))
    }

    /// `None` is for ever.
    pub fn timeout_seconds(&mut self) -> Result<Option<Duration>> {
        let error = Error::fixed("ERR timeout is not a float or out of range");
        let seconds = parse_f64(self.bytes()?).ok_or(error)?;
        timeout((seconds * 1000.0).ceil() as i64)
    }

    /// `None` is for ever.
    pub fn timeout_millis(&mut self) -> Result<Option<Duration>> {
        timeout(self.integer_or("ERR timeout is not an integer or out of range")?)
    }
}

fn timeout(ms: i64) -> Result<Option<Duration>> {
    match ms {
        ..0 => Err(Error::fixed("ERR timeout is negative")),
        0 => Ok(None),
        1..=LONGEST_TIMEOUT_MS => Ok(Some(Duration::from_millis(ms as u64))),
        _ => Err(Error::fixed("ERR timeout is out of range")),
    }
}
