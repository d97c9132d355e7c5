//! Names that keep tests apart on a shared service.

use std::sync::atomic::{AtomicU32, Ordering};

/// A name that no other test in this process has, for a topic, a database or a key prefix.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}_{}", NEXT.fetch_add(1, Ordering::Relaxed))
}
