//! Stream commands.

mod append;
mod claim;
mod delete;
mod delivery;
mod groups;
mod ids;
mod info;
mod pending;
mod producers;
mod range;
mod read;
mod trim;

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    let parts = [
        append::commands(),
        producers::commands(),
        trim::commands(),
        delete::commands(),
        range::commands(),
        read::commands(),
        groups::commands(),
        pending::commands(),
        claim::commands(),
        info::commands(),
    ];
    family(Category::STREAM, parts.into_iter().flatten())
}
