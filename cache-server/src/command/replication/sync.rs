//! The commands by which another server becomes a replica of this one.

use crate::command::prelude::*;
use crate::config::is_host;
use crate::links;
use crate::replication::Request;
use crate::standing::Condition;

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
    if cx.server.replication.is_failing_over() {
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
    let id = lossy(args.bytes()?).into_owned();
    let next = args.integer()?;
    if args.eat("failover") {
        cx.refuse_in_cluster("ERR PSYNC FAILOVER not allowed in cluster mode.")?;
        if !cx.server.standing.has(Condition::REPLICA) {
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

pub fn commands() -> Vec<Command> {
    let admin = ADMIN | NOSCRIPT;
    let sync: Handler = |cx, _| enlist(cx, Request::Sync);
    vec![
        Command::new(
            "replconf",
            -1,
            admin | LOADING | STALE | ALLOW_BUSY,
            replconf,
        ),
        Command::new("sync", 1, admin | NO_MULTI, sync),
        Command::new("psync", -3, admin | NO_MULTI | EXCLUSIVE, psync),
    ]
}
