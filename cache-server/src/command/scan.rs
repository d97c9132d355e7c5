//! SCAN and KEYS, and the options that all scans share.

use super::prelude::*;
use crate::glob;
use crate::number::print_integer;

pub struct ScanOptions<'a> {
    pub count: usize,
    pattern: Option<&'a [u8]>,
}

impl<'a> ScanOptions<'a> {
    /// `extra` is offered every word but MATCH and COUNT, and returns whether it knows it.
    pub fn parse(
        args: &mut Args<'a>,
        mut extra: impl FnMut(&str, &mut Args<'a>) -> Result<bool>,
    ) -> Result<Self> {
        let mut count = 10;
        let mut pattern = None;
        while let Some(word) = args.keyword() {
            match &*word {
                "match" => pattern = Some(args.bytes()?),
                "count" => count = args.integer()?,
                word if extra(word, args)? => {}
                _ => return Err(Error::SYNTAX),
            }
            if count < 1 {
                return Err(Error::SYNTAX);
            }
        }
        let count = count as usize;
        Ok(Self { count, pattern })
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern
            .is_none_or(|pattern| glob::matches(pattern, name))
    }
}

fn scan(cx: &mut Context, mut args: Args) -> Result {
    let cursor = args.cursor()?;
    let mut wanted_type = None;
    let options = ScanOptions::parse(&mut args, |word, args| {
        if word == "type" {
            wanted_type = Some(args.bytes()?);
        }
        Ok(word == "type")
    })?;
    let mark = cx.reply.mark();
    let mut found = 0;
    let next = cx.db.scan(cursor, options.count, |entry| {
        let has_type = |name: &[u8]| name.eq_ignore_ascii_case(entry.type_name().as_bytes());
        if options.matches(entry.key()) && wanted_type.is_none_or(has_type) {
            cx.reply.bulk(entry.key());
            found += 1;
        }
    })?;
    cx.reply.insert(mark, |reply| {
        reply.array(2);
        reply.bulk(&print_integer(next));
        reply.array(found);
    });
    Ok(())
}

fn keys(cx: &mut Context, mut args: Args) -> Result {
    let pattern = args.bytes()?;
    let mark = cx.reply.mark();
    let mut found = 0;
    cx.db.for_each_entry(|entry| {
        if glob::matches(pattern, entry.key()) {
            cx.reply.bulk(entry.key());
            found += 1;
        }
    });
    cx.reply.array_at(mark, found);
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let rows = [
        Command::new("scan", -2, READONLY | SELF_LOCKING, scan),
        Command::new("keys", 2, READONLY | EXCLUSIVE, keys).category(Category::DANGEROUS),
    ];
    family(Category::KEYSPACE, rows)
}
