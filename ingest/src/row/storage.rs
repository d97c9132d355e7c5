//! How a column's values lie in a row image.

use super::number::decimal_bytes;
use crate::binlog::cursor::{Cursor, Malformed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    Integer {
        bytes: u8,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u8,
    },
    Year,
    Date,
    Clock {
        kind: Clock,
        precision: u8,
    },
    /// The formats before MySQL 5.6. MariaDB gave them fractions, but does not log how many digits.
    OldClock {
        kind: Clock,
        precision: u8,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    Char {
        max_bytes: u16,
    },
    VarChar {
        max_bytes: u16,
        compressed: bool,
    },
    Blob {
        prefix: u8,
        compressed: bool,
    },
    Json {
        prefix: u8,
    },
    Geometry {
        prefix: u8,
    },
    Vector {
        prefix: u8,
    },
    /// The hidden column behind a multi-valued index.
    Array,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Clock {
    Time,
    DateTime,
    Timestamp,
}

/// How to find the end of a value.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// The bytes that hold the value's length, or 0 when it is `fixed`.
    pub prefix: u8,
    pub fixed: u8,
}

const INVALID: Malformed = Malformed("a column's metadata is out of range");

impl Storage {
    /// Reads the metadata that goes with a table map's type code.
    pub fn read(code: u8, metadata: &mut Cursor) -> Result<Storage, Malformed> {
        let mut byte = |min, max| match metadata.u8()? {
            byte if (min..=max).contains(&byte) => Ok(byte),
            _ => Err(INVALID),
        };
        let old = |kind| Storage::OldClock { kind, precision: 0 };
        let clock = |kind| move |precision| Storage::Clock { kind, precision };
        Ok(match code {
            1 => Storage::Integer { bytes: 1 },
            2 => Storage::Integer { bytes: 2 },
            9 => Storage::Integer { bytes: 3 },
            3 => Storage::Integer { bytes: 4 },
            8 => Storage::Integer { bytes: 8 },
            4 => byte(4, 4).and(Ok(Storage::Float))?,
            5 => byte(8, 8).and(Ok(Storage::Double))?,
            10 | 14 => Storage::Date,
            13 => Storage::Year,
            7 => old(Clock::Timestamp),
            11 => old(Clock::Time),
            12 => old(Clock::DateTime),
            17 => byte(0, 6).map(clock(Clock::Timestamp))?,
            18 => byte(0, 6).map(clock(Clock::DateTime))?,
            19 => byte(0, 6).map(clock(Clock::Time))?,
            16 => Storage::Bit {
                bits: byte(0, 7)? + 8 * byte(0, 8)?,
            },
            246 => {
                let precision = byte(1, 65)?;
                let scale = byte(0, precision)?;
                Storage::Decimal { precision, scale }
            }
            252 | 140 => Storage::Blob {
                prefix: byte(1, 4)?,
                compressed: code == 140,
            },
            242 => Storage::Vector {
                prefix: byte(1, 4)?,
            },
            245 => Storage::Json {
                prefix: byte(1, 4)?,
            },
            255 => Storage::Geometry {
                prefix: byte(1, 4)?,
            },
            15 | 141 => Storage::VarChar {
                max_bytes: metadata.u16()?,
                compressed: code == 141,
            },
            254 => Storage::read_fixed_string(metadata.array()?)?,
            20 => Storage::read_array(metadata)?,
            _ => return Err(Malformed("a column has an unknown type")),
        })
    }

    /// CHAR, ENUM and SET share a type code. The real one is the first byte, whose fifth and
    /// sixth bits a long CHAR borrows, inverted, for its length.
    fn read_fixed_string([code, length]: [u8; 2]) -> Result<Storage, Malformed> {
        match (code | 0x30, length) {
            (247, bytes @ 1..=2) => Ok(Storage::Enum { bytes }),
            (248, bytes @ 1..=8) => Ok(Storage::Set { bytes }),
            (254, _) => Ok(Storage::Char {
                max_bytes: u16::from(!code & 0x30) << 4 | u16::from(length),
            }),
            _ => Err(INVALID),
        }
    }

    fn read_array(metadata: &mut Cursor) -> Result<Storage, Malformed> {
        let element_metadata = match metadata.u8()? {
            15 => 3,
            246 => 2,
            17..=19 => 1,
            _ => 0,
        };
        metadata.take(element_metadata).and(Ok(Storage::Array))
    }

    pub fn extent(self) -> Extent {
        let fixed = |fixed| Extent { prefix: 0, fixed };
        let prefixed = |prefix| Extent { prefix, fixed: 0 };
        match self {
            Storage::Integer { bytes } | Storage::Enum { bytes } | Storage::Set { bytes } => {
                fixed(bytes)
            }
            Storage::Float => fixed(4),
            Storage::Double => fixed(8),
            Storage::Decimal { precision, scale } => fixed(decimal_bytes(precision, scale)),
            Storage::Bit { bits } => fixed(bits.div_ceil(8)),
            Storage::Year => fixed(1),
            Storage::Date => fixed(3),
            Storage::Clock { kind, precision } => fixed(kind.whole_bytes() + precision.div_ceil(2)),
            Storage::OldClock { kind, precision } => fixed(kind.old_bytes(precision)),
            Storage::Char { max_bytes } | Storage::VarChar { max_bytes, .. } => {
                prefixed(if max_bytes > 255 { 2 } else { 1 })
            }
            Storage::Blob { prefix, .. }
            | Storage::Json { prefix }
            | Storage::Geometry { prefix }
            | Storage::Vector { prefix } => prefixed(prefix),
            Storage::Array => prefixed(4),
        }
    }
}

impl Clock {
    fn whole_bytes(self) -> u8 {
        match self {
            Clock::Time => 3,
            Clock::Timestamp => 4,
            Clock::DateTime => 5,
        }
    }

    fn old_bytes(self, precision: u8) -> u8 {
        let by_precision = match self {
            Clock::Time => [3, 4, 4, 5, 5, 5, 6],
            Clock::Timestamp => [4, 5, 5, 6, 6, 7, 7],
            Clock::DateTime => [8, 6, 6, 7, 7, 7, 8],
        };
        by_precision[usize::from(precision.min(6))]
    }
}
