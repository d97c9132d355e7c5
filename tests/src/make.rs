//! Servers and Sentinels of either make, started from a file that they may rewrite.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::network::Network;
use crate::ports::free_port;
use crate::reaper::scratch;
use crate::redis::{Redis, RedisVersion};

#[derive(Clone, Debug)]
pub enum Make {
    /// The path of `unstale`.
    Included(PathBuf),
    Stock(RedisVersion),
}

impl Make {
    /// With a `network`, it tells others of a door there in place of its port.
    pub fn server(&self, settings: &str, network: Option<&Network>) -> Redis {
        let settings = format!("repl-diskless-sync-delay 0\n{settings}");
        let announcers = ["replica-announce-port", "cluster-announce-port"];
        self.start("cache", &settings, &announcers, network)
    }

    pub fn cluster_node(&self, settings: &str, network: Option<&Network>) -> Redis {
        let bus = free_port();
        let mut own = format!("cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 3000");
        if let Some(network) = network {
            let door = free_port();
            network.forward(door, bus);
            own += &format!("\ncluster-announce-bus-port {door}");
        }
        self.server(&format!("{own}\n{settings}"), network)
    }

    pub fn sentinel(&self, settings: &str, network: Option<&Network>) -> Redis {
        self.start("sentinel", settings, &["sentinel announce-port"], network)
    }

    fn start(
        &self,
        duty: &str,
        settings: &str,
        announcers: &[&str],
        network: Option<&Network>,
    ) -> Redis {
        let (directory, door) = (scratch(duty), network.map(|_| free_port()));
        let mut text = format!("{settings}\n");
        if let Some(door) = door {
            text.extend(announcers.iter().map(|name| format!("{name} {door}\n")));
        }
        let file = directory.path().join(Redis::FILE);
        fs::write(&file, text).unwrap();
        let mut command;
        match self {
            Self::Included(binary) => {
                command = Command::new(binary);
                command.arg(duty).arg(file);
            }
            Self::Stock(version) => {
                command = Command::new(version.program("server"));
                (command.arg(file)).args((duty == "sentinel").then_some("--sentinel"));
            }
        }
        let server = Redis::start_in(directory, command, &[], door);
        if let Some(network) = network {
            network.forward(server.announced_port(), server.port());
        }
        server
    }
}
