//! Runs commands: what a handler is given, the table of commands, and the steps around each one.

pub mod acl;
mod args;
mod batch;
mod blocking;
mod client;
mod context;
mod dispatch;
pub mod gate;
mod pause;
mod registry;
mod room;
mod shared;
pub mod spec;
mod timing;

pub use args::{Args, Keyword, float, integer};
pub use batch::{Stop, Turn};
pub use blocking::Wait;
pub use client::{Client, Replies, Transaction};
pub use context::{Context, Origin};
pub use pause::Paused;
pub use registry::Commands;
pub use shared::{ConfigView, Shared};
pub use timing::unix_nanos;
