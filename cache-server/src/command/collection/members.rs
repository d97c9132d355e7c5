//! Removing members by name, and storing those that a command has selected.

use crate::command::prelude::*;
use crate::keyspace::Kind;

/// Runs `key member...`, and replies with how many members `remove` has found.
#[inline]
pub fn remove_members<T: Kind>(
    cx: &mut Context,
    mut args: Args,
    remove: impl Fn(&mut T, &[u8]) -> bool,
    event: Event,
) -> Result {
    let (key, members) = (args.bytes()?, args.rest());
    let removed = match cx.db.write::<T>(key)? {
        Some(value) => members
            .iter()
            .filter(|member| remove(value, member))
            .count(),
        None => 0,
    };
    if removed > 0 {
        cx.db.changed(key, event);
    }
    cx.reply.count(removed);
    Ok(())
}

/// Replaces `key` with `result`, or deletes it if that is empty, and replies with the size.
pub fn store_result(cx: &mut Context, key: &[u8], result: impl Kind, event: Event) {
    let result = result.wrap();
    cx.reply.count(result.len());
    if result.is_empty() {
        cx.db.delete(key);
    } else {
        cx.db.insert_collection(key, result, Ttl::Clear);
        cx.db.changed(key, event);
    }
}
