//! Reads MySQL's binlog and publishes row changes.
//!
//! A [`Reader`] runs one `session` after another. In a session, `mysql` supplies events, `stream`
//! turns them into messages with the help of the `catalog`, and `publish` puts those in the log.
//! When another tool reads the binlog, the `relay` takes the place of the sessions.

mod advice;
mod catalog;
mod collation;
mod context;
mod cursor;
mod error;
pub mod gtid;
mod inspect;
mod message;
mod metrics;
#[cfg(test)]
mod mutation;
mod mysql;
mod options;
mod position;
mod publish;
mod reader;
#[cfg(test)]
mod recorder;
mod relay;
mod resume;
pub mod row;
mod separators;
mod session;
pub mod statement;
mod stream;
mod uuid;
mod vet;
pub mod xid;

pub use advice::{Advice, advise};
pub use error::Error;
pub use inspect::inspect;
pub use metrics::Metrics;
pub use mysql::{Field, Index, Outline, Queries, Survey};
pub use options::{Columns, Foreign, Server, SourceOptions, Start, Tls, TlsMode};
pub use reader::Reader;
