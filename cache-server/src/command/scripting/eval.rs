//! EVAL, EVALSHA and SCRIPT.

use super::run::{self, Language, Request};
use super::syntax::{flush_mode, key_count, runners};
use crate::command::prelude::*;
use crate::script::{Retention, ScriptCache, Sha, digest};

const NO_SCRIPT: Error = Error::fixed("NOSCRIPT No matching script. Please use EVAL.");

fn with_cache(
    cx: &mut Context,
    work: impl FnOnce(&mut Context, &mut ScriptCache) -> Result,
) -> Result {
    let scripts = &cx.server.scripts;
    let mut cache = scripts.cache.lock();
    let result = work(cx, &mut cache);
    cache.report(&scripts.gauges);
    result
}

fn parse_sha(text: &[u8]) -> Option<Sha> {
    let mut sha = Sha::try_from(text).ok()?;
    sha.make_ascii_lowercase();
    Some(sha)
}

fn eval<const READ_ONLY: bool>(cx: &mut Context, args: Args) -> Result {
    let body = args.all()[1];
    run_script(cx, args.all(), digest(body), Some(body), READ_ONLY)
}

fn evalsha<const READ_ONLY: bool>(cx: &mut Context, args: Args) -> Result {
    let sha = parse_sha(args.all()[1]).ok_or(NO_SCRIPT)?;
    run_script(cx, args.all(), sha, None, READ_ONLY)
}

fn run_script(
    cx: &mut Context,
    argv: &[&[u8]],
    sha: Sha,
    body: Option<&[u8]>,
    read_only: bool,
) -> Result {
    let key_count = key_count(argv, Error::NOT_INTEGER)?;
    with_cache(cx, |cx, cache| {
        if let Some(body) = body {
            cache
                .add(sha, body, Retention::WhileRecent)
                .map_err(Error::new)?;
        }
        let (script, interpreter) = cache.take_up(&sha).ok_or(NO_SCRIPT)?;
        let request = Request {
            language: Language::Eval,
            name: &sha,
            code: script.code,
            flags: script.flags,
            read_only,
            argv,
            key_count,
        };
        run::run(cx, interpreter, &request)
    })
}

fn load(cx: &mut Context, mut args: Args) -> Result {
    let body = args.bytes()?;
    let sha = digest(body);
    cx.reply.bulk(&sha);
    with_cache(cx, |_, cache| {
        cache
            .add(sha, body, Retention::UntilFlush)
            .map_err(Error::new)
    })
}

fn exists(cx: &mut Context, mut args: Args) -> Result {
    let cache = cx.server.scripts.cache.lock();
    cx.reply.array(args.len());
    for text in args.rest() {
        let script = parse_sha(text).and_then(|sha| cache.get(&sha));
        cx.reply.count(script.is_some().into());
    }
    Ok(())
}

fn show(cx: &mut Context, mut args: Args) -> Result {
    let cache = cx.server.scripts.cache.lock();
    let script = parse_sha(args.bytes()?).and_then(|sha| cache.get(&sha));
    cx.reply.bulk(&script.ok_or(NO_SCRIPT)?.body);
    Ok(())
}

fn flush(cx: &mut Context, args: Args) -> Result {
    flush_mode(args, "ERR SCRIPT FLUSH only support SYNC|ASYNC option")?;
    with_cache(cx, |cx, cache| {
        *cache = ScriptCache::default();
        cx.reply.ok();
        Ok(())
    })
}

fn debug(cx: &mut Context, mut args: Args) -> Result {
    match &*Keyword::of(args.bytes()?) {
        "no" => cx.reply.ok(),
        "yes" | "sync" => return Err(Error::fixed("ERR this server has no Lua debugger")),
        _ => return Err(Error::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let flags = NOSCRIPT | EXCLUSIVE;
    let mut rows = vec![Command::container(
        "script",
        [
            Command::new("script|load", 3, flags | STALE, load),
            Command::new("script|exists", -3, flags, exists),
            Command::new("script|show", 3, flags, show),
            Command::new("script|flush", -2, flags, flush),
            Command::new("script|debug", 3, NOSCRIPT, debug),
            Command::new(
                "script|kill",
                2,
                NOSCRIPT | ALLOW_BUSY | SELF_LOCKING,
                |cx, _| run::kill(cx, Language::Eval),
            ),
        ],
    )];
    rows.extend(runners(["eval", "eval_ro"], [eval::<false>, eval::<true>]));
    rows.extend(runners(
        ["evalsha", "evalsha_ro"],
        [evalsha::<false>, evalsha::<true>],
    ));
    rows
}
