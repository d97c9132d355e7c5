//! What the commands on hashes, lists, sets, sorted sets and streams have in common.

pub mod counts;
pub mod indexes;
pub mod members;
pub mod pop;
pub mod sample;
pub mod scan;
