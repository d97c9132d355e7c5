//! Bounds-checked reading of the integers and strings that binlog events are made of.

use std::io::Read;

/// An event that does not follow its format. It names the fault and never holds the event's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed binlog event: {0}")]
pub struct Malformed(pub &'static str);

const TRUNCATED: Malformed = Malformed("it ends in the middle of a field");

/// No server writes a value or an event above `max_allowed_packet`, which stops at 1 GiB; an
/// update holds two images.
const MAX_INFLATED_BYTES: u64 = 2 << 30;

/// The unread rest of an event.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(length).ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(TRUNCATED)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_le_bytes)
    }

    /// The protocol's length-encoded integer.
    #[inline]
    pub fn packed(&mut self) -> Result<usize, Malformed> {
        let width = match self.u8()? {
            small @ 0..=250 => return Ok(small.into()),
            252 => 2,
            253 => 3,
            254 => 8,
            _ => return Err(Malformed("a length has an invalid first byte")),
        };
        usize::try_from(little_endian(self.take(width)?)).map_err(|_| TRUNCATED)
    }

    /// Bytes preceded by their length-encoded count.
    pub fn packed_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.packed()?;
        self.take(length)
    }

    /// Bytes preceded by their count in one byte.
    #[inline]
    pub fn short_bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u8()?;
        self.take(length.into())
    }
}

/// The number in up to eight bytes, least significant first.
#[inline]
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte)),
    }
}

/// The number in up to eight bytes, most significant first.
#[inline]
pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |n, &byte| n << 8 | u64::from(byte))
}

/// Replaces `out` with what MariaDB compressed into `packed`, for events and column values alike:
/// a header byte, the original length, and a deflate stream.
pub(crate) fn inflate(packed: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
    const CORRUPT: Malformed = Malformed("its compressed data is corrupt");
    const NO_ZLIB_WRAPPER: u8 = 0x08;

    let mut cursor = Cursor(packed);
    let header = cursor.u8()?;
    let length = big_endian(cursor.take(usize::from(header & 0x07))?);
    if header & 0xf0 != 0x80 || length > MAX_INFLATED_BYTES {
        return Err(CORRUPT);
    }
    out.clear();
    // The buffer grows with what really inflates, never on the word of the length field.
    let read = if header & NO_ZLIB_WRAPPER == 0 {
        let stream = flate2::bufread::ZlibDecoder::new(cursor.0);
        stream.take(length + 1).read_to_end(out)
    } else {
        let stream = flate2::bufread::DeflateDecoder::new(cursor.0);
        stream.take(length + 1).read_to_end(out)
    };
    match read {
        Ok(read) if read as u64 == length => Ok(()),
        _ => Err(CORRUPT),
    }
}
