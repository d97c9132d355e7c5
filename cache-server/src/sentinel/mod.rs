//! Sentinel mode: the server keeps no keys, and instead watches other servers and replaces a
//! primary that fails.
//!
//! `machine` decides everything. `service` gives it a clock and a `file`, and carries its requests
//! over a `link` to each server and Sentinel.

mod file;
mod link;
pub mod machine;
mod scripts;
mod service;
mod wire;

pub use scripts::check as check_script;
pub use service::Sentinel;
