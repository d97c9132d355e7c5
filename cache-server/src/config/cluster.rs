//! The settings of cluster mode.

use std::path::PathBuf;

use super::storage::is_host;
use super::values::{Parsed, Show, choice};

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

pub fn announced_host(text: &str) -> Parsed<String> {
    name(text, LONGEST_ANNOUNCED_HOST)
}

pub fn announced_name(text: &str) -> Parsed<String> {
    name(text, 255)
}

fn name(text: &str, longest: usize) -> Parsed<String> {
    let fits = text.is_empty() || (is_host(text) && text.len() <= longest);
    fits.then(|| text.to_owned())
        .ok_or_else(|| format!("argument must be up to {longest} letters, digits or .-_:"))
}
