//! What the subcommands of SENTINEL act on.

use std::sync::Arc;

use crate::command::prelude::*;
use crate::sentinel::Sentinel;

pub const NO_SUCH_GROUP: Error = Error::fixed("ERR No such master with that name");

pub fn sentinel<'a>(cx: &Context<'a>) -> &'a Arc<Sentinel> {
    let sentinel = cx.server.sentinel.get();
    sentinel.expect("only a Sentinel has these commands")
}

pub fn text<'a>(args: &mut Args<'a>) -> Result<&'a str> {
    str::from_utf8(args.bytes()?).or(Err(Error::fixed("ERR argument must be valid UTF-8")))
}
