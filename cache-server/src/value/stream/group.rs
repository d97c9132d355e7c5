//! A consumer group: how far it has read, and who owes an acknowledgement for what.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::id::StreamId;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub last_delivered: StreamId,
    /// How many entries the stream had taken when it took `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    /// An ID is here with an owner exactly when it is among that consumer's.
    pending: BTreeMap<StreamId, Pending>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
}

/// A delivery that has not been acknowledged.
#[derive(Clone, Debug)]
pub struct Pending {
    owner: Option<Arc<[u8]>>,
    pub delivered_ms: i64,
    pub deliveries: i64,
}

impl Pending {
    /// Nobody owns an entry that its consumer handed back.
    pub fn owner(&self) -> Option<&[u8]> {
        self.owner.as_deref()
    }

    /// Whether it has waited `min_idle_ms`. An entry that was handed back need not wait.
    pub fn is_idle(&self, min_idle_ms: i64, now_ms: i64) -> bool {
        min_idle_ms <= 0
            || self.owner.is_none()
            || now_ms.saturating_sub(self.delivered_ms) >= min_idle_ms
    }
}

#[derive(Clone, Debug)]
pub struct Consumer {
    name: Arc<[u8]>,
    /// When it last tried to read or claim.
    pub seen_ms: i64,
    /// When it last got an entry.
    pub active_ms: Option<i64>,
    pending: BTreeSet<StreamId>,
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending(&self) -> &BTreeSet<StreamId> {
        &self.pending
    }
}

impl Group {
    pub fn new(last_delivered: StreamId, entries_read: Option<u64>) -> Self {
        Group {
            last_delivered,
            entries_read,
            ..Group::default()
        }
    }

    pub fn pending(&self) -> &BTreeMap<StreamId, Pending> {
        &self.pending
    }

    /// The deliveries from `start` on, to one consumer or to any.
    pub fn pending_from<'a>(
        &'a self,
        start: Bound<StreamId>,
        consumer: Option<&'a Consumer>,
    ) -> Box<dyn Iterator<Item = (StreamId, &'a Pending)> + 'a> {
        let range = (start, Bound::Unbounded);
        match consumer {
            Some(consumer) => {
                let ids = consumer.pending.range(range);
                Box::new(ids.map(|id| (*id, &self.pending[id])))
            }
            None => Box::new(self.pending.range(range).map(|(id, held)| (*id, held))),
        }
    }

    /// In order of name.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumers.values()
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    pub fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// Returns whether the consumer is new.
    pub fn add_consumer(&mut self, name: &[u8], now_ms: i64) -> bool {
        if self.consumers.contains_key(name) {
            return false;
        }
        let consumer = Consumer {
            name: name.into(),
            seen_ms: now_ms,
            active_ms: None,
            pending: BTreeSet::new(),
        };
        self.consumers.insert(consumer.name.clone(), consumer);
        true
    }

    /// Removes a consumer and its deliveries, and counts those.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        for id in &consumer.pending {
            self.pending.remove(id);
        }
        Some(consumer.pending.len())
    }

    /// Records a delivery to `owner`, in place of any earlier one. An owner that is not a consumer
    /// of this group counts as none.
    pub fn assign(&mut self, id: StreamId, owner: Option<&[u8]>, at_ms: i64, deliveries: i64) {
        let consumer = owner.and_then(|name| self.consumers.get_mut(name));
        let mut already_owned = false;
        let pending = Pending {
            owner: consumer.map(|consumer| {
                already_owned = !consumer.pending.insert(id);
                consumer.name.clone()
            }),
            delivered_ms: at_ms,
            deliveries,
        };
        if let Some(earlier) = self.pending.insert(id, pending)
            && !already_owned
        {
            self.disown(id, &earlier);
        }
    }

    /// Forgets a delivery, and tells whether there was one.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        let removed = self.pending.remove(&id);
        removed.map(|pending| self.disown(id, &pending)).is_some()
    }

    /// An estimate, with tree nodes two thirds full.
    pub(super) fn heap_bytes(&self) -> usize {
        let delivery = 2 * size_of::<StreamId>() + size_of::<Pending>();
        let consumer = 2 * size_of::<Consumer>();
        (self.pending.len() * delivery + self.consumers.len() * consumer) * 3 / 2
    }

    fn disown(&mut self, id: StreamId, pending: &Pending) {
        if let Some(consumer) = pending.owner().and_then(|name| self.consumer_mut(name)) {
            consumer.pending.remove(&id);
        }
    }
}
