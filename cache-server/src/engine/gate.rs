//! Who may run a command, and who hears that it ran.

use std::time::Duration;

use super::client::Client;
use super::context::Context;
use super::shared::Shared;
use super::spec::Command;
use crate::error::{Error, Result};

/// Decides on a new connection. An error is sent to it, and then it is closed.
pub fn greet(_server: &Shared, _client: &mut Client) -> Result {
    Ok(())
}

#[inline]
pub fn is_authenticated(_cx: &Context) -> bool {
    true
}

pub fn authenticate(_cx: &mut Context, _user: &[u8], _password: &[u8]) -> Result {
    Err(Error::new("ERR this server has no users"))
}

/// Whether the client may run `argv` on keys that only the data will name.
pub fn may_read_every_key(_cx: &Context, _argv: &[&[u8]]) -> bool {
    true
}

/// Returns the client to the state of a new connection.
pub fn reset(_cx: &mut Context) {}

/// Runs before a command is queued or run, and again for each command of a transaction.
#[inline]
pub fn admit(_cx: &mut Context, _command: &'static Command, _argv: &[&[u8]]) -> Result {
    Ok(())
}

/// Runs after every command, nested ones included, while its locks are still held.
#[inline]
pub fn observe(_cx: &mut Context, _command: &'static Command, _argv: &[&[u8]], _took: Duration) {}
