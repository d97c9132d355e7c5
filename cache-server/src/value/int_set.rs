//! A small set of integers: sorted, and all as wide as the widest needs.

use super::item::{int_width, read_int, write_int};

#[derive(Clone, Debug, Default)]
pub(super) struct IntSet {
    /// The width in bytes and then the integers, or nothing for a new set.
    bytes: Box<[u8]>,
}

impl IntSet {
    pub fn from_distinct(mut numbers: Vec<i64>) -> Self {
        numbers.sort_unstable();
        let width = numbers.iter().map(|&number| int_width(number)).max();
        IntSet::with_width(numbers.into_iter(), width.unwrap_or(1))
    }

    pub fn len(&self) -> usize {
        self.bytes.len().saturating_sub(1) / self.width()
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> i64 {
        read_int(&self.bytes[1 + index * self.width()..], self.width())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = i64> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The index of `number`, or else the index that it would have.
    pub fn search(&self, number: i64) -> Result<usize, usize> {
        let len = self.len();
        let (mut low, mut size) = (0, len);
        while size > 1 {
            let middle = low + size / 2;
            low = std::hint::select_unpredictable(self.get(middle) <= number, middle, low);
            size -= size / 2;
        }
        match (len > 0).then(|| self.get(low)) {
            Some(found) if found == number => Ok(low),
            Some(found) if found < number => Err(low + 1),
            _ => Err(low),
        }
    }

    /// Inserts `number` at the index that `search` gave.
    pub fn insert(&mut self, index: usize, number: i64) {
        if self.bytes.is_empty() || int_width(number) > self.width() {
            *self = IntSet::with_width(self.iter(), int_width(number));
        }
        let (head, tail) = self.bytes.split_at(1 + index * self.width());
        let encoded = &number.to_le_bytes()[..self.width()];
        self.bytes = [head, encoded, tail].concat().into();
    }

    pub fn remove(&mut self, index: usize) {
        let (head, tail) = self.bytes.split_at(1 + index * self.width());
        self.bytes = [head, &tail[self.width()..]].concat().into();
    }

    #[inline]
    fn width(&self) -> usize {
        self.bytes.first().map_or(1, |&width| usize::from(width))
    }

    fn with_width(numbers: impl ExactSizeIterator<Item = i64>, width: usize) -> Self {
        let mut bytes = vec![width as u8; 1 + numbers.len() * width];
        for (slot, number) in bytes[1..].chunks_mut(width).zip(numbers) {
            write_int(number, slot);
        }
        IntSet {
            bytes: bytes.into(),
        }
    }
}
