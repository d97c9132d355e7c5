//! The `unstale` binary against real services, a module per topic.

/// The binary under test.
pub const UNSTALE: &str = env!("CARGO_BIN_EXE_unstale");

mod commands;
