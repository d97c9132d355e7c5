//! Connections to other servers: a primary, replicas, and the target of MIGRATE.

mod downstream;
mod outgoing;
mod resync;
mod roles;
mod upkeep;
mod upstream;

pub use downstream::feed;
pub use outgoing::Outgoing;
pub use roles::{abort_failover, follow, promote, take_role};
pub use upkeep::{Upkeep, await_replicas};
pub use upstream::run_following;
