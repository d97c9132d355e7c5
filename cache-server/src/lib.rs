//! A Redis-compatible cache server.
//!
//! A request enters by `connection`, is parsed by `resp` and run by `engine`, which finds its
//! handler in `command` and locks its part of the `keyspace`.

pub mod clients;
mod command;
pub mod config;
mod connection;
mod diagnostics;
pub mod engine;
pub mod error;
pub mod glob;
mod guard;
mod housekeeping;
pub mod keyspace;
mod listen;
mod loops;
mod memory;
pub mod number;
pub mod rdb;
pub mod resp;
mod script;
mod server;
mod stats;
mod tls;
pub mod value;
pub mod words;

pub use config::{Config, ConfigError};
pub use server::{Handle, Server, StartError};

/// The command set that clients may rely on.
const REDIS_VERSION: &str = "7.2.11";
