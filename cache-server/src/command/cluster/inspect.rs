//! The subcommands of CLUSTER that only look.

use std::sync::atomic::Ordering::Relaxed;

use unstale_schemas::slot::slot_of;

use super::arguments::{cluster, node_id, slot};
use crate::cluster::listing::describe;
use crate::cluster::{Health, KINDS, Node, Roster};
use crate::command::fields::Report;
use crate::command::prelude::*;
use crate::config::EndpointType;
use crate::engine::route::{host_for, port_for};
use crate::standing::Condition;

fn port(cx: &Context, node: &Node) -> u16 {
    port_for(cx.config, &cx.client.peer.endpoints.local, node)
}

fn info(cx: &mut Context, _: Args) -> Result {
    let cluster = cluster(cx)?;
    let machine = cluster.machine.lock();
    let roster = &machine.roster;
    let slots = |chosen: fn(&Node) -> bool| -> usize {
        let owners = roster.voters().filter(|node| chosen(node));
        owners.map(|node| node.slots.len()).sum()
    };
    let mut out = Report::default();
    let is_up = cluster.is_up(cx.db.now());
    let suspected = slots(|node| node.health == Health::Suspected);
    let own_epoch = roster.head_of(roster.myself()).config_epoch;
    out.field("cluster_state", if is_up { "ok" } else { "fail" });
    out.field("cluster_slots_assigned", slots(|_| true));
    out.field("cluster_slots_ok", slots(Node::is_well));
    out.field("cluster_slots_pfail", suspected);
    out.field("cluster_slots_fail", slots(Node::has_failed));
    out.field("cluster_known_nodes", roster.nodes.len());
    out.field("cluster_size", roster.voters().count());
    out.field("cluster_current_epoch", roster.current_epoch);
    out.field("cluster_my_epoch", own_epoch);
    for (way, counts) in [("sent", &machine.sent), ("received", &machine.received)] {
        for (kind, count) in KINDS.iter().zip(counts).filter(|(_, count)| **count > 0) {
            out.field(format_args!("cluster_stats_messages_{kind}_{way}"), count);
        }
        let total: u64 = counts.iter().sum();
        out.field(format_args!("cluster_stats_messages_{way}"), total);
    }
    let overflows = cluster.overflowed_links.load(Relaxed);
    out.field("total_cluster_links_buffer_limit_exceeded", overflows);
    cx.reply.verbatim(&out.0);
    Ok(())
}

fn nodes(cx: &mut Context, _: Args) -> Result {
    let roster = &cluster(cx)?.machine.lock().roster;
    let lines = roster
        .nodes
        .values()
        .map(|node| describe(roster, node, port(cx, node)) + "\n");
    let text: String = lines.collect();
    cx.reply.verbatim(&text);
    Ok(())
}

fn replicas(cx: &mut Context, mut args: Args) -> Result {
    let machine = cluster(cx)?.machine.lock();
    let roster = &machine.roster;
    let primary = machine.known(node_id(&mut args)?)?;
    if primary.primary.is_some() {
        return Err(Error::fixed("ERR The specified node is not a master"));
    }
    let lines = roster
        .replicas_of(primary.id)
        .map(|node| describe(roster, node, port(cx, node)));
    let lines: Vec<_> = lines.collect();
    cx.reply.bulks(lines);
    Ok(())
}

fn offset_of(cx: &Context, roster: &Roster, node: &Node) -> u64 {
    match node.id == roster.me {
        true => cx.server.keyspace.effects.stream_end(),
        false => node.offset,
    }
}

/// Whether a node has its primary's data, as far as its offset tells.
fn has_loaded(cx: &Context, roster: &Roster, node: &Node) -> bool {
    match node.id == roster.me {
        true => !cx.server.standing.has(Condition::LOADING),
        false => node.offset > 0 || roster.head_of(node).offset == 0 || node.primary.is_none(),
    }
}

fn write_contact(cx: &mut Context, node: &Node) {
    let preferred = cx.config.cluster.preferred_endpoint_type;
    let ip = &*node.endpoint.host;
    let hostname = &*node.names.hostname;
    let others = [
        (preferred != EndpointType::Ip).then_some(("ip", ip)),
        (preferred != EndpointType::Hostname && !hostname.is_empty())
            .then_some(("hostname", hostname)),
    ];
    cx.reply.array(4);
    cx.reply
        .bulk_or_null(host_for(cx.config, node).map(str::as_bytes));
    cx.reply.count(port(cx, node).into());
    cx.reply.bulk(node.id.as_bytes());
    cx.reply.map(others.iter().flatten().count());
    for (name, value) in others.into_iter().flatten() {
        cx.reply.field(name).text(value);
    }
}

fn slots(cx: &mut Context, _: Args) -> Result {
    let roster = &cluster(cx)?.machine.lock().roster;
    let mut ranges = Vec::new();
    for owner in roster.voters() {
        ranges.extend(owner.slots.ranges().into_iter().map(|range| (range, owner)));
    }
    ranges.sort_by_key(|(range, _)| *range.start());
    cx.reply.array(ranges.len());
    for (range, owner) in ranges {
        let is_ready = |node: &&Node| !node.has_failed() && has_loaded(cx, roster, node);
        let replicas: Vec<_> = roster.replicas_of(owner.id).filter(is_ready).collect();
        cx.reply.array(3 + replicas.len());
        cx.reply.count((*range.start()).into());
        cx.reply.count((*range.end()).into());
        write_contact(cx, owner);
        replicas.iter().for_each(|node| write_contact(cx, node));
    }
    Ok(())
}

fn write_member(cx: &mut Context, roster: &Roster, node: &Node) {
    let endpoint = &node.endpoint;
    let offset = offset_of(cx, roster, node);
    let (plain, tls) = endpoint.client_ports(cx.config.cluster.tls);
    let health = match node.has_failed() {
        true => "fail",
        false if has_loaded(cx, roster, node) => "online",
        false => "loading",
    };
    let ports = [("port", plain), ("tls-port", tls)];
    let ports = ports.iter().filter(|(_, port)| *port != 0);
    let hostname = Some(&*node.names.hostname).filter(|name| !name.is_empty());
    let reply = &mut *cx.reply;
    reply.map(6 + ports.clone().count() + usize::from(hostname.is_some()));
    reply.field("id").bulk(node.id.as_bytes());
    for &(name, port) in ports {
        reply.field(name).count(port.into());
    }
    reply.field("ip").text(&endpoint.host);
    let host = host_for(cx.config, node).unwrap_or_default();
    reply.field("endpoint").text(host);
    if let Some(hostname) = hostname {
        reply.field("hostname").text(hostname);
    }
    let role = node.primary.map_or("master", |_| "replica");
    reply.field("role").text(role);
    reply.field("replication-offset").integer(offset as i64);
    reply.field("health").text(health);
}

fn shards(cx: &mut Context, _: Args) -> Result {
    let roster = &cluster(cx)?.machine.lock().roster;
    let is_head = |node: &&Node| node.is_member() && node.primary.is_none();
    cx.reply
        .array(roster.nodes.values().filter(is_head).count());
    for head in roster.nodes.values().filter(is_head) {
        let ranges = head.slots.ranges();
        cx.reply.map(2);
        cx.reply.field("slots").array(2 * ranges.len());
        for end in ranges.iter().flat_map(|it| [*it.start(), *it.end()]) {
            cx.reply.count(end.into());
        }
        cx.reply
            .field("nodes")
            .array(1 + roster.replicas_of(head.id).count());
        for node in [head].into_iter().chain(roster.replicas_of(head.id)) {
            write_member(cx, roster, node);
        }
    }
    Ok(())
}

fn links(cx: &mut Context, _: Args) -> Result {
    let cluster = cluster(cx)?;
    let machine = cluster.machine.lock();
    let known = cluster.links.lock();
    let ways = |node: &Node| [("to", node.link()), ("from", node.accepted)].map(|it| (node.id, it));
    let links = machine.roster.others().flat_map(ways);
    let links = links.filter_map(|(id, (way, link))| Some((id, way, known.get(&link?)?)));
    let links = Vec::from_iter(links);
    cx.reply.array(links.len());
    for (id, way, facts) in links {
        let backlog = facts.backlog_bytes.load(Relaxed);
        cx.reply.map(6);
        cx.reply.field("direction").text(way);
        cx.reply.field("node").bulk(id.as_bytes());
        cx.reply.field("create-time").integer(facts.created_at);
        let events = if backlog > 0 { "rw" } else { "r" };
        cx.reply.field("events").text(events);
        cx.reply.field("send-buffer-allocated").count(backlog);
        cx.reply.field("send-buffer-used").count(backlog);
    }
    Ok(())
}

fn myid(cx: &mut Context, _: Args) -> Result {
    let id = cluster(cx)?.machine.lock().roster.me;
    cx.reply.bulk(id.as_bytes());
    Ok(())
}

fn myshardid(cx: &mut Context, _: Args) -> Result {
    let roster = &cluster(cx)?.machine.lock().roster;
    cx.reply
        .bulk(roster.head_of(roster.myself()).shard.as_bytes());
    Ok(())
}

fn count_failure_reports(cx: &mut Context, mut args: Args) -> Result {
    let machine = cluster(cx)?.machine.lock();
    cx.reply
        .count(machine.known(node_id(&mut args)?)?.reports.len());
    Ok(())
}

fn keyslot(cx: &mut Context, mut args: Args) -> Result {
    cluster(cx)?;
    cx.reply.count(slot_of(args.bytes()?).into());
    Ok(())
}

fn countkeysinslot(cx: &mut Context, mut args: Args) -> Result {
    cluster(cx)?;
    cx.reply.count(cx.db.count_in_slot(slot(&mut args)?));
    Ok(())
}

fn getkeysinslot(cx: &mut Context, mut args: Args) -> Result {
    cluster(cx)?;
    cx.reply
        .bulks(cx.db.keys_in_slot(slot(&mut args)?, args.count()?));
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let any_time = STALE | LOADING;
    let row = |name, arity, handler| Command::new(name, arity, any_time, handler);
    let admin = |name, handler| Command::new(name, 3, any_time | ADMIN, handler);
    vec![
        row("cluster|info", 2, info),
        row("cluster|nodes", 2, nodes),
        row("cluster|slots", 2, slots),
        row("cluster|shards", 2, shards),
        row("cluster|links", 2, links),
        row("cluster|myid", 2, myid),
        row("cluster|myshardid", 2, myshardid),
        row("cluster|keyslot", 3, keyslot),
        admin("cluster|replicas", replicas),
        admin("cluster|slaves", replicas),
        admin("cluster|count-failure-reports", count_failure_reports),
        Command::new(
            "cluster|countkeysinslot",
            3,
            STALE | EXCLUSIVE,
            countkeysinslot,
        ),
        Command::new("cluster|getkeysinslot", 4, STALE | EXCLUSIVE, getkeysinslot),
    ]
}
