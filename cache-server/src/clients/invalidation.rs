//! Tells clients that cache values for themselves when those values change.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use super::Clients;
use super::peer::{Marks, Peer};
use super::tracking::{Tracking, TrackingMode};

impl Clients {
    /// Replaces a client's tracking options. `None` turns tracking off.
    pub fn set_tracking(&self, peer: &Peer, tracking: Option<Tracking>) {
        let mode = tracking.as_ref().map(|tracking| tracking.mode);
        let old = std::mem::replace(&mut peer.profile().tracking, tracking.clone());
        peer.set_flag(Marks::TRACKING, mode.is_some());
        peer.set_flag(Marks::BROADCAST, mode == Some(TrackingMode::Broadcast));
        peer.set_flag(Marks::BROKEN_REDIRECT, false);

        let mut prefixes = self.broadcasts.prefixes.write();
        for prefix in old.into_iter().flat_map(|old| old.prefixes) {
            let listeners = prefixes.entry(prefix.clone()).or_default();
            listeners.remove(&peer.id);
            if listeners.is_empty() {
                prefixes.remove(&prefix);
            }
        }
        for prefix in tracking.into_iter().flat_map(|new| new.prefixes) {
            prefixes.entry(prefix).or_default().insert(peer.id);
        }
        self.broadcasts.in_use.store(!prefixes.is_empty(), Relaxed);
    }

    /// Tells the clients that read `key`. `author` is the client that changed it, if any did.
    pub fn invalidate(&self, readers: &[u64], key: &[u8], author: Option<u64>) {
        for peer in readers.iter().filter_map(|&id| self.get(id)) {
            if !peer.has(Marks::BROADCAST) {
                self.send_invalidation(&peer, Some(&[key]), author);
            }
        }
    }

    /// Sends one message per prefix for the changed keys, each given with its author.
    pub fn broadcast(&self, changes: &BTreeSet<(Option<u64>, Vec<u8>)>) {
        let authors: BTreeSet<_> = changes.iter().map(|(author, _)| *author).collect();
        for (prefix, listeners) in &*self.broadcasts.prefixes.read() {
            for &author in &authors {
                let keys: Vec<_> = changes
                    .range((author, prefix.clone())..)
                    .take_while(|(by, key)| *by == author && key.starts_with(prefix))
                    .map(|(_, key)| key.as_slice())
                    .collect();
                if keys.is_empty() {
                    continue;
                }
                for peer in listeners.iter().filter_map(|&id| self.get(id)) {
                    self.send_invalidation(&peer, Some(&keys), author);
                }
            }
        }
    }

    pub fn invalidate_everything(&self) {
        for peer in self.all().iter().filter(|peer| peer.has(Marks::TRACKING)) {
            self.send_invalidation(peer, None, None);
        }
    }

    /// No keys stands for all keys.
    fn send_invalidation(&self, peer: &Peer, keys: Option<&[&[u8]]>, author: Option<u64>) {
        let redirect = match &peer.profile().tracking {
            Some(tracking) if tracking.skips_own_changes && author == Some(peer.id) => return,
            Some(tracking) => tracking.redirect,
            None => return,
        };
        let stand_in = match redirect.map(|id| self.get(id).ok_or(id)).transpose() {
            Ok(stand_in) => stand_in,
            Err(id) => return report_broken_redirect(peer, id),
        };
        let receiver = stand_in.as_deref().unwrap_or(peer);
        // RESP2 can only carry the message to a client that expects pub/sub traffic.
        let is_listening = stand_in.is_some() && receiver.has(Marks::SUBSCRIBED);
        if !is_listening && !receiver.has(Marks::RESP3) {
            return;
        }
        receiver.send_with(|message| {
            if message.is_resp3() {
                message.push(2);
                message.text("invalidate");
            } else {
                message.push(3);
                message.text("message");
                message.text("__redis__:invalidate");
            }
            match keys {
                Some(keys) => message.bulks(keys),
                None => message.null(),
            }
        });
    }
}

fn report_broken_redirect(peer: &Peer, redirect: u64) {
    peer.set_flag(Marks::BROKEN_REDIRECT, true);
    if peer.has(Marks::RESP3) {
        peer.send_with(|message| {
            message.push(2);
            message.text("tracking-redir-broken");
            message.integer(redirect as i64);
        });
    }
}
