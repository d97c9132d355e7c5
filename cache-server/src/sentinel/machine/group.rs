//! One primary, its replicas, and the other Sentinels that watch them.

use std::sync::Arc;

use super::member::{Contact, Peer, Server};
use super::message::{Epoch, Millis, Place};
use super::own::{Output, Own};
use super::settings::Settings;

/// Members past these numbers are ignored, since each costs connections.
const MOST_REPLICAS: usize = 256;
const MOST_PEERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Electing,
    Choosing,
    /// The index of the chosen replica.
    Promoting(usize),
    /// The primary has been switched, and the replicas are being moved to it.
    Moving,
}

#[derive(Clone, Copy, Debug)]
pub struct Failover {
    pub epoch: Epoch,
    pub stage: Stage,
    pub began_at: Millis,
    pub stage_since: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Primary,
    Replica(usize),
    Peer(usize),
}

pub struct Group {
    pub name: Arc<str>,
    pub settings: Settings,
    pub primary: Server,
    /// The epoch of the election that chose the primary.
    pub config_epoch: Epoch,
    pub replicas: Vec<Server>,
    pub peers: Vec<Peer>,
    /// The last epoch in which this Sentinel voted.
    pub voted_in: Epoch,
    /// For whom, unless it has restarted since.
    pub voted_for: Option<String>,
    /// Down in the eyes of a quorum: objectively.
    pub agreed_down_since: Option<Millis>,
    /// This Sentinel stands for no election before then.
    pub holds_until: Millis,
    pub failover: Option<Failover>,
}

impl Group {
    pub fn new(own: &mut Own, name: Arc<str>, place: Place, settings: Settings) -> Self {
        Self {
            primary: Server::new(own, &name, place),
            name,
            settings,
            config_epoch: 0,
            replicas: Vec::new(),
            peers: Vec::new(),
            voted_in: 0,
            voted_for: None,
            agreed_down_since: None,
            holds_until: 0,
            failover: None,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = Who> + use<> {
        let replicas = (0..self.replicas.len()).map(Who::Replica);
        let peers = (0..self.peers.len()).map(Who::Peer);
        [Who::Primary].into_iter().chain(replicas).chain(peers)
    }

    pub fn find(&self, link: u64) -> Option<Who> {
        self.members()
            .find(|&who| self.contact(who).link.number == link)
    }

    pub fn contact(&self, who: Who) -> &Contact {
        match who {
            Who::Primary => &self.primary.contact,
            Who::Replica(index) => &self.replicas[index].contact,
            Who::Peer(index) => &self.peers[index].contact,
        }
    }

    pub fn contact_mut(&mut self, who: Who) -> &mut Contact {
        match who {
            Who::Primary => &mut self.primary.contact,
            Who::Replica(index) => &mut self.replicas[index].contact,
            Who::Peer(index) => &mut self.peers[index].contact,
        }
    }

    pub fn server_mut(&mut self, who: Who) -> Option<&mut Server> {
        match who {
            Who::Primary => Some(&mut self.primary),
            Who::Replica(index) => Some(&mut self.replicas[index]),
            Who::Peer(_) => None,
        }
    }

    pub fn stage(&self) -> Option<Stage> {
        self.failover.map(|failover| failover.stage)
    }

    /// How many Sentinels are more than half of those ever seen, this one included.
    pub fn majority(&self) -> usize {
        self.peers.len().div_ceil(2) + 1
    }

    /// How many Sentinels are not down, this one included.
    pub fn usable_sentinels(&self) -> usize {
        let peers = self.peers.iter();
        1 + peers.filter(|peer| !peer.contact.is_down()).count()
    }

    /// Returns it, if it is new.
    pub fn add_replica(&mut self, own: &mut Own, place: Place) -> Option<Who> {
        let is_there = |server: &Server| server.contact.place.is(&place);
        if is_there(&self.primary)
            || self.replicas.iter().any(is_there)
            || self.replicas.len() >= MOST_REPLICAS
        {
            return None;
        }
        self.replicas.push(Server::new(own, &self.name, place));
        own.has_changed = true;
        Some(Who::Replica(self.replicas.len() - 1))
    }

    /// No Sentinel may count twice, so this replaces any with the same id or place.
    pub fn add_peer(&mut self, own: &mut Own, place: Place, id: String) -> Option<Who> {
        self.peers
            .retain(|peer| peer.id != id && !peer.contact.place.is(&place));
        if self.peers.len() >= MOST_PEERS || id == own.id {
            return None;
        }
        self.peers.push(Peer::new(own, &self.name, place, id));
        own.has_changed = true;
        Some(Who::Peer(self.peers.len() - 1))
    }

    /// Makes new connections to everyone, for new settings.
    pub fn reconnect(&mut self, own: &mut Own) {
        for who in self.members() {
            let link = own.new_link(&self.name);
            let contact = self.contact_mut(who);
            contact.link = link;
            contact.lose();
        }
    }

    /// Forgets the replicas, the other Sentinels and any failover, but not a vote.
    pub fn reset(&mut self, own: &mut Own) {
        let place = self.primary.contact.place.clone();
        *self = Self {
            config_epoch: self.config_epoch,
            voted_in: self.voted_in,
            ..Self::new(own, self.name.clone(), place, self.settings.clone())
        };
        own.has_changed = true;
        self.alert(own, "+reset-master", Who::Primary);
    }

    /// Takes the primary of a newer epoch, and keeps the former one as a replica.
    pub fn switch(&mut self, own: &mut Own, place: Place, epoch: Epoch, part: &str) {
        self.config_epoch = epoch;
        own.has_changed = true;
        self.failover = None;
        self.holds_until = 0;
        if self.primary.contact.place.is(&place) {
            return;
        }
        let known = self
            .replicas
            .iter()
            .position(|server| server.contact.place.is(&place));
        let promoted = match known {
            Some(index) => self.replicas.remove(index),
            None => Server::new(own, &self.name, place),
        };
        let former = std::mem::replace(&mut self.primary, promoted);
        let [from, to] = [&former, &self.primary].map(|it| own.options.shown(&it.contact.place));
        self.replicas.push(former);
        self.agreed_down_since = None;
        self.peers
            .iter_mut()
            .for_each(|peer| peer.said_down_at = None);
        for who in self.members() {
            let contact = self.contact_mut(who);
            contact.greeted_at = None;
            contact.asked_at = None;
            if let Some(server) = self.server_mut(who) {
                server.role_since = own.now;
                server.watched_since = own.now;
            }
        }
        self.alert_that(own, "+switch-master", format!("{} {from} {to}", self.name));
        self.note(own, "+slave", Who::Replica(self.replicas.len() - 1));
        if !self.settings.reconfig_script.is_empty() {
            let line = format!("{} {part} start {from} {to}", self.name);
            let arguments = line.split(' ').map(str::to_owned).collect();
            let script = self.settings.reconfig_script.clone();
            own.outputs.push(Output::Run(script, arguments));
        }
    }

    /// Its name in events and replies.
    pub fn name_of(&self, own: &Own, who: Who) -> String {
        let Place { host, port, .. } = own.options.shown(&self.contact(who).place);
        match who {
            Who::Primary => self.name.to_string(),
            Who::Replica(_) if host.contains(':') => format!("[{host}]:{port}"),
            Who::Replica(_) => format!("{host}:{port}"),
            Who::Peer(index) => self.peers[index].id.clone(),
        }
    }

    pub fn describe(&self, own: &Own, who: Who) -> String {
        let place = |who| own.options.shown(&self.contact(who).place);
        let primary = format!("{} {}", self.name, place(Who::Primary));
        let kind = match who {
            Who::Primary => return format!("master {primary}"),
            Who::Replica(_) => "slave",
            Who::Peer(_) => "sentinel",
        };
        let name = self.name_of(own, who);
        format!("{kind} {name} {} @ {primary}", place(who))
    }

    /// Publishes a routine event.
    pub fn note(&self, own: &mut Own, event: &'static str, who: Who) {
        own.tell(event, self.describe(own, who));
    }

    /// Publishes an event that the notification script hears of too.
    pub fn alert(&self, own: &mut Own, event: &'static str, who: Who) {
        self.alert_that(own, event, self.describe(own, who));
    }

    pub fn alert_that(&self, own: &mut Own, event: &'static str, text: String) {
        let script = &self.settings.notification_script;
        if !script.is_empty() {
            let arguments = vec![event.to_owned(), text.clone()];
            own.outputs.push(Output::Run(script.clone(), arguments));
        }
        own.tell(event, text);
    }
}
