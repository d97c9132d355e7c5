//! EVAL, SCRIPT, FCALL and FUNCTION. Whatever touches an interpreter runs in exclusive mode.

mod eval;
mod function;
mod run;
mod syntax;

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    let rows = eval::commands().into_iter().chain(function::commands());
    family(Category::SCRIPTING, rows)
}
