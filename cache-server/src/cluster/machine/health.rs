//! Failure detection, and whether the cluster is whole enough for this node to serve.

use unstale_schemas::slot::SLOT_COUNT;

use super::Machine;
use crate::cluster::message::{Beat, Body};
use crate::cluster::node::{Health, Id, Node};

/// In node timeouts: how long a report counts, and how long a failed primary's replicas have.
const REPORT_LIFE: i64 = 2;
const FAILURE_LIFE: i64 = 2;
/// How long a primary waits before it serves, after a restart and after being in a minority.
const RESTART_DELAY_MS: i64 = 2000;
const REJOIN_DELAY_MS: (i64, i64) = (500, 5000);

impl Machine {
    /// After a start or a freeze, when the silence has been this node's own.
    pub(super) fn come_back(&mut self) {
        for node in self.roster.nodes.values_mut() {
            node.heard_at = 0;
            node.ponged_at = 0;
            node.pinged_at = node.pinged_at.map(|_| self.now);
        }
        if self.roster.myself().is_voter() && self.roster.nodes.len() > 1 {
            self.serves_from = self.now + RESTART_DELAY_MS;
        }
        self.assess();
    }

    pub(super) fn suspect_the_silent(&mut self) {
        let now = self.now;
        let timeout = self.timeout();
        let is_silent = |node: &&Node| {
            let since = node.pinged_at.map(|at| at.max(node.heard_at));
            node.is_well() && since.is_some_and(|since| now - since > timeout)
        };
        let silent = Vec::from_iter(self.roster.others().filter(is_silent).map(|node| node.id));
        for &id in &silent {
            self.node(id).health = Health::Suspected;
            self.judge(id);
        }
        // The other voters hear at once, so that the verdict need not wait for their next pings.
        if !silent.is_empty() && self.roster.myself().is_voter() {
            let links = self.links_to(|node| node.is_voter() && node.is_well());
            self.send_heartbeat(Beat::Pong, links);
        }
        for node in self.roster.nodes.values_mut() {
            if !node.reports.is_empty() {
                node.reports
                    .retain(|_, at| now - *at <= REPORT_LIFE * timeout);
            }
        }
    }

    pub(super) fn take_pong(&mut self, id: Id) {
        let now = self.now;
        let timeout = self.timeout();
        let node = self.node(id);
        node.ponged_at = now;
        node.pinged_at = None;
        match node.health {
            Health::Failed(at) if node.is_voter() && now - at <= FAILURE_LIFE * timeout => {}
            Health::Failed(_) => {
                tracing::info!("the cluster node {id} is back");
                self.edit(id).health = Health::Well;
            }
            _ => node.health = Health::Well,
        }
    }

    pub(super) fn take_report(&mut self, teller: Id, id: Id, is_accused: bool) {
        let now = self.now;
        if !is_accused {
            self.node(id).reports.remove(&teller);
        } else if self.node(teller).is_voter() {
            self.node(id).reports.insert(teller, now);
            self.judge(id);
        }
    }

    fn judge(&mut self, id: Id) {
        let roster = &self.roster;
        let node = &self.roster.nodes[&id];
        let agrees = |voter: &&Node| voter.id == roster.me || node.reports.contains_key(&voter.id);
        if node.health == Health::Suspected
            && roster.voters().filter(agrees).count() >= roster.majority()
        {
            self.take_verdict(id);
            self.send(self.links_to(|node| node.id != id), Body::Fail(id));
        }
    }

    pub(super) fn take_verdict(&mut self, id: Id) {
        let is_news = self
            .roster
            .member(id)
            .is_some_and(|node| !node.has_failed());
        if is_news && id != self.roster.me {
            tracing::info!("the cluster node {id} has failed");
            self.edit(id).health = Health::Failed(self.now);
            self.campaign();
        }
    }

    fn assigned_slots(&mut self) -> usize {
        match self.coverage {
            Some((revision, count)) if revision == self.revision => count,
            _ => {
                let count = self.roster.voters().map(|node| node.slots.len()).sum();
                self.coverage = Some((self.revision, count));
                count
            }
        }
    }

    pub fn assess(&mut self) {
        let is_covered = self.assigned_slots() == SLOT_COUNT;
        let roster = &self.roster;
        let majority = self.roster.majority();
        let is_whole = is_covered && !roster.voters().any(Node::has_failed);
        let well = || roster.voters().filter(|node| node.is_well());
        if well().count() < majority && roster.myself().is_voter() {
            let delay = self.timeout().clamp(REJOIN_DELAY_MS.0, REJOIN_DELAY_MS.1);
            self.serves_from = self.now + delay;
        }
        let reached = well().filter(|node| node.heard_at > 0 || node.id == roster.me);
        let is_up = reached.count() >= majority
            && (is_whole || !self.settings.cluster.require_full_coverage)
            && (self.now >= self.serves_from || !roster.myself().is_voter());
        if std::mem::replace(&mut self.is_up, is_up) != is_up {
            tracing::info!("the cluster is {}", if is_up { "up" } else { "down" });
        }
    }
}
