//! Indexes as clients give them: counted from the end when negative, with the last one included.

use std::ops::Range;

/// The indexes from `start` to `stop` that exist among `len` elements.
pub fn index_range(start: i64, stop: i64, len: usize) -> Range<usize> {
    let len = len as i64;
    let absolute = |index: i64| if index < 0 { index + len } else { index };
    let start = absolute(start).max(0);
    let stop = absolute(stop).min(len - 1);
    if start > stop {
        return 0..0;
    }
    start as usize..stop as usize + 1
}

/// The index that `index` means, if it exists among `len` elements.
pub fn existing_index(index: i64, len: usize) -> Option<usize> {
    index_range(index, index, len).next()
}
