//! A Cluster of cache servers of either make, managed by the stock `redis-cli`.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use crate::install::output_of;
use crate::make::Make;
use crate::network::Network;
use crate::redis::{Redis, RedisVersion};
use crate::wait::{eventually, order_until, wait_until};

/// A Redis Cluster with its slots spread evenly.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    /// Whose `redis-cli` manages it.
    tool: RedisVersion,
}

impl Cluster {
    /// A node gives up a CLUSTER FAILOVER after half this time.
    pub const FAILOVER_LAPSE: Duration = Duration::from_secs(10);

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

    /// Three or more primaries without replicas, managed by the `redis-cli` of `tool`.
    pub fn of_primaries(tool: RedisVersion, makes: &[Make]) -> Self {
        let nodes = makes.iter().map(|make| make.cluster_node("", None));
        Self::form(nodes.collect(), 0, tool)
    }

    fn form(nodes: Vec<Redis>, replicas: usize, tool: RedisVersion) -> Self {
        let addresses = Vec::from_iter(nodes.iter().map(Redis::announced_address)).join(" ");
        let cluster = Self { nodes, tool };
        cluster.order(&format!("create {addresses} --cluster-replicas {replicas}"));
        cluster
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        (self.nodes.iter()).filter(|node| node.exit_status().is_none())
    }

    /// The address of the first node that is running.
    pub fn entry(&self) -> String {
        let node = self.running().next().expect("a node is running");
        node.announced_address()
    }

    /// Waits until all running nodes are up, in step, and agreed on roles and slots. Returns the
    /// primaries.
    pub fn settle(&self) -> Vec<&Redis> {
        let ids = BTreeSet::from_iter(self.running().map(Redis::node_id));
        eventually("the cluster to agree", || {
            let views = self.running().map(|node| healthy_view(node, &ids));
            let views: BTreeSet<_> = views.collect::<Option<_>>()?;
            let primaries = self.running().filter(|node| node.is_primary());
            (views.len() == 1).then(|| primaries.collect())
        })
    }

    /// Returns its index. It is a replica if the index of a `primary` is given.
    pub fn add(&mut self, make: &Make, primary: Option<usize>) -> usize {
        let (entry, index) = (self.entry(), self.nodes.len());
        self.nodes.push(make.cluster_node("", None));
        let (new, primary) = (&self.nodes[index], primary.map(|at| &self.nodes[at]));
        let role = primary.map_or(String::new(), |it| {
            format!("--cluster-slave --cluster-master-id {}", it.node_id())
        });
        self.order(&format!("add-node {} {entry} {role}", new.address()));
        if let Some(primary) = primary {
            wait_until("the new replica to follow", || new.follows(primary));
        }
        index
    }

    pub fn remove(&mut self, index: usize) {
        let gone = self.nodes.remove(index);
        self.order(&format!("del-node {} {}", self.entry(), gone.node_id()));
    }

    pub fn reshard(&self, from: &Redis, to: &Redis, slots: usize) {
        let (entry, from, to) = (self.entry(), from.node_id(), to.node_id());
        self.order(&format!(
            "reshard {entry} --cluster-from {from} --cluster-to {to} --cluster-slots {slots}"
        ));
    }

    /// Has `replica` change places with its primary.
    pub fn promote(&self, replica: &Redis) {
        let order = || replica.try_query::<()>(&["CLUSTER", "FAILOVER"]).is_ok();
        order_until("a promotion", Self::FAILOVER_LAPSE, order, || {
            replica.is_primary()
        });
        self.settle();
    }

    /// Runs `redis-cli --cluster WORDS`, answering yes to its questions, and waits for the outcome
    /// to be known everywhere.
    pub fn order(&self, words: &str) -> String {
        let mut command = Command::new(self.tool.program("cli"));
        command.arg("--cluster").args(words.split_whitespace());
        let output = output_of(command.arg("--cluster-yes"));
        self.settle();
        output
    }

    /// The primary that serves `key`, in the view of the first node that is running.
    pub fn owner(&self, key: &str) -> &Redis {
        let asked = self.running().next().expect("a node is running");
        let reply = redis::cmd("EXISTS").arg(key).exec(&mut asked.connection());
        let Err(error) = reply else { return asked };
        let (address, _) = error.redirect_node().expect("the key's slot is served");
        let mut nodes = self.nodes.iter();
        nodes
            .find(|node| node.announced_address() == address)
            .unwrap()
    }
}

impl Redis {
    /// Its name in a cluster.
    pub fn node_id(&self) -> String {
        self.query(&["CLUSTER", "MYID"])
    }
}

/// The primary and the slots of each of `ids`, if `node` serves, knows them all and suspects none.
fn healthy_view(node: &Redis, ids: &BTreeSet<String>) -> Option<BTreeSet<String>> {
    let ask = |what| node.try_query::<String>(&["CLUSTER", what]).ok();
    let (state, listing) = (ask("INFO")?, ask("NODES")?);
    let lines = listing.lines().map(|line| Vec::from_iter(line.split(' ')));
    let lines = lines.filter(|it| ids.contains(it[0]) && !it[2].contains("fail"));
    let view = BTreeSet::from_iter(lines.map(|it| [&[it[0], it[3]], &it[8..]].concat().join(" ")));
    let is_healthy = state.contains("cluster_state:ok")
        && view.len() == ids.len()
        && (node.is_primary() || node.try_info("master_link_status")? == "up");
    is_healthy.then_some(view)
}
