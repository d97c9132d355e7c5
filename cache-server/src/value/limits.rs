//! The sizes at which collections leave their small forms.

use super::pack::Pack;
use crate::config::Config;

/// Whatever the settings say, a pack that is searched and moved whole stops growing here.
pub(super) const LARGEST_PACK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub hash: PackLimit,
    pub set: PackLimit,
    pub sorted_set: PackLimit,
    pub int_set_entries: usize,
    /// When a stream starts a new block. Zero means no limit of that kind.
    pub stream_block_entries: usize,
    pub stream_block_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct PackLimit {
    pub entries: usize,
    pub element_bytes: usize,
}

impl PackLimit {
    /// Whether `pack` may grow to `entries` by taking an element of `element_bytes`.
    #[inline]
    pub(super) fn allows(self, entries: usize, element_bytes: usize, pack: &Pack) -> bool {
        entries <= self.entries
            && element_bytes <= self.element_bytes
            && pack.end() + element_bytes <= LARGEST_PACK_BYTES
    }

    /// Whether elements of these sizes may all go in one pack.
    pub(super) fn allows_all(self, sizes: impl ExactSizeIterator<Item = usize> + Clone) -> bool {
        sizes.len() <= self.entries
            && sizes.clone().all(|size| size <= self.element_bytes)
            && sizes.sum::<usize>() <= LARGEST_PACK_BYTES
    }
}

impl From<&Config> for Limits {
    #[inline]
    fn from(config: &Config) -> Self {
        let limit = |entries, element_bytes| PackLimit {
            entries,
            element_bytes,
        };
        Limits {
            hash: limit(
                config.hash_max_listpack_entries,
                config.hash_max_listpack_value,
            ),
            set: limit(
                config.set_max_listpack_entries,
                config.set_max_listpack_value,
            ),
            sorted_set: limit(
                config.zset_max_listpack_entries,
                config.zset_max_listpack_value,
            ),
            int_set_entries: config.set_max_intset_entries,
            stream_block_entries: config.stream_node_max_entries,
            stream_block_bytes: config.stream_node_max_bytes,
        }
    }
}

/// Redis's defaults.
impl Default for Limits {
    fn default() -> Self {
        let up_to = |entries| PackLimit {
            entries,
            element_bytes: 64,
        };
        Limits {
            hash: up_to(512),
            set: up_to(128),
            sorted_set: up_to(128),
            int_set_entries: 512,
            stream_block_entries: 100,
            stream_block_bytes: 4096,
        }
    }
}
