//! Choosing a role, becoming a replica of this server, and waiting for replicas.

use std::time::{Duration, Instant};

use super::prelude::*;
use crate::config::{Address, is_host};
use crate::effects::Extent;
use crate::engine::{Acks, Paused};
use crate::links;
use crate::replication::{Failover, Link, Request, Stage};
use crate::standing::Condition;

const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

fn is_replica(cx: &Context) -> bool {
    cx.server.standing.has(Condition::REPLICA)
}

fn is_failing_over(cx: &Context) -> bool {
    cx.server.replication.state.lock().failover.is_some()
}

/// `None` for `NO ONE`.
fn address(args: &mut Args) -> Result<Option<Address>> {
    let (host, port) = (lossy(args.bytes()?), lossy(args.bytes()?));
    let address =
        Address::parse(&format!("{host} {port}")).and_then(|address| match is_host(&host) {
            true => Ok(address),
            false => Err("Invalid host".to_owned()),
        });
    address.map_err(|problem| Error::new(format!("ERR {problem}")))
}

fn replicaof(cx: &mut Context, mut args: Args) -> Result {
    cx.refuse_in_cluster("ERR REPLICAOF not allowed in cluster mode.")?;
    if is_failing_over(cx) {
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
    let offset = cx.server.keyspace.effects.history(|history| history.end()) as i64;
    let (state, reply) = (cx.server.replication.state.lock(), &mut *cx.reply);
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

fn replconf(cx: &mut Context, mut args: Args) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let applicant = cx.client.applicant.get_or_insert_default();
    while let Some(option) = args.optional() {
        match &*Keyword::of(option) {
            "listening-port" => applicant.port = args.integer_in(0..=u16::MAX.into())? as u16,
            "ip-address" => {
                let host = Some(lossy(args.bytes()?).into_owned()).filter(|host| is_host(host));
                applicant.host = Some(host.ok_or(Error::fixed("ERR Invalid host"))?);
            }
            "capa" => applicant.takes_marker |= args.bytes()?.eq_ignore_ascii_case(b"eof"),
            "rdb-only" => applicant.wants_only_snapshot = args.integer_in(0..=1)? == 1,
            "version" => _ = args.bytes()?,
            // These pass between linked servers, and never have a reply.
            "ack" | "getack" => return Ok(()),
            _ => {
                return Err(Error::new(format!(
                    "ERR Unrecognized REPLCONF option: {}",
                    lossy(option)
                )));
            }
        }
    }
    cx.reply.ok();
    Ok(())
}

/// The connection goes to [`links::feed`] once its earlier replies are sent.
fn enlist(cx: &mut Context, request: Request) -> Result {
    if is_failing_over(cx) {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
    } else if cx.server.standing.has(Condition::LINK_DOWN) {
        return Err(Error::fixed(
            "NOMASTERLINK Can't SYNC while not connected with my master",
        ));
    }
    cx.client.applicant.get_or_insert_default().request = Some(request);
    cx.client.closing = true;
    Ok(())
}

fn psync(cx: &mut Context, mut args: Args) -> Result {
    let (id, next) = (lossy(args.bytes()?).into_owned(), args.integer()?);
    if args.eat("failover") {
        cx.refuse_in_cluster("ERR PSYNC FAILOVER not allowed in cluster mode.")?;
        if !is_replica(cx) {
            return Err(Error::fixed(
                "ERR PSYNC FAILOVER can't be sent to a master.",
            ));
        } else if cx
            .server
            .keyspace
            .effects
            .history(|history| history.id() != id)
        {
            return Err(Error::fixed(
                "ERR PSYNC FAILOVER replid must match my replid.",
            ));
        }
        links::promote(cx);
    }
    let offset = u64::try_from(next)
        .ok()
        .and_then(|next| next.checked_sub(1));
    enlist(cx, Request::Psync(offset.map(|offset| (id, offset))))
}

fn await_acks(
    cx: &mut Context,
    replicas: i64,
    own_disk: Option<bool>,
    timeout: Option<Duration>,
) -> Result {
    let (server, effects) = (cx.server, &cx.server.keyspace.effects);
    let extent = Extent {
        file: effects.file_end(),
        stream: effects.history(|history| history.last_change()),
    };
    let replicas = replicas.max(0) as usize;
    let acks = Acks {
        extent,
        replicas,
        own_disk,
    };
    if acks.have_come(server) || !cx.may_block() {
        acks.report(server, cx.reply);
        return Ok(());
    }
    if replicas > 0 && !is_failing_over(cx) {
        effects.history(|history| history.announce(GETACK));
    }
    if own_disk == Some(true) {
        server.persistence.syncs.ring();
    }
    cx.block(Wait::for_acks(acks, timeout))
}

fn refuse_on_replica(cx: &Context, command: &str) -> Result {
    match is_replica(cx) {
        true => Err(Error::new(format!(
            "ERR {command} cannot be used with replica instances."
        ))),
        false => Ok(()),
    }
}

fn wait(cx: &mut Context, mut args: Args) -> Result {
    refuse_on_replica(cx, "WAIT")?;
    await_acks(cx, args.integer()?, None, args.timeout_millis()?)
}

fn waitaof(cx: &mut Context, mut args: Args) -> Result {
    let (is_local, replicas) = (args.integer_in(0..=1)? == 1, args.count()?);
    let timeout = args.timeout_millis()?;
    refuse_on_replica(cx, "WAITAOF")?;
    if is_local && !cx.config.appendonly {
        return Err(Error::fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    await_acks(cx, replicas as i64, Some(is_local), timeout)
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
    let (plan, mut state) = (parse_failover(args)?, cx.server.replication.state.lock());
    let mut replicas = state.replicas.values();
    let stage = (plan.target.as_ref())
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
            (cx.server.pause).begin(Paused::Writes, i64::MAX, cx.db.now());
            cx.reply.ok();
            return Ok(());
        }
    };
    Err(Error::fixed(refusal))
}

pub fn commands() -> Vec<Command> {
    let (any_time, admin) = (LOADING | STALE, ADMIN | NOSCRIPT);
    vec![
        Command::new("role", 1, any_time | NOSCRIPT | FAST, role)
            .category(Category::ADMIN | Category::DANGEROUS),
        Command::new("replicaof", 3, admin | STALE | EXCLUSIVE, replicaof),
        Command::new("slaveof", 3, admin | STALE | EXCLUSIVE, replicaof),
        Command::new("failover", -1, admin | STALE | EXCLUSIVE, failover),
        Command::new("replconf", -1, admin | any_time | ALLOW_BUSY, replconf),
        Command::new("sync", 1, admin | NO_MULTI, |cx, _| {
            enlist(cx, Request::Sync)
        }),
        Command::new("psync", -3, admin | NO_MULTI | EXCLUSIVE, psync),
        Command::new("wait", 3, Flags::empty(), wait).category(Category::CONNECTION),
        Command::new("waitaof", 4, Flags::empty(), waitaof).category(Category::CONNECTION),
    ]
}
