//! Seeded mutation of valid input, for fuzzing the parsers inside the test suite.

/// `quick`, multiplied by `UNSTALE_FUZZ_SCALE` for a long run.
pub fn rounds(quick: usize) -> usize {
    let scale = std::env::var("UNSTALE_FUZZ_SCALE");
    quick * scale.map_or(1, |s| s.parse().expect("UNSTALE_FUZZ_SCALE is a number"))
}

/// `seed` with one to four bytes or stretches changed, added or removed.
pub fn mutate(rng: &mut fastrand::Rng, seed: &[u8]) -> Vec<u8> {
    const EDGES: &[u8] = b"\x00\x01\x07\x7f\x80\xfb\xfc\xfe\xff'\"`\\(),.*/-:";

    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..=4) {
        if bytes.is_empty() {
            break;
        }
        let at = rng.usize(..bytes.len());
        let end = bytes.len().min(at + rng.usize(1..12));
        match rng.u8(..12) {
            0..=2 => bytes[at] = rng.u8(..),
            3..=5 => bytes[at] = EDGES[rng.usize(..EDGES.len())],
            6 | 7 => bytes[at] ^= 1 << rng.u8(..8),
            8 => bytes.insert(at, EDGES[rng.usize(..EDGES.len())]),
            9 => drop(bytes.drain(at..end)),
            10 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            _ => bytes.truncate(at),
        }
    }
    bytes
}
