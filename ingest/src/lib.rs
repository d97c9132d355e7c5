//! Reads MySQL's binlog and publishes row changes.

mod collation;
mod cursor;
pub mod gtid;
#[cfg(test)]
mod mutation;
pub mod row;
pub mod statement;
mod uuid;
pub mod xid;
