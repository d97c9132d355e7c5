//! Deletes the keys that fit patterns: wildcards, widened templates and sweeps of whole tables.
//!
//! Redis can find them only by scanning, so all the patterns that are waiting share one pass.
//! The included server needs no scan.

mod index;
mod pass;
mod sweeper;
mod walk;

pub use index::{Fields, Index, Job};
pub use sweeper::{Request, SweepName, Sweeper};
pub use walk::{Inside, Walk};
