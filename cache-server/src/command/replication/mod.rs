//! Replication commands.

mod roles;
mod sync;
mod wait;

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    let parts = [roles::commands(), sync::commands(), wait::commands()];
    parts.into_iter().flatten().collect()
}
