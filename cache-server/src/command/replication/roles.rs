//! Showing and changing whether this server is a primary or a replica.

use std::time::{Duration, Instant};

use crate::command::prelude::*;
use crate::config::{Address, is_host};
use crate::engine::Paused;
use crate::links;
use crate::replication::{Failover, Link, Stage};

/// `None` for `NO ONE`.
fn address(args: &mut Args) -> Result<Option<Address>> {
    let host = lossy(args.bytes()?);
    let port = lossy(args.bytes()?);
    let address =
        Address::parse(&format!("{host} {port}")).and_then(|address| match is_host(&host) {
            true => Ok(address),
            false => Err("Invalid host".to_owned()),
        });
    address.map_err(|problem| Error::new(format!("ERR {problem}")))
}

fn replicaof(cx: &mut Context, mut args: Args) -> Result {
    cx.refuse_in_cluster("ERR REPLICAOF not allowed in cluster mode.")?;
    if cx.server.replication.is_failing_over() {
        return Err(Error::fixed(
            "ERR REPLICAOF not allowed while failing over.",
        ));
    }
    match address(&mut args)? {
        None => links::promote(cx),
        Some(address) if Some(&address) == cx.config.replicaof.as_ref() => {
            cx.reply.simple("OK Already connected to specified master");
            return Ok(());
        }
        Some(address) => links::follow(cx, address),
    }
    cx.reply.ok();
    Ok(())
}

fn role(cx: &mut Context, _: Args) -> Result {
    let offset = cx.server.keyspace.effects.stream_end() as i64;
    let state = cx.server.replication.state.lock();
    let reply = &mut *cx.reply;
    let Some(primary) = &state.primary else {
        reply.array(3);
        reply.text("master");
        reply.integer(offset);
        reply.array(state.online_replicas().count());
        for replica in state.online_replicas() {
            let Address { host, port } = replica.address.clone();
            reply.bulks([host, port.to_string(), replica.applied.to_string()]);
        }
        return Ok(());
    };
    reply.array(5);
    reply.text("slave");
    reply.text(&primary.address.host);
    reply.count(primary.address.port.into());
    reply.text(match primary.link {
        Link::Down => "connect",
        Link::Connecting => "connecting",
        Link::Syncing => "sync",
        Link::Up => "connected",
    });
    reply.integer(if primary.link == Link::Up { offset } else { -1 });
    Ok(())
}

fn parse_failover(mut args: Args) -> Result<Failover> {
    let mut plan = Failover {
        target: None,
        deadline: None,
        is_forced: false,
        is_handing_over: false,
    };
    while let Some(word) = args.keyword() {
        match &*word {
            "to" if plan.target.is_none() => {
                plan.target = Some(address(&mut args)?.ok_or(Error::SYNTAX)?)
            }
            "force" if !plan.is_forced => plan.is_forced = true,
            "timeout" if plan.deadline.is_none() => {
                let ms = u64::try_from(args.integer()?).ok().filter(|ms| *ms > 0);
                let ms = ms.ok_or(Error::fixed("ERR FAILOVER timeout must be greater than 0"))?;
                plan.deadline = Instant::now().checked_add(Duration::from_millis(ms));
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(plan)
}

fn failover(cx: &mut Context, mut args: Args) -> Result {
    cx.refuse_in_cluster(
        "ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.",
    )?;
    if args.len() == 1 && args.eat("abort") {
        cx.reply.ok();
        let aborted = links::abort_failover(cx, "a client asked for that").then_some(());
        return aborted.ok_or(Error::fixed("ERR No failover in progress."));
    }
    let plan = parse_failover(args)?;
    let mut state = cx.server.replication.state.lock();
    let mut replicas = state.replicas.values();
    let stage = plan
        .target
        .as_ref()
        .map(|target| replicas.find(|it| it.address == *target).map(|it| it.stage));
    let refusal = match stage {
        _ if state.failover.is_some() => "ERR FAILOVER already in progress.",
        _ if state.primary.is_some() => "ERR FAILOVER is not valid when server is a replica.",
        _ if state.replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
        _ if plan.is_forced && (plan.deadline.is_none() || plan.target.is_none()) => {
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
        }
        Some(None) => "ERR FAILOVER target HOST and PORT is not a replica.",
        Some(Some(stage)) if stage != Stage::Online => "ERR FAILOVER target replica is not online.",
        _ => {
            state.failover = Some(plan);
            cx.server.pause.begin(Paused::Writes, i64::MAX, cx.db.now());
            cx.reply.ok();
            return Ok(());
        }
    };
    Err(Error::fixed(refusal))
}

pub fn commands() -> Vec<Command> {
    let changes_role = ADMIN | NOSCRIPT | STALE | EXCLUSIVE;
    vec![
        Command::new("role", 1, LOADING | STALE | NOSCRIPT | FAST, role)
            .category(Category::ADMIN | Category::DANGEROUS),
        Command::new("replicaof", 3, changes_role, replicaof),
        Command::new("slaveof", 3, changes_role, replicaof),
        Command::new("failover", -1, changes_role, failover),
    ]
}
