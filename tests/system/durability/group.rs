//! Two included servers under Redis's own Sentinel.

use std::fs;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use unstale_tests::{Redis, RedisVersion, SentinelGroup, scratch};

const SERVICE: &str = SentinelGroup::SERVICE;

/// The first primary keeps an append-only file, and the other server only the snapshots that it is
/// told to save. Each restarts in its latest role.
pub struct Group {
    watched: SentinelGroup,
    _files: TempDir,
}

fn follow(replica: &Redis, primary: &Redis) {
    replica.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    replica.query::<()>(&["CONFIG", "REWRITE"]);
}

impl Group {
    pub fn start(binary: &str, sentinels: u8) -> Self {
        let files = scratch("group");
        let nodes = ["yes", "no"].map(|appendonly| {
            let file = files.path().join(format!("{appendonly}.conf"));
            fs::write(&file, format!("appendonly {appendonly}\n")).unwrap();
            let mut command = Command::new(binary);
            command.arg("cache").arg(file);
            Redis::start_program(command, &[])
        });
        follow(&nodes[1], &nodes[0]);
        Self {
            watched: SentinelGroup::watching(RedisVersion::V8_8, nodes, sentinels),
            _files: files,
        }
    }

    /// A `[[cache]]` for `unstale.toml`.
    pub fn settings(&self, name: &str) -> String {
        self.watched.cache_settings(name)
    }

    pub fn primary(&self) -> &Redis {
        self.watched.primary()
    }

    pub fn replica(&self) -> &Redis {
        let nodes = &self.watched.nodes;
        &nodes[usize::from(nodes[0].port() == self.primary().port())]
    }

    /// Waits until the replica has all that the primary has now.
    pub fn await_link(&self) {
        self.primary().await_replicas(1);
    }

    pub fn save_both(&self) {
        self.await_link();
        (self.watched.nodes.iter()).for_each(|node| node.query(&["SAVE"]));
    }

    /// Cuts the replica off for `lag`, kills the primary, has the Sentinel promote the replica, and
    /// brings the old primary back to follow it.
    pub fn replace_primary(&self, lag: Duration) {
        let (old, new, sentinel) = (self.primary(), self.replica(), &self.watched.sentinels[0]);
        self.await_link();
        sentinel.query::<()>(&["SENTINEL", "SET", SERVICE, "failover-timeout", "60000"]);
        old.query::<()>(&["ACL", "SETUSER", "default", "-psync"]);
        old.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
        std::thread::sleep(lag);
        old.kill();
        self.watched.fail_over(old);
        old.restart();
        follow(old, new);
    }
}
