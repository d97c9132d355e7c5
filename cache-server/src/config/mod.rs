//! The server's settings, read from redis.conf and redis-server's flags.
//!
//! To add a setting, give [`Config`] a field and a default, and `directives.rs` a row.

mod directive;
mod directives;
mod inert;
mod load;
mod rewrite;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use directive::{Access, Directive};
pub use load::{ConfigError, Origin};
pub use rewrite::replace_file;
pub use values::{
    BindAddress, ChannelDefault, EvictionPolicy, KeyspaceEvents, LogLevel, OutputLimit,
    OutputLimits, Permit, Supervisor, TlsClientAuth,
};

/// Every setting. Fields are named as their directives and have Redis's defaults, except that the
/// server binds to loopback only. An empty path means none.
#[derive(Clone, PartialEq)]
pub struct Config {
    pub bind: Vec<BindAddress>,
    /// `0` turns plain TCP off.
    pub port: u16,
    /// Listen on a free port that the system picks, in place of `port`. Only for embedding.
    pub any_port: bool,
    pub tcp_backlog: u32,
    pub tcp_keepalive_secs: u32,
    /// Idle clients are closed after this long. `0` is never.
    pub timeout_secs: u32,
    pub unixsocket: PathBuf,
    pub unixsocketperm: u32,
    pub protected_mode: bool,
    /// `0` is one thread per core.
    pub io_threads: usize,
    pub databases: usize,

    pub tls_port: u16,
    pub tls_cert_file: PathBuf,
    pub tls_key_file: PathBuf,
    pub tls_ca_cert_file: PathBuf,
    pub tls_ca_cert_dir: PathBuf,
    pub tls_auth_clients: TlsClientAuth,
    pub tls_protocols: String,
    pub tls_ciphersuites: String,
    pub tls_prefer_server_ciphers: bool,
    pub tls_session_caching: bool,
    pub tls_session_cache_size: usize,

    /// What relative paths are relative to: see [`Config::resolve`].
    pub dir: PathBuf,
    pub pidfile: PathBuf,
    pub logfile: PathBuf,
    pub loglevel: LogLevel,
    pub supervised: Supervisor,

    pub requirepass: String,
    pub aclfile: PathBuf,
    pub acllog_max_len: usize,
    pub acl_pubsub_default: ChannelDefault,
    pub enable_protected_configs: Permit,
    pub enable_debug_command: Permit,
    /// The words of each `user` line, name first.
    pub users: Vec<(Origin, Vec<Vec<u8>>)>,

    pub maxclients: usize,
    pub proto_max_bulk_len: usize,
    pub client_query_buffer_limit: usize,
    pub client_output_buffer_limit: OutputLimits,
    pub tracking_table_max_keys: usize,
    pub notify_keyspace_events: KeyspaceEvents,
    pub min_replicas_to_write: usize,

    /// `0` is no limit.
    pub maxmemory: usize,
    pub maxmemory_policy: EvictionPolicy,
    pub maxmemory_samples: usize,
    pub lfu_log_factor: u32,
    pub lfu_decay_minutes: u32,

    pub hash_max_listpack_entries: usize,
    pub hash_max_listpack_value: usize,
    pub set_max_intset_entries: usize,
    pub set_max_listpack_entries: usize,
    pub set_max_listpack_value: usize,
    pub zset_max_listpack_entries: usize,
    pub zset_max_listpack_value: usize,
    pub stream_node_max_bytes: usize,
    pub stream_node_max_entries: usize,
    pub hll_sparse_max_bytes: usize,
    pub rdbcompression: bool,

    pub busy_reply_threshold_ms: u64,
    /// Negative turns the slow log off.
    pub slowlog_log_slower_than_us: i64,
    pub slowlog_max_len: usize,
    /// `0` turns the latency monitor off.
    pub latency_monitor_threshold_ms: u64,
    pub latency_tracking: bool,

    /// The file that was loaded, which CONFIG REWRITE writes.
    pub file: Option<PathBuf>,
    /// What was given for directives that have no meaning here, by name.
    pub inert: BTreeMap<&'static str, String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            bind: BindAddress::loopback(),
            port: 6379,
            any_port: false,
            tcp_backlog: 511,
            tcp_keepalive_secs: 300,
            timeout_secs: 0,
            unixsocket: PathBuf::new(),
            unixsocketperm: 0,
            protected_mode: true,
            io_threads: 0,
            databases: 16,
            tls_port: 0,
            tls_cert_file: PathBuf::new(),
            tls_key_file: PathBuf::new(),
            tls_ca_cert_file: PathBuf::new(),
            tls_ca_cert_dir: PathBuf::new(),
            tls_auth_clients: TlsClientAuth::Yes,
            tls_protocols: String::new(),
            tls_ciphersuites: String::new(),
            tls_prefer_server_ciphers: false,
            tls_session_caching: true,
            tls_session_cache_size: 20_480,
            dir: std::env::current_dir().unwrap_or_default(),
            pidfile: PathBuf::new(),
            logfile: PathBuf::new(),
            loglevel: LogLevel::Notice,
            supervised: Supervisor::No,
            requirepass: String::new(),
            aclfile: PathBuf::new(),
            acllog_max_len: 128,
            acl_pubsub_default: ChannelDefault::None,
            enable_protected_configs: Permit::No,
            enable_debug_command: Permit::No,
            users: Vec::new(),
            maxclients: 10_000,
            proto_max_bulk_len: 512 << 20,
            client_query_buffer_limit: 1 << 30,
            client_output_buffer_limit: OutputLimits::default(),
            tracking_table_max_keys: 1_000_000,
            notify_keyspace_events: KeyspaceEvents::empty(),
            min_replicas_to_write: 0,
            maxmemory: 0,
            maxmemory_policy: EvictionPolicy::NoEviction,
            maxmemory_samples: 5,
            lfu_log_factor: 10,
            lfu_decay_minutes: 1,
            hash_max_listpack_entries: 512,
            hash_max_listpack_value: 64,
            set_max_intset_entries: 512,
            set_max_listpack_entries: 128,
            set_max_listpack_value: 64,
            zset_max_listpack_entries: 128,
            zset_max_listpack_value: 64,
            stream_node_max_bytes: 4096,
            stream_node_max_entries: 100,
            hll_sparse_max_bytes: 3000,
            rdbcompression: true,
            busy_reply_threshold_ms: 5000,
            slowlog_log_slower_than_us: 10_000,
            slowlog_max_len: 128,
            latency_monitor_threshold_ms: 0,
            latency_tracking: true,
            file: None,
            inert: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Where a path setting points, or `None` if it is empty.
    ///
    /// Redis changes its working directory to `dir`. This server may share its process, so it joins
    /// the two paths.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        (!path.as_os_str().is_empty()).then(|| self.dir.join(path))
    }

    /// Names in the log the directives without meaning here that `before` did not have.
    pub fn log_inert_since(&self, before: &Config) {
        let names = self.inert.keys().copied();
        let names: Vec<_> = names
            .filter(|name| !before.inert.contains_key(name))
            .collect();
        if !names.is_empty() {
            tracing::warn!("directives with no effect here: {}", names.join(", "));
        }
    }
}

/// Shows the directives that differ from their defaults, without secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let defaults = Config::default();
        let changed = Directive::all().filter(|row| row.get(self) != row.get(&defaults));
        let shown = changed.map(|row| match row.secret {
            true => (row.name, "(redacted)".to_owned()),
            false => (row.name, row.get(self)),
        });
        formatter.debug_map().entries(shown).finish()
    }
}
