//! The frame that HSCAN, SSCAN and ZSCAN share.

use crate::command::prelude::*;
use crate::command::scan::ScanOptions;
use crate::keyspace::Kind;
use crate::number::{print_f64, print_integer};
use crate::value::Element;

/// What one step of a scan found.
pub struct Page<'a, 'o> {
    options: ScanOptions<'o>,
    with_values: bool,
    items: Vec<Item<'a>>,
}

pub enum Item<'a> {
    Text(Element<'a>),
    Score(f64),
}

impl<'a> Page<'a, '_> {
    pub fn add(&mut self, member: Element<'a>, value: Option<Item<'a>>) {
        if self.options.matches(&member) {
            self.items.push(Item::Text(member));
            self.items.extend(value.filter(|_| self.with_values));
        }
    }
}

/// Runs `key cursor [options]`. `step` takes the cursor and count, and gives the next cursor.
pub fn scan_members<T: Kind>(
    cx: &mut Context,
    mut args: Args,
    members_only_option: Option<&str>,
    step: impl for<'a> FnOnce(&'a T, u64, usize, &mut Page<'a, '_>) -> u64,
) -> Result {
    let (key, cursor) = (args.bytes()?, args.cursor()?);
    let mut next_cursor = 0;
    let mut items = Vec::new();
    if let Some(collection) = cx.db.read::<T>(key)? {
        let mut with_values = true;
        let options = ScanOptions::parse(&mut args, |word, _| {
            let known = members_only_option == Some(word);
            with_values &= !known;
            Ok(known)
        })?;
        let count = options.count;
        let mut page = Page {
            options,
            with_values,
            items: Vec::with_capacity(64),
        };
        next_cursor = step(collection, cursor, count, &mut page);
        items = page.items;
    }
    cx.reply.array(2);
    cx.reply.bulk(&print_integer(next_cursor));
    cx.reply.array(items.len());
    for item in &items {
        match item {
            Item::Text(text) => cx.reply.bulk(text),
            Item::Score(score) => cx.reply.bulk(&print_f64(*score)),
        }
    }
    Ok(())
}
