//! Setting, reading and removing a key's deadline.

use super::prelude::*;
use crate::number::print_integer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    /// The unit that an option such as `EX`, in lower case, gives its time in.
    #[inline]
    pub fn of_option(word: &str) -> Option<Self> {
        match word {
            "ex" => Some(Self::Seconds),
            "px" => Some(Self::Millis),
            "exat" => Some(Self::UnixSeconds),
            "pxat" => Some(Self::UnixMillis),
            _ => None,
        }
    }
}

/// The time in Unix milliseconds that `amount` stands for, unless that overflows.
#[inline]
pub fn deadline(amount: i64, unit: Unit, now: i64) -> Option<i64> {
    match unit {
        Unit::Seconds => amount.checked_mul(1000)?.checked_add(now),
        Unit::Millis => amount.checked_add(now),
        Unit::UnixSeconds => amount.checked_mul(1000),
        Unit::UnixMillis => Some(amount),
    }
}

/// Gives an existing key a deadline, or deletes it if that has come.
pub fn expire_at(db: &mut Db, key: &[u8], deadline: i64) {
    if db.has_come(deadline) {
        db.delete(key);
        db.log_as(&[b"DEL", key]);
    } else {
        db.set_deadline(key, Some(deadline));
        db.changed(key, Event::generic("expire"));
        db.log_as(&[b"PEXPIREAT", key, &print_integer(deadline)]);
    }
}

/// Returns whether the key had a deadline.
pub fn remove_deadline(db: &mut Db, key: &[u8]) -> bool {
    let had_one = db.existing(key).and_then(Entry::deadline).is_some();
    if had_one {
        db.set_deadline(key, None);
        db.changed(key, Event::generic("persist"));
        db.log_as(&[b"PERSIST", key]);
    }
    had_one
}

#[derive(Default)]
struct Conditions {
    none_yet: bool,
    one_already: bool,
    later: bool,
    sooner: bool,
}

impl Conditions {
    fn parse(words: &[&[u8]]) -> Result<Self> {
        let mut asked = Self::default();
        for word in words {
            match &*Keyword::of(word) {
                "nx" => asked.none_yet = true,
                "xx" => asked.one_already = true,
                "gt" => asked.later = true,
                "lt" => asked.sooner = true,
                _ => {
                    let word = lossy(word);
                    return Err(Error::new(format!("ERR Unsupported option {word}")));
                }
            }
        }
        let conflict = if asked.none_yet && (asked.one_already || asked.later || asked.sooner) {
            "ERR NX and XX, GT or LT options at the same time are not compatible"
        } else if asked.later && asked.sooner {
            "ERR GT and LT options at the same time are not compatible"
        } else {
            return Ok(asked);
        };
        Err(Error::fixed(conflict))
    }

    /// No deadline counts as the latest of all.
    fn allow(&self, old: Option<i64>, new: i64) -> bool {
        match old {
            None => !self.one_already && !self.later,
            Some(old) => {
                !self.none_yet && (!self.later || new > old) && (!self.sooner || new < old)
            }
        }
    }
}

fn set(cx: &mut Context, mut args: Args, unit: Unit, command: &str) -> Result {
    let (key, amount) = (args.bytes()?, args.bytes()?);
    let conditions = Conditions::parse(args.rest())?;
    let new = deadline(integer(amount)?, unit, cx.db.now());
    let new = new.ok_or_else(|| Error::invalid_expire_time(command))?;
    let entry = cx.db.existing(key);
    let applies = entry.is_some_and(|entry| conditions.allow(entry.deadline(), new));
    if applies {
        expire_at(&mut cx.db, key, new);
    }
    cx.reply.count(applies.into());
    Ok(())
}

fn tell(cx: &mut Context, mut args: Args, unit: Unit) -> Result {
    let now = cx.db.now();
    let rounded = |ms: i64| ms / 1000 + i64::from(ms % 1000 >= 500);
    let time = match (cx.db.inspect(args.bytes()?).map(Entry::deadline), unit) {
        (None, _) => -2,
        (Some(None), _) => -1,
        (Some(Some(deadline)), Unit::Seconds) => rounded(deadline - now),
        (Some(Some(deadline)), Unit::Millis) => deadline - now,
        (Some(Some(deadline)), Unit::UnixSeconds) => rounded(deadline),
        (Some(Some(deadline)), Unit::UnixMillis) => deadline,
    };
    cx.reply.integer(time);
    Ok(())
}

fn persist(cx: &mut Context, mut args: Args) -> Result {
    let removed = remove_deadline(&mut cx.db, args.bytes()?);
    cx.reply.count(removed.into());
    Ok(())
}

pub fn commands() -> Vec<Command> {
    use Unit::{Millis, Seconds, UnixMillis, UnixSeconds};
    let setter = |name, handler| Command::new(name, -3, WRITE | FAST, handler).key(RW | UPDATE);
    let getter = |name, handler| Command::new(name, 2, READONLY | FAST, handler).key(RO | ACCESS);
    let rows = [
        setter("expire", |cx, args| set(cx, args, Seconds, "expire")),
        setter("pexpire", |cx, args| set(cx, args, Millis, "pexpire")),
        setter("expireat", |cx, args| {
            set(cx, args, UnixSeconds, "expireat")
        }),
        setter("pexpireat", |cx, args| {
            set(cx, args, UnixMillis, "pexpireat")
        }),
        getter("ttl", |cx, args| tell(cx, args, Seconds)),
        getter("pttl", |cx, args| tell(cx, args, Millis)),
        getter("expiretime", |cx, args| tell(cx, args, UnixSeconds)),
        getter("pexpiretime", |cx, args| tell(cx, args, UnixMillis)),
        Command::new("persist", 2, WRITE | FAST, persist).key(RW | UPDATE),
    ];
    family(Category::KEYSPACE, rows)
}
