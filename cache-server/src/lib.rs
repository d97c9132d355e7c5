//! A Redis-compatible cache server.
//!
//! A request enters by `connection`, is parsed by `resp` and run by `engine`, which finds its
//! handler in `command` and locks its part of the `keyspace`.

pub mod clients;
mod command;
pub mod config;
mod connection;
pub mod engine;
pub mod error;
pub mod glob;
mod housekeeping;
pub mod keyspace;
mod loops;
mod memory;
pub mod number;
pub mod rdb;
pub mod resp;
mod server;
mod stats;
pub mod value;
pub mod words;

pub use config::{Config, ConfigError};
pub use server::{Handle, Server, StartError};
