//! Handing entries to a consumer, for XREADGROUP, XCLAIM and XAUTOCLAIM.
//!
//! What these commands do depends on the clock, so the log gets the state that they leave: an
//! XCLAIM for each delivery, and the group's position.

use crate::command::prelude::*;
use crate::number::print_integer;
use crate::value::{Group, History, Stream, StreamId};

#[derive(Clone, Copy)]
pub struct Recipient<'a> {
    pub key: &'a [u8],
    pub group: &'a [u8],
    pub consumer: &'a [u8],
}

pub fn no_such_group(key: &[u8], group: &[u8], context: &str) -> Error {
    let key = lossy(key);
    let group = lossy(group);
    Error::new(format!(
        "NOGROUP No such key '{key}' or consumer group '{group}'{context}"
    ))
}

/// A group, with the stream that it reads.
pub fn open_group<'a>(
    db: &'a mut Db,
    key: &[u8],
    name: &[u8],
) -> Result<(&'a History, &'a mut Group)> {
    let parts = db.write::<Stream>(key)?.map(Stream::parts_mut);
    let found = parts.and_then(|(history, groups)| Some((&*history, groups.get_mut(name)?)));
    found.ok_or_else(|| no_such_group(key, name, ""))
}

enum Step {
    Assigned { at_ms: i64, deliveries: i64 },
    Dropped,
}

/// One command's changes to one group.
pub struct Delivery<'a> {
    pub history: &'a History,
    pub group: &'a mut Group,
    pub now_ms: i64,
    consumer: &'a [u8],
    /// Kept only if there is a log.
    steps: Option<Vec<(StreamId, Step)>>,
    consumer_is_active: bool,
    is_dirty: bool,
}

impl Delivery<'_> {
    /// Lets `deliver` change the group, and then publishes what it did.
    pub fn run<T>(
        db: &mut Db,
        to: Recipient,
        deliver: impl FnOnce(&mut Delivery) -> T,
    ) -> Result<T> {
        let now_ms = db.now();
        let is_logging = db.is_logging();
        let (history, group) = open_group(db, to.key, to.group)?;
        let consumer_is_new = group.add_consumer(to.consumer, now_ms);
        let old_position = group.last_delivered;
        let mut delivery = Delivery {
            history,
            group,
            now_ms,
            consumer: to.consumer,
            steps: is_logging.then(Vec::new),
            consumer_is_active: false,
            is_dirty: false,
        };
        let outcome = deliver(&mut delivery);

        let Delivery {
            group,
            steps,
            consumer_is_active,
            is_dirty,
            ..
        } = delivery;
        let position = group.last_delivered;
        let entries_read = group.entries_read;
        if let Some(consumer) = group.consumer_mut(to.consumer) {
            consumer.seen_ms = now_ms;
            if consumer_is_active {
                consumer.active_ms = Some(now_ms);
            }
        }
        if consumer_is_new {
            db.log_as(&[b"XGROUP", b"CREATECONSUMER", to.key, to.group, to.consumer]);
            db.notify(to.key, Event::stream("xgroup-createconsumer"));
        }
        for (id, step) in steps.into_iter().flatten() {
            log_step(db, to, id, step);
        }
        if position != old_position && is_logging {
            log_position(db, to, position, entries_read);
        }
        if is_dirty || position != old_position {
            db.mark_dirty();
        }
        Ok(outcome)
    }

    /// Makes an entry that exists pending for the consumer.
    pub fn assign(&mut self, id: StreamId, at_ms: i64, deliveries: i64) {
        self.consumer_is_active = true;
        self.record(id, at_ms, deliveries);
    }

    /// Counts one more delivery of what the consumer already holds, which is not activity.
    pub fn repeat(&mut self, id: StreamId, earlier_deliveries: i64) {
        self.record(id, self.now_ms, earlier_deliveries.saturating_add(1));
    }

    /// Forgets any pending delivery of an entry that no longer exists.
    pub fn drop_deleted(&mut self, id: StreamId) {
        if self.group.acknowledge(id) {
            self.note(id, Step::Dropped);
        }
    }

    fn record(&mut self, id: StreamId, at_ms: i64, deliveries: i64) {
        self.group
            .assign(id, Some(self.consumer), at_ms, deliveries);
        self.note(id, Step::Assigned { at_ms, deliveries });
    }

    fn note(&mut self, id: StreamId, step: Step) {
        self.is_dirty = true;
        if let Some(steps) = &mut self.steps {
            steps.push((id, step));
        }
    }
}

fn log_position(db: &mut Db, to: Recipient, position: StreamId, entries_read: Option<u64>) {
    let id = position.text();
    let read = print_integer(entries_read.map_or(-1, |read| read as i64));
    let head: [&[u8]; 5] = [b"XGROUP", b"SETID", to.key, to.group, &id];
    db.log_as(&[&head[..], &[b"ENTRIESREAD", &read]].concat());
}

fn log_step(db: &mut Db, to: Recipient, id: StreamId, step: Step) {
    let id = id.text();
    let Step::Assigned { at_ms, deliveries } = step else {
        return db.log_as(&[b"XACK", to.key, to.group, &id]);
    };
    let at_ms = print_integer(at_ms);
    let deliveries = print_integer(deliveries);
    let claim: [&[u8]; 6] = [b"XCLAIM", to.key, to.group, to.consumer, b"0", &id];
    let options: [&[u8]; 6] = [
        b"TIME",
        &at_ms,
        b"RETRYCOUNT",
        &deliveries,
        b"FORCE",
        b"JUSTID",
    ];
    db.log_as([claim, options].as_flattened());
}
