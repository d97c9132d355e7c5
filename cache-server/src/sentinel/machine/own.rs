//! What a Sentinel knows of itself, and what it wants done.

use std::sync::Arc;

use super::message::{Epoch, Millis, Request};
use super::settings::Options;

/// Names the connections to one server or Sentinel. A number is never used again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub group: Arc<str>,
    pub number: u64,
}

#[derive(Debug)]
pub enum Output {
    Send(Link, Request),
    /// A channel and a message.
    Event(&'static str, String),
    /// A program and its arguments.
    Run(String, Vec<String>),
}

pub struct Own {
    pub id: String,
    pub port: u16,
    /// The highest heard of.
    pub epoch: Epoch,
    pub options: Options,
    pub now: Millis,
    /// When this process last found that it had been stalled, if it still distrusts what it knows.
    pub tilted_at: Option<Millis>,
    /// The file must be written before `outputs` are acted on or a vote is told.
    pub has_changed: bool,
    pub outputs: Vec<Output>,
    random: fastrand::Rng,
    links: u64,
}

impl Own {
    pub fn new(id: String, seed: u64) -> Self {
        Self {
            id,
            port: 0,
            epoch: 0,
            options: Options::default(),
            now: 0,
            tilted_at: None,
            has_changed: false,
            outputs: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            links: 0,
        }
    }

    pub fn new_link(&mut self, group: &Arc<str>) -> Link {
        self.links += 1;
        let group = group.clone();
        let number = self.links;
        Link { group, number }
    }

    pub fn since(&self, then: Millis) -> Millis {
        self.now.saturating_sub(then)
    }

    /// A random moment of the coming `span`, so that Sentinels do not act in step.
    pub fn within(&mut self, span: Millis) -> Millis {
        self.now + self.random.u64(..span)
    }

    /// Whether `period` has passed since `last`, which is then set to now.
    pub fn is_due(&self, last: &mut Option<Millis>, period: Millis) -> bool {
        let is_due = last.is_none_or(|then| self.since(then) >= period);
        if is_due {
            *last = Some(self.now);
        }
        is_due
    }

    pub fn send(&mut self, link: &Link, request: Request) {
        self.outputs.push(Output::Send(link.clone(), request));
    }

    pub fn tell(&mut self, event: &'static str, text: String) {
        self.outputs.push(Output::Event(event, text));
    }

    pub fn reach_epoch(&mut self, epoch: Epoch) {
        if epoch > self.epoch {
            self.epoch = epoch;
            self.has_changed = true;
            self.tell("+new-epoch", epoch.to_string());
        }
    }
}
