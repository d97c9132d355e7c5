//! Groups of cache servers: a primary watched by Sentinels, and a Cluster.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::ports::free_port;
use crate::reaper::scratch;
use crate::redis::{Redis, RedisVersion};
use crate::wait::wait_until;

/// A primary, one replica and three Sentinels, ready to fail over.
pub struct SentinelGroup {
    /// The first primary, then its replica.
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
    _files: TempDir,
}

impl SentinelGroup {
    /// The name under which the Sentinels know the primary.
    pub const SERVICE: &str = "main";

    pub fn start(version: RedisVersion) -> Self {
        let primary = Redis::start(version, &[]);
        let replica = primary.replica(version, &["--repl-diskless-sync-delay", "0"]);
        Self::watching(version, [primary, replica], 3)
    }

    /// Puts `count` Sentinels on a primary and its replica. Their quorum is two, so a single one
    /// fails over only when it is told to.
    pub fn watching(version: RedisVersion, [primary, replica]: [Redis; 2], count: u8) -> Self {
        wait_until("the replica to synchronise", || {
            replica.info("master_link_status").as_deref() == Some("up")
        });
        let files = scratch("sentinel");
        let sentinels: Vec<Redis> = (0..count)
            .map(|number| start_sentinel(version, &files, number, &primary))
            .collect();
        wait_until("the Sentinels to meet", || {
            sentinels.iter().all(|sentinel| {
                let view: HashMap<String, String> =
                    sentinel.query(&["SENTINEL", "MASTER", Self::SERVICE]);
                view["num-slaves"] == "1" && view["num-other-sentinels"] == (count - 1).to_string()
            })
        });
        Self {
            nodes: vec![primary, replica],
            sentinels,
            _files: files,
        }
    }

    /// The node that the first Sentinel now names as primary.
    pub fn primary(&self) -> &Redis {
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE];
        let (_, port): (String, u16) = self.sentinels[0].query(&question);
        self.nodes.iter().find(|node| node.port() == port).unwrap()
    }
}

fn start_sentinel(version: RedisVersion, files: &TempDir, number: u8, primary: &Redis) -> Redis {
    let (service, port) = (SentinelGroup::SERVICE, primary.port());
    let file = files.path().join(format!("{number}.conf"));
    let settings = format!(
        "sentinel monitor {service} 127.0.0.1 {port} 2
         sentinel down-after-milliseconds {service} 2000
         sentinel failover-timeout {service} 5000\n"
    );
    fs::write(&file, settings).unwrap();
    let mut command = Command::new(version.program("server"));
    command.arg(file).arg("--sentinel");
    Redis::start_program(command, &[])
}

/// A Redis Cluster with its slots spread evenly.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    version: RedisVersion,
}

impl Cluster {
    /// Starts three or more `primaries`, with `replicas` for each. `flags` go to every node.
    pub fn start(version: RedisVersion, primaries: usize, replicas: usize, flags: &[&str]) -> Self {
        let nodes = (0..primaries * (1 + replicas)).map(|_| start_node(version, flags));
        let cluster = Self {
            nodes: nodes.collect(),
            version,
        };
        let mut words = vec!["create".to_owned()];
        words.extend(cluster.nodes.iter().map(Redis::address));
        words.extend(["--cluster-replicas".to_owned(), replicas.to_string()]);
        cluster.manage(&words.iter().map(String::as_str).collect::<Vec<_>>());
        wait_until("the cluster to agree", || {
            cluster.nodes.iter().all(|node| {
                let state: String = node.query(&["CLUSTER", "INFO"]);
                state.contains("cluster_state:ok")
                    && node.info("master_link_status").as_deref() != Some("down")
            })
        });
        cluster
    }

    /// Runs `redis-cli --cluster WORDS...`, such as `reshard`, answering yes to its questions.
    pub fn manage(&self, words: &[&str]) -> String {
        let mut command = Command::new(self.version.program("cli"));
        crate::install::output_of(command.arg("--cluster").args(words).arg("--cluster-yes"))
    }

    /// The primary that serves `key`, in the view of the first node that is running.
    pub fn owner(&self, key: &str) -> &Redis {
        let mut running = (self.nodes.iter()).filter(|node| node.exit_status().is_none());
        let asked = running.next().expect("a node is running");
        let reply = redis::cmd("EXISTS").arg(key).exec(&mut asked.connection());
        let Err(error) = reply else { return asked };
        let (address, _) = error.redirect_node().expect("the key's slot is served");
        let mut nodes = self.nodes.iter();
        nodes.find(|node| node.address() == address).unwrap()
    }
}

fn start_node(version: RedisVersion, flags: &[&str]) -> Redis {
    let bus = free_port().to_string();
    let clustered = [
        ["--cluster-enabled", "yes"],
        ["--cluster-port", &bus],
        ["--cluster-node-timeout", "3000"],
        ["--repl-diskless-sync-delay", "0"],
    ];
    Redis::start(version, &[clustered.as_flattened(), flags].concat())
}
