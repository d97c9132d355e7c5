//! A string seen as an array of bits. Bit 0 is the most significant bit of the first byte, and
//! every bit past the end is clear.

use std::iter::zip;
use std::ops::RangeInclusive;

use super::vectors::widely;

fn locate(offset: u64) -> (usize, u8) {
    ((offset / 8) as usize, 0x80 >> (offset % 8))
}

pub fn get(bytes: &[u8], offset: u64) -> bool {
    let (index, mask) = locate(offset);
    bytes.get(index).is_some_and(|byte| byte & mask != 0)
}

/// Sets a bit that lies inside `bytes`.
pub fn set(bytes: &mut [u8], offset: u64, on: bool) {
    let (index, mask) = locate(offset);
    if on {
        bytes[index] |= mask;
    } else {
        bytes[index] &= !mask;
    }
}

/// The bytes that a non-empty range of bits touches, with masks of the bits that belong to it in
/// the first and in the last of them.
fn covering<'a>(bytes: &'a [u8], bits: &RangeInclusive<u64>) -> (&'a [u8], u8, u8) {
    let (first, last) = (*bits.start(), *bits.end());
    let touched = &bytes[(first / 8) as usize..=(last / 8) as usize];
    (touched, 0xff >> (first % 8), 0xff << (7 - last % 8))
}

/// Counts the set bits in a non-empty range that lies inside `bytes`.
pub fn count(bytes: &[u8], bits: RangeInclusive<u64>) -> u64 {
    let (touched, head, tail) = covering(bytes, &bits);

    let before = touched[0] & !head;
    let after = touched[touched.len() - 1] & !tail;
    let ones = widely(
        #[inline(always)]
        || ones(touched),
    );
    ones - u64::from(before.count_ones() + after.count_ones())
}

/// Reads four parts side by side, which memory delivers faster than one.
#[inline(always)]
fn ones(bytes: &[u8]) -> u64 {
    let (words, _) = bytes.as_chunks::<8>();
    let len = words.len() / 4;
    let [a, b, c, d] = [0, 1, 2, 3].map(|part| &words[part * len..][..len]);
    let in_word = |word: &[u8; 8]| u64::from(u64::from_ne_bytes(*word).count_ones());
    let mut ones = 0;
    for ((a, b), (c, d)) in zip(zip(a, b), zip(c, d)) {
        ones += in_word(a) + in_word(b) + in_word(c) + in_word(d);
    }
    let rest = bytes[4 * len * 8..].iter();
    ones + rest.map(|byte| u64::from(byte.count_ones())).sum::<u64>()
}

/// Finds the first bit equal to `wanted` in a non-empty range that lies inside `bytes`.
pub fn position(bytes: &[u8], wanted: bool, bits: RangeInclusive<u64>) -> Option<u64> {
    const BLOCK: usize = 64;
    let (touched, head, _) = covering(bytes, &bits);
    let dull = if wanted { 0x00 } else { 0xff };
    let (index, hits) = match (touched[0] ^ dull) & head {
        0 => {
            let (blocks, _) = touched[1..].as_chunks::<BLOCK>();
            let dull_blocks = blocks.iter().take_while(|block| **block == [dull; BLOCK]);
            let from = 1 + dull_blocks.count() * BLOCK;
            let index = from + touched[from..].iter().position(|byte| *byte != dull)?;
            (index, touched[index] ^ dull)
        }
        hits => (0, hits),
    };
    let found = (bits.start() / 8 + index as u64) * 8 + u64::from(hits.leading_zeros());
    bits.contains(&found).then_some(found)
}

/// How BITOP decides each bit of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
    Xor,
    /// Clear in the only source.
    Not,
    /// Set in the first source and in no other.
    Diff,
    /// Clear in the first source and set in another.
    Diff1,
    /// Set in the first source and in another.
    AndOr,
    /// Set in exactly one source.
    One,
}

/// Combines one or more sources, of which the shorter ones count as padded with zeros.
pub fn combine(operator: Operator, sources: &[&[u8]]) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let fold = |sources: &[&[u8]], merge: fn(&mut [u8], &[u8])| {
        let mut result = Vec::with_capacity(len);
        result.extend_from_slice(sources.first().copied().unwrap_or_default());
        result.resize(len, 0);
        for source in sources.iter().skip(1) {
            merge(&mut result, source);
        }
        result
    };
    let union = |sources| fold(sources, |into, from| apply(into, from, |a, b| a | b));
    let parity = || fold(sources, |into, from| apply(into, from, |a, b| a ^ b));
    let first_against_others = |rule: fn(u8, u8) -> u8| {
        let mut result = union(&sources[1..]);
        apply(&mut result, sources[0], |others, first| rule(first, others));
        result
    };
    match operator {
        Operator::And => fold(sources, |into, from| apply(into, from, |a, b| a & b)),
        Operator::Or => union(sources),
        Operator::Xor => parity(),
        Operator::Not => sources[0].iter().map(|byte| !byte).collect(),
        Operator::Diff => first_against_others(|first, others| first & !others),
        Operator::Diff1 => first_against_others(|first, others| !first & others),
        Operator::AndOr => first_against_others(|first, others| first & others),
        Operator::One => exactly_one(sources, len),
    }
}

fn apply(into: &mut [u8], from: &[u8], rule: impl Fn(u8, u8) -> u8) {
    let (shared, padded) = into.split_at_mut(from.len());
    for (byte, other) in shared.iter_mut().zip(from) {
        *byte = rule(*byte, *other);
    }
    for byte in padded {
        *byte = rule(*byte, 0);
    }
}

fn exactly_one(sources: &[&[u8]], len: usize) -> Vec<u8> {
    let (mut seen, mut repeated) = (vec![0; len], vec![0; len]);
    for source in sources {
        for ((seen, repeated), byte) in seen.iter_mut().zip(&mut repeated).zip(*source) {
            *repeated |= *seen & byte;
            *seen |= byte;
        }
    }
    apply(&mut seen, &repeated, |seen, repeated| seen & !repeated);
    seen
}

/// What BITFIELD does with a number that its field cannot hold.
#[derive(Clone, Copy, Debug)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

/// A big-endian integer at any bit offset: 1 to 64 bits if signed, and 1 to 63 if not.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub signed: bool,
    pub width: u32,
    pub offset: u64,
}

impl Field {
    /// The length of the shortest string that holds the whole field.
    pub fn end_byte(self) -> usize {
        (self.offset + u64::from(self.width)).div_ceil(8) as usize
    }

    /// The 16 bytes from the field's first on, and how far the field is from their low end.
    fn window(self, bytes: &[u8]) -> (u128, u32) {
        let present = bytes.get((self.offset / 8) as usize..).unwrap_or_default();
        let len = present.len().min(16);
        let mut window = [0; 16];
        window[..len].copy_from_slice(&present[..len]);
        let shift = 128 - self.width - (self.offset % 8) as u32;
        (u128::from_be_bytes(window), shift)
    }

    fn wrap(self, bits: u64) -> i64 {
        let spare = 64 - self.width;
        if self.signed {
            ((bits << spare) as i64) >> spare
        } else {
            ((bits << spare) >> spare) as i64
        }
    }

    pub fn read(self, bytes: &[u8]) -> i64 {
        let (window, shift) = self.window(bytes);
        self.wrap((window >> shift) as u64)
    }

    /// Stores the low bits of `value` in a field that lies inside `bytes`.
    pub fn write(self, bytes: &mut [u8], value: i64) {
        let (window, shift) = self.window(bytes);
        let mask = ((1 << self.width) - 1) << shift;
        let window = window & !mask | (u128::from(value as u64) << shift) & mask;
        let touched = &mut bytes[(self.offset / 8) as usize..self.end_byte()];
        touched.copy_from_slice(&window.to_be_bytes()[..touched.len()]);
    }

    /// Brings a number into the field's range, or refuses it.
    pub fn fit(self, number: i128, overflow: Overflow) -> Option<i64> {
        let max = (1 << (self.width - u32::from(self.signed))) - 1;
        let min = if self.signed { -max - 1 } else { 0 };
        match overflow {
            Overflow::Wrap => Some(self.wrap(number as u64)),
            Overflow::Saturate => Some(number.clamp(min, max) as i64),
            Overflow::Fail => (min..=max).contains(&number).then_some(number as i64),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// Long runs of equal bytes reach the code that skips whole blocks.
    fn runs() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![Just(0u8), Just(0xff), any::<u8>()];
        vec((byte, 1..150usize), 1..4)
            .prop_map(|runs| runs.iter().flat_map(|&(byte, n)| vec![byte; n]).collect())
    }

    proptest! {
        #[test]
        fn counting_and_finding_agree_with_a_walk(bytes in runs(), a: u64, b: u64, wanted: bool) {
            let (a, b) = (a % (bytes.len() as u64 * 8), b % (bytes.len() as u64 * 8));
            let bits = a.min(b)..=a.max(b);
            let ones = bits.clone().filter(|&bit| get(&bytes, bit)).count();
            let first = bits.clone().find(|&bit| get(&bytes, bit) == wanted);
            prop_assert_eq!(count(&bytes, bits.clone()), ones as u64);
            prop_assert_eq!(position(&bytes, wanted, bits), first);
        }

        #[test]
        fn operators_follow_their_definitions(sources in vec(vec(any::<u8>(), 0..5), 2..5)) {
            use Operator::*;
            let sources: Vec<&[u8]> = sources.iter().map(Vec::as_slice).collect();
            for operator in [And, Or, Xor, Diff, Diff1, AndOr, One] {
                let result = combine(operator, &sources);
                for bit in 0..40 {
                    let first = get(sources[0], bit);
                    let ones = sources.iter().filter(|source| get(source, bit)).count();
                    let expected = match operator {
                        And => ones == sources.len(),
                        Or => ones > 0,
                        Xor => ones % 2 == 1,
                        Not => !first,
                        Diff => first && ones == 1,
                        Diff1 => !first && ones > 0,
                        AndOr => first && ones > 1,
                        One => ones == 1,
                    };
                    prop_assert_eq!(get(&result, bit), expected, "{:?}", operator);
                }
            }
        }

        #[test]
        fn a_field_holds_its_value_and_changes_no_other_bit(
            before: [u8; 20], signed: bool, width in 1..=64u32, offset in 0..96u64, value: i64,
        ) {
            let field = Field { signed: signed || width == 64, width, offset };
            let mut after = before;
            field.write(&mut after, value);
            let mut expected = before;
            for bit in 0..width {
                let on = value >> (width - 1 - bit) & 1 == 1;
                set(&mut expected, offset + u64::from(bit), on);
            }
            prop_assert_eq!(after, expected);
            prop_assert_eq!(Some(field.read(&after)), field.fit(value.into(), Overflow::Wrap));
        }
    }
}
