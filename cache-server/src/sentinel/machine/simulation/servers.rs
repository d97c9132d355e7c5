//! A model of the servers that are watched. The first one's port is 1.

use super::super::*;

pub const HOST: &str = "10.0.0.1";

pub struct ModelServer {
    pub boots: usize,
    /// The index of its primary, which outlives a restart.
    pub follows: Option<usize>,
    pub link_down_since: Option<Millis>,
    pub offset: u64,
    pub priority: u32,
}

pub fn place(index: usize) -> Place {
    Place::new(HOST, index as u16 + 1)
}

pub fn index(place: &Place) -> usize {
    usize::from(place.port) - 1
}

pub fn id(number: usize) -> String {
    format!("{number:040}")
}

impl ModelServer {
    pub fn new(follows: Option<usize>) -> Self {
        Self {
            boots: 0,
            follows,
            link_down_since: None,
            offset: 0,
            priority: USUAL_PRIORITY,
        }
    }

    pub fn follow(&mut self, primary: Option<usize>, now: Millis) {
        if self.follows != primary {
            self.follows = primary;
            self.link_down_since = Some(now);
        }
    }
}

pub fn report(servers: &[ModelServer], asked: usize, now: Millis) -> Report {
    let server = &servers[asked];
    let is_fed = |it: &ModelServer| it.follows == Some(asked) && it.link_down_since.is_none();
    let replicas = (0..servers.len()).filter(|&index| is_fed(&servers[index]));
    Report {
        run_id: id(server.boots * servers.len() + asked),
        upstream: server.follows.map(|primary| Upstream {
            place: place(primary),
            is_up: server.link_down_since.is_none(),
            down_for: server.link_down_since.map_or(0, |then| now - then),
            offset: server.offset,
            priority: server.priority,
            is_announced: true,
        }),
        replicas: replicas.map(place).collect(),
        text: String::new(),
    }
}
