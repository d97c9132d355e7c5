//! MurmurHash64A. HyperLogLogs and Bloom filters outlive the process and travel between servers,
//! so their hash function is part of their format.

pub const MULTIPLIER: u64 = 0xc6a4_a793_5bd1_e995;

pub fn hash(bytes: &[u8], seed: u64) -> u64 {
    let scramble = |word: u64| word ^ (word >> 47);
    let (words, rest) = bytes.as_chunks::<8>();
    let mut state = seed ^ (bytes.len() as u64).wrapping_mul(MULTIPLIER);
    for word in words {
        let mixed = scramble(u64::from_le_bytes(*word).wrapping_mul(MULTIPLIER));
        state = (state ^ mixed.wrapping_mul(MULTIPLIER)).wrapping_mul(MULTIPLIER);
    }
    if !rest.is_empty() {
        let mut word = [0; 8];
        word[..rest.len()].copy_from_slice(rest);
        state = (state ^ u64::from_le_bytes(word)).wrapping_mul(MULTIPLIER);
    }
    scramble(scramble(state).wrapping_mul(MULTIPLIER))
}
