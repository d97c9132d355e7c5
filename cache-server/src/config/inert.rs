//! Directives that tune things which this server does not have, or always does.
//!
//! They are accepted so that existing files load, and are named in the log when given.

use super::directive::{Directive, Kind};
use super::values::{self, Parsed, Show};

const fn inert(
    name: &'static str,
    default: &'static str,
    check: fn(&str) -> Parsed<String>,
) -> Directive {
    Directive::new(name, Kind::Inert { default, check })
}

fn flag(text: &str) -> Parsed<String> {
    values::yes_no(text).map(|value| value.show())
}

fn count(text: &str) -> Parsed<String> {
    values::count(text).map(|value: i64| value.show())
}

fn signed(text: &str) -> Parsed<String> {
    values::integer(text, i32::MIN.into(), i32::MAX.into()).map(|value: i64| value.show())
}

fn memory(text: &str) -> Parsed<String> {
    values::memory(text).map(|value| value.show())
}

fn text(text: &str) -> Parsed<String> {
    values::text(text)
}

#[rustfmt::skip]
pub static INERT: &[Directive] = &[
    // Snapshots and the append-only file
    inert("rdbchecksum", "yes", flag),
    inert("rdb-del-sync-files", "no", flag),
    inert("rdb-save-incremental-fsync", "yes", flag),
    inert("rdb-key-save-delay", "0", count),
    inert("no-appendfsync-on-rewrite", "no", flag),
    inert("aof-use-rdb-preamble", "yes", flag),
    inert("aof-rewrite-incremental-fsync", "yes", flag),
    inert("aof-rewrite-cpulist", "", text).alias(&["aof_rewrite_cpulist"]),
    inert("bgsave-cpulist", "", text).alias(&["bgsave_cpulist"]),
    // Replication
    inert("replica-lazy-flush", "no", flag).alias(&["slave-lazy-flush"]),
    inert("replica-ignore-disk-write-errors", "no", flag),
    inert("replica-full-sync-buffer-limit", "0", memory),
    inert("repl-diskless-sync", "yes", flag),
    inert("repl-diskless-sync-delay", "5", count),
    inert("repl-diskless-sync-max-replicas", "0", count),
    inert("repl-diskless-load", "disabled", text),
    inert("repl-disable-tcp-nodelay", "no", flag),
    inert("dual-channel-replication-enabled", "no", flag),
    inert("propagation-error-behavior", "ignore", text),
    // Redis's process, event loop and data structures
    inert("daemonize", "no", flag).startup(),
    inert("always-show-logo", "no", flag).startup(),
    inert("set-proc-title", "yes", flag).startup(),
    inert("proc-title-template", "{title} {listen-addr} {server-mode}", text),
    inert("syslog-ident", "redis", text).startup(),
    inert("syslog-facility", "local0", text).startup(),
    inert("crash-log-enabled", "yes", flag),
    inert("crash-memcheck-enabled", "yes", flag),
    inert("hide-user-data-from-log", "yes", flag),
    inert("ignore-warnings", "", text).many_words(),
    inert("oom-score-adj-values", "0 200 800", text).many_words(),
    inert("disable-thp", "yes", flag).startup(),
    inert("jemalloc-bg-thread", "yes", flag),
    inert("enable-module-command", "no", text).startup(),
    inert("hz", "10", count),
    inert("dynamic-hz", "yes", flag),
    inert("io-threads-do-reads", "no", flag).startup(),
    inert("max-new-connections-per-cycle", "10", count),
    inert("max-new-tls-connections-per-cycle", "1", count),
    inert("activerehashing", "yes", flag),
    inert("active-expire-effort", "1", count),
    inert("maxmemory-eviction-tenacity", "10", count),
    inert("lazyfree-lazy-eviction", "no", flag),
    inert("lazyfree-lazy-expire", "no", flag),
    inert("lazyfree-lazy-server-del", "no", flag),
    inert("lazyfree-lazy-user-del", "no", flag),
    inert("lazyfree-lazy-user-flush", "no", flag),
    inert("activedefrag", "no", flag),
    inert("active-defrag-ignore-bytes", "104857600", memory),
    inert("active-defrag-threshold-lower", "10", count),
    inert("active-defrag-threshold-upper", "100", count),
    inert("active-defrag-cycle-min", "1", count),
    inert("active-defrag-cycle-max", "25", count),
    inert("active-defrag-max-scan-fields", "1000", count),
    inert("list-max-listpack-size", "-2", signed).alias(&["list-max-ziplist-size"]),
    inert("array-slice-size", "4096", count),
    inert("array-sparse-kmax", "10", count),
    inert("array-sparse-kmin", "5", count),
    inert("lookahead", "16", count),
    inert("prefetch-batch-max-size", "16", count),
    inert("extended-redis-compatibility", "no", flag),
    inert("list-compress-depth", "0", count),
    inert("sanitize-dump-payload", "no", text),
    inert("latency-tracking-info-percentiles", "50 99 99.9", text).many_words(),
    inert("tls-dh-params-file", "", text),
    inert("tls-session-cache-timeout", "300", count),
];
