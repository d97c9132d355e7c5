//! A Cluster of cache servers.

use std::collections::BTreeSet;
use std::process::Command;

use crate::make::Make;
use crate::network::Network;
use crate::redis::{Redis, RedisVersion};
use crate::wait::eventually;

/// A Redis Cluster with its slots spread evenly.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    version: RedisVersion,
}

impl Cluster {
    /// Starts three or more `primaries`, with `replicas` for each. `flags` go to every node.
    pub fn start(version: RedisVersion, primaries: usize, replicas: usize, flags: &[&str]) -> Self {
        let settings = flags.join(" ").replace("--", "\n");
        let start = |_| Make::Stock(version).cluster_node(&settings, None);
        Self::form(
            (0..primaries * (1 + replicas)).map(start).collect(),
            replicas,
            version,
        )
    }

    /// Three primaries with a replica each. With a `network`, all talk to each other through it.
    pub fn of(make: &Make, settings: &str, network: Option<&Network>) -> Self {
        let nodes = (0..6).map(|_| make.cluster_node(settings, network));
        Self::form(nodes.collect(), 1, RedisVersion::V8_8)
    }

    fn form(nodes: Vec<Redis>, replicas: usize, version: RedisVersion) -> Self {
        let cluster = Self { nodes, version };
        let mut words = vec!["create".to_owned()];
        words.extend(cluster.nodes.iter().map(Redis::announced_address));
        words.extend(["--cluster-replicas".to_owned(), replicas.to_string()]);
        cluster.manage(&words.iter().map(String::as_str).collect::<Vec<_>>());
        cluster.settle();
        cluster
    }

    /// Waits until all nodes are up, in step, and agreed on roles and slots. Returns the primaries.
    pub fn settle(&self) -> Vec<&Redis> {
        eventually("the cluster to agree", || {
            let views: Option<BTreeSet<_>> = self.nodes.iter().map(healthy_view).collect();
            let primaries = self.nodes.iter().filter(|node| node.is_primary());
            (views?.len() == 1).then(|| primaries.collect())
        })
    }

    pub fn reshard(&self, from: &Redis, to: &Redis, slots: usize) {
        let entry = from.announced_address();
        let [from, to] = [from, to].map(|node| node.query::<String>(&["CLUSTER", "MYID"]));
        let way = format!("--cluster-from {from} --cluster-to {to} --cluster-slots {slots}");
        self.manage(&Vec::from_iter(
            ["reshard", &entry].into_iter().chain(way.split(' ')),
        ));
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
        nodes
            .find(|node| node.announced_address() == address)
            .unwrap()
    }
}

/// Each node's id, primary and slots, if `node` serves and suspects none.
fn healthy_view(node: &Redis) -> Option<BTreeSet<String>> {
    let ask = |what| node.try_query::<String>(&["CLUSTER", what]).ok();
    let (state, listing) = (ask("INFO")?, ask("NODES")?);
    let is_healthy = state.contains("cluster_state:ok")
        && !listing.contains("fail")
        && (node.is_primary() || node.try_info("master_link_status")? == "up");
    let lines = listing.lines().map(|line| Vec::from_iter(line.split(' ')));
    is_healthy.then(|| {
        lines
            .map(|it| [&[it[0], it[3]], &it[8..]].concat().join(" "))
            .collect()
    })
}
