//! Sentinels and servers on a network that delays, repeats, reorders, loses and partitions.
//!
//! Every process has an index: the servers first, and then the Sentinels. What must always hold is
//! asserted here, as it happens.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::super::*;
use super::servers::{self, HOST, ModelServer, id, place};

pub const GROUP: &str = "main";
const STEP: Millis = 50;

#[derive(Clone)]
enum Message {
    Request(Link, Request),
    Answer(Link, Answer),
    Hello(Hello),
}

#[derive(Clone)]
struct Packet {
    from: usize,
    to: usize,
    /// The life of the Sentinel whose connection this is.
    life: u64,
    message: Message,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Running,
    Frozen,
    Dead,
}

pub struct ModelSentinel {
    pub machine: Machine,
    born_at: Millis,
    file: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Default)]
pub struct Weather {
    pub extra_delay: Millis,
    pub lost_percent: u8,
    pub repeated_percent: u8,
}

pub struct World {
    pub random: Rng,
    pub now: Millis,
    pub servers: Vec<ModelServer>,
    pub sentinels: Vec<ModelSentinel>,
    pub status: Vec<Status>,
    /// Only processes on the same side reach each other.
    pub sides: Vec<u8>,
    pub weather: Weather,
    /// The Sentinel that won each epoch.
    pub leaders: BTreeMap<Epoch, usize>,
    pub events: Vec<(Millis, usize, &'static str, String)>,
    votes: BTreeMap<(usize, Epoch), String>,
    primaries: BTreeMap<Epoch, Place>,
    packets: BTreeMap<(Millis, u64), Packet>,
    sent: u64,
}

impl World {
    pub fn new(random: Rng, servers: usize, sentinels: usize, lines: &[String]) -> Self {
        let mut world = Self {
            random,
            now: 0,
            servers: Vec::from_iter((0..servers).map(|it| ModelServer::new((it > 0).then_some(0)))),
            sentinels: Vec::new(),
            status: vec![Status::Running; servers + sentinels],
            sides: vec![0; servers + sentinels],
            weather: Weather::default(),
            leaders: BTreeMap::new(),
            events: Vec::new(),
            votes: BTreeMap::new(),
            primaries: BTreeMap::new(),
            packets: BTreeMap::new(),
            sent: 0,
        };
        let words = |line: &String| line.split(' ').map(str::to_owned).collect();
        for process in servers..servers + sentinels {
            let sentinel = world.boot(process, lines.iter().map(words).collect());
            world.sentinels.push(sentinel);
        }
        world
    }

    fn boot(&mut self, process: usize, file: Vec<Vec<String>>) -> ModelSentinel {
        let mut machine = Machine::new(id(process), self.random.u64(..));
        machine.load(&file).unwrap();
        machine.own.port = place(process).port;
        machine.own.options.announced_host = HOST.to_owned();
        ModelSentinel {
            machine,
            born_at: self.now,
            file,
        }
    }

    /// Runs it again. A Sentinel that had died knows only what its file says.
    pub fn revive(&mut self, process: usize) {
        if std::mem::replace(&mut self.status[process], Status::Running) != Status::Dead {
            return;
        }
        match process.checked_sub(self.servers.len()) {
            None => self.servers[process].boots += 1,
            Some(index) => {
                self.sentinels[index] = self.boot(process, self.sentinels[index].file.clone());
            }
        }
    }

    pub fn sentinel_processes(&self) -> std::ops::Range<usize> {
        self.servers.len()..self.status.len()
    }

    pub fn view(&self, process: usize) -> &Group {
        &self.sentinels[process - self.servers.len()].machine.groups[GROUP]
    }

    fn life(&self, process: usize) -> u64 {
        self.sentinels[process - self.servers.len()].born_at
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        self.sides[from] == self.sides[to] && self.status[to] == Status::Running
    }

    pub fn run_for(&mut self, span: Millis) {
        self.run_until(span, |_| false);
    }

    /// Returns whether `is_done` came true within `span`.
    pub fn run_until(&mut self, span: Millis, is_done: impl Fn(&Self) -> bool) -> bool {
        (0..span.div_ceil(STEP)).any(|_| {
            let end = self.now + STEP;
            while let Some(next) = self.packets.first_entry().filter(|it| it.key().0 <= end) {
                let ((at, _), packet) = next.remove_entry();
                self.now = at;
                self.deliver(packet);
            }
            self.now = end;
            self.replicate();
            self.sentinel_processes()
                .for_each(|process| _ = self.drive(process, Machine::tick));
            is_done(self)
        })
    }

    fn replicate(&mut self) {
        for index in 0..self.servers.len() {
            let is_running = self.status[index] == Status::Running;
            let Some(primary) = self.servers[index].follows else {
                self.servers[index].offset += u64::from(is_running);
                continue;
            };
            let source = &self.servers[primary];
            let can_feed = source.follows.is_none() || source.link_down_since.is_none();
            let is_fed = is_running && self.reaches(index, primary) && can_feed;
            let offset = source.offset;
            let replica = &mut self.servers[index];
            match is_fed {
                true => (replica.offset, replica.link_down_since) = (offset, None),
                false => _ = replica.link_down_since.get_or_insert(self.now),
            }
        }
    }

    fn post(&mut self, from: usize, to: usize, life: u64, message: Message) {
        let weather = self.weather;
        let chance = self.random.u8(..100);
        let copies = u8::from(chance >= weather.lost_percent)
            + u8::from(99 - chance < weather.repeated_percent);
        for _ in 0..copies {
            let at = self.now + self.random.u64(1..=5 + weather.extra_delay);
            self.sent += 1;
            let message = message.clone();
            let packet = Packet {
                from,
                to,
                life,
                message,
            };
            self.packets.insert((at, self.sent), packet);
        }
    }

    fn deliver(&mut self, packet: Packet) {
        let Packet { from, to, life, .. } = packet;
        let arrives = self.reaches(from, to);
        match packet.message {
            Message::Request(link, request) if arrives => {
                if let Some(answer) = self.serve(to, request) {
                    self.post(to, from, life, Message::Answer(link, answer));
                }
            }
            Message::Request(link, _) if self.status[to] == Status::Dead => {
                self.post(to, from, life, Message::Answer(link, Answer::Lost));
            }
            Message::Answer(link, answer) if arrives && life == self.life(to) => {
                self.drive(to, |machine| machine.take(&link, answer));
            }
            Message::Hello(hello) if arrives => _ = self.drive(to, |machine| machine.hear(hello)),
            _ => {}
        }
    }

    fn serve(&mut self, process: usize, request: Request) -> Option<Answer> {
        match request {
            Request::Ping => return Some(Answer::Pulse(Pulse::Well)),
            Request::Info => {
                let report = servers::report(&self.servers, process, self.now);
                return Some(Answer::Report(report));
            }
            Request::Ask(question) => {
                let about = question.primary.clone();
                let opinion = self.drive(process, |machine| machine.opine(question))?;
                if let Some(Vote { leader, epoch }) = &opinion.vote {
                    self.record_vote(process, *epoch, leader);
                }
                return Some(Answer::Opinion(about, opinion));
            }
            Request::Hello(hello) if process >= self.servers.len() => {
                self.drive(process, |machine| machine.hear(hello));
            }
            Request::Hello(hello) => {
                for subscriber in self.sentinel_processes() {
                    let view = self.view(subscriber);
                    if view
                        .members()
                        .any(|who| servers::index(&view.contact(who).place) == process)
                    {
                        self.post(process, subscriber, 0, Message::Hello(hello.clone()));
                    }
                }
            }
            Request::Follow(primary) => {
                let primary = primary.as_ref().map(servers::index);
                assert_ne!(primary, Some(process), "a server is told to follow itself");
                self.servers[process].follow(primary, self.now);
            }
            Request::KillScript => {}
        }
        None
    }

    /// Does for a Sentinel what the service does, unless it is not running.
    pub fn drive<T>(&mut self, process: usize, work: impl FnOnce(&mut Machine) -> T) -> Option<T> {
        if self.status[process] != Status::Running {
            return None;
        }
        let sentinel = &mut self.sentinels[process - self.servers.len()];
        sentinel.machine.advance(self.now - sentinel.born_at);
        let outcome = work(&mut sentinel.machine);
        if std::mem::take(&mut sentinel.machine.own.has_changed) {
            sentinel.file = sentinel.machine.lines();
        }
        for output in std::mem::take(&mut sentinel.machine.own.outputs) {
            match output {
                Output::Send(link, request) => {
                    let view = self.view(process);
                    let Some(who) = view.find(link.number) else {
                        continue;
                    };
                    let to = servers::index(&view.contact(who).place);
                    let life = self.life(process);
                    self.post(process, to, life, Message::Request(link, request));
                }
                Output::Event(event, text) => self.witness(process, event, text),
                Output::Run(..) => {}
            }
        }
        Some(outcome)
    }

    fn record_vote(&mut self, voter: usize, epoch: Epoch, leader: &str) {
        let earlier = self.votes.insert((voter, epoch), leader.to_owned());
        let is_single = earlier.is_none_or(|it| it == leader);
        assert!(is_single, "two votes in epoch {epoch}");
    }

    fn witness(&mut self, process: usize, event: &'static str, text: String) {
        let view = self.view(process);
        match event {
            "+vote-for-leader" => self.record_vote(process, view.voted_in, &text[..40]),
            "+elected-leader" => {
                let epoch = view.voted_in;
                let quorum = view.settings.quorum;
                let is_for = |voter: &usize| self.votes.get(&(*voter, epoch)) == Some(&id(process));
                let votes = self.sentinel_processes().filter(is_for).count();
                let is_enough = 2 * votes > self.sentinels.len() && votes >= quorum;
                assert!(is_enough, "elected in epoch {epoch} by {votes}");
                let rival = self.leaders.insert(epoch, process);
                assert_eq!(rival, None, "two leaders in epoch {epoch}");
            }
            "+switch-master" => {
                let epoch = view.config_epoch;
                let primary = view.primary.contact.place.clone();
                assert!(
                    self.leaders.contains_key(&epoch),
                    "nobody won epoch {epoch}"
                );
                let chosen = self.primaries.entry(epoch).or_insert(primary.clone());
                assert_eq!(*chosen, primary, "two primaries in epoch {epoch}");
            }
            _ => {}
        }
        self.events.push((self.now, process, event, text));
    }

    /// The server that all of these Sentinels name.
    pub fn agreed_primary(&self, sentinels: impl IntoIterator<Item = usize>) -> Option<usize> {
        let named = |process| servers::index(&self.view(process).primary.contact.place);
        let mut named = sentinels.into_iter().map(named);
        named.next().filter(|&first| named.all(|it| it == first))
    }

    /// One primary that every Sentinel names and every other server follows, and nothing under way.
    pub fn has_converged(&self) -> bool {
        let is_calm = |process| {
            let view = self.view(process);
            view.failover.is_none()
                && view.config_epoch == self.view(self.servers.len()).config_epoch
                && view.members().count() == self.status.len() - 1
                && view.members().all(|who| view.contact(who).is_usable())
        };
        self.agreed_primary(self.sentinel_processes())
            .is_some_and(|primary| {
                let mut servers = self.servers.iter().enumerate();
                servers.all(|(index, it)| it.follows == (index != primary).then_some(primary))
                    && self.sentinel_processes().all(is_calm)
            })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let skipped = self.events.len().saturating_sub(150);
            for (at, process, event, text) in &self.events[skipped..] {
                println!("{at:>7} port {}: {event} {text}", process + 1);
            }
        }
    }
}
