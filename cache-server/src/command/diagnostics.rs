//! SLOWLOG, LATENCY and MONITOR.

use std::fmt::Write;

use super::prelude::*;
use crate::diagnostics::latency::History;
use crate::stats::{CommandStat, Counter, DURATION_BUCKETS};

const GRAPH_ROWS: i64 = 4;

fn monitor(cx: &mut Context, _: Args) -> Result {
    if cx.origin == Origin::Transaction {
        return Err(Error::fixed(
            "ERR MONITOR isn't allowed for DENY BLOCKING client",
        ));
    }
    cx.server.diagnostics.monitors.add(&cx.client.peer);
    cx.reply.ok();
    Ok(())
}

fn slowlog_get(cx: &mut Context, mut args: Args) -> Result {
    args.at_most(1)?;
    let count = match args.optional().map_or(Ok(10), integer) {
        Ok(-1) => usize::MAX,
        Ok(count @ 0..) => count as usize,
        _ => {
            return Err(Error::fixed(
                "ERR count should be greater than or equal to -1",
            ));
        }
    };
    let log = cx.server.diagnostics.slowlog.lock();
    let reply = &mut *cx.reply;
    reply.array(count.min(log.entries.len()));
    for entry in log.entries.iter().take(count) {
        reply.array(6);
        reply.count(entry.id);
        reply.integer(entry.unix_secs);
        reply.integer(entry.took.as_micros() as i64);
        reply.bulks(&entry.argv);
        reply.text(&entry.address);
        reply.text(&entry.client_name);
    }
    Ok(())
}

fn slowlog_len(cx: &mut Context, _: Args) -> Result {
    cx.reply
        .count(cx.server.diagnostics.slowlog.lock().entries.len());
    Ok(())
}

fn slowlog_reset(cx: &mut Context, _: Args) -> Result {
    cx.server.diagnostics.slowlog.lock().entries.clear();
    cx.reply.ok();
    Ok(())
}

fn latest(cx: &mut Context, _: Args) -> Result {
    let spikes = cx.server.diagnostics.spikes.lock();
    cx.reply.array(spikes.len());
    for (event, history) in spikes.iter() {
        let last = history.samples.back().copied().unwrap_or_default();
        cx.reply.array(4);
        cx.reply.text(event);
        for number in [last.unix_secs, last.millis, history.worst_millis] {
            cx.reply.integer(number);
        }
    }
    Ok(())
}

fn history(cx: &mut Context, mut args: Args) -> Result {
    let spikes = cx.server.diagnostics.spikes.lock();
    let history = spikes.get(&*lossy(args.bytes()?));
    cx.reply
        .array(history.map_or(0, |history| history.samples.len()));
    for sample in history.iter().flat_map(|history| &history.samples) {
        cx.reply.array(2);
        cx.reply.integer(sample.unix_secs);
        cx.reply.integer(sample.millis);
    }
    Ok(())
}

fn latency_reset(cx: &mut Context, mut args: Args) -> Result {
    let mut spikes = cx.server.diagnostics.spikes.lock();
    let events = args.rest();
    let before = spikes.len();
    spikes.retain(|event, _| !events.is_empty() && !events.contains(&event.as_bytes()));
    cx.reply.count(before - spikes.len());
    Ok(())
}

/// A line of figures, and the highest of the samples kept.
fn summary(event: &str, history: &History) -> (String, i64) {
    let millis = history.samples.iter().map(|sample| sample.millis);
    let low = millis.clone().min().unwrap_or(0);
    let high = millis.max().unwrap_or(0);
    let worst = history.worst_millis;
    (
        format!("{event} - high {high} ms, low {low} ms (all time high {worst} ms)\n"),
        high,
    )
}

fn graph(cx: &mut Context, mut args: Args) -> Result {
    let spikes = cx.server.diagnostics.spikes.lock();
    let event = lossy(args.bytes()?);
    let missing = || Error::new(format!("ERR No samples available for event '{event}'"));
    let history = spikes.get(&*event).ok_or_else(missing)?;
    let (mut text, high) = summary(&event, history);
    for row in (0..GRAPH_ROWS).rev() {
        let cell = |millis| {
            if millis * GRAPH_ROWS > high * row {
                '#'
            } else {
                ' '
            }
        };
        text.extend(history.samples.iter().map(|sample| cell(sample.millis)));
        text.push('\n');
    }
    cx.reply.verbatim(&text);
    Ok(())
}

fn doctor(cx: &mut Context, _: Args) -> Result {
    let spikes = cx.server.diagnostics.spikes.lock();
    let mut text: String = spikes
        .iter()
        .map(|(event, own)| summary(event, own).0)
        .collect();
    let _ = match (spikes.is_empty(), cx.config.latency_monitor_threshold_ms) {
        (true, 0) => writeln!(
            text,
            "The monitor is off. Set latency-monitor-threshold (in ms)."
        ),
        (true, threshold) => writeln!(text, "No command has taken {threshold} ms or more."),
        (false, _) => writeln!(
            text,
            "SLOWLOG GET names the commands behind 'command'. Spikes of 'fast-command' suggest \
             that the machine is short of CPU or is swapping."
        ),
    };
    cx.reply.verbatim(&text);
    Ok(())
}

fn histogram(cx: &mut Context, mut args: Args) -> Result {
    let names = args.rest();
    let stats = &cx.server.stats;
    let is_named = |command: &Command| {
        let container = command.name.split('|').next().unwrap_or_default();
        let is = |own: &str| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(own.as_bytes()))
        };
        names.is_empty() || is(command.name) || is(container)
    };
    let mark = cx.reply.mark();
    let mut shown = 0;
    for command in cx
        .server
        .commands
        .all()
        .filter(|own| cx.config.latency_tracking && is_named(own))
    {
        let calls = stats.total((command.id, CommandStat::Calls)) as usize;
        let count = |bucket| stats.total(Counter::of_duration(command.id, bucket)) as usize;
        if calls > 0 {
            cx.reply.text(command.name);
            write_histogram(cx.reply, calls, (0..DURATION_BUCKETS).map(count).collect());
            shown += 1;
        }
    }
    cx.reply.map_at(mark, shown);
    Ok(())
}

/// Calls of under a microsecond are not counted as they happen: they are all the others.
fn write_histogram(reply: &mut Reply, calls: usize, mut counts: Vec<usize>) {
    counts.insert(0, calls.saturating_sub(counts.iter().sum()));
    reply.map(2);
    reply.field("calls").count(calls);
    reply
        .field("histogram_usec")
        .map(counts.iter().filter(|count| **count > 0).count());
    let mut so_far = 0;
    for (power, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        so_far += count;
        reply.count(1 << power);
        reply.count(so_far);
    }
}

pub fn commands() -> Vec<Command> {
    let flags = ADMIN | LOADING | STALE;
    let slowlog = [
        Command::new("slowlog|get", -2, flags, slowlog_get),
        Command::new("slowlog|len", 2, flags, slowlog_len),
        Command::new("slowlog|reset", 2, flags, slowlog_reset),
    ];
    let flags = flags | NOSCRIPT;
    let latency = [
        Command::new("latency|doctor", 2, flags, doctor),
        Command::new("latency|graph", 3, flags, graph),
        Command::new("latency|histogram", -2, flags, histogram),
        Command::new("latency|history", 3, flags, history),
        Command::new("latency|latest", 2, flags, latest),
        Command::new("latency|reset", -2, flags, latency_reset),
    ];
    vec![
        Command::new("monitor", 1, flags, monitor),
        Command::container("slowlog", slowlog),
        Command::container("latency", latency),
    ]
}
