//! A Redis-compatible cache server.

pub mod glob;
pub mod number;
