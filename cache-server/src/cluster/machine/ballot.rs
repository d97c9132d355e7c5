//! The state of a failover that is under way.

use std::collections::BTreeSet;

use crate::cluster::node::Id;

pub(super) struct Election {
    pub starts_at: i64,
    /// How many replicas have more of the primary's data.
    pub rank: i64,
    /// Its epoch, and when votes were last asked for.
    pub asked: Option<(u64, i64)>,
    pub votes: BTreeSet<Id>,
}

/// A failover that an operator asked for, which ends at `until`.
#[derive(Clone, Copy)]
pub(super) enum Manual {
    Giving {
        replica: Id,
        until: i64,
        paused_at: Option<u64>,
    },
    Taking {
        until: i64,
        /// The offset to reach first, once the primary has named it.
        goal: Option<u64>,
    },
}

impl Manual {
    pub fn paused_at(self) -> Option<u64> {
        match self {
            Self::Giving { paused_at, .. } => paused_at,
            Self::Taking { .. } => None,
        }
    }
}
