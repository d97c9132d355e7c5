//! HyperLogLog in Redis's byte layout, so that a counter is a plain string which either server
//! can go on using.
//!
//! A 16-byte header holds `HYLL`, an encoding byte, three spare bytes and the last count in
//! little-endian, whose top bit marks it as out of date. The 16,384 registers follow, either dense
//! (six bits each, low bits first) or sparse (a sequence of [`Run`]s). Clients can write any bytes
//! with SET, so nothing here trusts them.

use smallvec::SmallVec;

use super::murmur;
use super::vectors::widely;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
const RANK_BITS: usize = 64 - INDEX_BITS as usize;
const HEADER_LEN: usize = 16;
const DENSE_LEN: usize = HEADER_LEN + REGISTERS * 6 / 8;
const ENCODING_AT: usize = 4;
const COUNT_AT: usize = 8;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;

/// The sparse runs do not add up to the number of registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// Consecutive registers of one rank. `00llllll` is up to 64 zeros, `01llllll llllllll` is up to
/// 16,384 zeros, and `1rrrrrll` is up to four registers of rank 1 to 32. Each field is stored less one.
#[derive(Clone, Copy)]
struct Run {
    rank: u8,
    len: usize,
}

impl Run {
    const MAX_RANK: u8 = 32;
    const MAX_RANKED_LEN: usize = 4;

    /// The run at the start of `bytes`, and its size.
    fn decode(bytes: &[u8]) -> Option<(Run, usize)> {
        let first = *bytes.first()?;
        let low = usize::from(first & 0x3f);
        let (rank, len, size) = match first >> 6 {
            0 => (0, low, 1),
            1 => (0, low << 8 | usize::from(*bytes.get(1)?), 2),
            _ => ((first >> 2 & 0x1f) + 1, low & 3, 1),
        };
        Some((Run { rank, len: len + 1 }, size))
    }

    fn encode(self, out: &mut impl Extend<u8>) {
        match (self.rank, self.len.checked_sub(1)) {
            (_, None) => {}
            (0, Some(len @ ..64)) => out.extend([len as u8]),
            (0, Some(len)) => out.extend([0x40 | (len >> 8) as u8, len as u8]),
            (rank, Some(len)) => out.extend([0x80 | (rank - 1) << 2 | len as u8]),
        }
    }
}

pub fn empty() -> Vec<u8> {
    let mut bytes = b"HYLL".to_vec();
    bytes.resize(HEADER_LEN, 0);
    bytes[ENCODING_AT] = SPARSE;
    let (rank, len) = (0, REGISTERS);
    Run { rank, len }.encode(&mut bytes);
    bytes
}

/// Whether a string has a counter's header. Every other function here requires that.
pub fn is_counter(bytes: &[u8]) -> bool {
    bytes.len() >= HEADER_LEN
        && bytes.starts_with(b"HYLL")
        && (bytes[ENCODING_AT] == SPARSE || is_dense(bytes) && bytes.len() == DENSE_LEN)
}

fn is_dense(counter: &[u8]) -> bool {
    counter[ENCODING_AT] == DENSE
}

pub fn remembered_count(counter: &[u8]) -> Option<u64> {
    let count = u64::from_le_bytes(*counter[COUNT_AT..].first_chunk()?);
    (count >> 63 == 0).then_some(count)
}

pub fn remember_count(counter: &mut [u8], count: u64) {
    counter[COUNT_AT..HEADER_LEN].copy_from_slice(&count.to_le_bytes());
}

pub fn forget_count(counter: &mut [u8]) {
    counter[HEADER_LEN - 1] |= 0x80;
}

/// Adds an element and says whether a register changed. A sparse counter turns dense rather than
/// grow past `sparse_max_bytes`.
pub fn add(
    counter: &mut Vec<u8>,
    element: &[u8],
    sparse_max_bytes: usize,
) -> Result<bool, Corrupt> {
    let hash = murmur::hash(element, 0xadc8_3b19);
    let index = hash as usize % REGISTERS;
    let rank = (hash >> INDEX_BITS | 1 << RANK_BITS).trailing_zeros() as u8 + 1;
    let changed = raise(counter, index, rank, sparse_max_bytes)?;
    if changed {
        forget_count(counter);
    }
    Ok(changed)
}

fn raise(counter: &mut Vec<u8>, index: usize, rank: u8, limit: usize) -> Result<bool, Corrupt> {
    if !is_dense(counter) {
        if let Some(changed) = raise_sparse(counter, index, rank, limit)? {
            return Ok(changed);
        }
        let mut registers = Registers::default();
        registers.absorb(counter)?;
        registers.write_dense(counter);
    }
    let group = &mut counter[HEADER_LEN..].as_chunks_mut().0[index / 4];
    let mut ranks = unpack(*group);
    let changed = ranks[index % 4] < rank;
    if changed {
        ranks[index % 4] = rank;
        *group = pack(ranks);
    }
    Ok(changed)
}

#[inline(always)]
fn unpack([a, b, c]: [u8; 3]) -> [u8; 4] {
    [
        a & 63,
        (a >> 6 | b << 2) & 63,
        (b >> 4 | c << 4) & 63,
        c >> 2,
    ]
}

#[inline(always)]
fn raise_to_dense(ranks: &mut [u8; REGISTERS], dense: &[u8]) {
    for (ours, &group) in ranks
        .as_chunks_mut::<4>()
        .0
        .iter_mut()
        .zip(dense.as_chunks().0)
    {
        let theirs = unpack(group);
        for index in 0..4 {
            ours[index] = ours[index].max(theirs[index]);
        }
    }
}

fn pack([a, b, c, d]: [u8; 4]) -> [u8; 3] {
    [a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2]
}

/// Splits the run that holds the register. `None` means that the counter must turn dense.
fn raise_sparse(
    counter: &mut Vec<u8>,
    index: usize,
    rank: u8,
    limit: usize,
) -> Result<Option<bool>, Corrupt> {
    if rank > Run::MAX_RANK {
        return Ok(None);
    }
    let (mut previous, mut at, mut before) = (HEADER_LEN, HEADER_LEN, index);
    let (run, size) = loop {
        let (run, size) = Run::decode(&counter[at..]).ok_or(Corrupt)?;
        if before < run.len {
            break (run, size);
        }
        (previous, at, before) = (at, at + size, before - run.len);
    };
    if run.rank >= rank {
        return Ok(Some(false));
    }
    let mut pieces = SmallVec::<[u8; 5]>::new();
    let after = run.len - before - 1;
    for (rank, len) in [(run.rank, before), (rank, 1), (run.rank, after)] {
        Run { rank, len }.encode(&mut pieces);
    }
    if pieces.len() > size && counter.len() + pieces.len() - size > limit {
        return Ok(None);
    }
    counter.splice(at..at + size, pieces);
    join_runs(counter, previous);
    Ok(Some(true))
}

/// Joins neighbours of equal rank among the five runs that a split can have touched.
fn join_runs(counter: &mut Vec<u8>, mut at: usize) {
    for _ in 0..5 {
        let Some((run, size)) = Run::decode(&counter[at..]) else {
            return;
        };
        match Run::decode(&counter[at + size..]) {
            Some((next, _))
                if run.rank != 0
                    && next.rank == run.rank
                    && run.len + next.len <= Run::MAX_RANKED_LEN =>
            {
                counter[at] += next.len as u8;
                counter.remove(at + 1);
            }
            _ => at += size,
        }
    }
}

/// Calls `visit` with each run and the index of its first register.
fn walk_sparse(counter: &[u8], mut visit: impl FnMut(usize, Run)) -> Result<(), Corrupt> {
    let (mut rest, mut index) = (&counter[HEADER_LEN..], 0);
    while !rest.is_empty() {
        let (run, size) = Run::decode(rest).ok_or(Corrupt)?;
        if index + run.len > REGISTERS {
            return Err(Corrupt);
        }
        visit(index, run);
        (rest, index) = (&rest[size..], index + run.len);
    }
    (index == REGISTERS).then_some(()).ok_or(Corrupt)
}

/// Estimates how many distinct elements were added, whatever count the header remembers.
pub fn count(counter: &[u8]) -> Result<u64, Corrupt> {
    if is_dense(counter) {
        let mut registers = Registers::default();
        registers.absorb(counter)?;
        return Ok(registers.count());
    }
    let mut histogram = [0; 64];
    walk_sparse(counter, |_, run| {
        histogram[usize::from(run.rank)] += run.len as u32;
    })?;
    Ok(estimate(histogram))
}

/// Neighbouring registers span few ranks, so a vectorised pass for each beats a step for each register.
#[inline(always)]
fn tally(ranks: &[u8; REGISTERS]) -> [u32; 64] {
    let mut histogram = [0; 64];
    for block in ranks.as_chunks::<128>().0 {
        let least = block.iter().copied().fold(u8::MAX, u8::min);
        let most = block.iter().copied().fold(0, u8::max);
        for rank in least..=most {
            let count: u8 = block.iter().map(|&it| u8::from(it == rank)).sum();
            histogram[usize::from(rank)] += u32::from(count);
        }
    }
    histogram
}

/// Ertl's improved estimator, from how many registers have each rank.
fn estimate(histogram: [u32; 64]) -> u64 {
    let registers = REGISTERS as f64;
    let share = |rank: usize| f64::from(histogram[rank]) / registers;
    let saturated = registers * tau(1.0 - share(RANK_BITS + 1));
    let ranked = histogram[1..=RANK_BITS].iter().rev();
    let sum = ranked.fold(saturated, |sum, &count| (sum + f64::from(count)) / 2.0);
    let alpha = 0.5 / std::f64::consts::LN_2;
    let estimate = alpha * registers * registers / (sum + registers * sigma(share(0)));
    (estimate.round() as u64).min(i64::MAX as u64)
}

/// x + the sum over k ≥ 1 of x^(2^k) · 2^(k-1).
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut sum, mut power, mut weight) = (x, x * x, 1.0);
    while sum + power * weight != sum {
        (sum, power, weight) = (sum + power * weight, power * power, weight * 2.0);
    }
    sum
}

/// A third of 1 - x - the sum over k ≥ 1 of (1 - x^(2^-k))² · 2^-k.
fn tau(x: f64) -> f64 {
    if x == 0.0 {
        return 0.0;
    }
    let (mut sum, mut root, mut weight) = (1.0 - x, x.sqrt(), 0.5);
    loop {
        let next = sum - (1.0 - root).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        (sum, root, weight) = (next, root.sqrt(), weight / 2.0);
    }
}

/// The union of several counters, a byte to a register.
pub struct Registers {
    ranks: [u8; REGISTERS],
    any_dense: bool,
}

impl Default for Registers {
    fn default() -> Self {
        Self {
            ranks: [0; REGISTERS],
            any_dense: false,
        }
    }
}

impl Registers {
    pub fn absorb(&mut self, counter: &[u8]) -> Result<(), Corrupt> {
        if !is_dense(counter) {
            return walk_sparse(counter, |index, run| {
                // Nearly every ranked run is one register, and rank 0 raises none.
                self.ranks[index] = self.ranks[index].max(run.rank);
                if (run.rank != 0) & (run.len > 1) {
                    for rank in &mut self.ranks[index..index + run.len] {
                        *rank = run.rank.max(*rank);
                    }
                }
            });
        }
        self.any_dense = true;
        widely(
            #[inline(always)]
            || raise_to_dense(&mut self.ranks, &counter[HEADER_LEN..]),
        );
        Ok(())
    }

    pub fn count(&self) -> u64 {
        estimate(widely(
            #[inline(always)]
            || tally(&self.ranks),
        ))
    }

    /// Stores the union in `counter`, which must be empty or among those absorbed.
    pub fn store(&self, counter: &mut Vec<u8>, sparse_max_bytes: usize) -> Result<(), Corrupt> {
        if self.any_dense {
            self.write_dense(counter);
        } else {
            for (index, &rank) in self.ranks.iter().enumerate() {
                if rank != 0 {
                    raise(counter, index, rank, sparse_max_bytes)?;
                }
            }
        }
        forget_count(counter);
        Ok(())
    }

    fn write_dense(&self, counter: &mut Vec<u8>) {
        counter.truncate(HEADER_LEN);
        counter[ENCODING_AT] = DENSE;
        counter.reserve_exact(DENSE_LEN - HEADER_LEN);
        counter.extend(self.ranks.as_chunks().0.iter().copied().flat_map(pack));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn counter_of(elements: std::ops::Range<u32>, sparse_max_bytes: usize) -> Vec<u8> {
        let mut counter = empty();
        for element in elements {
            add(&mut counter, &element.to_le_bytes(), sparse_max_bytes).unwrap();
        }
        counter
    }

    #[test]
    fn estimates_are_within_three_standard_errors() {
        for total in [0, 1, 10, 1_000, 30_000, 200_000] {
            let estimate = count(&counter_of(0..total, 300)).unwrap();
            assert!(estimate.abs_diff(total.into()) as f64 <= f64::from(total) * 0.0243);
        }
    }

    #[test]
    fn a_union_of_sparse_counters_equals_one_dense_counter_of_everything() {
        let mut union = Registers::default();
        for elements in [0..400, 300..900] {
            let counter = counter_of(elements, 3000);
            assert!(!is_dense(&counter));
            union.absorb(&counter).unwrap();
        }
        let (whole, mut stored) = (counter_of(0..900, 0), empty());
        union.store(&mut stored, 1000).unwrap();
        assert_eq!(stored, whole);
        assert_eq!(count(&whole), Ok(union.count()));
    }

    proptest! {
        #[test]
        fn damaged_runs_are_refused_without_a_panic(runs in vec(any::<u8>(), 0..12), element: u8) {
            let mut counter = [&empty()[..HEADER_LEN], &runs].concat();
            let absorbed = Registers::default().absorb(&counter);
            prop_assert_eq!(count(&counter).is_ok(), absorbed.is_ok());
            prop_assert!(add(&mut counter, &[element], 20).is_ok() || absorbed.is_err());
        }
    }
}
