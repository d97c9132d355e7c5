//! The packed sequences that Redis stores inside RDB strings: listpacks, the ziplists that came
//! before them, and integer sets. Only listpacks are written, because streams have no other form.

use super::error::{Error, Result};
use crate::number::parse_i64;
use crate::value::Element;

const END: u8 = 0xff;

/// The element count in a header when it is too large to say.
const UNCOUNTED: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    pub fn text(self) -> Element<'a> {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Integer(integer) => integer.into(),
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Bytes(bytes) => parse_i64(bytes),
            Self::Integer(integer) => Some(integer),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Listpack,
    Ziplist,
    Intset,
}

impl Packing {
    /// Checks a whole packed string and lists its elements.
    pub fn unpack(self, bytes: &[u8]) -> Result<Vec<Item<'_>>> {
        let (elements, name) = match self {
            Self::Listpack => (sequence(bytes, 0, listpack_element), "listpack"),
            Self::Ziplist => (sequence(bytes, 4, ziplist_element), "ziplist"),
            Self::Intset => (intset(bytes), "integer set"),
        };
        elements.ok_or(Error::Damaged(name))
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

fn bytes<'a>(input: &mut &'a [u8], len: usize) -> Option<Item<'a>> {
    input.split_off(..len).map(Item::Bytes)
}

/// A signed little-endian integer of `size` bytes.
fn integer<'a>(input: &mut &[u8], size: usize) -> Option<Item<'a>> {
    let mut wide = [0; 8];
    wide[8 - size..].copy_from_slice(input.split_off(..size)?);
    Some(Item::Integer(i64::from_le_bytes(wide) >> (64 - 8 * size)))
}

/// Both kinds of sequence are their size, `gap` bytes, their count, the elements and an end mark.
fn sequence<'a>(
    whole: &'a [u8],
    gap: usize,
    element: impl Fn(&mut &'a [u8]) -> Option<Item<'a>>,
) -> Option<Vec<Item<'a>>> {
    let mut input = whole.strip_suffix(&[END])?;
    let size = u32::from_le_bytes(take(&mut input)?);
    input.split_off(..gap)?;
    let count = u16::from_le_bytes(take(&mut input)?);
    let mut elements = Vec::with_capacity(input.len().min(count.into()));
    while !input.is_empty() {
        elements.push(element(&mut input)?);
    }
    let counted = count == UNCOUNTED || usize::from(count) == elements.len();
    (counted && size as usize == whole.len()).then_some(elements)
}

fn listpack_element<'a>(input: &mut &'a [u8]) -> Option<Item<'a>> {
    let before = input.len();
    let [first] = take(input)?;
    let mut with_next = || take(input).map(|[low]| u16::from_be_bytes([first, low]));
    let element = match first {
        ..0x80 => Item::Integer(first.into()),
        0x80..0xc0 => bytes(input, usize::from(first & 0x3f))?,
        0xc0..0xe0 => Item::Integer(((with_next()? << 3) as i16 >> 3).into()),
        0xe0..0xf0 => {
            let len = with_next()? & 0x0fff;
            bytes(input, len.into())?
        }
        0xf0 => {
            let len = u32::from_le_bytes(take(input)?);
            bytes(input, len as usize)?
        }
        0xf1..=0xf3 => integer(input, usize::from(first - 0xef))?,
        0xf4 => integer(input, 8)?,
        _ => return None,
    };
    let size = before - input.len();
    // Versions differ on how many bytes the trailer takes when the size is all ones, so read the
    // shortest form and accept one leading zero.
    if input.first() == Some(&0) {
        input.split_off_first();
    }
    let trailer = input.split_off(..size.ilog2() as usize / 7 + 1)?;
    let digits = trailer.iter().map(|byte| usize::from(byte & 0x7f));
    (digits.fold(0, |sum, digit| sum << 7 | digit) == size).then_some(element)
}

fn ziplist_element<'a>(input: &mut &'a [u8]) -> Option<Item<'a>> {
    // The size of the previous element, which only walking backwards needs.
    match take(input)? {
        [END] => return None,
        [0xfe] => drop(take::<4>(input)?),
        _ => {}
    }
    let [first] = take(input)?;
    let len = match first {
        ..0x40 => first.into(),
        0x40..0x80 => take(input).map(|[low]| u32::from_be_bytes([0, 0, first & 0x3f, low]))?,
        0x80 => u32::from_be_bytes(take(input)?),
        0xc0 => return integer(input, 2),
        0xd0 => return integer(input, 4),
        0xe0 => return integer(input, 8),
        0xf0 => return integer(input, 3),
        0xf1..=0xfd => return Some(Item::Integer(i64::from(first - 0xf1))),
        0xfe => return integer(input, 1),
        _ => return None,
    };
    bytes(input, len as usize)
}

fn intset(mut input: &[u8]) -> Option<Vec<Item<'static>>> {
    let size = u32::from_le_bytes(take(&mut input)?) as usize;
    let count = u32::from_le_bytes(take(&mut input)?) as usize;
    if ![2, 4, 8].contains(&size) || input.len() != size * count {
        return None;
    }
    (0..count).map(|_| integer(&mut input, size)).collect()
}

/// Builds a listpack.
pub struct Listpack {
    bytes: Vec<u8>,
    count: usize,
}

impl Listpack {
    const HEADER_LEN: usize = 6;

    pub fn new() -> Self {
        let bytes = vec![0; Self::HEADER_LEN];
        Self { bytes, count: 0 }
    }

    pub fn push_integer(&mut self, integer: i64) {
        let wide = integer.to_le_bytes();
        match integer {
            0..0x80 => self.push(&wide[..1], &[]),
            -0x1000..0x1000 => self.push(&[0xc0 | wide[1] & 0x1f], &wide[..1]),
            -0x8000..0x8000 => self.push(&[0xf1], &wide[..2]),
            -0x80_0000..0x80_0000 => self.push(&[0xf2], &wide[..3]),
            -0x8000_0000..0x8000_0000 => self.push(&[0xf3], &wide[..4]),
            _ => self.push(&[0xf4], &wide),
        }
    }

    pub fn push_text(&mut self, text: &[u8]) {
        if let Some(integer) = parse_i64(text) {
            return self.push_integer(integer);
        }
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match text.len() {
            ..0x40 => self.push(&[0x80 | a], text),
            0x40..0x1000 => self.push(&[0xe0 | b, a], text),
            _ => self.push(&[0xf0, a, b, c, d], text),
        }
    }

    /// An element ends with its own size in base 128, the top bit set in all digits but the first.
    /// A size that is all ones gets a leading zero, as in Redis 7.2. No form suits every version.
    fn push(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        let size = head.len() + body.len();
        let places = match size {
            ..=127 => 1,
            _ => (size + 1).ilog2() / 7 + 1,
        };
        self.bytes.extend((0..places).rev().map(|place| {
            let digit = (size >> (7 * place)) as u8 & 0x7f;
            digit | u8::from(place + 1 != places) << 7
        }));
        self.count += 1;
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let size = self.bytes.len() as u32;
        let count = u16::try_from(self.count).unwrap_or(UNCOUNTED);
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..Self::HEADER_LEN].copy_from_slice(&count.to_le_bytes());
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn text() -> impl Strategy<Value = Vec<u8>> {
        let len = prop_oneof![0..130usize, 4094..4098usize, 16_376..16_381usize];
        let integer = (any::<i64>(), 0..64u32).prop_map(|(n, shift)| (n >> shift).to_string());
        prop_oneof![
            len.prop_map(|len| vec![b'x'; len]),
            integer.prop_map(String::into_bytes)
        ]
    }

    proptest! {
        #[test]
        fn a_listpack_gives_back_its_elements(texts in vec(text(), 0..10)) {
            let mut listpack = Listpack::new();
            texts.iter().for_each(|text| listpack.push_text(text));
            let bytes = listpack.finish();
            let elements = Packing::Listpack.unpack(&bytes)?;
            let read: Vec<_> = elements.iter().map(|element| element.text().to_vec()).collect();
            prop_assert_eq!(read, texts);
            prop_assert!(Packing::Listpack.unpack(&bytes[1..]).is_err());
        }
    }
}
