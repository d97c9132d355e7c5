//! EVAL, SCRIPT, FCALL and FUNCTION. Whatever touches an interpreter runs in exclusive mode.

mod eval;
mod function;
mod run;

use super::prelude::*;

/// Takes the SYNC or ASYNC that may end a flush. Dropping an interpreter is quick either way.
fn flush_mode(mut args: Args, error: &'static str) -> Result {
    let _ = args.eat("sync") || args.eat("async");
    args.finish().map_err(|_| Error::fixed(error))
}

/// The rows of a command that runs a script, and of its read-only twin.
fn runners(names: [&'static str; 2], handlers: [Handler; 2]) -> [Command; 2] {
    let flags = NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS | EXCLUSIVE;
    [
        Command::new(names[0], -3, flags | MAY_REPLICATE, handlers[0])
            .counted_keys(2, RW | ACCESS | UPDATE),
        Command::new(names[1], -3, flags | READONLY, handlers[1]).counted_keys(2, RO | ACCESS),
    ]
}

pub fn commands() -> Vec<Command> {
    let rows = eval::commands().into_iter().chain(function::commands());
    family(Category::SCRIPTING, rows)
}
