//! What the parsers' tests share: events from real servers, and damaged copies of them.

pub mod mutation;
pub mod recorder;
