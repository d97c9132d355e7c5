//! Cluster mode: what this node knows of the others, and which slots it serves.
//!
//! The rules are in [`machine`], which does no I/O. `bus` connects it to the other nodes and to the
//! server, and `engine::route` sends clients to the right node.

#[cfg(test)]
mod fuzz;
pub mod listing;
mod machine;
mod message;
mod node;
#[cfg(test)]
mod simulation;
mod slots;
pub mod wire;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use unstale_schemas::slot::SLOT_COUNT;

pub use machine::{
    Duty, MOST_NODES, Machine, Output, Progress, Settings, TICK_MS, Takeover, Transfer, Via,
};
pub use message::{Body, KINDS, Message};
pub use node::{Endpoint, Health, Id, Link, Move, Node, Roster, order_ports};
pub use slots::Slots;

use crate::text_file;

const MOST_WAITING_OUTPUTS: usize = 1024;

/// A node's id, primary and epochs, which it must never forget.
type Pledges = (Id, Option<Id>, [u64; 3]);

/// For CLUSTER LINKS.
pub struct LinkFacts {
    /// In Unix milliseconds.
    pub created_at: i64,
    pub backlog_bytes: Arc<AtomicUsize>,
}

/// What a command on a slot may take for granted. For anything else it asks the machine.
#[derive(Clone, Copy)]
pub enum Tenure {
    Other,
    /// This node's own, and not moving.
    Owned,
    /// Its primary's.
    Copied,
}

pub struct Cluster {
    /// May be taken with stripes held, and so never before one.
    pub machine: Mutex<Machine>,
    /// The duty that the server has taken on. It and `tenures` change only in exclusive mode.
    pub duty: Mutex<Duty>,
    tenures: Box<[AtomicU8]>,
    /// In Unix milliseconds. It is a lease, so that a node which was frozen serves nothing until
    /// the machine has run again.
    pub serves_until: AtomicI64,
    /// Tells the bus that the machine has outputs.
    pub stirred: Notify,
    pub bus_port: u16,
    /// Until the bus takes them.
    pub listeners: Mutex<Vec<TcpListener>>,
    pub links: Mutex<BTreeMap<Link, LinkFacts>>,
    pub overflowed_links: AtomicU64,
    pub file: PathBuf,
    /// The revision that is in the file.
    saved: Mutex<Option<(u64, Pledges)>>,
}

impl Cluster {
    pub fn new(machine: Machine, file: PathBuf, listeners: Vec<TcpListener>) -> Self {
        let address = listeners.first().and_then(|first| first.local_addr().ok());
        Self {
            machine: Mutex::new(machine),
            duty: Mutex::default(),
            tenures: (0..SLOT_COUNT).map(|_| AtomicU8::new(0)).collect(),
            serves_until: AtomicI64::new(0),
            stirred: Notify::new(),
            bus_port: address.map_or(0, |address| address.port()),
            listeners: Mutex::new(listeners),
            links: Mutex::default(),
            overflowed_links: AtomicU64::new(0),
            file,
            saved: Mutex::default(),
        }
    }

    #[inline]
    pub fn is_up(&self, now: i64) -> bool {
        now < self.serves_until.load(Relaxed)
    }

    #[inline]
    pub fn holds(&self, slot: u16, tenure: Tenure) -> bool {
        self.tenures[usize::from(slot)].load(Relaxed) == tenure as u8
    }

    /// Whether it is this node's or its primary's, moving or not.
    pub fn has_slot(&self, slot: u16) -> bool {
        self.duty.lock().slots.contains(slot)
    }

    /// Passes a client's message on to other nodes. A publisher that outruns the bus is slowed down.
    pub fn publish(&self, is_sharded: bool, channel: &[u8], payload: &[u8]) {
        let waiting = self.machine.lock().publish(is_sharded, channel, payload);
        self.stirred.notify_one();
        if waiting > MOST_WAITING_OUTPUTS {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Needs exclusive mode. Returns the former duty.
    pub fn take_on(&self, duty: &Duty) -> Duty {
        let former = std::mem::replace(&mut *self.duty.lock(), duty.clone());
        let settled = |duty: &Duty| duty.slots.without(&duty.moves.keys().copied().collect());
        let before = settled(&former);
        let after = settled(duty);
        let (tenure, gained) = match (&former.primary, &duty.primary) {
            (None, None) => (Tenure::Owned, after.without(&before)),
            (Some(_), None) => (Tenure::Owned, after.clone()),
            (Some(_), Some(_)) => (Tenure::Copied, after.without(&before)),
            (None, Some(_)) => (Tenure::Copied, after.clone()),
        };
        for (slots, tenure) in [(before.without(&after), Tenure::Other), (gained, tenure)] {
            slots
                .iter()
                .for_each(|slot| self.tenures[usize::from(slot)].store(tenure as u8, Relaxed));
        }
        former
    }

    /// Returns once the nodes file has every change so far. As in Redis, only a change of epochs or
    /// of role waits for the disk, since a reshard changes the file several times for each slot.
    pub fn save(&self, bus_has_tls: bool, even_if_unchanged: bool) -> std::io::Result<()> {
        let mut saved = self.saved.lock();
        let machine = self.machine.lock();
        let roster = &machine.roster;
        let me = machine.roster.myself();
        let epochs = [
            roster.current_epoch,
            roster.last_vote_epoch,
            me.config_epoch,
        ];
        let revision = machine.revision;
        let pledges = (me.id, me.primary, epochs);
        let former = saved.filter(|_| !even_if_unchanged);
        if former.is_some_and(|former| former.0 == revision) {
            return Ok(());
        }
        let lines = listing::to_file(roster, bus_has_tls);
        drop(machine);
        let lines = Vec::from_iter(lines.into_iter().map(String::into_bytes));
        text_file::swap(&self.file, &lines, former.is_none_or(|it| it.1 != pledges))?;
        *saved = Some((revision, pledges));
        Ok(())
    }
}
