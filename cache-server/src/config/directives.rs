//! The directives that this server honours, and those that it refuses.

use std::path::PathBuf;

use super::directive::{Directive, Kind};
use super::values::*;

macro_rules! field {
    ($name:literal, $field:ident, $parse:expr) => {
        Directive::new(
            $name,
            Kind::Field {
                get: |config| config.$field.show(),
                set: |config, text| {
                    let parse: fn(&str) -> Parsed<_> = $parse;
                    config.$field = parse(text)?;
                    Ok(())
                },
            },
        )
    };
}

#[rustfmt::skip]
pub static FIELDS: &[Directive] = &[
    field!("bind", bind, |text| Ok(BindAddress::list(text))).many_words().startup(),
    field!("port", port, port).startup(),
    field!("tcp-backlog", tcp_backlog, int).startup(),
    field!("tcp-keepalive", tcp_keepalive_secs, int),
    field!("timeout", timeout_secs, int),
    field!("unixsocket", unixsocket, text).startup(),
    Directive::new("unixsocketperm", SOCKET_MODE).startup(),
    field!("protected-mode", protected_mode, yes_no),
    field!("io-threads", io_threads, |text| integer(text, 0, 128)).startup(),
    field!("databases", databases, |text| integer(text, 1, 65_536)).startup(),
    field!("tls-port", tls_port, port).startup(),
    field!("tls-cert-file", tls_cert_file, text).protected(),
    field!("tls-key-file", tls_key_file, text).protected(),
    field!("tls-ca-cert-file", tls_ca_cert_file, text).protected(),
    field!("tls-ca-cert-dir", tls_ca_cert_dir, text).protected(),
    field!("tls-auth-clients", tls_auth_clients, TlsClientAuth::parse),
    field!("tls-protocols", tls_protocols, text).many_words(),
    field!("tls-ciphersuites", tls_ciphersuites, text),
    field!("tls-prefer-server-ciphers", tls_prefer_server_ciphers, yes_no),
    field!("tls-session-caching", tls_session_caching, yes_no),
    field!("tls-session-cache-size", tls_session_cache_size, int),
    field!("dir", dir, directory).protected(),
    field!("pidfile", pidfile, text).startup(),
    field!("logfile", logfile, text).startup(),
    field!("loglevel", loglevel, LogLevel::parse).startup(),
    field!("supervised", supervised, Supervisor::parse).startup(),
    field!("requirepass", requirepass, text).secret(),
    field!("aclfile", aclfile, text).startup(),
    field!("acllog-max-len", acllog_max_len, count),
    field!("acl-pubsub-default", acl_pubsub_default, ChannelDefault::parse),
    field!("enable-protected-configs", enable_protected_configs, Permit::parse).startup(),
    field!("enable-debug-command", enable_debug_command, Permit::parse).startup(),
    field!("maxclients", maxclients, |text| integer(text, 1, u32::MAX.into())),
    field!("proto-max-bulk-len", proto_max_bulk_len, buffer_size),
    field!("client-query-buffer-limit", client_query_buffer_limit, buffer_size),
    Directive::new("client-output-buffer-limit", OUTPUT_LIMITS).many_words(),
    field!("tracking-table-max-keys", tracking_table_max_keys, count),
    field!("notify-keyspace-events", notify_keyspace_events, KeyspaceEvents::parse),
    field!("min-replicas-to-write", min_replicas_to_write, int).alias(&["min-slaves-to-write"]),
    field!("maxmemory", maxmemory, memory),
    field!("maxmemory-policy", maxmemory_policy, EvictionPolicy::parse),
    field!("maxmemory-samples", maxmemory_samples, |text| integer(text, 1, 64)),
    field!("lfu-log-factor", lfu_log_factor, int),
    field!("lfu-decay-time", lfu_decay_minutes, int),
    field!("hash-max-listpack-entries", hash_max_listpack_entries, count)
        .alias(&["hash-max-ziplist-entries"]),
    field!("hash-max-listpack-value", hash_max_listpack_value, memory)
        .alias(&["hash-max-ziplist-value"]),
    field!("zset-max-listpack-entries", zset_max_listpack_entries, count)
        .alias(&["zset-max-ziplist-entries"]),
    field!("zset-max-listpack-value", zset_max_listpack_value, memory)
        .alias(&["zset-max-ziplist-value"]),
    field!("set-max-intset-entries", set_max_intset_entries, count),
    field!("set-max-listpack-entries", set_max_listpack_entries, count),
    field!("set-max-listpack-value", set_max_listpack_value, count),
    field!("stream-node-max-bytes", stream_node_max_bytes, memory),
    field!("stream-node-max-entries", stream_node_max_entries, count),
    field!("rdbcompression", rdbcompression, yes_no),
    field!("hll-sparse-max-bytes", hll_sparse_max_bytes, memory),
    field!("busy-reply-threshold", busy_reply_threshold_ms, count).alias(&["lua-time-limit"]),
    field!("slowlog-log-slower-than", slowlog_log_slower_than_us, |text| integer(text, -1, i64::MAX))
        ,
    field!("slowlog-max-len", slowlog_max_len, count),
    field!("latency-monitor-threshold", latency_monitor_threshold_ms, count),
    field!("latency-tracking", latency_tracking, yes_no),
];

const SOCKET_MODE: Kind = Kind::Field {
    get: |config| format!("{:o}", config.unixsocketperm),
    set: |config, text| {
        let mode = u32::from_str_radix(text, 8).ok();
        let mode = mode.filter(|mode| *mode <= 0o777);
        config.unixsocketperm = mode.ok_or("argument must be an octal number up to 777")?;
        Ok(())
    },
};

const OUTPUT_LIMITS: Kind = Kind::Field {
    get: |config| config.client_output_buffer_limit.show(),
    set: |config, text| {
        config.client_output_buffer_limit = config.client_output_buffer_limit.updated(text)?;
        Ok(())
    },
};

fn port(text: &str) -> Parsed<u16> {
    integer(text, 0, u16::MAX.into())
}

fn int<T: TryFrom<i64>>(text: &str) -> Parsed<T> {
    integer(text, 0, i32::MAX.into())
}

fn buffer_size(text: &str) -> Parsed<usize> {
    memory_from(text, 1 << 20)
}

fn directory(text: &str) -> Parsed<PathBuf> {
    let path = std::path::absolute(text).map_err(|error| error.to_string())?;
    Ok(path.components().collect())
}

const fn unsupported(name: &'static str, off: &'static str, reason: &'static str) -> Directive {
    Directive::new(name, Kind::Unsupported { off, reason })
}

const NO_PERSISTENCE: &str = "this server does not persist data";
const NO_PINNING: &str = "this server does not pin threads (use taskset)";
const NO_PASSPHRASE: &str = "this server does not read encrypted keys";

#[rustfmt::skip]
pub static UNSUPPORTED: &[Directive] = &[
    unsupported("save", "", NO_PERSISTENCE).many_words(),
    unsupported("appendonly", "no", NO_PERSISTENCE),
    unsupported("replicaof", "", "this server does not replicate")
        .alias(&["slaveof"]).many_words().startup(),
    unsupported("cluster-enabled", "no", "this server has no cluster mode").startup(),
    unsupported("maxmemory-clients", "0", "clients are bounded by their buffer limits alone"),
    unsupported("syslog-enabled", "no", "this server does not log to syslog").startup(),
    unsupported("oom-score-adj", "no", "this server does not change its OOM score (use choom)"),
    unsupported("socket-mark-id", "0", "this server does not mark sockets").startup(),
    unsupported("locale-collate", "", "strings are compared by their bytes"),
    unsupported("server-cpulist", "", NO_PINNING).alias(&["server_cpulist"]).startup(),
    unsupported("bio-cpulist", "", NO_PINNING).alias(&["bio_cpulist"]).startup(),
    unsupported("tls-key-file-pass", "", NO_PASSPHRASE).secret(),
    unsupported("tls-client-key-file-pass", "", NO_PASSPHRASE).secret(),
    unsupported("tls-ciphers", "", "TLS 1.2 ciphers are fixed to ECDHE with AES-GCM or ChaCha20"),
];
