//! The few numbers that are kept about a lane, in a file that is also its writers' lock.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Buf;

const SLOT_BYTES: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Mark {
    /// The first offset of the newest segment, so that other processes notice a new one cheaply.
    Newest,
    /// Everything before this offset was once on disk. It tells lost messages from a torn tail.
    Durable,
    /// The subscriber has finished everything before this offset.
    Committed,
}

/// Marks are not synced as they are written: an old or missing one only causes work to be redone.
pub(super) struct Marks(pub(super) File);

impl Marks {
    pub(super) fn get(&self, mark: Mark) -> io::Result<Option<u64>> {
        let mut slot = [0; SLOT_BYTES];
        let length = self.0.read_at(&mut slot, position(mark))?;
        let value = (&slot[..]).get_u64_le();
        Ok((length == SLOT_BYTES && encode(value) == slot).then_some(value))
    }

    pub(super) fn set(&self, mark: Mark, value: u64) -> io::Result<()> {
        self.0.write_all_at(&encode(value), position(mark))
    }
}

fn position(mark: Mark) -> u64 {
    (mark as usize * SLOT_BYTES) as u64
}

fn encode(value: u64) -> [u8; SLOT_BYTES] {
    let value = value.to_le_bytes();
    let mut slot = [0; SLOT_BYTES];
    slot[..8].copy_from_slice(&value);
    slot[8..].copy_from_slice(&crc32fast::hash(&value).to_le_bytes());
    slot
}
