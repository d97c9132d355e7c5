//! The lengths, strings and numbers that everything in RDB is made of.
//!
//! The top two bits of a length's first byte choose its form: 6 bits, 14 bits, or (`0x80`, `0x81`)
//! 32 or 64 big-endian bits to follow. `11` marks a string that is an integer or is compressed.

use std::io::{self, BufRead, Read, Write};

use super::error::{Error, Result};
use super::lzf;
use crate::number::{parse_i64, print_integer};

const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const INTEGER_8: u8 = 0xc0;
const INTEGER_16: u8 = 0xc1;
const INTEGER_32: u8 = 0xc2;
const COMPRESSED: u8 = 0xc3;

/// Shorter strings are not worth compressing.
const MIN_COMPRESSED_LEN: usize = 21;

/// Reads RDB data from a stream. Memory grows with the bytes that arrive, whatever lengths claim.
pub struct Reader<R> {
    input: R,
    offset: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, offset: 0 }
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn get_ref(&self) -> &R {
        &self.input
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        if let Some(ready) = self.input.fill_buf()?.first_chunk() {
            bytes = *ready;
            self.input.consume(N);
        } else {
            self.input.read_exact(&mut bytes)?;
        }
        self.offset += N as u64;
        Ok(bytes)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(|[byte]| byte)
    }

    pub fn milliseconds(&mut self) -> Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn double(&mut self) -> Result<f64> {
        self.array().map(f64::from_le_bytes)
    }

    pub fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_from(first)
    }

    fn length_from(&mut self, first: u8) -> Result<u64> {
        match first {
            ..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u16::from_be_bytes([first & 0x3f, self.byte()?]).into()),
            LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            LENGTH_64 => self.array().map(u64::from_be_bytes),
            _ => Err(Error::Damaged("length")),
        }
    }

    pub fn string(&mut self) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        self.string_into(&mut string)?;
        Ok(string)
    }

    /// Reads a string in place of the contents of `buffer`.
    pub fn string_into(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let integer: i32 = match self.byte()? {
            INTEGER_8 => i8::from_le_bytes(self.array()?).into(),
            INTEGER_16 => i16::from_le_bytes(self.array()?).into(),
            INTEGER_32 => i32::from_le_bytes(self.array()?),
            COMPRESSED => {
                let packed_len = self.length()?;
                let len = self.length()?;
                self.bytes_into(packed_len, buffer)?;
                let expanded = lzf::decompress(buffer, len as usize);
                *buffer = expanded.ok_or(Error::Damaged("compressed string"))?;
                return Ok(());
            }
            first => {
                let len = self.length_from(first)?;
                return self.bytes_into(len, buffer);
            }
        };
        buffer.clear();
        buffer.extend_from_slice(&print_integer(integer));
        Ok(())
    }

    /// Reads `len` bytes in place of the contents of `buffer`.
    pub fn bytes_into(&mut self, len: u64, buffer: &mut Vec<u8>) -> Result<()> {
        buffer.clear();
        if len == 0 {
            return Ok(());
        }
        if let Some(bytes) = self.input.fill_buf()?.get(..len as usize) {
            buffer.extend_from_slice(bytes);
            self.input.consume(buffer.len());
        } else if self.input.by_ref().take(len).read_to_end(buffer)? as u64 != len {
            return Err(Error::Truncated);
        }
        self.offset += len;
        Ok(())
    }
}

/// Writes RDB data to a stream, which should be buffered.
pub struct Writer<W> {
    output: W,
    compressor: Option<lzf::Compressor>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, compress: bool) -> Self {
        let compressor = compress.then(lzf::Compressor::default);
        Self { output, compressor }
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    pub fn into_inner(self) -> W {
        self.output
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.write_all(bytes)
    }

    pub fn milliseconds(&mut self, time: i64) -> io::Result<()> {
        self.bytes(&time.to_le_bytes())
    }

    pub fn double(&mut self, number: f64) -> io::Result<()> {
        self.bytes(&number.to_le_bytes())
    }

    pub fn length(&mut self, length: u64) -> io::Result<()> {
        write_length(&mut self.output, length)
    }

    pub fn string(&mut self, string: &[u8]) -> io::Result<()> {
        if let Some(integer) = parse_i64(string).and_then(|wide| i32::try_from(wide).ok()) {
            let [a, b, c, d] = integer.to_le_bytes();
            return match integer {
                -0x80..0x80 => self.bytes(&[INTEGER_8, a]),
                -0x8000..0x8000 => self.bytes(&[INTEGER_16, a, b]),
                _ => self.bytes(&[INTEGER_32, a, b, c, d]),
            };
        }
        if string.len() >= MIN_COMPRESSED_LEN
            && let Some(compressor) = &mut self.compressor
            && let Some(packed) = compressor.compress(string)
        {
            self.output.write_all(&[COMPRESSED])?;
            write_length(&mut self.output, packed.len() as u64)?;
            write_length(&mut self.output, string.len() as u64)?;
            return self.output.write_all(packed);
        }
        self.length(string.len() as u64)?;
        self.bytes(string)
    }
}

fn write_length(output: &mut impl Write, length: u64) -> io::Result<()> {
    let [a, b, c, d, e, f, g, h] = length.to_be_bytes();
    match length {
        ..0x40 => output.write_all(&[h]),
        0x40..0x4000 => output.write_all(&[0x40 | g, h]),
        0x4000..0x1_0000_0000 => output.write_all(&[LENGTH_32, e, f, g, h]),
        _ => output.write_all(&[LENGTH_64, a, b, c, d, e, f, g, h]),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn string() -> impl Strategy<Value = Vec<u8>> {
        let integer = (any::<i64>(), 0..64u32).prop_map(|(n, shift)| (n >> shift).to_string());
        prop_oneof![vec(0..3u8, 0..300), integer.prop_map(String::into_bytes)]
    }

    proptest! {
        #[test]
        fn what_is_written_is_read_back_however_it_arrives(
            items in vec((any::<u64>(), 0..64u32, string()), 0..8), piece in 1..400usize,
        ) {
            let mut writer = Writer::new(Vec::new(), true);
            for (length, shift, string) in &items {
                writer.length(length >> shift)?;
                writer.string(string)?;
            }
            let bytes = writer.into_inner();
            let mut reader = Reader::new(io::BufReader::with_capacity(piece, &bytes[..]));
            for (length, shift, string) in items {
                prop_assert_eq!(reader.length()?, length >> shift);
                prop_assert_eq!(reader.string()?, string);
            }
            prop_assert_eq!(reader.offset(), bytes.len() as u64);
        }
    }

    #[test]
    fn a_huge_claimed_length_allocates_nothing() {
        let claim = [[LENGTH_64].as_slice(), &[0x7f; 8], b"short"].concat();
        let outcome = Reader::new(&claim[..]).string();
        assert!(matches!(outcome, Err(Error::Truncated)));
    }
}
