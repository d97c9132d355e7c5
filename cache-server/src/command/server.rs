//! Commands about the server itself.

use super::prelude::*;
use crate::engine::unix_nanos;
use crate::{OWN_VERSION, REDIS_VERSION};

fn time(cx: &mut Context, _: Args) -> Result {
    let micros = unix_nanos() / 1000;
    cx.reply.array(2);
    cx.reply.bulk_integer(micros / 1_000_000);
    cx.reply.bulk_integer(micros % 1_000_000);
    Ok(())
}

fn lolwut(cx: &mut Context, _: Args) -> Result {
    cx.reply.verbatim(&format!(
        "Unstale {OWN_VERSION}, Redis ver. {REDIS_VERSION}\n"
    ));
    Ok(())
}

fn module_list(cx: &mut Context, _: Args) -> Result {
    cx.reply.array(0);
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("time", 1, LOADING | STALE | FAST, time),
        Command::new("lolwut", -1, READONLY | FAST, lolwut),
        Command::container(
            "module",
            [Command::new(
                "module|list",
                2,
                ADMIN | NOSCRIPT,
                module_list,
            )],
        ),
    ]
}
