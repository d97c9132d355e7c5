//! Longer runs of the tests that repeat themselves.

use std::ops::Range;

/// `usual`, multiplied by `UNSTALE_TEST_SCALE`.
pub fn scaled(usual: u64) -> u64 {
    let scale = std::env::var("UNSTALE_TEST_SCALE");
    usual * scale.map_or(1, |it| it.parse().expect("UNSTALE_TEST_SCALE is a number"))
}

/// The seeds of a test that usually has this many rounds.
pub fn rounds(usual: u64) -> Range<u64> {
    0..scaled(usual)
}
