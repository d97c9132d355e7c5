//! Every decision of a Sentinel, free of I/O, so that a simulation can drive it as the network does.
//!
//! The caller moves the clock with [`Machine::advance`], passes in what it has heard, saves
//! [`Machine::lines`] if `own.has_changed`, and only then acts on `own.outputs`.

mod directives;
mod election;
mod failover;
mod group;
mod member;
mod message;
mod own;
mod settings;
#[cfg(test)]
mod simulation;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use failover::Obstacle;
pub use group::{Group, Stage, Who};
pub use member::{Move, Server};
pub use message::*;
pub use own::{Link, Output, Own};
pub use settings::{Refusal, Settings};

/// How often [`Machine::tick`] should be called.
pub const TICK: Millis = 20;
/// After a longer gap, replies may be waiting unread.
const HICCUP: Millis = 200;
/// After a longer gap, others may have acted, and this Sentinel only listens for a while.
const STALL: Millis = 2000;

pub struct Machine {
    pub own: Own,
    pub groups: BTreeMap<Arc<str>, Group>,
}

impl Machine {
    /// Its clock starts at 0.
    pub fn new(id: String, seed: u64) -> Self {
        Self {
            own: Own::new(id, seed),
            groups: BTreeMap::new(),
        }
    }

    /// The error is the text for a client or a reader of the file.
    pub fn monitor(&mut self, [name, host, port, quorum]: [&str; 4]) -> Result<(), &'static str> {
        // Commas and spaces part the fields of hellos and events.
        let is_plain = |letter: char| letter != ',' && letter > ' ' && letter != '\x7f';
        if !(1..=255).contains(&name.len()) || !name.chars().all(is_plain) {
            return Err("The name must have 1 to 255 bytes, and no comma or space.");
        }
        let quorum = settings::number(quorum, 1).or(Err("Quorum must be 1 or greater."))?;
        let place = Place::parse(host, port).ok_or("Invalid address or port.")?;
        if !self.own.options.admits(&place) {
            return Err("Invalid IP address. A host name needs resolve-hostnames yes.");
        }
        if self.groups.contains_key(name) {
            return Err("Duplicate master name.");
        }
        let own = &mut self.own;
        let settings = Settings::new(quorum as usize);
        let mut group = Group::new(own, name.into(), place, settings);
        // It may have watched this primary before, and voted.
        group.voted_in = own.epoch;
        let text = format!("{} quorum {quorum}", group.describe(own, Who::Primary));
        own.tell("+monitor", text);
        own.has_changed = true;
        self.groups.insert(group.name.clone(), group);
        Ok(())
    }

    /// Nobody is blamed for the time in which this process did not run.
    pub fn advance(&mut self, now: Millis) {
        let own = &mut self.own;
        let gap = now.saturating_sub(own.now);
        own.now += gap;
        if gap > HICCUP {
            for group in self.groups.values_mut() {
                for who in group.members() {
                    let waiting_since = &mut group.contact_mut(who).waiting_since;
                    *waiting_since = waiting_since.map(|then| then + gap);
                }
                if gap > STALL && group.failover.is_some() {
                    group.abort(own, "-failover-abort-tilt");
                }
            }
        }
        if gap > STALL && own.tilted_at.replace(now).is_none() {
            own.tell("+tilt", "#tilt mode entered".to_owned());
        }
        if own
            .tilted_at
            .is_some_and(|then| own.since(then) > watch::SETTLING_TIME)
        {
            own.tilted_at = None;
            own.tell("-tilt", "#tilt mode exited".to_owned());
        }
    }

    pub fn tick(&mut self) {
        self.groups
            .values_mut()
            .for_each(|group| step(group, &mut self.own));
    }

    pub fn member(&self, link: &Link) -> Option<(&Group, Who)> {
        let group = self.groups.get(&link.group)?;
        Some((group, group.find(link.number)?))
    }

    pub fn take(&mut self, link: &Link, answer: Answer) {
        if let Some(group) = self.groups.get_mut(&link.group)
            && let Some(who) = group.find(link.number)
        {
            group.take(&mut self.own, who, answer);
            step(group, &mut self.own);
        }
    }

    pub fn hear(&mut self, hello: Hello) {
        let own = &mut self.own;
        if let Some(group) = self.groups.get_mut(&*hello.group)
            && hello.id != own.id
            && own.options.admits(&hello.from)
            && own.options.admits(&hello.primary)
        {
            group.hear(own, hello);
            step(group, own);
        }
    }

    pub fn opine(&mut self, question: Question) -> Opinion {
        let mut groups = self.groups.values_mut();
        let group = groups.find(|group| group.primary.contact.place.is(&question.primary));
        group.map_or_else(Opinion::default, |it| it.opine(&mut self.own, question))
    }
}

fn step(group: &mut Group, own: &mut Own) {
    if own.tilted_at.is_none() {
        group.judge(own);
        group.fail_over(own);
        group.canvass(own);
    }
    group.poll(own);
}
