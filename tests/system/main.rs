//! The `unstale` binary against real services, a module per topic.

mod actions;
mod applications;
mod binlog;
mod chaos;
mod clients;
mod cluster;
mod crashes;
mod docker;
mod durability;
mod exact_keys;
mod groups;
mod guard;
mod manual;
mod other_tools;
mod packaging;
mod refusals;
mod sentinel;

/// The binary under test.
pub const UNSTALE: &str = env!("CARGO_BIN_EXE_unstale");

mod commands;
