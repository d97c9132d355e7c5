//! A Redis-compatible cache server.
//!
//! A request enters by `connection`, is parsed by `resp` and run by `engine`, which finds its
//! handler in `command` and locks its part of the `keyspace`.
//! Its `effects` go on to files, through `storage`, and to replicas, through `links`.

mod bell;
mod bus;
pub mod clients;
mod cluster;
mod command;
pub mod config;
mod connection;
mod diagnostics;
mod effects;
pub mod engine;
pub mod error;
pub mod glob;
mod guard;
mod housekeeping;
pub mod keyspace;
mod links;
mod listen;
mod loops;
mod memory;
pub mod number;
mod outgoing;
mod persistence;
pub mod rdb;
mod replication;
pub mod resp;
mod script;
mod sentinel;
mod server;
mod standing;
mod stats;
mod storage;
mod tls;
pub mod value;
pub mod words;

pub use config::{Config, ConfigError};
pub use persistence::Error as StorageError;
pub use server::{Handle, Server, StartError};

/// The command set that clients may rely on.
const REDIS_VERSION: &str = "7.2.11";
