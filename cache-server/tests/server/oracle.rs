//! This server and Redis 7.2 side by side, for commands that must get the same reply from both.

use unstale_cache_server::words;
use unstale_tests::{Redis, RedisVersion};

use crate::fixture::{Client, Fixture, start};
use crate::wire::{Frame, Wire, Word, show};

pub struct Pair {
    pub ours: Client,
    pub theirs: Client,
    _servers: (Fixture, Redis),
}

impl Pair {
    pub fn start() -> Self {
        let servers = (start(""), Redis::start(RedisVersion::V7_2, &[]));
        Self {
            ours: servers.0.client(),
            theirs: Client(Wire::connect(servers.1.port())),
            _servers: servers,
        }
    }

    #[track_caller]
    pub fn agree_on(&mut self, command: &[Word]) -> Frame {
        let (ours, theirs) = (self.ours.0.call(command), self.theirs.0.call(command));
        assert_eq!(ours, theirs, "{}", show(command));
        ours
    }

    /// One command to a line.
    #[track_caller]
    pub fn agree(&mut self, commands: &str) {
        for line in commands.lines().filter(|line| !line.trim().is_empty()) {
            self.agree_on(&words::split(line.as_bytes()).unwrap());
        }
    }
}
