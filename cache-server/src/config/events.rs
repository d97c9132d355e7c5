//! `notify-keyspace-events`.

use super::values::{Parsed, Show};

bitflags::bitflags! {
    /// The classes of `notify-keyspace-events`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct KeyspaceEvents: u16 {
        const GENERIC = 1;
        const STRING = 1 << 1;
        const LIST = 1 << 2;
        const SET = 1 << 3;
        const HASH = 1 << 4;
        const SORTED_SET = 1 << 5;
        const EXPIRED = 1 << 6;
        const EVICTED = 1 << 7;
        const STREAM = 1 << 8;
        const MODULE = 1 << 9;
        const NEW = 1 << 10;
        const KEYSPACE = 1 << 11;
        const KEYEVENT = 1 << 12;
        const KEY_MISS = 1 << 13;
        /// What `A` stands for.
        const ALL_TYPES = (1 << 10) - 1;
    }
}

impl KeyspaceEvents {
    /// One letter for each bit, lowest first.
    const LETTERS: &str = "g$lshzxetdnKEm";

    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let class = |letter| match Self::LETTERS.find(letter) {
            Some(bit) => Ok(Self::from_bits_retain(1 << bit)),
            None if letter == 'A' => Ok(Self::ALL_TYPES),
            None => Err("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.".to_owned()),
        };
        text.chars().map(class).collect()
    }
}

impl Show for KeyspaceEvents {
    fn show(&self) -> String {
        let (all, rest) = match self.contains(Self::ALL_TYPES) {
            true => (Some('A'), *self - Self::ALL_TYPES),
            false => (None, *self),
        };
        let letters = Self::LETTERS.char_indices();
        let set = letters.filter(|(bit, _)| rest.bits() >> bit & 1 == 1);
        all.into_iter()
            .chain(set.map(|(_, letter)| letter))
            .collect()
    }
}
