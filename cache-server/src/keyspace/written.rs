//! What a unit remembers of each write, until the fill guard judges it.

use smallvec::SmallVec;

use crate::guard::Stroke;

pub(super) type ShortKey = SmallVec<[u8; 56]>;

/// What a write did to a key, apart from its value. Each implies the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Altered,
    /// Its deadline may have been set or removed.
    Redated,
    Created,
}

/// A key that the running unit has written.
pub struct Written {
    pub db: usize,
    pub hash: u64,
    pub key: ShortKey,
    /// `None` when only its deadline changed.
    pub stroke: Option<Stroke>,
    pub reach: Reach,
}
