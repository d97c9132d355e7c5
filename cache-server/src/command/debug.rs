//! DEBUG: the subcommands that test clients and do not depend on Redis's internals.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::prelude::*;

const HELP: [&str; 5] = [
    "DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
    "LOG <message>",
    "PROTOCOL <type>",
    "SET-ACTIVE-EXPIRE <0|1>",
    "SLEEP <seconds>",
];
/// How often a sleep looks for a shutdown.
const NAP: Duration = Duration::from_millis(50);

fn debug(cx: &mut Context, mut args: Args) -> Result {
    if !cx
        .config
        .enable_debug_command
        .allows(cx.client.peer.endpoints.is_local)
    {
        return Err(Error::fixed(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \
             \"local\", you can run it from a local connection, otherwise you need to set this \
             option in the configuration file, and then restart the server.",
        ));
    }
    match (&*Keyword::of(args.bytes()?), args.rest()) {
        ("help", []) => {
            cx.reply.array(HELP.len());
            HELP.iter().for_each(|line| cx.reply.simple(line));
            return Ok(());
        }
        ("protocol", [name]) => return sample(cx.reply, &Keyword::of(name)),
        ("log", [message]) => tracing::warn!("DEBUG LOG: {:?}", lossy(message)),
        ("set-active-expire", [on]) => cx.server.active_expiry.store(integer(on)? != 0, Relaxed),
        ("sleep", [seconds]) => {
            let length = Duration::try_from_secs_f64(float(seconds)?).unwrap_or_default();
            let started = Instant::now();
            while started.elapsed() < length && !cx.server.stopping.is_cancelled() {
                std::thread::sleep(length.saturating_sub(started.elapsed()).min(NAP));
            }
        }
        _ => return Err(Error::subcommand_syntax(args.all())),
    }
    cx.reply.ok();
    Ok(())
}

/// A reply of the named type, with the values that the tests of client libraries expect.
fn sample(reply: &mut Reply, name: &str) -> Result {
    match name {
        "string" => reply.text("Hello World"),
        "integer" => reply.integer(12345),
        "double" => reply.double(3141.0 / 1000.0),
        "bignum" => reply.big_number(b"1234567999999999999999999999999999999"),
        "null" => reply.null(),
        "true" | "false" => reply.boolean(name == "true"),
        "verbatim" => reply.verbatim("This is a verbatim\nstring"),
        "array" | "set" => {
            if name == "set" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|item| reply.integer(item));
        }
        "map" => {
            reply.map(3);
            for key in 0..3 {
                reply.integer(key);
                reply.boolean(key == 1);
            }
        }
        _ => {
            return Err(Error::fixed(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|verbatim|true|false",
            ));
        }
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![Command::new(
        "debug",
        -2,
        ADMIN | NOSCRIPT | LOADING | STALE | EXCLUSIVE,
        debug,
    )]
}
