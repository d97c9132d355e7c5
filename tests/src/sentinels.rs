//! A primary and its replicas, watched by Sentinels.

use std::collections::HashMap;
use std::time::Duration;

use crate::make::Make;
use crate::network::Network;
use crate::redis::{Redis, RedisVersion};
use crate::wait::{eventually, order_until, wait_until};

type Fields = HashMap<String, String>;

/// Ready to fail over, with a quorum of two.
pub struct SentinelGroup {
    /// The first primary, then its replicas.
    pub nodes: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl SentinelGroup {
    /// The name under which the Sentinels know the primary.
    pub const SERVICE: &str = "main";
    pub const DOWN_AFTER_MS: u64 = 2000;

    /// A primary, one replica and three Sentinels.
    pub fn start(version: RedisVersion) -> Self {
        let stock = vec![Make::Stock(version); 3];
        Self::of(&stock[..2], &stock, "", None)
    }

    /// Puts `count` Sentinels on a primary and its replica. A single one fails over only when it
    /// is told to.
    pub fn watching(version: RedisVersion, nodes: [Redis; 2], count: u8) -> Self {
        let sentinels = vec![Make::Stock(version); count.into()];
        Self::watch(nodes.into(), &sentinels, None)
    }

    /// `settings` go to every server. With a `network`, all talk to each other through it.
    pub fn of(
        servers: &[Make],
        sentinels: &[Make],
        settings: &str,
        network: Option<&Network>,
    ) -> Self {
        let mut nodes = vec![servers[0].server(settings, network)];
        let follow = format!(
            "{settings}\nreplicaof 127.0.0.1 {}",
            nodes[0].announced_port()
        );
        nodes.extend(servers[1..].iter().map(|it| it.server(&follow, network)));
        Self::watch(nodes, sentinels, network)
    }

    fn watch(nodes: Vec<Redis>, makes: &[Make], network: Option<&Network>) -> Self {
        wait_until("the replicas to synchronise", || {
            nodes[1..].iter().all(|node| node.follows(&nodes[0]))
        });
        let settings = Self::sentinel_settings(nodes[0].announced_port());
        let sentinels = makes.iter().map(|it| it.sentinel(&settings, network));
        let sentinels = sentinels.collect();
        let group = Self { nodes, sentinels };
        group.settle();
        group
    }

    pub fn sentinel_settings(primary_port: u16) -> String {
        let (service, down_after) = (Self::SERVICE, Self::DOWN_AFTER_MS);
        format!(
            "sentinel monitor {service} 127.0.0.1 {primary_port} 2
             sentinel down-after-milliseconds {service} {down_after}
             sentinel failover-timeout {service} 5000\n"
        )
    }

    /// A `[[cache]]` for `unstale.toml`.
    pub fn cache_settings(&self, name: &str) -> String {
        let url = |sentinel: &Redis| format!("redis://{}", sentinel.announced_address());
        let (service, urls) = (
            Self::SERVICE,
            Vec::from_iter(self.sentinels.iter().map(url)),
        );
        format!(
            "[[cache]]\nname = '{name}'\nsentinel = {{ master = '{service}', urls = {urls:?} }}\n"
        )
    }

    /// The node that the first running Sentinel now names as primary.
    pub fn primary(&self) -> &Redis {
        eventually("a Sentinel to answer", || {
            self.sentinels.iter().find_map(|it| self.named_by(it))
        })
    }

    /// `None` if that Sentinel is not running.
    pub fn named_by(&self, sentinel: &Redis) -> Option<&Redis> {
        let (_, port): (String, u16) = ask(sentinel, "GET-MASTER-ADDR-BY-NAME")?;
        (self.nodes.iter()).find(|node| node.announced_port() == port)
    }

    /// Waits until `sentinel` names another primary than `old`, and returns that.
    pub fn successor(&self, old: &Redis, sentinel: &Redis) -> &Redis {
        eventually("a new primary", || {
            self.named_by(sentinel).filter(|it| it.port() != old.port())
        })
    }

    /// Has the first Sentinel replace `old` without an election, and returns the new primary.
    pub fn fail_over(&self, old: &Redis) -> &Redis {
        let leader = &self.sentinels[0];
        // It refuses while it knows too little of a replica, or is at work already.
        let order = || ask::<()>(leader, "FAILOVER").is_some();
        let is_replaced = || {
            self.named_by(leader)
                .is_some_and(|it| it.port() != old.port())
        };
        order_until("a promotion", Duration::from_secs(15), order, is_replaced);
        self.successor(old, leader)
    }

    /// Waits until there is one primary, which all others follow, and every Sentinel knows it all.
    pub fn settle(&self) -> &Redis {
        eventually("the group to settle", || {
            let primary = self.primary();
            let is_in_place = |node: &Redis| match node.port() == primary.port() {
                true => node.is_primary(),
                false => node.follows(primary),
            };
            let is_informed = |sentinel| self.is_informed(sentinel, primary) == Some(true);
            (self.nodes.iter().all(is_in_place) && self.sentinels.iter().all(is_informed))
                .then_some(primary)
        })
    }

    fn is_informed(&self, sentinel: &Redis, primary: &Redis) -> Option<bool> {
        let view: Fields = ask(sentinel, "MASTER")?;
        let count = |question, kind: &str| {
            let members: Vec<Fields> = ask(sentinel, question)?;
            let is_well = |it: &&Fields| it["flags"] == kind && !it["runid"].is_empty();
            Some(members.iter().filter(is_well).count())
        };
        Some(
            view["port"] == primary.announced_port().to_string()
                && view["flags"] == "master"
                && count("REPLICAS", "slave")? == self.nodes.len() - 1
                && count("SENTINELS", "sentinel")? == self.sentinels.len() - 1,
        )
    }
}

fn ask<T: redis::FromRedisValue>(sentinel: &Redis, question: &str) -> Option<T> {
    (sentinel.try_query(&["SENTINEL", question, SentinelGroup::SERVICE])).ok()
}
