//! Who owns which slots, and who follows whom.

use std::collections::BTreeMap;

use super::Machine;
use crate::cluster::message::{Body, Header};
use crate::cluster::node::{Id, Link, Move, Node};
use crate::cluster::slots::Slots;

/// How long a primary has no working replica before another's spare one comes over.
const ORPHAN_DELAY_MS: i64 = 5000;

impl Machine {
    pub(super) fn take_role_and_slots(&mut self, link: Link, header: &Header) {
        let id = header.sender;
        let epoch = header.config_epoch;
        match header.primary {
            Some(primary) if primary == id => {}
            Some(primary) => self.take_replica(header, primary),
            // Two connections join each pair of nodes, so an older message may come second.
            None if epoch < self.node(id).config_epoch => {}
            None => {
                for owner in self.take_claim(id, epoch, &header.slots) {
                    self.send_update(link, owner);
                }
                self.settle_tie(id);
            }
        }
    }

    pub(super) fn send_update(&mut self, link: Link, owner: Id) {
        let node = self.node(owner);
        let update = Body::Update {
            owner,
            config_epoch: node.config_epoch,
            slots: node.slots.without(&node.disowned),
        };
        self.send(vec![link], update);
    }

    fn take_replica(&mut self, header: &Header, primary: Id) {
        let id = header.sender;
        let now = self.now;
        let timeout = self.timeout();
        let node = self.node(id);
        if node.primary == Some(primary) {
            return;
        }
        if !node.slots.and(&header.slots).is_empty() {
            if header.config_epoch > node.config_epoch {
                // Its successor's own word may come later, and the slots need an owner meanwhile.
                self.take_update(primary, header.config_epoch, &header.slots);
            } else if now - node.epoch_rose_at < timeout {
                // It said this before it was promoted.
                return;
            }
        }
        let node = self.edit(id);
        node.primary = Some(primary);
        node.has_had_replicas = false;
        (node.slots, node.disowned) = Default::default();
    }

    pub(super) fn take_update(&mut self, owner: Id, epoch: u64, slots: &Slots) {
        let is_newer = self
            .roster
            .member(owner)
            .is_some_and(|node| node.config_epoch < epoch);
        if is_newer && owner != self.roster.me {
            self.take_claim(owner, epoch, slots);
        }
    }

    /// Returns the nodes that have a later claim to some of the slots.
    fn take_claim(&mut self, id: Id, epoch: u64, claimed: &Slots) -> Vec<Id> {
        let now = self.now;
        let me = self.roster.me;
        let followed = self.node(id).primary;
        if followed.is_some() || self.node(id).config_epoch < epoch {
            let node = self.edit(id);
            node.primary = None;
            node.config_epoch = epoch;
            node.epoch_rose_at = now;
            self.raise_epoch(epoch);
        }
        let node = self.node(id);
        node.disowned = node.slots.without(claimed);
        let mut gained = claimed.without(&node.slots);
        let shard = node.shard;
        if gained.is_empty() {
            return Vec::new();
        }
        self.defend_arrivals(id, epoch, &gained);
        let mut later = Vec::new();
        let mut emptied = Vec::new();
        for rival in self.roster.nodes.values_mut() {
            let contested = rival.slots.and(&gained);
            let lost = match rival.config_epoch < epoch {
                true => contested.clone(),
                false => contested.and(&rival.disowned),
            };
            if lost != contested {
                gained = gained.without(&contested.without(&lost));
                later.extend((rival.config_epoch > epoch).then_some(rival.id));
            }
            if !lost.is_empty() {
                rival.slots = rival.slots.without(&lost);
                rival.disowned = rival.disowned.without(&lost);
                let is_succeeded = followed == Some(rival.id) || rival.shard == shard;
                emptied.extend((!rival.is_voter()).then_some((rival.id, is_succeeded)));
            }
        }
        if !gained.is_empty() {
            let node = self.edit(id);
            node.slots = node.slots.or(&gained);
            let own = self.node(me).slots.clone();
            self.roster
                .moves
                .retain(|slot, way| matches!(way, Move::From(_)) || own.contains(*slot));
        }
        for (loser, is_succeeded) in emptied {
            self.note_emptied(loser, id, is_succeeded);
        }
        later
    }

    /// The former owner of an imported slot may still claim it, under an epoch that this node had
    /// not heard of when it took the slot. Yielding would lose the keys that have been moved.
    fn defend_arrivals(&mut self, claimant: Id, epoch: u64, claimed: &Slots) {
        let me = self.roster.myself();
        let is_contested = |(slot, (from, _)): (&u16, &(Id, i64))| {
            *from == claimant && claimed.contains(*slot) && me.slots.contains(*slot)
        };
        if me.config_epoch <= epoch && self.arrivals.iter().any(is_contested) {
            self.take_new_epoch();
        }
    }

    pub(super) fn take_new_epoch(&mut self) {
        let epoch = self.new_epoch();
        self.edit(self.roster.me).config_epoch = epoch;
        self.announce();
    }

    /// `loser` has lost its last slot to `winner`, by a failover if it `is_succeeded`.
    pub(super) fn note_emptied(&mut self, loser: Id, winner: Id, is_succeeded: bool) {
        if is_succeeded {
            self.node(winner).has_had_replicas = true;
            for way in self.roster.moves.values_mut() {
                let (Move::To(partner) | Move::From(partner)) = way;
                if *partner == loser {
                    *partner = winner;
                }
            }
        }
        let is_mine = self.roster.head_of(self.roster.myself()).id == loser;
        let is_importing = !self.roster.moves.is_empty();
        let may_leave = self.settings.cluster.allow_replica_migration && !is_importing;
        if is_mine && (is_succeeded || may_leave) {
            self.follow(winner);
            self.was_emptied = !is_succeeded && loser == self.roster.me;
        }
    }

    /// No two primaries keep the same epoch: the one with the lesser id takes a new one.
    fn settle_tie(&mut self, other: Id) {
        let me = self.roster.myself();
        let other = &self.roster.nodes[&other];
        if me.primary.is_none() && me.config_epoch == other.config_epoch && me.id < other.id {
            self.take_new_epoch();
        }
    }

    pub(super) fn follow(&mut self, primary: Id) {
        let shard = self.node(primary).shard;
        let me = self.edit(self.roster.me);
        me.primary = Some(primary);
        me.shard = shard;
        me.slots = Slots::default();
        self.roster.moves.clear();
        self.election = None;
        self.manual = None;
        self.was_emptied = false;
        self.progress = Default::default();
        self.announce();
    }

    /// A replica of a replica would never be promoted.
    pub(super) fn follow_the_head(&mut self) {
        let roster = &self.roster;
        let head = roster
            .primary_of(roster.myself())
            .and_then(|own| roster.primary_of(own));
        if let Some(head) = head.filter(|head| head.primary.is_none()) {
            self.follow(head.id);
        }
    }

    /// Of the replicas of the primaries that have most, the one with the least id moves to a
    /// primary that has lost all of its own.
    pub(super) fn cover_an_orphan(&mut self) {
        let now = self.now;
        let cluster = &self.settings.cluster;
        let barrier = cluster.migration_barrier;
        let is_allowed = cluster.allow_replica_migration;
        let Some(own) = self.roster.myself().primary.filter(|_| is_allowed) else {
            return;
        };
        let mut followers = BTreeMap::<Id, Vec<Id>>::new();
        for node in self.roster.nodes.values().filter(|node| !node.has_failed()) {
            if let Some(primary) = node.primary {
                followers.entry(primary).or_default().push(node.id);
            }
        }
        for node in self.roster.nodes.values_mut() {
            let has_replicas = followers.contains_key(&node.id);
            node.has_had_replicas |= has_replicas;
            let is_orphan = node.has_had_replicas && !has_replicas && node.is_voter();
            node.orphaned_at = is_orphan.then(|| node.orphaned_at.unwrap_or(now));
        }
        let most = followers.values().map(Vec::len).max().unwrap_or(0);
        let richest = followers.values().filter(|ids| ids.len() == most);
        let is_chosen = richest.flatten().min() == Some(&self.roster.me);
        let is_due = |node: &&Node| {
            let has_waited = node
                .orphaned_at
                .is_some_and(|at| now - at > ORPHAN_DELAY_MS);
            has_waited && node.is_well() && node.id != own
        };
        let orphan = self.roster.voters().find(is_due).map(|node| node.id);
        if is_chosen
            && most > barrier
            && self.is_up
            && !self.roster.myself().never_stands
            && let Some(orphan) = orphan
        {
            self.follow(orphan);
        }
    }
}
