//! INFO's sections on files and replicas. Sentinel reads the second.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::command::fields::Report;
use crate::engine::Context;
use crate::replication::{Link, Primary, Stage};
use crate::standing::Condition;
use crate::storage;

fn flag(on: bool) -> u8 {
    on.into()
}

fn status(has_failed: bool) -> &'static str {
    if has_failed { "err" } else { "ok" }
}

fn secs(duration: Option<Duration>) -> i64 {
    duration.map_or(-1, |duration| duration.as_secs() as i64)
}

fn secs_since(instant: Option<Instant>) -> i64 {
    secs(instant.map(|instant| instant.elapsed()))
}

pub fn persistence(cx: &Context, out: &mut Report) {
    let server = cx.server;
    out.field("loading", flag(server.standing.has(Condition::LOADING)));
    out.field("async_loading", 0);
    out.field(
        "rdb_changes_since_last_save",
        storage::unsaved_changes(server),
    );
    let file = server.persistence.appender.status();
    let schedule = server.persistence.schedule.lock();
    let save = &schedule.save;
    let rewrite = &schedule.rewrite;
    out.field(
        "rdb_bgsave_in_progress",
        flag(save.is_under_way() || schedule.is_transferring),
    );
    out.field("rdb_last_save_time", schedule.last_save_unix_secs());
    out.field("rdb_last_bgsave_status", status(save.has_failed()));
    out.field("rdb_last_bgsave_time_sec", secs(save.took));
    out.field("rdb_current_bgsave_time_sec", secs_since(save.started));
    out.field("rdb_saves", save.successes);
    let is_missing = cx.config.appendonly && !file.is_whole;
    out.field("aof_enabled", flag(cx.config.appendonly));
    out.field("aof_rewrite_in_progress", flag(rewrite.is_under_way()));
    out.field(
        "aof_rewrite_scheduled",
        flag(is_missing && !rewrite.is_under_way()),
    );
    out.field("aof_last_rewrite_time_sec", secs(rewrite.took));
    out.field("aof_current_rewrite_time_sec", secs_since(rewrite.started));
    out.field("aof_last_bgrewrite_status", status(rewrite.has_failed()));
    out.field("aof_rewrites", rewrite.successes);
    out.field("aof_last_write_status", status(file.error.is_some()));
    if cx.config.appendonly {
        out.field("aof_current_size", file.bytes);
        out.field("aof_base_size", file.first_bytes);
    }
}

pub fn syncs(cx: &Context, out: &mut Report) {
    let state = cx.server.replication.state.lock();
    out.field("sync_full", state.full_syncs);
    out.field("sync_partial_ok", state.partial_syncs);
    out.field("sync_partial_err", state.refused_partial_syncs);
}

fn link(cx: &Context, primary: &Primary, out: &mut Report) {
    let is_up = primary.link == Link::Up;
    let config = &cx.config;
    // Sentinel promotes the highest offset, which data that no stream describes must not claim.
    let position = cx.server.keyspace.effects.position();
    let offset = position.map_or(0, |position| position.offset);
    out.field("master_host", &primary.address.host);
    out.field("master_port", primary.address.port);
    out.field("master_link_status", if is_up { "up" } else { "down" });
    out.field(
        "master_last_io_seconds_ago",
        secs_since(is_up.then_some(primary.heard)),
    );
    out.field(
        "master_sync_in_progress",
        flag(primary.link == Link::Syncing),
    );
    out.field("slave_read_repl_offset", offset);
    out.field("slave_repl_offset", offset);
    if !is_up {
        out.field(
            "master_link_down_since_seconds",
            secs_since(primary.down_since),
        );
    }
    out.field("slave_priority", config.replica_priority);
    out.field("slave_read_only", flag(config.replica_read_only));
    out.field("replica_announced", flag(config.replica_announced));
}

pub fn replication(cx: &Context, out: &mut Report) {
    let server = cx.server;
    let state = cx.server.replication.state.lock();
    out.field("role", state.primary.as_ref().map_or("master", |_| "slave"));
    if let Some(primary) = &state.primary {
        link(cx, primary, out);
    }
    out.field("connected_slaves", state.replicas.len());
    if cx.config.min_replicas_to_write > 0 {
        out.field(
            "min_slaves_good_slaves",
            server.replication.good_replicas.load(Relaxed),
        );
    }
    for (index, replica) in state.replicas.values().enumerate() {
        let stage = match replica.stage {
            Stage::AwaitingSnapshot => "wait_bgsave",
            Stage::Loading => "send_bulk",
            Stage::Online | Stage::Listening => "online",
        };
        let host = &replica.address.host;
        let port = replica.address.port;
        let offset = replica.applied;
        let lag = replica.heard.elapsed().as_secs();
        let figures = format!("ip={host},port={port},state={stage},offset={offset},lag={lag}");
        out.field(format_args!("slave{index}"), figures);
    }
    let failover = match &state.failover {
        None => "no-failover",
        Some(failover) if failover.is_handing_over => "failover-in-progress",
        Some(_) => "waiting-for-sync",
    };
    out.field("master_failover_state", failover);
    server.keyspace.effects.history(|history| {
        let former = history.former();
        out.field("master_replid", history.id());
        out.field(
            "master_replid2",
            former.map_or("0".repeat(40), |it| it.0.clone()),
        );
        out.field("master_repl_offset", history.end());
        out.field(
            "second_repl_offset",
            former.map_or(-1, |it| it.1 as i64 + 1),
        );
        out.field("repl_backlog_active", flag(history.position().is_some()));
        out.field("repl_backlog_size", cx.config.repl_backlog_size);
        out.field("repl_backlog_first_byte_offset", history.start() + 1);
        out.field("repl_backlog_histlen", history.end() - history.start());
    });
}
