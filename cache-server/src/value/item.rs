//! One string or integer inside a pack, and its bytes there.
//!
//! The first byte of an item says what follows:
//!
//! | First byte    | Item                                              |
//! |---------------|---------------------------------------------------|
//! | `0x00..=0xBF` | a string of that many bytes                       |
//! | `0xC0..=0xC7` | a signed little-endian integer of 1 to 8 bytes    |
//! | `0xC8`        | a string, after a four-byte little-endian length  |
//! | `0xC9..=0xFF` | the integers 0 to 54                              |
//!
//! An item has one encoding only, so items are equal exactly when their bytes are.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use crate::number::parse_i64;

const FIRST_INT: u8 = 0xC0;
const LONG_STRING: u8 = 0xC8;
const FIRST_TINY: u8 = 0xC9;
const LARGEST_TINY: i64 = (u8::MAX - FIRST_TINY) as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Item<'a> {
    Bytes(&'a [u8]),
    Int(i64),
}

impl<'a> Item<'a> {
    /// The shortest item that gives `text` back.
    #[inline]
    pub fn from_text(text: &'a [u8]) -> Self {
        match text.first() {
            Some(b'0'..=b'9' | b'-') => parse_i64(text).map_or(Item::Bytes(text), Item::Int),
            _ => Item::Bytes(text),
        }
    }

    #[inline]
    pub fn text(self) -> Element<'a> {
        match self {
            Item::Bytes(bytes) => Element::from(bytes),
            Item::Int(number) => Element::from(number),
        }
    }

    /// Equality for searches. Names tend to share a prefix, so trying the last byte first spares
    /// most full comparisons.
    #[inline(always)]
    pub fn is(self, other: Item<'_>) -> bool {
        match (self, other) {
            (Item::Bytes(left), Item::Bytes(right)) => left.last() == right.last() && left == right,
            (left, right) => left == right,
        }
    }

    /// The first byte of the item's encoding.
    #[inline]
    pub fn marker(self) -> u8 {
        match self {
            Item::Bytes(bytes) if bytes.len() < usize::from(FIRST_INT) => bytes.len() as u8,
            Item::Bytes(_) => LONG_STRING,
            Item::Int(number @ 0..=LARGEST_TINY) => FIRST_TINY + number as u8,
            Item::Int(number) => FIRST_INT + (int_width(number) - 1) as u8,
        }
    }

    #[inline]
    pub fn encoded_len(self) -> usize {
        match self {
            Item::Bytes(bytes) if bytes.len() < usize::from(FIRST_INT) => 1 + bytes.len(),
            Item::Bytes(bytes) => 5 + bytes.len(),
            Item::Int(0..=LARGEST_TINY) => 1,
            Item::Int(number) => 1 + int_width(number),
        }
    }

    /// Fills `out`, which is `encoded_len` bytes long.
    #[inline]
    pub fn encode(self, out: &mut [u8]) {
        out[0] = self.marker();
        match self {
            Item::Bytes(bytes) if out[0] == LONG_STRING => {
                out[1..5].copy_from_slice(&(bytes.len() as u32).to_le_bytes());
                out[5..].copy_from_slice(bytes);
            }
            Item::Bytes(bytes) => out[1..].copy_from_slice(bytes),
            Item::Int(number) => write_int(number, &mut out[1..]),
        }
    }

    /// The item that starts at `at`, and where the next one starts.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8], at: usize) -> (Self, usize) {
        let end = Self::skip(bytes, at);
        let item = match bytes[at] {
            ..FIRST_INT => Item::Bytes(&bytes[at + 1..end]),
            FIRST_INT..LONG_STRING => Item::Int(read_int(&bytes[at + 1..], end - at - 1)),
            LONG_STRING => Item::Bytes(&bytes[at + 5..end]),
            marker => Item::Int(i64::from(marker - FIRST_TINY)),
        };
        (item, end)
    }

    /// Where the item that starts at `at` ends.
    #[inline(always)]
    pub fn skip(bytes: &[u8], at: usize) -> usize {
        match bytes[at] {
            marker @ ..FIRST_INT => at + 1 + usize::from(marker),
            marker @ FIRST_INT..LONG_STRING => at + 2 + usize::from(marker - FIRST_INT),
            LONG_STRING => at + 5 + read_int(&bytes[at + 1..], 4) as u32 as usize,
            FIRST_TINY.. => at + 1,
        }
    }
}

/// The fewest bytes that hold `number` with its sign.
#[inline]
pub(super) fn int_width(number: i64) -> usize {
    let magnitude_bits = 64 - (number ^ (number >> 63)).leading_zeros();
    magnitude_bits as usize / 8 + 1
}

/// Reads a signed little-endian integer of `width` bytes from the start of `bytes`.
#[inline(always)]
pub(super) fn read_int(bytes: &[u8], width: usize) -> i64 {
    let word = match bytes.first_chunk::<8>() {
        Some(word) => i64::from_le_bytes(*word),
        None => bytes
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | i64::from(byte)),
    };
    let unused_bits = 64 - 8 * width;
    word << unused_bits >> unused_bits
}

#[inline]
pub(super) fn write_int(number: i64, out: &mut [u8]) {
    for (slot, byte) in out.iter_mut().zip(number.to_le_bytes()) {
        *slot = byte;
    }
}

/// A member, field or value read from a collection. It dereferences to its bytes.
#[derive(Clone, Copy)]
pub struct Element<'a>(Text<'a>);

#[derive(Clone, Copy)]
enum Text<'a> {
    Stored(&'a [u8]),
    Digits { buffer: [u8; 20], len: u8 },
}

impl<'a> From<&'a [u8]> for Element<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Element(Text::Stored(bytes))
    }
}

impl From<i64> for Element<'_> {
    #[inline]
    fn from(number: i64) -> Self {
        let mut printer = itoa::Buffer::new();
        let digits = printer.format(number).as_bytes();
        let mut buffer = [0; 20];
        buffer[..digits.len()].copy_from_slice(digits);
        let len = digits.len() as u8;
        Element(Text::Digits { buffer, len })
    }
}

impl Deref for Element<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Text::Stored(bytes) => bytes,
            Text::Digits { buffer, len } => &buffer[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Element<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Element<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Element<'_> {}

impl Hash for Element<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self);
    }
}

impl fmt::Debug for Element<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}
