//! WAIT and WAITAOF.

use std::time::Duration;

use crate::command::prelude::*;
use crate::effects::Extent;
use crate::engine::Acks;
use crate::standing::Condition;

const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

fn await_acks(
    cx: &mut Context,
    replicas: i64,
    own_disk: Option<bool>,
    timeout: Option<Duration>,
) -> Result {
    let server = cx.server;
    let effects = &cx.server.keyspace.effects;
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
    if replicas > 0 && !server.replication.is_failing_over() {
        effects.history(|history| history.announce(GETACK));
    }
    if own_disk == Some(true) {
        server.persistence.syncs.ring();
    }
    cx.block(Wait::for_acks(acks, timeout))
}

fn refuse_on_replica(cx: &Context, command: &str) -> Result {
    match cx.server.standing.has(Condition::REPLICA) {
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

pub fn commands() -> Vec<Command> {
    let rows = [
        Command::new("wait", 3, Flags::empty(), wait),
        Command::new("waitaof", 4, Flags::empty(), waitaof),
    ];
    family(Category::CONNECTION, rows)
}
