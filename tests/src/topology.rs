//! A Cluster of cache servers.

use std::process::Command;

use crate::ports::free_port;
use crate::redis::{Redis, RedisVersion};
use crate::wait::wait_until;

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
