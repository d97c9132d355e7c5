//! Sets of the ASCII characters that stand beside placeholders in key templates.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Separators(u128);

impl Separators {
    /// Every ASCII character of `text`.
    pub fn of(text: &[u8]) -> Self {
        let bit = |byte: &u8| 1u128.checked_shl(u32::from(*byte)).unwrap_or(0);
        Self(text.iter().map(bit).fold(0, |set, bit| set | bit))
    }

    /// Those of this set that occur in `text`.
    pub fn among(self, text: &[u8]) -> Self {
        Self(self.0 & Self::of(text).0)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl From<String> for Separators {
    fn from(text: String) -> Self {
        Self::of(text.as_bytes())
    }
}

impl From<Separators> for String {
    fn from(set: Separators) -> Self {
        let members = (0..128u8).filter(|byte| set.0 >> byte & 1 == 1);
        members.map(char::from).collect()
    }
}
