//! The settings of cluster mode.

use std::path::PathBuf;

use super::directive::{Directive, Kind};
use super::values::{Parsed, Show, choice, count, integer, memory, one_of, text, yes_no};
use super::{Config, is_host};

/// What the cluster bus has room for.
const LONGEST_ANNOUNCED_HOST: usize = 45;

choice!(
    /// How redirections and slot maps name a node.
    EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" }
);

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterConfig {
    pub enabled: bool,
    pub config_file: PathBuf,
    pub node_timeout_ms: i64,
    /// `0` is the clients' port plus 10,000.
    pub port: u16,
    pub tls: bool,
    pub migration_barrier: usize,
    pub allow_replica_migration: bool,
    pub require_full_coverage: bool,
    pub replica_no_failover: bool,
    pub replica_validity_factor: i64,
    pub allow_reads_when_down: bool,
    pub allow_pubsubshard_when_down: bool,
    pub link_sendbuf_limit: usize,
    pub preferred_endpoint_type: EndpointType,
    pub announce_ip: String,
    pub announce_hostname: String,
    pub announce_human_nodename: String,
    pub announce_port: u16,
    pub announce_tls_port: u16,
    pub announce_bus_port: u16,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            enabled: false,
            config_file: "nodes.conf".into(),
            node_timeout_ms: 15_000,
            port: 0,
            tls: false,
            migration_barrier: 1,
            allow_replica_migration: true,
            require_full_coverage: true,
            replica_no_failover: false,
            replica_validity_factor: 10,
            allow_reads_when_down: false,
            allow_pubsubshard_when_down: true,
            link_sendbuf_limit: 0,
            preferred_endpoint_type: EndpointType::Ip,
            announce_ip: String::new(),
            announce_hostname: String::new(),
            announce_human_nodename: String::new(),
            announce_port: 0,
            announce_tls_port: 0,
            announce_bus_port: 0,
        }
    }
}

impl Config {
    /// What keeps these settings from being those of a cluster's node.
    pub fn cluster_conflict(&self) -> Option<&'static str> {
        let has_plain_port = self.port != 0 || self.any_port;
        match self.cluster.tls {
            _ if !self.cluster.enabled => None,
            _ if self.sentinel.is_some() => Some("a Sentinel cannot have cluster-enabled"),
            tls if tls != self.tls_replication => {
                Some("in cluster mode, tls-cluster and tls-replication must be the same")
            }
            true if self.tls_port == 0 => Some("tls-cluster needs a tls-port"),
            false if !has_plain_port => Some("cluster mode needs a port, or else tls-cluster"),
            _ => None,
        }
    }
}

macro_rules! field {
    ($name:literal, $field:ident, $parse:expr) => {
        Directive::new(
            $name,
            Kind::Field {
                get: |config| config.cluster.$field.show(),
                set: |config, text| $parse(text).map(|value| config.cluster.$field = value),
            },
        )
    };
}

#[rustfmt::skip]
pub static FIELDS: &[Directive] = &[
    field!("cluster-enabled", enabled, yes_no).startup(),
    field!("cluster-config-file", config_file, text).startup(),
    field!("cluster-node-timeout", node_timeout_ms, |text| integer(text, 1, i32::MAX.into())),
    field!("cluster-port", port, port).startup(),
    field!("tls-cluster", tls, yes_no).startup(),
    field!("cluster-migration-barrier", migration_barrier, count),
    field!("cluster-allow-replica-migration", allow_replica_migration, yes_no),
    field!("cluster-require-full-coverage", require_full_coverage, yes_no),
    field!("cluster-replica-no-failover", replica_no_failover, yes_no)
        .alias(&["cluster-slave-no-failover"]),
    field!("cluster-replica-validity-factor", replica_validity_factor, |text| integer(text, 0, i32::MAX.into()))
        .alias(&["cluster-slave-validity-factor"]),
    field!("cluster-allow-reads-when-down", allow_reads_when_down, yes_no),
    field!("cluster-allow-pubsubshard-when-down", allow_pubsubshard_when_down, yes_no),
    field!("cluster-link-sendbuf-limit", link_sendbuf_limit, memory),
    field!("cluster-preferred-endpoint-type", preferred_endpoint_type, EndpointType::parse),
    field!("cluster-announce-ip", announce_ip, |text| name(text, LONGEST_ANNOUNCED_HOST)),
    field!("cluster-announce-hostname", announce_hostname, |text| name(text, 255)),
    field!("cluster-announce-human-nodename", announce_human_nodename, |text| name(text, 255)),
    field!("cluster-announce-port", announce_port, port),
    field!("cluster-announce-tls-port", announce_tls_port, port),
    field!("cluster-announce-bus-port", announce_bus_port, port),
];

fn port(text: &str) -> Parsed<u16> {
    integer(text, 0, u16::MAX.into())
}

fn name(text: &str, longest: usize) -> Parsed<String> {
    let fits = text.is_empty() || (is_host(text) && text.len() <= longest);
    (fits.then(|| text.to_owned()))
        .ok_or_else(|| format!("argument must be up to {longest} letters, digits or .-_:"))
}
