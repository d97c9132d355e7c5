//! LZF, the compression of RDB strings.
//!
//! `000nnnnn` introduces n + 1 literal bytes. `lllddddd dddddddd` repeats l + 2 bytes from d + 1
//! bytes back, and when l is 7 a byte between those two adds to it.

const MAX_LITERALS: usize = 32;
const MAX_DISTANCE: usize = 1 << 13;
const MAX_REPEAT: usize = 7 + 255 + 2;

/// `None` unless `input` expands to exactly `len` bytes.
pub fn decompress(mut input: &[u8], len: usize) -> Option<Vec<u8>> {
    if len / (MAX_REPEAT / 3) > input.len() {
        return None;
    }
    let mut output = Vec::with_capacity(len);
    while let Some(&control) = input.split_off_first() {
        let kind = usize::from(control >> 5);
        let low = usize::from(control & 31);
        if kind == 0 {
            output.extend_from_slice(input.split_off(..=low)?);
        } else {
            let mut next = || input.split_off_first().copied().map(usize::from);
            let repeat = kind + 2 + if kind == 7 { next()? } else { 0 };
            let from = output.len().checked_sub((low << 8 | next()?) + 1)?;
            let end = output.len() + repeat;
            // A repeat may overlap its own output, so the stretch that can be copied doubles.
            while output.len() < end {
                let stretch = (output.len() - from).min(end - output.len());
                output.extend_from_within(from..from + stretch);
            }
        }
        if output.len() > len {
            return None;
        }
    }
    (output.len() == len).then_some(output)
}

fn common_prefix(earlier: &[u8], later: &[u8]) -> usize {
    let words = earlier.as_chunks::<8>().0.iter().zip(later.as_chunks().0);
    let same = 8 * words.take_while(|(a, b)| a == b).count();
    let bytes = earlier[same..].iter().zip(&later[same..]);
    same + bytes.take_while(|(a, b)| a == b).count()
}

/// Keeps its buffers from one string to the next.
#[derive(Default)]
pub struct Compressor {
    /// The latest position of each hash of three bytes.
    seen: Vec<u32>,
    output: Vec<u8>,
}

impl Compressor {
    /// `None` if compression would not pay for the longer header of a compressed string.
    pub fn compress(&mut self, input: &[u8]) -> Option<&[u8]> {
        let hash_bits = input.len().clamp(16, 1 << 13).ilog2() + 1;
        self.seen.clear();
        self.seen.resize(1 << hash_bits, 0);
        self.output.clear();
        let (mut pending, mut at) = (0, 1);
        while let Some(&[a, b, c]) = input.get(at..at + 3) {
            let hash = u32::from_le_bytes([a, b, c, 0]).wrapping_mul(0x9e37_79b1);
            let slot = &mut self.seen[(hash >> (32 - hash_bits)) as usize];
            let from = std::mem::replace(slot, at as u32) as usize;
            if at - from > MAX_DISTANCE || input[from..from + 3] != [a, b, c] {
                // The longer nothing has matched, the less likely it is that anything will.
                at += 1 + (at - pending) / 64;
                continue;
            }
            let len = common_prefix(&input[from..], &input[at..input.len().min(at + MAX_REPEAT)]);
            self.literals(&input[pending..at]);
            self.repeat(at - from, len);
            at += len;
            pending = at;
        }
        if self.output.is_empty() {
            return None;
        }
        self.literals(&input[pending..]);
        (self.output.len() + 4 < input.len()).then_some(&self.output)
    }

    fn literals(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(MAX_LITERALS) {
            self.output.push(chunk.len() as u8 - 1);
            self.output.extend_from_slice(chunk);
        }
    }

    fn repeat(&mut self, distance: usize, len: usize) {
        let [high, low] = (distance as u16 - 1).to_be_bytes();
        match len - 2 {
            short @ ..7 => self.output.extend([(short as u8) << 5 | high, low]),
            long => self.output.extend([7 << 5 | high, (long - 7) as u8, low]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn repetitive_text_shrinks_and_comes_back(
            phrases in vec((vec(any::<u8>(), 1..40), 30..200usize), 1..5),
        ) {
            let text: Vec<u8> = phrases.iter().flat_map(|(words, n)| words.repeat(*n)).collect();
            let mut compressor = Compressor::default();
            let packed = compressor.compress(&text).unwrap();
            prop_assert_eq!(decompress(packed, text.len() + 1), None);
            prop_assert_eq!(decompress(packed, text.len()), Some(text));
        }

        #[test]
        fn noise_expands_to_the_stated_length_or_is_refused(
            noise in vec(prop_oneof![0..4u8, any::<u8>()], 0..12), len in 0..20usize,
        ) {
            prop_assert!(decompress(&noise, len).is_none_or(|output| output.len() == len));
            prop_assert_eq!(decompress(&noise, usize::MAX), None);
        }
    }
}
