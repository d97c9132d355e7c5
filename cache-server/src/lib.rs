//! A Redis-compatible cache server.

pub mod config;
pub mod glob;
pub mod number;
pub mod rdb;
pub mod value;
pub mod words;

pub use config::{Config, ConfigError};
