//! The sizes that jemalloc hands out.

/// What an allocation of `bytes` really takes: four sizes to each doubling, and then whole pages.
#[inline]
pub fn allocation_size(bytes: usize) -> usize {
    match bytes {
        0..=8 => bytes.next_multiple_of(8),
        16_385.. => bytes.next_multiple_of(4096),
        _ => bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16)),
    }
}
