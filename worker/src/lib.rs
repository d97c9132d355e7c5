//! Turns row changes into cache deletions.
//!
//! A [`lane`] of the log is read, and [`interpret`] makes [`work`] of its messages. [`delivery`]
//! deletes the exact keys and [`sweep`] the patterns, each three times over to catch late fills.
//! Whatever a [`cache`] missed, by an outage or by going back in time, becomes a debt in the
//! lane's [`ledger`], and the lane's [`keeper`] pays it by reading the log again.
//! Rules with [`lookups`] or a [`mirror`] also read MySQL.

mod cache;
mod delivery;
mod interpret;
mod keeper;
mod keys;
mod lane;
mod ledger;
mod liaison;
mod lookups;
mod metrics;
mod mirror;
mod repeat;
mod report;
mod shortfall;
mod sweep;
mod sync;
mod tasks;
mod warm;
mod work;
mod worker;

pub use cache::{
    CacheError, CacheOptions, CacheTls, KeyHash, Ring, Shard, Topology, explain, probe,
};
pub use cache::{Cached, Sample, Sampler};
pub use ledger::{Standing, standing};
pub use lookups::Lookups;
pub use tasks::Error;
pub use warm::{Tally, Warm, WarmError};
pub use worker::{Worker, WorkerOptions};
