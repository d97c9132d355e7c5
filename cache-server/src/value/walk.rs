//! Walking a run of records, in either direction, through a sequence kept in packs.

use std::ops::Range;

use smallvec::SmallVec;

use super::item::Item;
use super::pack::Pack;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Records in a fixed order, spread over packs.
pub(super) trait Sequence {
    /// The pack that holds the `index`th record, and the record's index in that pack.
    fn locate(&self, index: usize) -> (&Pack, usize);
}

pub(super) struct Walk<'a, S, const WIDTH: usize> {
    sequence: &'a S,
    /// The records that lie beyond the current pack.
    beyond: Range<usize>,
    direction: Direction,
    pack: Option<&'a Pack>,
    left_in_pack: usize,
    at: usize,
    /// Packs read forwards only, so a backward walk notes the positions first.
    positions: SmallVec<[u32; 32]>,
}

impl<'a, S: Sequence, const WIDTH: usize> Walk<'a, S, WIDTH> {
    pub fn new(sequence: &'a S, range: Range<usize>, direction: Direction) -> Self {
        Walk {
            sequence,
            beyond: range,
            direction,
            pack: None,
            left_in_pack: 0,
            at: 0,
            positions: SmallVec::new(),
        }
    }

    fn enter_next_pack(&mut self) {
        if self.direction == Direction::Forward {
            let (pack, first) = self.sequence.locate(self.beyond.start);
            self.left_in_pack = self.beyond.len().min(pack.len() / WIDTH - first);
            self.beyond.start += self.left_in_pack;
            self.at = pack.skip(0, first * WIDTH);
            self.pack = Some(pack);
        } else {
            let (pack, last) = self.sequence.locate(self.beyond.end - 1);
            self.left_in_pack = self.beyond.len().min(last + 1);
            self.beyond.end -= self.left_in_pack;
            let mut at = pack.skip(0, (last + 1 - self.left_in_pack) * WIDTH);
            self.positions.clear();
            for _ in 0..self.left_in_pack {
                self.positions.push(at as u32);
                at = pack.skip(at, WIDTH);
            }
            self.pack = Some(pack);
        }
    }
}

impl<'a, S: Sequence, const WIDTH: usize> Iterator for Walk<'a, S, WIDTH> {
    type Item = [Item<'a>; WIDTH];

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.left_in_pack == 0 {
            if self.beyond.is_empty() {
                return None;
            }
            self.enter_next_pack();
        }
        let pack = self.pack?;
        self.left_in_pack -= 1;
        if self.direction == Direction::Backward {
            self.at = self.positions[self.left_in_pack] as usize;
        }
        Some(pack.next_record(&mut self.at))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.left_in_pack + self.beyond.len();
        (len, Some(len))
    }
}

impl<S: Sequence, const WIDTH: usize> ExactSizeIterator for Walk<'_, S, WIDTH> {}
