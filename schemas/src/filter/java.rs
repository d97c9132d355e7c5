//! Java's object serialization, which RedisTemplate applies to keys unless it is told otherwise.

/// The stream's magic number and version, and the tag of a string. Its length follows.
pub(super) const STRING_START: &[u8] = b"\xac\xed\x00\x05t";

pub(super) fn string(text: &str) -> Option<Vec<u8>> {
    let text = modified_utf8(text);
    let length = u16::try_from(text.len()).ok()?;
    Some([STRING_START, &length.to_be_bytes(), &text].concat())
}

pub(super) fn read_string(stream: &[u8]) -> Option<String> {
    let mut bytes = stream.strip_prefix(STRING_START)?.get(2..)?.iter();
    let mut units = Vec::new();
    while let Some(&first) = bytes.next() {
        let length = first.leading_ones().min(3) as usize;
        let start = u16::from(first & (0x7f >> length));
        let later = bytes.by_ref().take(length.saturating_sub(1));
        units.push(later.fold(start, |unit, byte| (unit << 6) | u16::from(byte & 0x3f)));
    }
    String::from_utf16(&units).ok()
}

/// UTF-8 of each UTF-16 unit, with no zero byte.
pub(super) fn modified_utf8(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let low = |shift: u16| 0x80 | ((unit >> shift) & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            0..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, low(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, low(6), low(0)]),
        }
    }
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Number {
    Long,
    Integer,
}

impl Number {
    pub fn width(self) -> usize {
        match self {
            Self::Long => 8,
            Self::Integer => 4,
        }
    }

    /// All that comes before the value: the descriptions of its class and of `Number`.
    pub fn start(self) -> Vec<u8> {
        let class: &[u8] = match self {
            Self::Long => b"\x0ejava.lang.Long\x3b\x8b\xe4\x90\xcc\x8f\x23\xdf\x02\0\x01J",
            Self::Integer => b"\x11java.lang.Integer\x12\xe2\xa0\xa4\xf7\x81\x87\x38\x02\0\x01I",
        };
        let number =
            b"\0\x05valuexr\0\x10java.lang.Number\x86\xac\x95\x1d\x0b\x94\xe0\x8b\x02\0\0xp";
        [b"\xac\xed\x00\x05sr\0", class, number].concat()
    }

    pub fn read(self, stream: &[u8]) -> Option<i64> {
        let value = stream.strip_prefix(self.start().as_slice())?;
        Some(match self {
            Self::Long => i64::from_be_bytes(value.try_into().ok()?),
            Self::Integer => i32::from_be_bytes(value.try_into().ok()?).into(),
        })
    }

    pub fn serialize(self, number: i64) -> Option<Vec<u8>> {
        let fits = self == Self::Long || i32::try_from(number).is_ok();
        fits.then(|| [&self.start(), &number.to_be_bytes()[8 - self.width()..]].concat())
    }
}
