//! This process's copy of the store, which either kind of log keeps up to date.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Error, Result};

/// A key and its new value as JSON, or `None` to remove it.
pub(crate) type Change = (String, Option<Box<RawValue>>);

/// A value that is `null` is the same as no entry.
pub(crate) fn change<T: Serialize>(key: &str, value: &T) -> Result<Change> {
    let key = key.to_owned();
    match to_raw_value(value) {
        Ok(value) => Ok((key, Some(value).filter(|value| value.get() != "null"))),
        Err(cause) => Err(Error::Value { key, cause }),
    }
}

type Map = BTreeMap<String, Box<RawValue>>;

/// The entries whose keys start with `prefix`.
pub(crate) fn under<'a>(
    map: &'a Map,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a RawValue)> {
    let later = map.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    let entries = later.map(|(key, value)| (key, &**value));
    entries.take_while(move |(key, _)| key.starts_with(prefix))
}

#[derive(Clone, Default)]
pub(crate) struct Entries(Arc<RwLock<Map>>);

impl Entries {
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Map> {
        self.0.read()
    }

    pub(crate) fn apply(&self, changes: impl IntoIterator<Item = Change>) {
        let mut map = self.0.write();
        for (key, value) in changes {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
    }

    pub(crate) fn replace(&self, map: Map) {
        *self.0.write() = map;
    }
}
