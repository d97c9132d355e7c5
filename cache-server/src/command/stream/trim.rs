//! XTRIM, and the trimming options that XADD shares with it.

use super::delete::References;
use super::ids::parse_id;
use crate::command::prelude::*;
use crate::number::print_integer;
use crate::value::{Stream, StreamId, Trim, TrimTo};

/// The options as they are read.
#[derive(Default)]
pub struct TrimOptions {
    to: Option<TrimTo>,
    approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl TrimOptions {
    /// Reads the option that `word` starts, and tells whether it starts one.
    pub fn parse_one(&mut self, word: &str, args: &mut Args) -> Result<bool> {
        match word {
            "maxlen" | "minid" if !args.is_empty() => {
                if self.to.is_some() {
                    return Err(Error::fixed(
                        "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                    ));
                }
                if args.len() >= 2 && !args.eat("=") {
                    self.approximate = args.eat("~");
                }
                self.to = Some(match word {
                    "maxlen" => TrimTo::MaxLen(non_negative(args, "MAXLEN")?),
                    _ => TrimTo::MinId(parse_id(args.bytes()?)?),
                });
            }
            "limit" if !args.is_empty() => self.limit = Some(non_negative(args, "LIMIT")?),
            _ if self.references.is_none() => {
                self.references = References::from_keyword(word);
                return Ok(self.references.is_some());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A primary logs an approximate trim as an exact one, and leaves the LIMIT in.
    pub fn drop_limit(&mut self) {
        self.limit = None;
    }

    /// Checks the options together, and gives the trimming that they ask for, if any.
    pub fn finish(self, required: bool, block_entries: usize) -> Result<Option<Trimming>> {
        let problem = match (self.to, self.limit) {
            (None, Some(1..)) => "LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if required => "XTRIM must be called with a trimming strategy",
            (_, Some(_)) if !self.approximate => {
                "LIMIT cannot be used without the special ~ option"
            }
            (None, _) => return Ok(None),
            (Some(to), limit) => {
                let limit = match (limit, block_entries) {
                    (Some(limit @ 1..), _) => limit,
                    (None, 0) if self.approximate => 10_000,
                    (None, _) if self.approximate => block_entries.min(10_000) * 100,
                    _ => usize::MAX,
                };
                let approximate = self.approximate;
                return Ok(Some(Trimming {
                    trim: Trim {
                        to,
                        approximate,
                        limit,
                    },
                    references: self.references.unwrap_or_default(),
                }));
            }
        };
        Err(Error::new(format!("ERR syntax error, {problem}")))
    }
}

fn non_negative(args: &mut Args, option: &str) -> Result<usize> {
    usize::try_from(args.integer()?)
        .map_err(|_| Error::new(format!("ERR The {option} argument must be >= 0.")))
}

pub struct Trimming {
    trim: Trim,
    references: References,
}

impl Trimming {
    /// Trims, and counts the entries removed.
    pub fn apply(&self, stream: &mut Stream) -> usize {
        let (history, groups) = stream.parts_mut();
        let excess = history.log.excess(self.trim);
        if self.references == References::Keep || groups.is_empty() {
            history.log.remove_oldest(excess);
            return excess;
        }
        // Newer entries make up for those that are spared, but only towards an exact length.
        let candidates = match self.trim.to {
            TrimTo::MaxLen(_) if !self.trim.approximate => history.log.len(),
            _ => excess,
        };
        let last = match self.references {
            References::Respect => groups.values().map(|group| group.last_delivered).min(),
            _ => None,
        };
        let entries = history
            .log
            .range(StreamId::MIN, last.unwrap_or(StreamId::MAX));
        let ids = entries.take(candidates).map(|entry| entry.id);
        let released = ids.filter(|&id| self.references.release(groups, id));
        let released: Vec<_> = released.take(excess).collect();
        for &id in &released {
            history.log.remove(id);
        }
        released.len()
    }

    /// Logs a trim that left `len` entries as an exact one, since block boundaries differ between
    /// servers.
    pub fn log(&self, db: &mut Db, key: &[u8], len: usize) {
        let len = print_integer(len);
        let effect = |option| [b"XTRIM", key, b"MAXLEN", &len, option];
        match self.references {
            References::Keep => db.log_as(&effect(b"")[..4]),
            References::Delete => db.log_as(&effect(b"DELREF")),
            References::Respect => db.log_as(&effect(b"ACKED")),
        }
    }
}

fn xtrim(cx: &mut Context, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut options = TrimOptions::default();
    while let Some(word) = args.keyword() {
        if !options.parse_one(&word, &mut args)? {
            return Err(Error::SYNTAX);
        }
    }
    if cx.db.caller.replays {
        options.drop_limit();
    }
    let trimming = options.finish(true, cx.config.stream_node_max_entries)?;
    let mut removed = 0;
    if let Some((stream, trimming)) = cx.db.write::<Stream>(key)?.zip(trimming) {
        removed = trimming.apply(stream);
        let len = stream.len();
        if removed > 0 {
            trimming.log(&mut cx.db, key, len);
            cx.db.changed(key, Event::stream("xtrim"));
        }
    }
    cx.reply.count(removed);
    Ok(())
}

pub fn commands() -> Vec<Command> {
    vec![Command::new("xtrim", -4, WRITE, xtrim).key(RW | DELETE)]
}
