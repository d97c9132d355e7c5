//! The ID of a stream entry.

use std::fmt;
use std::ops::Deref;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    pub const MIN: StreamId = StreamId::new(0, 0);
    pub const MAX: StreamId = StreamId::new(u64::MAX, u64::MAX);

    pub const fn new(ms: u64, seq: u64) -> Self {
        StreamId { ms, seq }
    }

    pub fn next(self) -> Option<Self> {
        self.to_number().checked_add(1).map(Self::from_number)
    }

    pub fn previous(self) -> Option<Self> {
        self.to_number().checked_sub(1).map(Self::from_number)
    }

    /// The ID as `ms-seq`, without allocating.
    #[inline]
    pub fn text(self) -> impl Deref<Target = [u8]> {
        let mut text = IdText {
            buffer: [b'-'; 41],
            len: 0,
        };
        text.push(self.ms);
        text.len += 1;
        text.push(self.seq);
        text
    }

    fn to_number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    fn from_number(number: u128) -> Self {
        StreamId::new((number >> 64) as u64, number as u64)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

struct IdText {
    buffer: [u8; 41],
    len: usize,
}

impl IdText {
    #[inline]
    fn push(&mut self, number: u64) {
        let mut printer = itoa::Buffer::new();
        let digits = printer.format(number).as_bytes();
        self.buffer[self.len..][..digits.len()].copy_from_slice(digits);
        self.len += digits.len();
    }
}

impl Deref for IdText {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}
