//! What a worker is told of its deployment.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use md5::{Digest, Md5};
use unstale_schemas::sql::Databases;

use crate::cache::CacheOptions;

#[derive(Clone)]
pub struct WorkerOptions {
    /// Tells this deployment from others that share a cache, and outlives its state. Only a hash
    /// of it is used.
    pub deployment: String,
    /// The names of the sources.
    pub sources: Vec<String>,
    pub caches: Vec<CacheOptions>,
    /// Asked only by lookups, mirrors and Bloom filters.
    pub databases: Arc<dyn Databases>,
    /// Where repeated deletions wait when there are many.
    pub spool_dir: PathBuf,
    /// The time between progress lines.
    pub log_interval: Duration,
}

impl WorkerOptions {
    pub(crate) fn deployment_digest(&self) -> String {
        format!("{:x}", Md5::digest(&self.deployment))[..12].to_owned()
    }
}
