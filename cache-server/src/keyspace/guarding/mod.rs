//! Joins the fill guard to the keyspace.

mod custody;
mod doors;
mod orders;
mod upkeep;

pub use upkeep::PassCursor;

use super::db::Db;
use super::entry::{Entry, prefetch};
use crate::guard::{KeyId, Post, Sought};

impl Db<'_> {
    #[inline]
    fn post(&self, hash: u64) -> Option<&Post<Entry>> {
        self.locks
            .get(self.keyspace.stripes.index_of(hash))
            .post
            .as_deref()
    }

    #[inline]
    fn post_mut(&mut self, hash: u64) -> Option<&mut Post<Entry>> {
        self.stripe_mut(hash).post.as_deref_mut()
    }

    /// Starts loading the count that a miss, a write or an invalidation of this key will need.
    #[inline]
    pub(super) fn fetch_misses(&self, hash: u64) {
        if self.locks.holds(self.keyspace.stripes.index_of(hash))
            && let Some(post) = self.post(hash)
        {
            prefetch(post.ledger.misses.address(self.id(hash)));
        }
    }

    #[inline]
    fn id(&self, hash: u64) -> KeyId {
        KeyId::new(self.index, hash)
    }

    #[inline]
    fn seek<'k>(&self, post: &Post<Entry>, key: &'k [u8], hash: u64) -> Sought<'k> {
        let claim = post.rules.claim(self.index, key);
        let folded_id = || self.id(self.keyspace.hash(&key.to_ascii_lowercase()));
        let folded_id = claim.folds_case.then(folded_id);
        Sought {
            db: self.index,
            key,
            id: self.id(hash),
            folded_id,
            claim,
        }
    }

    /// Changes every stripe's post. Needs exclusive mode.
    fn for_each_post(&mut self, mut change: impl FnMut(&mut Post<Entry>)) {
        for index in 0..self.keyspace.stripes.len() {
            let stripe = self.locks.get_mut(index);
            stripe.post.as_deref_mut().map(&mut change);
            stripe.update_wariness();
        }
    }
}
