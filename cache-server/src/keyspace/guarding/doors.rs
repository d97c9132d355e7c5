//! What the guard does at the doors: counts misses, hides what is invalid, and judges each unit's writes.

use std::hash::{BuildHasher, Hash, Hasher};

use crate::guard::{Post, Stroke, Terms, Verdict, Write};
use crate::keyspace::changes::Event;
use crate::keyspace::db::Db;
use crate::keyspace::entry::{Entry, Value};
use crate::keyspace::table::Place;
use crate::keyspace::written::{Reach, ShortKey, Written};
use crate::number::print_integer;
use crate::rdb;

/// A larger collection is not compared with others during a race, and so waits for the race to end.
const LARGEST_COMPARED: usize = 1024;
/// A key that nobody has read for this long is not hot, and expires with no grace.
const HOT_MS: i64 = 2000;

impl Db<'_> {
    /// Returns whether the read is served a parked value, in which case it is no miss.
    #[inline(never)]
    pub(in crate::keyspace) fn note_miss(
        &mut self,
        key: &[u8],
        hash: u64,
        may_be_served: bool,
    ) -> bool {
        let (id, now) = (self.id(hash), self.now);
        let Some(post) = self.post_mut(hash) else {
            return false;
        };
        if may_be_served && !post.parked.is_empty() && post.parked.read(id, now) {
            if !self.is_too_stale(key, hash) {
                return true;
            }
            self.unpark(key, hash);
        }
        if let Some(post) = self.post_mut(hash) {
            post.ledger.misses.miss(id, now);
        }
        false
    }

    #[inline]
    pub(in crate::keyspace) fn parked(&self, hash: u64) -> Option<&Entry> {
        self.post(hash)?.parked.served(self.id(hash), self.now)
    }

    /// Declares that a fill was not stored because the key exists, which answers its miss all the same.
    #[inline]
    pub fn forgo_fill(&mut self, key: &[u8]) {
        let hash = self.hash(key);
        let (id, now) = (self.id(hash), self.now);
        if let Some(post) = self.post_mut(hash) {
            post.ledger.misses.answer(id, now);
        }
    }

    /// Declares that a read found the key, and not the field that it asked for. The reader may be
    /// about to fill that field, or the field may be optional, so it counts as one builder at most.
    #[inline]
    pub fn note_missing_field(&mut self, key: &[u8]) {
        let hash = self.hash(key);
        let (id, now, db) = (self.id(hash), self.now, self.index);
        if let Some(post) = self.post_mut(hash)
            && post.rules.claim(db, key).rule.is_some()
        {
            post.ledger.misses.note_building(id, now);
        }
    }

    /// Whether the value is past a hidden deadline or under a shroud.
    #[cold]
    pub(in crate::keyspace) fn is_condemned(&self, key: &[u8], hash: u64) -> bool {
        let Some(post) = self.post(hash) else {
            return false;
        };
        let case = post.ledger.case(self.id(hash));
        let probation = case.and_then(|case| Some((case.serial, case.deadline?)));
        let is_void = match probation {
            Some((_, deadline)) if deadline <= self.now => true,
            _ if !post.is_shrouded => false,
            Some((serial, _)) => self.keyspace.guard.shroud_over(self.index, key) > Some(serial),
            None => {
                self.keyspace.guard.shroud_over(self.index, key).is_some()
                    || self.was_swapped_in_late(post, key, hash)
            }
        };
        // The running unit's own fill is judged when the unit ends.
        let is_own = |it: &Written| {
            (it.hash, it.db) == (hash, self.index) && it.stroke > Some(Stroke::Extension)
        };
        is_void && !self.written.iter().any(is_own)
    }

    /// Whether SWAPDB brought the key in within W of its invalidation.
    fn was_swapped_in_late(&self, post: &Post<Entry>, key: &[u8], hash: u64) -> bool {
        let swap = post.swaps.iter().find(|swap| swap.db == self.index);
        swap.is_some_and(|swap| {
            post.recent_notice(&self.keyspace.guard, &self.seek(post, key, hash), swap.at)
                .is_some()
        })
    }

    /// Whether a rule of the key's has `max_staleness`, and the watermark is older.
    #[cold]
    pub(in crate::keyspace) fn is_too_stale(&self, key: &[u8], hash: u64) -> bool {
        let post = self.post(hash).filter(|post| post.stale_from <= self.now);
        let stale_from = post.and_then(|post| post.rules.terms(self.index, key).stale_from);
        stale_from.is_some_and(|from| from <= self.now)
    }

    /// Removes a value on the guard's word, which looks like an eviction.
    pub(in crate::keyspace) fn strike(&mut self, key: &[u8], hash: u64, place: Place) {
        if !self.caller.keeps_expired {
            self.remove_at(hash, place);
            self.dropped(key, Event::EVICTED);
        }
    }

    #[inline(always)]
    pub(in crate::keyspace) fn note_write(
        &mut self,
        key: &[u8],
        hash: u64,
        stroke: Option<Stroke>,
        reach: Reach,
    ) {
        if self.post(hash).is_some() {
            self.list_write(key, hash, stroke, reach);
        }
    }

    #[inline(never)]
    fn list_write(&mut self, key: &[u8], hash: u64, stroke: Option<Stroke>, reach: Reach) {
        let written = Written {
            db: self.index,
            hash,
            key: ShortKey::from_slice(key),
            stroke,
            reach,
        };
        if !self
            .written
            .last_mut()
            .is_some_and(|last| last.absorb(&written))
        {
            self.written.push(written);
        }
    }

    /// Takes a key that has left the table out of the index.
    #[inline]
    pub(in crate::keyspace) fn note_removal(&mut self, key: &[u8], hash: u64) {
        let db = self.index;
        if let Some(post) = self.post_mut(hash).filter(|post| !post.index.is_empty())
            && post.rules.claim(db, key).is_indexed
        {
            post.index.remove(db, key);
        }
    }

    /// Ends a key's grace, if it is in one.
    #[inline]
    pub(in crate::keyspace) fn unpark(&mut self, key: &[u8], hash: u64) {
        let id = self.id(hash);
        let post = self.post_mut(hash).filter(|post| !post.parked.is_empty());
        if let Some(parked) = post.and_then(|post| post.parked.remove(id)) {
            self.dispose(parked.value);
            self.signal(key, None);
        }
    }

    /// Keeps an expired value for its rule's grace, or else gives it back. One that was stored
    /// within W of an invalidation is not known to be valid.
    pub(in crate::keyspace) fn park(&mut self, entry: Entry, hash: u64) -> Option<Entry> {
        let until = self.post(hash).and_then(|post| {
            let grace = post.rules.terms(self.index, entry.key()).grace_ms?;
            let sought = self.seek(post, entry.key(), hash);
            let is_hot = self.idle_ms(&entry).is_none_or(|idle| idle <= HOT_MS);
            let is_valid = !post.is_shrouded
                && post.ledger.case(sought.id).is_none()
                && post
                    .recent_notice(&self.keyspace.guard, &sought, self.now)
                    .is_none();
            (is_hot && is_valid).then_some(entry.deadline()?.saturating_add_unsigned(grace))
        });
        let (id, db, now) = (self.id(hash), self.index, self.now);
        match (until.filter(|until| now <= *until), self.post_mut(hash)) {
            (Some(until), Some(post)) => post.parked.park(id, db, entry, until),
            _ => Some(entry),
        }
    }

    /// Judges each key once, as the unit has left it.
    #[inline(never)]
    pub(in crate::keyspace) fn judge_writes(&mut self) {
        if self.written.len() > 1 {
            self.written
                .sort_unstable_by_key(|written| (written.db, written.hash));
            self.written.dedup_by(|later, first| first.absorb(later));
        }
        while let Some(written) = self.written.pop() {
            self.within(written.db, |db| db.judge(&written));
        }
    }

    #[inline]
    fn judge(&mut self, written: &Written) -> Option<()> {
        let (key, hash) = (&*written.key, written.hash);
        self.unpark(key, hash);
        let (db, now, keyspace) = (self.index, self.now, self.keyspace);
        let sought = self.seek(self.post(hash)?, key, hash);
        let stripe = self.stripe_mut(hash);
        let (place, entry) = stripe.shards[db].table.find(hash, key)?;
        let post = stripe.post.as_deref_mut()?;
        if written.reach == Reach::Created && sought.claim.is_indexed {
            post.index.insert(db, key);
        }
        let rule = sought.claim.rule;
        let mut verdict = Verdict::Inherited;
        if let Some(stroke) = written.stroke {
            let notice = post.recent_notice(&keyspace.guard, &sought, now);
            let patience_ms = rule.map_or(0, |rule| post.tallies[rule].patience_ms());
            let write = Write {
                id: sought.id,
                db,
                key,
                stroke,
                patience_ms,
            };
            let answer;
            (verdict, answer) = post
                .ledger
                .judge(&write, notice.as_ref(), now, || digest(entry));
            if let Some(rule) =
                rule.filter(|_| stroke != Stroke::Extension || verdict == Verdict::Refused)
            {
                post.tallies[rule].count(verdict, answer);
            }
            if rule.is_some() && stroke != Stroke::Whole && verdict != Verdict::Refused {
                post.ledger.misses.note_building(sought.id, now);
            }
        }
        let terms =
            (rule.is_some() && written.reach >= Reach::Redated).then(|| post.rules.terms(db, key));
        let deadline = terms.and_then(|terms| adjusted_deadline(&terms, entry.deadline(), now));
        if matches!(verdict, Verdict::Kept(_)) {
            stripe.update_wariness();
        }
        if verdict == Verdict::Refused {
            self.strike(key, hash, place);
        } else if let Some(deadline) = deadline {
            self.table_mut(hash)
                .update(place, |entry| entry.set_deadline(Some(deadline)));
            self.log(&[b"PEXPIREAT", key, &print_integer(deadline)]);
        }
        Some(())
    }
}

impl Written {
    /// Takes in another write, if it is to the same key.
    #[inline]
    fn absorb(&mut self, other: &Self) -> bool {
        let is_same = (self.hash, self.db) == (other.hash, other.db);
        if is_same {
            self.stroke = self.stroke.max(other.stroke);
            self.reach = self.reach.max(other.reach);
        }
        is_same
    }
}

/// Applies `max_ttl` and `ttl_jitter`, which only ever shorten a life. `None` leaves it as it is.
#[inline]
fn adjusted_deadline(terms: &Terms, deadline: Option<i64>, now: i64) -> Option<i64> {
    let cap = terms
        .max_ttl_ms
        .map(|most| now.saturating_add_unsigned(most));
    let capped = deadline.into_iter().chain(cap).min()?;
    let share = terms.ttl_jitter.map_or(0.0, |most| most * fastrand::f64());
    let cut = (capped - now).max(0) as f64 * share;
    Some(capped - cut as i64).filter(|adjusted| Some(*adjusted) != deadline)
}

/// Equal for equal values.
fn digest(entry: &Entry) -> u64 {
    static SEED: std::sync::LazyLock<std::hash::RandomState> =
        std::sync::LazyLock::new(Default::default);
    let mut hasher = SEED.build_hasher();
    match entry.value() {
        Value::String(value) => value.hash(&mut hasher),
        Value::Collection(value) if value.len() > LARGEST_COMPARED => return fastrand::u64(..),
        Value::Collection(value) => rdb::dump_collection(value, false).hash(&mut hasher),
    }
    hasher.finish()
}
