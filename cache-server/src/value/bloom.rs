//! A scalable Bloom filter: a chain of fixed filters, each larger and stricter than the last, so
//! that the error rates of all of them add up to less than the one asked for.
//!
//! Sizes, hashing and bit order are RedisBloom's, so that filters can move between the two.

use std::f64::consts::LN_2;

use super::murmur;

/// The most bytes in all the layers of one filter.
pub const MAX_BYTES: u64 = 512 << 20;

/// Enough for the smallest error rate that a double can hold.
const MAX_HASHES: u32 = 1075;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The filter holds its capacity and may not grow.
    Full,
    /// The next layer would pass [`MAX_BYTES`], or need an error rate of zero.
    TooLarge,
}

/// All of a layer but its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerShape {
    pub capacity: u64,
    pub error_rate: f64,
    pub hashes: u32,
    pub bytes: u64,
    pub items: u64,
}

impl LayerShape {
    fn plan(capacity: u64, error_rate: f64) -> Result<Self, Refusal> {
        let mut shape = Self {
            capacity,
            error_rate,
            hashes: 0,
            bytes: 0,
            items: 0,
        };
        let bits = (capacity as f64 * shape.bits_per_item()) as u64;
        shape.hashes = (shape.bits_per_item() * LN_2).ceil() as u32;
        shape.bytes = bits.max(1).div_ceil(64) * 8;
        shape.is_sound().then_some(shape).ok_or(Refusal::TooLarge)
    }

    pub fn bits_per_item(&self) -> f64 {
        -self.error_rate.ln() / (LN_2 * LN_2)
    }

    /// Whether a layer of this shape is safe to build and to query.
    pub fn is_sound(&self) -> bool {
        (1..=MAX_BYTES).contains(&self.bytes)
            && (1..=self.bytes * 8).contains(&self.capacity)
            && (1..=MAX_HASHES).contains(&self.hashes)
            && self.items <= self.capacity
            && self.error_rate > 0.0
            && self.error_rate < 1.0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    shape: LayerShape,
    bits: Vec<u8>,
}

impl Layer {
    /// `None` unless the shape is sound and describes these bits.
    pub fn restore(shape: LayerShape, bits: Vec<u8>) -> Option<Self> {
        (shape.is_sound() && shape.bytes == bits.len() as u64).then_some(Self { shape, bits })
    }

    /// The shape must be sound.
    pub fn empty(shape: LayerShape) -> Self {
        let bits = vec![0; shape.bytes as usize];
        Self { shape, bits }
    }

    pub fn shape(&self) -> &LayerShape {
        &self.shape
    }

    pub fn bits(&self) -> &[u8] {
        &self.bits
    }

    fn contains(&self, item: Fingerprint) -> bool {
        item.probes(self.shape)
            .all(|(index, mask)| self.bits[index] & mask != 0)
    }

    fn insert(&mut self, item: Fingerprint) {
        for (index, mask) in item.probes(self.shape) {
            self.bits[index] |= mask;
        }
        self.shape.items += 1;
    }
}

/// Two hashes of an item, from which all its bit positions follow.
#[derive(Clone, Copy)]
struct Fingerprint {
    start: u64,
    stride: u64,
}

impl Fingerprint {
    fn of(item: &[u8]) -> Self {
        let start = murmur::hash(item, murmur::MULTIPLIER);
        let stride = murmur::hash(item, start);
        Self { start, stride }
    }

    fn probes(self, shape: LayerShape) -> impl Iterator<Item = (usize, u8)> {
        (0..u64::from(shape.hashes)).map(move |n| {
            let bit = self.start.wrapping_add(n.wrapping_mul(self.stride)) % (shape.bytes * 8);
            ((bit / 8) as usize, 1 << (bit % 8))
        })
    }
}

/// Boxed, so that it does not set the size of every other collection.
#[derive(Clone, Debug, PartialEq)]
pub struct Bloom(Box<Chain>);

#[derive(Clone, Debug, PartialEq)]
struct Chain {
    /// Never empty. Only the last one takes new items.
    layers: Vec<Layer>,
    expansion: Option<u32>,
}

impl Bloom {
    pub const TYPE_NAME: &str = "MBbloom--";

    /// Each new layer holds `expansion` times the items of the last. With `None` there is one layer.
    pub fn new(capacity: u64, error_rate: f64, expansion: Option<u32>) -> Result<Self, Refusal> {
        let share = if expansion.is_some() { 0.5 } else { 1.0 };
        let layers = vec![Layer::empty(LayerShape::plan(
            capacity,
            error_rate * share,
        )?)];
        Ok(Self(Box::new(Chain { layers, expansion })))
    }

    pub fn restore(layers: Vec<Layer>, expansion: Option<u32>) -> Option<Self> {
        (!layers.is_empty() && expansion != Some(0))
            .then_some(Self(Box::new(Chain { layers, expansion })))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.0.layers
    }

    pub fn expansion(&self) -> Option<u32> {
        self.0.expansion
    }

    pub fn items(&self) -> u64 {
        self.0.layers.iter().map(|layer| layer.shape.items).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.0.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Chain>() + self.bytes() as usize + self.0.layers.capacity() * size_of::<Layer>()
    }

    fn bytes(&self) -> u64 {
        self.0.layers.iter().map(|layer| layer.shape.bytes).sum()
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        self.holds(Fingerprint::of(item))
    }

    fn holds(&self, item: Fingerprint) -> bool {
        self.0.layers.iter().rev().any(|layer| layer.contains(item))
    }

    /// Adds an item and says whether it is certainly new.
    pub fn insert(&mut self, item: &[u8]) -> Result<bool, Refusal> {
        let item = Fingerprint::of(item);
        if self.holds(item) {
            return Ok(false);
        }
        let mut last = self.0.layers.len() - 1;
        let shape = self.0.layers[last].shape;
        if shape.items == shape.capacity {
            let expansion = self.0.expansion.ok_or(Refusal::Full)?;
            let capacity = shape.capacity.saturating_mul(expansion.into());
            let next = LayerShape::plan(capacity, shape.error_rate / 2.0)?;
            if self.bytes() + next.bytes > MAX_BYTES {
                return Err(Refusal::TooLarge);
            }
            self.0.layers.push(Layer::empty(next));
            last += 1;
        }
        self.0.layers[last].insert(item);
        Ok(true)
    }

    /// The layer that holds byte `offset` of all the layers' bits, and the place within it.
    fn locate(&self, mut offset: u64) -> Option<(usize, usize)> {
        for (index, layer) in self.0.layers.iter().enumerate() {
            if offset < layer.shape.bytes {
                return Some((index, offset as usize));
            }
            offset -= layer.shape.bytes;
        }
        None
    }

    /// The bits from byte `offset` of the chain to the end of that layer.
    pub fn bits_from(&self, offset: u64) -> Option<&[u8]> {
        let (index, at) = self.locate(offset)?;
        Some(&self.0.layers[index].bits[at..])
    }

    pub fn bits_from_mut(&mut self, offset: u64) -> Option<&mut [u8]> {
        let (index, at) = self.locate(offset)?;
        Some(&mut self.0.layers[index].bits[at..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grown_filter_forgets_nothing_and_keeps_its_error_rate() {
        let mut filter = Bloom::new(1_000, 0.01, Some(2)).unwrap();
        for item in 0..20_000u32 {
            filter.insert(&item.to_le_bytes()).unwrap();
        }
        let found = |items: std::ops::Range<u32>| {
            items
                .filter(|item| filter.contains(&item.to_le_bytes()))
                .count()
        };
        assert_eq!(filter.layers().len(), 5);
        assert_eq!(found(0..20_000), 20_000);
        // 1% is 500, and three standard deviations are 67 more.
        assert!(found(20_000..70_000) < 567);
    }

    #[test]
    fn false_positives_are_as_many_as_in_redisbloom() {
        for (capacity, error_rate, added, kept) in [(10, 0.01, 100, 99), (100, 0.001, 4000, 3997)] {
            let mut filter = Bloom::new(capacity, error_rate, Some(2)).unwrap();
            for item in 0..added {
                filter.insert(item.to_string().as_bytes()).unwrap();
            }
            assert_eq!(filter.items(), kept);
        }
    }

    #[test]
    fn a_fixed_filter_refuses_new_items_when_full() {
        let mut filter = Bloom::new(2, 0.0001, None).unwrap();
        let outcomes = [b"a", b"b", b"c", b"a"].map(|item| filter.insert(item));
        assert_eq!(
            outcomes,
            [Ok(true), Ok(true), Err(Refusal::Full), Ok(false)]
        );
    }

    #[test]
    fn a_layer_past_the_limit_is_refused_before_it_is_allocated() {
        assert_eq!(Bloom::new(1 << 30, 1e-9, None), Err(Refusal::TooLarge));
        assert_eq!(Bloom::new(1, 5e-324, Some(2)), Err(Refusal::TooLarge));
    }
}
