//! An array of times that never has to be moved as a whole, which would stall a large table.

use std::ops::{Index, IndexMut};

const CHUNK_LEN: usize = 1 << 14;

/// Every chunk but the last is full, and the last is not empty.
#[derive(Default)]
pub struct Times(Vec<Vec<i64>>);

impl Times {
    #[inline]
    pub fn len(&self) -> usize {
        let with_last = |last: &Vec<i64>| (self.0.len() - 1) * CHUNK_LEN + last.len();
        self.0.last().map_or(0, with_last)
    }

    /// New places get `time`.
    pub fn resize(&mut self, len: usize, time: i64) {
        let chunks = len.div_ceil(CHUNK_LEN);
        let first_changed = chunks.min(self.0.len()).saturating_sub(1);
        self.0.resize_with(chunks, Vec::new);
        for (index, chunk) in self.0.iter_mut().enumerate().skip(first_changed) {
            chunk.resize(CHUNK_LEN.min(len - index * CHUNK_LEN), time);
            if chunk.capacity() > 4 * chunk.len().max(4) {
                chunk.shrink_to_fit();
            }
        }
    }
}

impl Index<usize> for Times {
    type Output = i64;

    #[inline]
    fn index(&self, index: usize) -> &i64 {
        &self.0[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}

impl IndexMut<usize> for Times {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut i64 {
        &mut self.0[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_equals_a_vector_at_every_edge_of_a_chunk() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut times, mut model) = (Times::default(), Vec::new());
        for time in 0..60 {
            let len = (random.usize(..4) * CHUNK_LEN + random.usize(..3)).saturating_sub(1);
            times.resize(len, time);
            model.resize(len, time);
            assert!((0..times.len()).map(|at| times[at]).eq(model.clone()));
        }
    }
}
