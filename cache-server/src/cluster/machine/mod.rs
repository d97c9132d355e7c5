//! One node's part in the cluster, as a state machine that has no clock, socket or file.
//!
//! Its owner calls [`Machine::advance`] with the time and then hands it a message, a tick or an
//! operator's order. Afterwards the owner saves the roster if `revision` has risen, makes the server
//! fit [`Machine::duty`], and only then carries out the [`Output`]s.

mod ballot;
mod claims;
mod election;
mod gossip;
mod health;
mod orders;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use orders::{Takeover, Transfer};

use super::message::{Beat, Body, Header, KINDS, Message};
use super::node::{Endpoint, Id, Link, Move, Node, Roster};
use super::slots::Slots;
use crate::config::ClusterConfig;
use ballot::{Election, Manual};

pub const TICK_MS: i64 = 100;
pub const MOST_NODES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub cluster: ClusterConfig,
    /// With no host, unless one is announced.
    pub endpoint: Endpoint,
    /// How long a healthy primary may send its replicas nothing.
    pub replication_ping_ms: i64,
}

/// How far the server's data has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub offset: u64,
    /// For how long a replica has not heard from its primary. `None` if it never has.
    pub silence_ms: Option<i64>,
    /// It holds only a part of a snapshot.
    pub is_loading: bool,
}

#[derive(Clone, Debug)]
pub enum Output {
    Dial(Link, Endpoint),
    Send(Vec<Link>, Box<Message>),
    Close(Link),
}

/// The connection that a message came by, and the addresses of its two ends.
#[derive(Clone, Debug)]
pub struct Via {
    pub link: Link,
    pub remote: Arc<str>,
    pub local: Arc<str>,
}

/// What the cluster asks of this node's server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Duty {
    pub primary: Option<Endpoint>,
    /// Its own, or its primary's.
    pub slots: Slots,
    pub moves: BTreeMap<u16, Move>,
    pub pauses_writes: bool,
}

pub struct Machine {
    pub roster: Roster,
    pub progress: Progress,
    /// Rises with each change that must be saved.
    pub revision: u64,
    pub sent: [u64; KINDS.len()],
    pub received: [u64; KINDS.len()],
    settings: Settings,
    now: i64,
    random: fastrand::Rng,
    outputs: Vec<Output>,
    links_dialled: u64,
    next_random_ping: i64,
    /// Forgotten nodes, and until when gossip may not bring them back.
    banned: BTreeMap<Id, i64>,
    /// Slots that were lately imported, with their former owners and the time.
    arrivals: BTreeMap<u16, (Id, i64)>,
    election: Option<Election>,
    manual: Option<Manual>,
    /// A primary that has been out of touch first waits to hear whether it has been replaced.
    serves_from: i64,
    is_up: bool,
    /// It is a replica because it gave its last slot away.
    was_emptied: bool,
    /// How many slots had owners, at a revision.
    coverage: Option<(u64, usize)>,
}

impl Machine {
    pub fn new(roster: Roster, settings: Settings, now: i64, seed: u64) -> Self {
        let mut machine = Self {
            roster,
            progress: Progress::default(),
            revision: 1,
            sent: Default::default(),
            received: Default::default(),
            settings: Settings::default(),
            now,
            random: fastrand::Rng::with_seed(seed),
            outputs: Vec::new(),
            links_dialled: 0,
            next_random_ping: now,
            banned: BTreeMap::new(),
            arrivals: BTreeMap::new(),
            election: None,
            manual: None,
            serves_from: 0,
            is_up: false,
            was_emptied: false,
            coverage: None,
        };
        machine.configure(settings);
        machine.come_back();
        machine
    }

    pub fn configure(&mut self, settings: Settings) {
        if settings == self.settings {
            return;
        }
        let mut endpoint = settings.endpoint.clone();
        let cluster = &settings.cluster;
        if endpoint.host.is_empty() && self.settings.endpoint.host.is_empty() {
            endpoint.host = self.roster.myself().endpoint.host.clone();
        }
        let me = self.edit(self.roster.me);
        me.endpoint = endpoint;
        me.never_stands = cluster.replica_no_failover;
        me.names.hostname = cluster.announce_hostname.as_str().into();
        me.names.nickname = cluster.announce_human_nodename.as_str().into();
        self.settings = settings;
    }

    pub fn advance(&mut self, now: i64) {
        let was_frozen = now - self.now > self.timeout().max(5 * TICK_MS);
        self.now = now.max(self.now);
        if was_frozen {
            self.come_back();
        }
    }

    pub fn tick(&mut self) {
        self.keep_in_touch();
        self.suspect_the_silent();
        self.follow_the_head();
        self.tend_manual_failover();
        self.campaign();
        self.assess();
        self.cover_an_orphan();
    }

    /// Returns whether the sender is a member. Only pings are answered otherwise.
    pub fn receive(&mut self, via: &Via, message: &Message) -> bool {
        let header = &message.header;
        let revision = self.revision;
        if let Some(count) = self.received.get_mut(usize::from(message.body.kind())) {
            *count += 1;
        }
        if let Body::Heartbeat(beat, _) = message.body {
            self.recognise(via, header, beat);
        }
        let is_member =
            header.sender != self.roster.me && self.roster.member(header.sender).is_some();
        if is_member {
            self.hear(via, message);
        }
        if self.revision != revision {
            self.follow_the_head();
            self.assess();
        }
        // Last, so that a node learns of its replacement before it counts this one as reached.
        if matches!(message.body, Body::Heartbeat(Beat::Ping | Beat::Meet, _)) {
            self.send_heartbeat(Beat::Pong, vec![via.link]);
        }
        is_member
    }

    fn hear(&mut self, via: &Via, message: &Message) {
        let header = &message.header;
        let now = self.now;
        let sender = self.node(header.sender);
        sender.heard_at = now;
        sender.offset = header.offset;
        if matches!(via.link, Link::Accepted(_))
            && let Some(former) = sender.accepted.filter(|former| *former < via.link)
        {
            self.outputs.push(Output::Close(former));
        }
        if matches!(via.link, Link::Accepted(_)) {
            let accepted = &mut self.node(header.sender).accepted;
            *accepted = Some(via.link).max(*accepted);
        }
        self.raise_epoch(header.current_epoch);
        match &message.body {
            Body::Heartbeat(_, gossip) => {
                self.take_role_and_slots(via.link, header);
                self.take_gossip(header, gossip);
                self.note_pause(header);
            }
            Body::Fail(id) => self.take_verdict(*id),
            Body::VoteRequest => self.consider_vote(via.link, header),
            Body::Vote => self.count_vote(header),
            Body::Update {
                owner,
                config_epoch,
                slots,
            } => self.take_update(*owner, *config_epoch, slots),
            Body::PauseRequest => self.start_handing_over(header.sender),
            Body::Publish { .. } | Body::Unknown(_) => {}
        }
    }

    pub fn link_opened(&mut self, link: Link) {
        let dialled = self
            .roster
            .nodes
            .values_mut()
            .filter_map(|node| node.dialled.as_mut());
        dialled
            .filter(|it| it.link == link)
            .for_each(|it| it.is_up = true);
    }

    pub fn link_closed(&mut self, link: Link) {
        for node in self.roster.nodes.values_mut() {
            node.dialled.take_if(|it| it.link == link);
            node.accepted.take_if(|it| *it == link);
        }
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// Whether this node answers commands on keys.
    pub fn is_up(&self) -> bool {
        self.is_up
    }

    pub fn duty(&self) -> Duty {
        let roster = &self.roster;
        let me = self.roster.myself();
        Duty {
            primary: roster.primary_of(me).map(|node| node.endpoint.clone()),
            slots: roster.head_of(me).slots.clone(),
            moves: roster.moves.clone(),
            pauses_writes: matches!(self.manual, Some(Manual::Giving { .. })),
        }
    }

    fn timeout(&self) -> i64 {
        self.settings.cluster.node_timeout_ms
    }

    /// For a change that need not be saved. The node must be known.
    fn node(&mut self, id: Id) -> &mut Node {
        self.roster.nodes.get_mut(&id).expect("the node is known")
    }

    fn edit(&mut self, id: Id) -> &mut Node {
        self.revision += 1;
        self.node(id)
    }

    fn raise_epoch(&mut self, epoch: u64) {
        if epoch > self.roster.current_epoch {
            self.roster.current_epoch = epoch;
            self.revision += 1;
        }
    }

    fn new_epoch(&mut self) -> u64 {
        self.raise_epoch(self.roster.current_epoch.saturating_add(1));
        self.roster.current_epoch
    }

    fn header(&self) -> Header {
        let me = self.roster.myself();
        let head = self.roster.head_of(me);
        let paused_at = self.manual.and_then(Manual::paused_at);
        Header {
            sender: me.id,
            endpoint: self.settings.endpoint.clone(),
            primary: me.primary,
            current_epoch: self.roster.current_epoch,
            config_epoch: head.config_epoch,
            slots: head.slots.clone(),
            offset: paused_at.unwrap_or(self.progress.offset),
            never_stands: me.never_stands,
            is_down: !self.is_up,
            is_paused: paused_at.is_some(),
            is_forced: self.is_forcing(),
        }
    }

    fn send(&mut self, links: Vec<Link>, body: Body) {
        if !links.is_empty() {
            self.sent[usize::from(body.kind())] += links.len() as u64;
            let header = self.header();
            self.outputs
                .push(Output::Send(links, Box::new(Message { header, body })));
        }
    }

    fn links_to(&self, chosen: impl Fn(&Node) -> bool) -> Vec<Link> {
        let nodes = self.roster.others().filter(|node| chosen(node));
        nodes.filter_map(Node::link).collect()
    }

    /// Tells everyone of a change in this node's role or slots, ahead of the next pings.
    fn announce(&mut self) {
        self.send_heartbeat(Beat::Pong, self.links_to(|_| true));
    }

    fn hang_up(&mut self, id: Id) {
        let dialled = self.node(id).dialled.take();
        self.outputs
            .extend(dialled.map(|it| Output::Close(it.link)));
    }
}
