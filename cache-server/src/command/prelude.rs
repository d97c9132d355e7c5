//! What every family of commands needs.

pub use super::fields::MapFields;
pub use crate::engine::spec::*;
pub use crate::engine::{Args, Context, Keyword, Origin, Wait, float, integer};
pub use crate::error::{Error, Result, lossy};
pub use crate::keyspace::{Db, Entry, Event, Ttl, Value};
pub use crate::resp::{Protocol, Reply};
