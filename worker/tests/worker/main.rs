//! The worker between a local log and real caches.

mod deletions;
mod recovery;
mod rig;
mod topologies;
