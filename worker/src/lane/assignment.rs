//! The lanes that this worker has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use unstale_transport::{Lane, Topic};

use super::keeper::Keeper;

#[derive(Clone, Default)]
pub struct Assignment {
    pub keepers: BTreeMap<Lane, Arc<Keeper>>,
    pub joined: BTreeSet<Topic>,
    /// Counts the times that it has gained lanes.
    pub generation: u64,
}

impl Assignment {
    pub fn has_joined(&self) -> bool {
        self.joined.len() == Topic::WORK.len()
    }
}
