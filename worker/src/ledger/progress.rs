//! How far a reading of a lane has got. Work keeps a [`Hold`] on its offset until it is done.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use unstale_transport::Message;

use super::account::{Account, Owed};
use crate::cache::Places;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Until the cache has answered the first deletion.
    Unanswered,
    /// Until it has answered the last repeat.
    Unfinished,
}

struct Offsets {
    next: u64,
    /// For each stage, how many holds each offset has.
    held: [BTreeMap<u64, usize>; 2],
}

/// The lane's own reading has one of these, and so has each replay of it.
pub struct Progress {
    offsets: Mutex<Offsets>,
    pub account: Arc<Mutex<Account>>,
    /// Its work is a sweep of everything, which no offset stands for.
    is_total: bool,
}

impl Progress {
    pub fn new(start: Owed, account: Arc<Mutex<Account>>) -> Arc<Self> {
        let next = match start {
            Owed::Everything => 0,
            Owed::Since(offset) => offset,
        };
        Arc::new(Self {
            offsets: Mutex::new(Offsets {
                next,
                held: Default::default(),
            }),
            account,
            is_total: start == Owed::Everything,
        })
    }

    /// Takes up the messages from `offset` to just before `next`.
    pub fn take(self: &Arc<Self>, offset: u64, next: u64) -> Ticket {
        let mut offsets = self.offsets.lock();
        offsets.next = next;
        let mut hold = |stage: Stage| {
            *offsets.held[stage as usize].entry(offset).or_default() += 1;
            Hold(Arc::new(Held {
                progress: self.clone(),
                stage,
                offset,
            }))
        };
        Ticket {
            unanswered: hold(Stage::Unanswered),
            unfinished: hold(Stage::Unfinished),
        }
    }

    /// `None` if there are no messages.
    pub fn take_messages(self: &Arc<Self>, messages: &[Message]) -> Option<Ticket> {
        Some(self.take(messages.first()?.offset, messages.last()?.offset + 1))
    }

    pub fn next(&self) -> u64 {
        self.offsets.lock().next
    }

    /// Every message before this offset has been deleted once, or is recorded as owed.
    pub fn answered(&self) -> u64 {
        self.reached(Stage::Unanswered)
    }

    /// Every message before this offset is done with, or is recorded as owed.
    pub fn finished(&self) -> u64 {
        self.reached(Stage::Unfinished)
    }

    fn reached(&self, stage: Stage) -> u64 {
        let offsets = self.offsets.lock();
        let oldest = offsets.held[stage as usize].first_key_value();
        oldest.map_or(offsets.next, |(&offset, _)| offset.min(offsets.next))
    }
}

#[derive(Clone)]
pub struct Ticket {
    pub unanswered: Hold,
    pub unfinished: Hold,
}

#[derive(Clone)]
pub struct Hold(Arc<Held>);

struct Held {
    progress: Arc<Progress>,
    stage: Stage,
    offset: u64,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Work that a panic cut short is not done.
        if std::thread::panicking() {
            return;
        }
        let held = &mut self.progress.offsets.lock().held[self.stage as usize];
        match held.get_mut(&self.offset) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(held.remove(&self.offset)),
        }
    }
}

/// The holds of work that has been merged. Only the oldest of each reading matters.
#[derive(Clone, Default)]
pub struct Holds(Vec<Hold>);

impl Holds {
    pub fn add(&mut self, hold: &Hold) {
        let same_reading = |own: &&mut Hold| Arc::ptr_eq(&own.0.progress, &hold.0.progress);
        match self.0.iter_mut().find(same_reading) {
            Some(own) if hold.0.offset < own.0.offset => *own = hold.clone(),
            Some(_) => {}
            None => self.0.push(hold.clone()),
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|hold| self.add(hold));
    }

    /// Records that these places missed the work.
    pub fn owe(&self, cache: &str, places: &Places) {
        for Hold(held) in &self.0 {
            let owed = if held.progress.is_total {
                Owed::Everything
            } else {
                Owed::Since(held.offset)
            };
            held.progress.account.lock().owe(cache, places, owed);
        }
    }
}

impl From<Hold> for Holds {
    fn from(hold: Hold) -> Self {
        Self(vec![hold])
    }
}
