//! The arguments of the commands that name hash fields after a FIELDS keyword.

use crate::command::collection::counts::{at_least, short_count};
use crate::command::expiry::{Unit, deadline};
use crate::command::prelude::*;

pub type Fields<'a> = &'a [&'a [u8]];

/// The latest deadline that Redis lets a field have, in the year 4199.
const LAST_DEADLINE_MS: i64 = (1 << 46) - 1;

/// Reads a time, and gives the deadline that it means.
pub fn field_deadline(args: &mut Args, unit: Unit, now: i64) -> Result<i64> {
    let time = args.integer()?;
    if time < 0 {
        return Err(Error::fixed("ERR invalid expire time, must be >= 0"));
    }
    let deadline = deadline(time, unit, now).filter(|&at| at <= LAST_DEADLINE_MS);
    deadline.ok_or_else(|| Error::invalid_expire_time(&command_name(args)))
}

fn command_name(args: &Args) -> String {
    lossy(args.all()[0]).to_lowercase()
}

fn unknown(argument: &[u8]) -> Error {
    Error::new(format!("ERR unknown argument: {}", lossy(argument)))
}

fn repeated_fields() -> Error {
    Error::fixed("ERR FIELDS keyword specified multiple times")
}

/// Reads `FIELDS count field...` as all that is left.
pub fn only_fields<'a>(mut args: Args<'a>) -> Result<Fields<'a>> {
    if !args.eat("fields") {
        let message = "ERR Mandatory argument FIELDS is missing or not at the right position";
        return Err(Error::new(message));
    }
    let message = "ERR Number of fields must be a positive integer";
    if at_least(&mut args, 1, message)? != args.len() {
        let message = "ERR The `numfields` parameter must match the number of arguments";
        return Err(Error::new(message));
    }
    Ok(args.rest())
}

/// Reads a count and then that many groups of `width` arguments.
fn counted<'a>(args: &mut Args<'a>, width: usize, bad_count: &'static str) -> Result<Fields<'a>> {
    let count = short_count(args, bad_count)?;
    args.take(count * width)
        .map_err(|_| Error::fixed("ERR wrong number of arguments"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Always,
    HasNone,
    HasOne,
    Later,
    Earlier,
}

impl Condition {
    /// Reads what follows the time in HEXPIRE and its kin, in any order.
    pub fn parse_with_fields<'a>(mut args: Args<'a>) -> Result<(Self, Fields<'a>)> {
        let mut condition = Condition::Always;
        let mut fields = None;
        while let (Some(argument), Some(word)) = (args.peek(), args.keyword()) {
            let given = match &*word {
                "nx" => Condition::HasNone,
                "xx" => Condition::HasOne,
                "gt" => Condition::Later,
                "lt" => Condition::Earlier,
                "fields" if fields.is_some() => return Err(repeated_fields()),
                "fields" if args.len() < 2 => {
                    let message = "ERR FIELDS requires at least numfields and one field argument";
                    return Err(Error::new(message));
                }
                "fields" => {
                    let message = "ERR Parameter `numFields` should be greater than 0";
                    fields = Some(counted(&mut args, 1, message)?);
                    continue;
                }
                _ => return Err(unknown(argument)),
            };
            if condition != Condition::Always && condition != given {
                return Err(Error::fixed("ERR Multiple condition flags specified"));
            }
            condition = given;
        }
        Ok((condition, fields.ok_or_else(missing_fields)?))
    }

    /// A field without a deadline counts as lasting for ever.
    pub fn allows(self, old: Option<i64>, new: i64) -> bool {
        match self {
            Condition::Always => true,
            Condition::HasNone => old.is_none(),
            Condition::HasOne => old.is_some(),
            Condition::Later => old.is_some_and(|old| new > old),
            Condition::Earlier => old.is_none_or(|old| new < old),
        }
    }
}

fn missing_fields() -> Error {
    Error::fixed("ERR missing FIELDS argument")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Get,
    Set,
}

/// The options of HGETEX and HSETEX.
pub struct AccessOptions<'a> {
    /// For HSETEX, fields and values in turn.
    pub fields: Fields<'a>,
    pub ttl: Option<Ttl>,
    /// Whether the fields must all exist, or must all be missing.
    pub fields_exist: Option<bool>,
    /// Whether the key must exist, or must be missing.
    pub key_exists: Option<bool>,
}

impl<'a> AccessOptions<'a> {
    pub fn parse(mut args: Args<'a>, access: Access, now: i64) -> Result<Self> {
        let mut fields = None;
        let mut ttl = None;
        let mut fields_exist = None;
        let mut key_exists = None;
        let (width, untimed) = match access {
            Access::Get => (1, ("persist", Ttl::Clear)),
            Access::Set => (2, ("keepttl", Ttl::Keep)),
        };
        while let (Some(argument), Some(word)) = (args.peek(), args.keyword()) {
            match (&*word, Unit::of_option(&word)) {
                ("fields", _) if fields.is_some() => return Err(repeated_fields()),
                ("fields", _) if args.len() < 2 => return Err(Error::arity(&command_name(&args))),
                ("fields", _) => {
                    fields = Some(counted(&mut args, width, "ERR invalid number of fields")?);
                }
                (word, unit) if ttl.is_some() && (unit.is_some() || word == untimed.0) => {
                    return Err(Error::new(format!(
                        "ERR Only one of EX, PX, EXAT, PXAT or {} arguments can be specified",
                        untimed.0.to_uppercase()
                    )));
                }
                (_, Some(_)) if args.is_empty() => {
                    return Err(Error::fixed("ERR missing expire time"));
                }
                (_, Some(unit)) => ttl = Some(Ttl::At(field_deadline(&mut args, unit, now)?)),
                (word, _) if word == untimed.0 => ttl = Some(untimed.1),
                (word @ ("fnx" | "fxx"), _) if access == Access::Set => {
                    if fields_exist.replace(word == "fxx").is_some() {
                        let message = "ERR Only one of FXX or FNX arguments can be specified";
                        return Err(Error::new(message));
                    }
                }
                (word @ ("nx" | "xx"), _) if access == Access::Set => {
                    if key_exists.replace(word == "xx").is_some() {
                        return Err(Error::SYNTAX);
                    }
                }
                _ => return Err(unknown(argument)),
            }
        }
        Ok(AccessOptions {
            fields: fields.ok_or_else(missing_fields)?,
            ttl,
            fields_exist,
            key_exists,
        })
    }
}
