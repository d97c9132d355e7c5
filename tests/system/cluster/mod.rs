//! Clusters of `unstale cache`, alone and mixed with Redis, managed by the stock `redis-cli`.

mod failover;
mod load;
mod pipeline;
mod tool;

use std::collections::BTreeSet;
use std::process::Command;

use unstale_tests::{Redis, RedisVersion, free_port, output_of, wait_until};

use crate::UNSTALE;

/// Stands for the included server where a version of Redis could.
const OURS: Option<RedisVersion> = None;

fn node(make: Option<RedisVersion>) -> Redis {
    let bus = free_port().to_string();
    let flags = [
        ["--cluster-enabled", "yes"],
        ["--cluster-port", &bus],
        ["--cluster-node-timeout", "3000"],
        ["--repl-diskless-sync-delay", "0"],
    ];
    match make {
        Some(version) => Redis::start(version, flags.as_flattened()),
        None => Redis::start_included(UNSTALE, flags.as_flattened()),
    }
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn is_primary(node: &Redis) -> bool {
    node.info("role").unwrap() == "master"
}

fn wait_until_following(replica: &Redis, primary: &Redis) {
    wait_until("a replica to follow", || {
        replica.info("master_port") == Some(primary.port().to_string())
            && replica.info("master_link_status").as_deref() == Some("up")
    });
}

struct Group {
    nodes: Vec<Redis>,
    /// Whose `redis-cli` manages it.
    tool: RedisVersion,
}

impl Group {
    /// Of primaries alone.
    fn create(tool: RedisVersion, makes: &[Option<RedisVersion>]) -> Self {
        let nodes = Vec::from_iter(makes.iter().copied().map(node));
        let addresses = Vec::from_iter(nodes.iter().map(Redis::address)).join(" ");
        let group = Self { nodes, tool };
        group.manage(&format!("create {addresses}"));
        group
    }

    /// Runs `redis-cli --cluster WORDS`, and waits for its outcome to be known everywhere.
    fn manage(&self, words: &str) -> String {
        let mut command = Command::new(self.tool.program("cli"));
        command.arg("--cluster").args(words.split_whitespace());
        let output = output_of(command.arg("--cluster-yes"));
        self.settle();
        output
    }

    fn entry(&self) -> String {
        self.running().next().unwrap().address()
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        (self.nodes.iter()).filter(|node| node.exit_status().is_none())
    }

    /// Waits until all that run are up, know each other, and agree on roles and slots.
    fn settle(&self) {
        let ids = BTreeSet::from_iter(self.running().map(id));
        let view = |node: &Redis| {
            let text: String = node.query(&["CLUSTER", "NODES"]);
            let lines = text.lines().map(|line| Vec::from_iter(line.split(' ')));
            let lines = lines.filter(|it| ids.contains(it[0]) && !it[2].contains("fail"));
            BTreeSet::from_iter(lines.map(|it| [&[it[0], it[3]], &it[8..]].concat().join(" ")))
        };
        let is_up = |node: &Redis| {
            (node.query::<String>(&["CLUSTER", "INFO"])).contains("cluster_state:ok")
        };
        wait_until("the nodes to agree", || {
            let views = BTreeSet::from_iter(self.running().map(view));
            views.iter().map(BTreeSet::len).eq([ids.len()]) && self.running().all(is_up)
        });
    }

    /// Returns its index. It is a replica if `primary` is given.
    fn add(&mut self, make: Option<RedisVersion>, primary: Option<usize>) -> usize {
        let (entry, new) = (self.entry(), node(make));
        let role = primary.map_or(String::new(), |at| {
            let id = id(&self.nodes[at]);
            format!("--cluster-slave --cluster-master-id {id}")
        });
        let words = format!("add-node {} {entry} {role}", new.address());
        self.nodes.push(new);
        self.manage(&words);
        let index = self.nodes.len() - 1;
        primary.inspect(|at| wait_until_following(&self.nodes[index], &self.nodes[*at]));
        index
    }

    fn reshard(&self, from: usize, to: usize, slots: usize) {
        let [from, to] = [from, to].map(|at| id(&self.nodes[at]));
        let way = format!("--cluster-from {from} --cluster-to {to} --cluster-slots {slots}");
        self.manage(&format!("reshard {} {way}", self.entry()));
    }

    fn remove(&mut self, index: usize) {
        let gone = self.nodes.remove(index);
        self.manage(&format!("del-node {} {}", self.entry(), id(&gone)));
    }

    #[track_caller]
    fn check(&self) {
        let words = format!("check {}", self.entry());
        let report = self.manage(&words);
        assert!(report.contains("All 16384 slots covered"), "{report}");
        assert!(!report.contains("WARNING"), "{report}");
    }
}
