//! Connections to other servers: a primary, and replicas.

mod downstream;
mod resync;
mod roles;
mod upkeep;
mod upstream;

pub use downstream::feed;
pub use roles::{abort_failover, follow, promote, take_role};
pub use upkeep::{Upkeep, await_replicas};
pub use upstream::run_following;
