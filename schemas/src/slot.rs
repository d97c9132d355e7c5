//! The hash slot of a key in a Cluster.

use crc::{CRC_16_XMODEM, Crc, Table};

pub const SLOT_COUNT: usize = 16_384;

const BLOCK_BYTES: usize = 16;
static CRC: Crc<u16, Table<BLOCK_BYTES>> = Crc::<u16, Table<BLOCK_BYTES>>::new(&CRC_16_XMODEM);

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    // A whole block takes one step where its bytes would take one each, and zeros at the start
    // leave this CRC as it is.
    let part = tagged_part(key, *b"{}");
    let (head, blocks) = part.split_at(part.len() % BLOCK_BYTES);
    let mut digest = CRC.digest();
    if !head.is_empty() {
        let mut first = [0; BLOCK_BYTES];
        first[BLOCK_BYTES - head.len()..].copy_from_slice(head);
        digest.update(&first);
    }
    digest.update(blocks);
    digest.finalize() % SLOT_COUNT as u16
}

/// What lies between the first opening character and the next closing one, or else the whole key.
#[inline]
pub fn tagged_part(key: &[u8], [open, close]: [u8; 2]) -> &[u8] {
    let inside = memchr::memchr(open, key).and_then(|start| {
        let rest = &key[start + 1..];
        Some(&rest[..memchr::memchr(close, rest)?])
    });
    inside.filter(|inside| !inside.is_empty()).unwrap_or(key)
}
