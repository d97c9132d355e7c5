//! Locks that are never held across an await.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic halts the worker, so a poisoned lock needs no handling of its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
