//! Keeps mirrors and Bloom filters equal to their tables.
//!
//! A change only names an entry of a mirror. [`copier`] then reads that entry's rows from MySQL and
//! stores what it finds, so this work commutes as deletions do, and a retry or a replay needs nothing
//! of its own. Where entries cannot be named, a [`pass`] goes over the whole table: for the
//! [`warmer`] when a rule widens, and for the [`command`] `unstale warm`.

mod command;
mod copier;
mod pass;
mod stream;
mod tables;
mod warmer;

pub use command::{Tally, Warm, WarmError};
pub use stream::Mirrors;
pub use tables::Target;
pub use warmer::{Wanted, Warmer};
