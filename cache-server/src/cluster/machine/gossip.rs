//! Membership: links, heartbeats, and what they tell of third nodes.

use super::{MOST_NODES, Machine, Output, Via};
use crate::cluster::message::{Beat, Body, Gossip, Header, Rumour};
use crate::cluster::node::{Dialled, Endpoint, Health, Id, Link, Node};

const RANDOM_PING_INTERVAL_MS: i64 = 1000;
const RANDOM_PING_SAMPLE: usize = 5;
const FEWEST_RUMOURS: usize = 3;
const SHORTEST_HANDSHAKE_MS: i64 = 1000;
/// Another node's clock may be this far ahead and still be believed.
const CLOCK_SKEW_MS: i64 = 500;
pub(super) const BAN_SECS: u64 = 60;

type Chore = fn(&mut Machine, Id);

fn rumour_of(node: &Node) -> Rumour {
    Rumour {
        id: node.id,
        endpoint: node.endpoint.clone(),
        is_replica: node.primary.is_some(),
        is_suspected: node.health == Health::Suspected,
        has_failed: node.has_failed(),
        pinged_secs: (node.pinged_at.unwrap_or(0) / 1000) as u32,
        ponged_secs: (node.ponged_at / 1000) as u32,
    }
}

impl Machine {
    /// Tells of a tenth of the nodes, and of all that have lately stopped answering.
    pub(super) fn send_heartbeat(&mut self, beat: Beat, links: Vec<Link>) {
        let is_news = |node: &Node| match node.health {
            Health::Well => false,
            Health::Suspected => true,
            Health::Failed(_) => node.is_voter(),
        };
        let (mut told, mut rest): (Vec<_>, Vec<_>) =
            self.roster.others().partition(|node| is_news(node));
        for _ in 0..FEWEST_RUMOURS.max(rest.len() / 10).min(rest.len()) {
            told.push(rest.swap_remove(self.random.usize(..rest.len())));
        }
        let me = self.roster.myself();
        let seconds_left = |until: i64| (until - self.now).max(0) as u64 / 1000;
        let banned = self
            .banned
            .iter()
            .map(|(id, until)| (*id, seconds_left(*until)));
        let gossip = Gossip {
            rumours: told.into_iter().map(rumour_of).collect(),
            names: me.names.clone(),
            shard: Some(self.roster.head_of(me).shard),
            banned: banned.filter(|(_, secs)| *secs > 0).collect(),
        };
        self.send(links, Body::Heartbeat(beat, gossip));
    }

    pub(super) fn ping(&mut self, id: Id) {
        let now = self.now;
        let node = self.node(id);
        node.pinged_at.get_or_insert(now);
        let beat = match node.is_member() {
            true => Beat::Ping,
            false => Beat::Meet,
        };
        let links = Vec::from_iter(node.link());
        self.send_heartbeat(beat, links);
    }

    pub(super) fn dial(&mut self, id: Id) {
        self.links_dialled += 1;
        let link = Link::Dialled(self.links_dialled);
        let since = self.now;
        let node = self.node(id);
        if node.endpoint.host.is_empty() {
            node.pinged_at.get_or_insert(since);
            return;
        }
        let is_up = false;
        let endpoint = node.endpoint.clone();
        node.dialled = Some(Dialled { link, since, is_up });
        self.outputs.push(Output::Dial(link, endpoint));
        self.ping(id);
    }

    pub(super) fn keep_in_touch(&mut self) {
        let now = self.now;
        let timeout = self.timeout();
        let me = self.roster.me;
        self.banned.retain(|_, until| *until > now);
        self.arrivals.retain(|_, (_, at)| now - *at < timeout);
        let mut chores: Vec<(Id, Chore)> = Vec::new();
        for node in self.roster.nodes.values().filter(|node| node.id != me) {
            let handshake_ms = node.handshake_since.map_or(0, |since| now - since);
            let chore: Chore = match (node.dialled, node.pinged_at) {
                _ if handshake_ms > timeout.max(SHORTEST_HANDSHAKE_MS) => Self::remove,
                (None, _) => Self::dial,
                (_, None) if now - node.ponged_at > timeout / 2 => Self::ping,
                // The fault may be the connection's, so another is tried before the time is up.
                (Some(dialled), Some(at)) if now - at.max(dialled.since) > timeout / 2 => {
                    Self::hang_up
                }
                _ => continue,
            };
            chores.push((node.id, chore));
        }
        chores.into_iter().for_each(|(id, chore)| chore(self, id));
        if now >= self.next_random_ping {
            self.next_random_ping = now + RANDOM_PING_INTERVAL_MS;
            let idle = self.roster.others().filter(|node| node.pinged_at.is_none());
            let sample = self.random.choose_multiple(idle, RANDOM_PING_SAMPLE);
            if let Some(stalest) = sample.iter().min_by_key(|node| node.ponged_at) {
                self.ping(stalest.id);
            }
        }
    }

    pub(super) fn add(&mut self, node: Node) -> bool {
        let has_room = self.roster.nodes.len() < MOST_NODES;
        if has_room {
            self.revision += 1;
            self.roster.nodes.insert(node.id, node);
        }
        has_room
    }

    pub(super) fn remove(&mut self, id: Id) {
        self.hang_up(id);
        self.revision += 1;
        self.roster.nodes.remove(&id);
        self.roster.moves.retain(|_, way| way.partner() != id);
        for node in self.roster.nodes.values_mut() {
            node.reports.remove(&id);
        }
    }

    /// This node and its primary are never forgotten.
    pub(super) fn ban(&mut self, id: Id, secs: u64) {
        if id == self.roster.me || Some(id) == self.roster.myself().primary {
            return;
        }
        if self.banned.len() < MOST_NODES {
            let until = self.now + secs.min(BAN_SECS) as i64 * 1000;
            self.banned.entry(id).or_insert(until);
        }
        if self.roster.nodes.contains_key(&id) {
            tracing::info!("forgetting the cluster node {id}");
            self.remove(id);
        }
    }

    fn relocate(&mut self, id: Id, endpoint: Endpoint) {
        if self.node(id).endpoint != endpoint {
            self.edit(id).endpoint = endpoint;
            self.hang_up(id);
        }
    }

    /// Works out who is at the other end of a heartbeat's connection, and where.
    pub(super) fn recognise(&mut self, via: &Via, header: &Header, beat: Beat) {
        let me = self.roster.me;
        let sender = header.sender;
        if beat == Beat::Pong {
            return self.take_answer(via.link, header);
        }
        let own_host = &self.roster.myself().endpoint.host;
        let may_learn = self.settings.endpoint.host.is_empty() && *own_host != via.local;
        if may_learn && (beat == Beat::Meet || own_host.is_empty()) {
            self.edit(me).endpoint.host = via.local.clone();
        }
        let mut endpoint = header.endpoint.clone();
        if endpoint.host.is_empty() {
            endpoint.host = via.remote.clone();
        }
        if self.roster.nodes.contains_key(&sender) {
            if sender != me {
                self.relocate(sender, endpoint);
            }
        } else if beat == Beat::Meet && self.add(Node::new(sender, endpoint)) {
            self.banned.remove(&sender);
            self.dial(sender);
        }
    }

    fn take_answer(&mut self, link: Link, header: &Header) {
        let sender = header.sender;
        let is_dialled = matches!(link, Link::Dialled(_));
        let expected = self.roster.nodes.get(&sender).into_iter();
        let mut nodes = expected.chain(self.roster.nodes.values().take_while(|_| is_dialled));
        let Some(node) = nodes.find(|node| node.link() == Some(link)) else {
            return;
        };
        let dialled = node.id;
        if !node.is_member() {
            if self.roster.nodes.contains_key(&sender) {
                return self.remove(dialled);
            }
            let mut met = Node::new(sender, header.endpoint.clone());
            met.endpoint.host = node.endpoint.host.clone();
            met.dialled = node.dialled;
            self.roster.nodes.remove(&dialled);
            self.banned.remove(&sender);
            self.add(met);
        } else if dialled != sender {
            // Another node has its address now.
            return self.relocate(dialled, Endpoint::default());
        }
        self.take_pong(sender);
    }

    pub(super) fn take_gossip(&mut self, header: &Header, gossip: &Gossip) {
        let sender = self.node(header.sender);
        let shard = gossip.shard.unwrap_or(sender.shard);
        let said = (&gossip.names, shard, header.never_stands);
        if (&sender.names, sender.shard, sender.never_stands) != said {
            let sender = self.edit(header.sender);
            sender.names = said.0.clone();
            sender.shard = said.1;
            sender.never_stands = said.2;
        }
        for rumour in &gossip.rumours {
            if rumour.id != self.roster.me && rumour.id != header.sender {
                self.take_rumour(header.sender, rumour);
            }
        }
        for (id, secs) in &gossip.banned {
            self.ban(*id, *secs);
        }
    }

    fn take_rumour(&mut self, teller: Id, rumour: &Rumour) {
        let id = rumour.id;
        let now = self.now;
        let has_address = !rumour.endpoint.host.is_empty();
        if !self.roster.nodes.contains_key(&id) {
            if has_address && !self.banned.contains_key(&id) {
                self.add(Node::new(id, rumour.endpoint.clone()));
            }
            return;
        }
        let is_accused = rumour.is_suspected || rumour.has_failed;
        self.take_report(teller, id, is_accused);
        let node = self.node(id);
        if is_accused {
            return;
        }
        // Another node's answer serves for this one's, which saves most pings in a large cluster.
        let ponged_at = i64::from(rumour.ponged_secs) * 1000;
        let is_calm = node.pinged_at.is_none() && node.reports.is_empty() && node.heard_at > 0;
        if is_calm && ponged_at <= now + CLOCK_SKEW_MS {
            node.ponged_at = node.ponged_at.max(ponged_at);
        }
        if !node.is_well() && has_address {
            self.relocate(id, rumour.endpoint.clone());
        }
    }
}
