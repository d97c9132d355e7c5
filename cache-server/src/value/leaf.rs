//! Packs of (member, score) records in order of score and then member: all of a small sorted set,
//! or one leaf of a large one.

use super::item::Item;
use super::pack::Pack;

/// A score, ready to be stored. Whole numbers, the usual case, are stored as short integers.
pub(super) struct StoredScore([u8; 8]);

impl StoredScore {
    #[inline]
    pub fn new(score: f64) -> Self {
        StoredScore(score.to_le_bytes())
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        let whole = f64::from_le_bytes(self.0) as i64;
        // Comparing bits keeps the sign of a negative zero.
        if (whole as f64).to_le_bytes() == self.0 {
            Item::Int(whole)
        } else {
            Item::Bytes(&self.0)
        }
    }
}

#[inline(always)]
pub(super) fn score_of(item: Item<'_>) -> f64 {
    match item {
        Item::Int(whole) => whole as f64,
        Item::Bytes(bytes) => f64::from_le_bytes(bytes.try_into().expect("a score is 8 bytes")),
    }
}

/// A point in the order of a sorted set.
#[derive(Clone, Copy, Debug)]
pub enum Cut<'a> {
    /// Before every member with this score.
    BelowScore(f64),
    /// After every member with this score.
    AboveScore(f64),
    /// Before this member, in a set whose scores are all the same.
    BelowMember(&'a [u8]),
    /// After this member, in a set whose scores are all the same.
    AboveMember(&'a [u8]),
    /// Before this member with this score.
    Below(f64, &'a [u8]),
}

impl Cut<'_> {
    #[inline(always)]
    pub(super) fn is_after(self, score: f64, member: Item<'_>) -> bool {
        match self {
            Cut::BelowScore(bound) => score < bound,
            Cut::AboveScore(bound) => score <= bound,
            Cut::BelowMember(bound) => *member.text() < *bound,
            Cut::AboveMember(bound) => *member.text() <= *bound,
            Cut::Below(bound, name) => score < bound || (score == bound && *member.text() < *name),
        }
    }
}

/// The number of records before `cut`, and the position after them.
#[inline]
pub(super) fn seek(pack: &Pack, cut: Cut<'_>) -> (usize, usize) {
    let (mut count, mut at) = (0, 0);
    while at < pack.end() {
        let (member, score_at) = pack.read(at);
        let (score, next) = pack.read(score_at);
        if !cut.is_after(score_of(score), member) {
            break;
        }
        (count, at) = (count + 1, next);
    }
    (count, at)
}

/// Adds a member that is not in the pack.
pub(super) fn insert(pack: &mut Pack, score: f64, member: &[u8]) {
    let (_, at) = seek(pack, Cut::Below(score, member));
    let score = StoredScore::new(score);
    pack.replace(at, 0, &[Item::from_text(member), score.item()]);
}
