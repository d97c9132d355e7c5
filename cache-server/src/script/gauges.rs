//! What INFO says of scripts and functions.

use std::sync::atomic::AtomicUsize;

/// Figures that can be read while a script has the locks, even by that script.
#[derive(Default)]
pub struct Gauges {
    pub scripts: AtomicUsize,
    pub evicted_scripts: AtomicUsize,
    pub script_bytes: AtomicUsize,
    pub libraries: AtomicUsize,
    pub functions: AtomicUsize,
    pub function_bytes: AtomicUsize,
}
