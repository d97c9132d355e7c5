//! MIGRATE, which moves keys to another server while their locks are held.

use std::io;
use std::time::Duration;

use super::dump::payload_of;
use super::prelude::*;
use crate::config::Address;
use crate::links::Outgoing;
use crate::number::print_integer;

const USUAL_TIMEOUT_MS: u64 = 1000;
/// The target's replies to this many fit its socket, so it need not wait for them to be read.
const KEYS_IN_FLIGHT: usize = 128;

#[derive(Default)]
struct Options<'a> {
    copies: bool,
    replaces: bool,
    login: Option<(Option<&'a [u8]>, &'a [u8])>,
    keys: &'a [&'a [u8]],
}

impl<'a> Options<'a> {
    fn parse(argv: &'a [&'a [u8]]) -> Result<Self> {
        let (mut args, keys) = (Args::new(argv, 6), &argv[3..4]);
        let mut options = Self {
            keys,
            ..Self::default()
        };
        while let Some(word) = args.keyword() {
            match &*word {
                "copy" => options.copies = true,
                "replace" => options.replaces = true,
                "auth" => options.login = Some((None, args.bytes()?)),
                "auth2" => options.login = Some((Some(args.bytes()?), args.bytes()?)),
                "keys" if argv[3].is_empty() => options.keys = args.rest(),
                "keys" => {
                    return Err(Error::fixed(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the empty string",
                    ));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn keys(argv: &[&[u8]], found: &mut dyn FnMut(usize, KeyUse)) {
    let listed = (argv.len() >= 6)
        .then(|| Options::parse(argv).ok())
        .flatten();
    let listed = listed.filter(|options| !std::ptr::eq(options.keys, &argv[3..4]));
    let positions = listed.map_or(3..4, |options| argv.len() - options.keys.len()..argv.len());
    positions.for_each(|index| found(index, RW | ACCESS | DELETE));
}

/// Returns the first of the target's refusals. A key goes from here once the target has it.
fn send(
    cx: &mut Context,
    target: &mut Outgoing,
    db: &[u8],
    keys: &[&[u8]],
    options: &Options,
) -> io::Result<Option<String>> {
    if let Some((user, password)) = options.login
        && let Err(refusal) = target.log_in(user, password)?
    {
        return Ok(Some(refusal));
    }
    let error_in = |reply: String| reply.strip_prefix('-').map(str::to_owned);
    let mut refusal = error_in(target.call(&[b"SELECT", db])?);
    if refusal.is_some() {
        return Ok(refusal);
    }
    for keys in keys.chunks(KEYS_IN_FLIGHT) {
        for entry in keys.iter().filter_map(|key| cx.db.peek(key)) {
            let ttl = print_integer(entry.deadline().map_or(0, |at| (at - cx.db.now()).max(1)));
            let payload = payload_of(entry, cx.config.rdbcompression);
            let command: [&[u8]; 5] = [b"RESTORE", entry.key(), &ttl, &payload, b"REPLACE"];
            target.send(&command[..4 + usize::from(options.replaces)])?;
        }
        for key in keys {
            let error = error_in(target.line()?);
            if error.is_none() && !options.copies && cx.db.delete(key) {
                cx.db.log_as(&[b"DEL", key]);
            }
            refusal = refusal.or(error);
        }
    }
    Ok(refusal)
}

fn migrate(cx: &mut Context, mut args: Args) -> Result {
    let options = Options::parse(args.all())?;
    let (host, port) = (
        lossy(args.bytes()?).into_owned(),
        args.integer_in(0..=u16::MAX.into())? as u16,
    );
    let (_key, db) = (args.bytes()?, print_integer(args.integer()?));
    let timeout_ms = u64::try_from(args.integer()?).ok().filter(|ms| *ms > 0);
    let mut keys = options.keys.to_vec();
    keys.sort_unstable();
    keys.dedup();
    keys.retain(|key| cx.db.existing(key).is_some());
    if keys.is_empty() {
        cx.reply.simple("NOKEY");
        return Ok(());
    }
    let timeout = Duration::from_millis(timeout_ms.unwrap_or(USUAL_TIMEOUT_MS));
    let target = Outgoing::connect(&Address { host, port }, cx.config, timeout);
    let mut target = target.or(Err(Error::fixed(
        "IOERR error or timeout connecting to the client",
    )))?;
    match send(cx, &mut target, &db, &keys, &options) {
        Ok(None) => cx.reply.ok(),
        Ok(Some(refusal)) => {
            return Err(Error::new(format!(
                "ERR Target instance replied with error: {refusal}"
            )));
        }
        Err(_) => {
            return Err(Error::fixed(
                "IOERR error or timeout reading to target instance",
            ));
        }
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let row = Command::new("migrate", -6, WRITE, migrate).found_keys(keys);
    family(Category::KEYSPACE | Category::DANGEROUS, [row])
}
