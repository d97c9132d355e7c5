//! Machines on a simulated network and clock, each driven as the bus drives it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use crate::cluster::{
    Body, Endpoint, Id, Link, Machine, Message, Output, Progress, Roster, Settings, TICK_MS, Via,
    listing, wire,
};
use crate::config::ClusterConfig;

const START_MS: i64 = 1_000_000_000_000;

/// One end of a connection: a host, how often it had been started, and its name for the link.
type End = (usize, u32, Link);

enum Event {
    Tick(u32),
    Connect(End),
    Opened(End),
    Arrival(End, Rc<Message>),
    Closed(End),
}

struct Connection {
    other: End,
    /// When the latest thing that was sent from this end arrives. Nothing overtakes it.
    busy_until: i64,
}

pub struct Host {
    /// `None` while it is down.
    pub machine: Option<Machine>,
    pub frozen_until: i64,
    /// Hosts reach each other when their sides are the same.
    pub side: u8,
    runs: u32,
    /// What it has saved, and at which revision.
    file: Option<(u64, Roster)>,
    was_replica: bool,
    /// The last time that its data was its primary's, which serves as its offset too.
    synchronised_at: Option<i64>,
}

pub struct World {
    pub hosts: Vec<Host>,
    pub now: i64,
    pub random: Rng,
    pub timeout_ms: i64,
    pub longest_delay_ms: i64,
    /// The share of messages that arrive twice.
    pub duplication: f64,
    /// Pairs of hosts of which the first cannot be heard by the second.
    pub deafness: Vec<(usize, usize)>,
    /// Counts messages and bytes, and saves no files, when it is `Some`.
    pub traffic: Option<(u64, u64)>,
    /// Who took over in each epoch.
    pub winners: BTreeMap<u64, Id>,
    /// Each epoch, with a host that voted in it.
    votes: BTreeSet<(u64, usize)>,
    events: BTreeMap<(i64, u64), (usize, Event)>,
    connections: BTreeMap<End, Connection>,
    serial: u64,
}

pub fn endpoint(host: usize) -> Endpoint {
    Endpoint {
        host: "127.0.0.1".into(),
        port: 1 + host as u16,
        other_port: 0,
        bus_port: 1 + host as u16,
    }
}

impl World {
    pub fn new(hosts: usize, timeout_ms: i64, seed: u64) -> Self {
        let host = |_| Host {
            machine: None,
            frozen_until: 0,
            side: 0,
            runs: 0,
            file: None,
            was_replica: false,
            synchronised_at: None,
        };
        let mut world = Self {
            hosts: (0..hosts).map(host).collect(),
            now: START_MS,
            random: Rng::with_seed(seed),
            timeout_ms,
            longest_delay_ms: 2,
            duplication: 0.0,
            deafness: Vec::new(),
            traffic: None,
            winners: BTreeMap::new(),
            votes: BTreeSet::new(),
            events: BTreeMap::new(),
            connections: BTreeMap::new(),
            serial: 0,
        };
        (0..hosts).for_each(|host| world.start(host));
        world
    }

    pub fn machine(&self, host: usize) -> &Machine {
        self.hosts[host].machine.as_ref().expect("the host is up")
    }

    pub fn id(&self, host: usize) -> Id {
        self.machine(host).roster.me
    }

    pub fn is_running(&self, host: usize) -> bool {
        self.hosts[host].machine.is_some() && self.hosts[host].frozen_until <= self.now
    }

    /// Knows only what it had saved.
    pub fn start(&mut self, host: usize) {
        let settings = Settings {
            cluster: ClusterConfig {
                node_timeout_ms: self.timeout_ms,
                ..ClusterConfig::default()
            },
            endpoint: endpoint(host),
            replication_ping_ms: 10_000,
        };
        let own = &mut self.hosts[host];
        let roster = match own.file.take() {
            None => Roster::alone(&mut self.random),
            Some((_, saved)) => {
                listing::from_file(&listing::to_file(&saved, false).join("\n"), false).unwrap()
            }
        };
        let machine = Machine::new(roster, settings, self.now, self.random.u64(..));
        own.machine = Some(machine);
        own.runs += 1;
        let runs = own.runs;
        let at = self.now + self.random.i64(0..TICK_MS);
        self.act(host, |_| {});
        self.schedule(at, host, Event::Tick(runs));
    }

    pub fn kill(&mut self, host: usize) {
        let own = &mut self.hosts[host];
        own.machine = None;
        own.synchronised_at = None;
        own.frozen_until = 0;
        let ends = Vec::from_iter(self.connections.keys().filter(|end| end.0 == host).copied());
        ends.into_iter().for_each(|end| self.close(end));
    }

    fn schedule(&mut self, at: i64, host: usize, event: Event) {
        self.serial += 1;
        self.events.insert((at, self.serial), (host, event));
    }

    fn delay(&mut self) -> i64 {
        self.now + self.random.i64(1..=self.longest_delay_ms)
    }

    fn hears(&self, from: usize, to: usize) -> bool {
        self.hosts[from].side == self.hosts[to].side && !self.deafness.contains(&(from, to))
    }

    fn transmit(&mut self, from: End, event: impl FnOnce(End) -> Event) {
        let at = self.delay();
        if let Some(connection) = self.connections.get_mut(&from) {
            connection.busy_until = connection.busy_until.max(at);
            let at = connection.busy_until;
            let to = connection.other;
            if self.hears(from.0, to.0) {
                self.schedule(at, to.0, event(to));
            }
        }
    }

    fn close(&mut self, end: End) {
        self.transmit(end, Event::Closed);
        self.connections.remove(&end);
    }

    /// What is sent before the other side has accepted waits behind the request to connect.
    fn dial(&mut self, from: End, host: usize) {
        self.serial += 1;
        let to = (host, self.hosts[host].runs, Link::Accepted(self.serial));
        for (end, other) in [(from, to), (to, from)] {
            let busy_until = 0;
            self.connections
                .insert(end, Connection { other, busy_until });
        }
        if self.hears(from.0, host) && self.hears(host, from.0) {
            self.transmit(from, Event::Connect);
        } else {
            self.connections.remove(&from);
            self.connections.remove(&to);
        }
    }

    fn progress(&mut self, host: usize) -> Progress {
        let roster = &self.machine(host).roster;
        let source = roster.head_of(roster.myself()).endpoint.port;
        let source = usize::from(source).checked_sub(1);
        if source.is_some_and(|source| self.is_running(source) && self.hears(source, host)) {
            self.hosts[host].synchronised_at = Some(self.now);
        }
        let at = self.hosts[host].synchronised_at;
        Progress {
            offset: at.unwrap_or(0) as u64,
            silence_ms: at.map(|at| self.now - at),
            is_loading: false,
        }
    }

    /// Gives a running machine an input, saves what it must, and carries out its outputs.
    pub fn act<T>(&mut self, host: usize, input: impl FnOnce(&mut Machine) -> T) -> T {
        let progress = self.progress(host);
        let own = &mut self.hosts[host];
        let machine = own.machine.as_mut().expect("the host is up");
        machine.progress = progress;
        machine.advance(self.now);
        let outcome = input(machine);
        machine.confirm_pause();
        let me = machine.roster.myself();
        if std::mem::replace(&mut own.was_replica, me.primary.is_some()) && me.primary.is_none() {
            let rival = self.winners.insert(me.config_epoch, me.id);
            assert_eq!(rival, None, "two winners in epoch {}", me.config_epoch);
            let votes = self.votes.iter().filter(|it| it.0 == me.config_epoch);
            assert!(
                votes.count() >= machine.roster.majority(),
                "a win without votes"
            );
        }
        let is_saved = own
            .file
            .as_ref()
            .is_some_and(|file| file.0 == machine.revision);
        if !is_saved && self.traffic.is_none() {
            own.file = Some((machine.revision, machine.roster.clone()));
        }
        let runs = own.runs;
        for output in machine.take_outputs() {
            match output {
                Output::Dial(link, to) => self.dial((host, runs, link), usize::from(to.port) - 1),
                Output::Close(link) => {
                    self.close((host, runs, link));
                    let machine = self.hosts[host].machine.as_mut();
                    machine.expect("the host is up").link_closed(link);
                }
                Output::Send(links, message) => self.send((host, runs), &links, *message),
            }
        }
        outcome
    }

    fn send(&mut self, (host, runs): (usize, u32), links: &[Link], message: Message) {
        if let Some((messages, bytes)) = &mut self.traffic {
            *messages += links.len() as u64;
            *bytes += (links.len() * wire::encode(&message).len()) as u64;
        }
        let vote = (message.header.current_epoch, host);
        assert!(
            message.body != Body::Vote || self.votes.insert(vote),
            "two votes in one epoch"
        );
        let message = Rc::new(message);
        for &link in links {
            for _ in 0..1 + u8::from(self.random.f64() < self.duplication) {
                self.transmit((host, runs, link), |to| Event::Arrival(to, message.clone()));
            }
        }
    }

    fn handle(&mut self, host: usize, event: Event) {
        let own = &self.hosts[host];
        let runs = own.machine.as_ref().map(|_| own.runs);
        let is_open = |end: &End| runs == Some(end.1) && self.connections.contains_key(end);
        match event {
            Event::Tick(run) if runs == Some(run) => {
                self.act(host, Machine::tick);
                self.schedule(self.now + TICK_MS, host, Event::Tick(run));
            }
            Event::Connect(end) if is_open(&end) => self.transmit(end, Event::Opened),
            Event::Connect(end) => self.close(end),
            Event::Opened(end) if is_open(&end) => self.act(host, |it| it.link_opened(end.2)),
            Event::Closed(end) if is_open(&end) => {
                self.connections.remove(&end);
                self.act(host, |machine| machine.link_closed(end.2));
            }
            Event::Arrival(end, message) if is_open(&end) => {
                let address = endpoint(host).host;
                let via = Via {
                    link: end.2,
                    remote: address.clone(),
                    local: address,
                };
                self.act(host, |machine| machine.receive(&via, &message));
            }
            _ => {}
        }
    }

    pub fn run_for(&mut self, duration_ms: i64) {
        let end = self.now + duration_ms;
        while let Some(next) = self.events.first_entry().filter(|it| it.key().0 <= end) {
            let ((at, serial), (host, event)) = next.remove_entry();
            self.now = at;
            match self.hosts[host].frozen_until {
                thaw if thaw > at => _ = self.events.insert((thaw, serial), (host, event)),
                _ => self.handle(host, event),
            }
        }
        self.now = end;
    }
}
