//! What a cache's errors mean for the work that met them.

use redis::{ErrorKind, RedisError};

use super::options::CacheOptions;

/// Why a cache cannot be used, for start-up and `check`.
#[derive(Debug, thiserror::Error)]
#[error("cache `{cache}`: {failure}")]
pub struct CacheError {
    cache: String,
    failure: Failure,
}

impl CacheError {
    pub(super) fn new(options: &CacheOptions, failure: Failure) -> Self {
        Self {
            cache: options.name.clone(),
            failure,
        }
    }

    /// Whether waiting may mend it.
    pub fn is_outage(&self) -> bool {
        matches!(self.failure, Failure::Outage(_))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The node takes no deletions now, whatever the key. This uses up no attempts.
    #[error("{0}")]
    Outage(String),
    /// The node works, and will not do this.
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    pub(super) fn of(address: &impl std::fmt::Display, error: &RedisError) -> Self {
        let cause = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        let describe = |mend: &str| format!("{address}: {cause}; {mend}");
        let is_bad_account = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
        if is_bad_account {
            return Self::Refused(describe("check the cache's user and password"));
        }
        match error.code() {
            Some("READONLY") => {
                Self::Outage(describe("it is a replica, and deletions need the primary"))
            }
            Some(
                "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "MISCONF"
                | "NOREPLICAS" | "OOM" | "NOGUARD",
            ) => Self::Outage(describe("see the server's log if this lasts")),
            Some("NOPERM") => Self::Refused(describe(
                "the account needs +unlink +scan +info +select +hget +hset on the mapped keys and on ~unstale:*",
            )),
            Some(_) if cause.contains("max number of clients") => {
                Self::Outage(describe("raise its maxclients"))
            }
            Some(_) => Self::Refused(describe("check the cache's settings")),
            None if cause.contains("certificate")
                || error.kind() == ErrorKind::InvalidClientConfig =>
            {
                Self::Refused(describe("check the cache's URL and TLS settings"))
            }
            None => Self::Outage(describe("check that it is running, and its address")),
        }
    }
}
