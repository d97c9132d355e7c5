//! How a replica takes its primary's place: by the votes of most primaries, one to an epoch.

use std::collections::BTreeSet;

use super::Machine;
use super::ballot::{Election, Manual};
use crate::cluster::message::{Beat, Body, Header};
use crate::cluster::node::{Id, Link, Node};

/// Leaves time for the verdict to reach the voters, and for replicas to compare their offsets.
const DELAY_MS: std::ops::Range<i64> = 200..400;
const DELAY_PER_RANK_MS: i64 = 1000;
/// Keeps the replicas of primaries that failed together from splitting the votes of one epoch.
const DELAY_PER_SHARD_MS: i64 = 400;
const SHORTEST_ELECTION_MS: i64 = 2000;
const ASK_AGAIN_MS: i64 = 500;
pub(super) const MANUAL_MS: i64 = 5000;
/// The primary stays paused for this much longer, until it has heard of a win at the last moment.
const PAUSE_MARGIN_MS: i64 = 1000;

impl Machine {
    pub(super) fn is_forcing(&self) -> bool {
        matches!(self.manual, Some(Manual::Taking { goal: Some(goal), until })
            if self.progress.offset >= goal && self.now <= until)
    }

    fn has_fresh_data(&self) -> bool {
        let factor = self.settings.cluster.replica_validity_factor;
        let allowed = self.timeout().saturating_mul(factor + 1);
        let allowed = allowed.saturating_add(self.settings.replication_ping_ms);
        factor == 0
            || self
                .progress
                .silence_ms
                .is_some_and(|silence| silence <= allowed)
    }

    fn rank(&self, primary: Id) -> i64 {
        let own = (self.progress.offset, self.roster.me);
        let rivals = self
            .roster
            .replicas_of(primary)
            .filter(|node| node.id != own.1 && !node.never_stands && !node.has_failed());
        rivals.filter(|node| (node.offset, node.id) > own).count() as i64
    }

    fn schedule_election(&mut self, primary: Id, is_forced: bool) -> Election {
        let rank = self.rank(primary);
        let mut starts_at = self.now;
        if !is_forced {
            let is_ahead = |node: &&Node| node.has_failed() && node.id < primary;
            let shards = self.roster.voters().filter(is_ahead).count() as i64;
            starts_at += self.random.i64(DELAY_MS);
            starts_at += rank * DELAY_PER_RANK_MS + shards * DELAY_PER_SHARD_MS;
            let siblings = self.links_to(|node| node.primary == Some(primary));
            self.send_heartbeat(Beat::Pong, siblings);
        }
        Election {
            starts_at,
            rank,
            asked: None,
            votes: BTreeSet::new(),
        }
    }

    /// Epochs are dealt out among the nodes. One vote to an epoch is not enough to rule out two
    /// winners: a primary that does not know it has been replaced votes, and so does its successor.
    fn new_epoch_to_stand_in(&mut self) -> u64 {
        let roster = &self.roster;
        let next = self.roster.current_epoch.saturating_add(1);
        let count = roster.others().count() as u64 + 1;
        let own = roster.others().filter(|node| node.id < roster.me).count() as u64;
        self.raise_epoch(next.saturating_add((own + count - next % count) % count));
        self.roster.current_epoch
    }

    pub(super) fn campaign(&mut self) {
        let now = self.now;
        let me = self.roster.myself();
        let is_forced = self.is_forcing();
        let may_stand = !me.never_stands && self.has_fresh_data();
        let primary = self
            .roster
            .primary_of(me)
            .filter(|node| node.is_voter() && !self.progress.is_loading)
            .filter(|node| is_forced || (may_stand && node.has_failed()));
        let (Some(primary), election) = (primary.map(|node| node.id), self.election.take()) else {
            return;
        };
        let length = SHORTEST_ELECTION_MS.max(2 * self.timeout());
        // Voters who have heard of a later epoch will not answer.
        let is_overtaken = |(epoch, at): (u64, i64)| {
            epoch < self.roster.current_epoch && now - at > ASK_AGAIN_MS.max(self.timeout() / 4)
        };
        let election = election
            .filter(|it| now - it.starts_at <= length && !it.asked.is_some_and(is_overtaken));
        let mut election = election.unwrap_or_else(|| self.schedule_election(primary, is_forced));
        let rank = self.rank(primary);
        if election.asked.is_none() && rank > election.rank && !is_forced {
            election.starts_at += (rank - election.rank) * DELAY_PER_RANK_MS;
            election.rank = rank;
        }
        let epoch = match election.asked {
            None if now >= election.starts_at => Some(self.new_epoch_to_stand_in()),
            // A request names its epoch only as the sender's current one.
            Some((epoch, at)) if now - at >= ASK_AGAIN_MS && epoch == self.roster.current_epoch => {
                Some(epoch)
            }
            _ => None,
        };
        if let Some(epoch) = epoch {
            election.asked = Some((epoch, now));
            let links = self.links_to(|node| !election.votes.contains(&node.id));
            self.send(links, Body::VoteRequest);
        }
        self.election = Some(election);
    }

    pub(super) fn consider_vote(&mut self, link: Link, request: &Header) {
        let roster = &self.roster;
        let now = self.now;
        let epoch = request.current_epoch;
        let Some(primary) = request.primary.and_then(|id| roster.member(id)) else {
            return;
        };
        let is_open = epoch == roster.current_epoch && epoch > roster.last_vote_epoch;
        // The winner of the previous vote needs time to make itself known.
        let is_rested = primary
            .voted
            .is_none_or(|(id, at)| id == request.sender || now - at >= 2 * self.timeout());
        let is_called_for = request.is_forced || (primary.has_failed() && is_rested);
        if !roster.myself().is_voter() || !is_open || !is_called_for {
            return;
        }
        let has_later_claim = |node: &&Node| {
            node.config_epoch > request.config_epoch && !node.slots.and(&request.slots).is_empty()
        };
        let primary = primary.id;
        let later = roster.voters().find(has_later_claim);
        if let Some(owner) = later.map(|node| node.id) {
            return self.send_update(link, owner);
        }
        self.roster.last_vote_epoch = epoch;
        self.edit(primary).voted = Some((request.sender, now));
        self.send(vec![link], Body::Vote);
    }

    pub(super) fn count_vote(&mut self, vote: &Header) {
        self.campaign();
        let Some(election) = &mut self.election else {
            return;
        };
        let epoch = vote.current_epoch;
        if election.asked.is_some_and(|(own, _)| own == epoch) {
            election.votes.insert(vote.sender);
            let voters = self.roster.voters();
            let votes = voters.filter(|node| election.votes.contains(&node.id));
            if votes.count() >= self.roster.majority() {
                self.succeed(epoch);
            }
        }
    }

    pub(super) fn succeed(&mut self, epoch: u64) {
        let Some(primary) = self.roster.myself().primary else {
            return;
        };
        tracing::info!("taking over from the cluster node {primary} in epoch {epoch}");
        let former = self.edit(primary);
        let slots = std::mem::take(&mut former.slots);
        let shard = former.shard;
        former.disowned = Default::default();
        let me = self.edit(self.roster.me);
        me.primary = None;
        me.slots = slots;
        me.shard = shard;
        me.config_epoch = epoch;
        self.roster.last_vote_epoch = epoch.max(self.roster.last_vote_epoch);
        self.election = None;
        self.manual = None;
        self.serves_from = 0;
        self.assess();
        self.announce();
    }

    pub(super) fn start_handing_over(&mut self, replica: Id) {
        let me = self.roster.me;
        if self.node(replica).primary == Some(me) && self.node(me).primary.is_none() {
            self.manual = Some(Manual::Giving {
                replica,
                until: self.now + MANUAL_MS + PAUSE_MARGIN_MS,
                paused_at: None,
            });
        }
    }

    /// Says that writes have stopped, as [`super::Duty::pauses_writes`] asks.
    pub fn confirm_pause(&mut self) {
        if let Some(Manual::Giving {
            replica,
            paused_at: paused_at @ None,
            ..
        }) = &mut self.manual
        {
            *paused_at = Some(self.progress.offset);
            let replica = *replica;
            if self.roster.member(replica).is_some() {
                self.ping(replica);
            }
        }
    }

    pub(super) fn note_pause(&mut self, header: &Header) {
        if header.is_paused
            && self.roster.myself().primary == Some(header.sender)
            && let Some(Manual::Taking { goal, .. }) = &mut self.manual
        {
            *goal = Some(header.offset).max(*goal);
            self.campaign();
        }
    }

    pub(super) fn tend_manual_failover(&mut self) {
        match self.manual {
            Some(Manual::Giving { until, .. } | Manual::Taking { until, .. })
                if self.now > until =>
            {
                tracing::warn!("the manual failover has timed out");
                self.manual = None;
            }
            Some(Manual::Giving { replica, .. }) if self.roster.member(replica).is_some() => {
                self.ping(replica);
            }
            _ => {}
        }
    }
}
