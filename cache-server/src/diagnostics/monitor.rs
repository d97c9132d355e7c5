//! Sends each command to the clients that have called MONITOR.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::clients::{Marks, Peer};
use crate::words;

#[derive(Default)]
pub struct Monitors {
    /// Those that have left or reset are dropped at the next command.
    peers: Mutex<Vec<Weak<Peer>>>,
    any: AtomicBool,
}

impl Monitors {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    pub fn add(&self, peer: &Arc<Peer>) {
        let mut peers = self.peers.lock();
        peers.retain(|known| known.upgrade().is_some_and(|known| known.id != peer.id));
        peers.push(Arc::downgrade(peer));
        peer.set_flag(Marks::MONITOR, true);
        self.any.store(true, Relaxed);
    }

    /// `source` is the client's address, or `lua`.
    pub fn show<'a>(
        &self,
        unix_micros: i64,
        db: usize,
        source: &str,
        argv: impl Iterator<Item = &'a [u8]>,
    ) {
        let secs = unix_micros / 1_000_000;
        let micros = unix_micros % 1_000_000;
        let mut line = format!("+{secs}.{micros:06} [{db} {source}]");
        for argument in argv {
            line.push(' ');
            words::quote(argument, &mut line);
        }
        line.push_str("\r\n");
        let mut peers = self.peers.lock();
        peers.retain(|peer| {
            let watching = peer.upgrade().filter(|peer| peer.has(Marks::MONITOR));
            watching
                .inspect(|peer| peer.send(line.as_bytes()))
                .is_some()
        });
        self.any.store(!peers.is_empty(), Relaxed);
    }
}
