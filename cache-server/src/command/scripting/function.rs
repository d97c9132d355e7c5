//! FCALL and FUNCTION.

use std::sync::atomic::Ordering::Relaxed;

use super::run::{self, Language, Request};
use super::syntax::{flush_mode, key_count, runners};
use crate::command::prelude::*;
use crate::engine::unix_nanos;
use crate::script::{Libraries, Library, OnConflict};
use crate::{glob, rdb};

fn fcall<const READ_ONLY: bool>(cx: &mut Context, args: Args) -> Result {
    let argv = args.all();
    let scripts = &cx.server.scripts;
    let mut libraries = scripts.libraries.lock();
    let found = libraries.take_up(argv[1]);
    let (function, interpreter) = found.ok_or(Error::fixed("ERR Function not found"))?;
    let request = Request {
        language: Language::Function,
        name: function.name.as_bytes(),
        code: function.callback,
        flags: Some(function.flags),
        read_only: READ_ONLY,
        argv,
        key_count: key_count(argv, Error::fixed("ERR Bad number of keys provided"))?,
    };
    let result = run::run(cx, interpreter, &request);
    libraries.report(&scripts.gauges);
    result
}

/// Changes the libraries, and logs the command if that succeeds.
fn change<T>(
    cx: &mut Context,
    work: impl FnOnce(&mut Libraries) -> Result<T, String>,
) -> Result<T> {
    let scripts = &cx.server.scripts;
    let mut libraries = scripts.libraries.lock();
    let result = work(&mut libraries).map_err(Error::new)?;
    libraries.report(&scripts.gauges);
    cx.db.mark_dirty();
    Ok(result)
}

fn load(cx: &mut Context, mut args: Args) -> Result {
    let mut rule = OnConflict::Refuse;
    for option in args.take(args.len() - 1)? {
        if !option.eq_ignore_ascii_case(b"replace") {
            return Err(Error::new(format!(
                "ERR Unknown option given: {}",
                lossy(option)
            )));
        }
        rule = OnConflict::Replace;
    }
    let replays = cx.db.caller.replays;
    let names = change(cx, |libraries| libraries.load(args.rest(), rule, replays))?;
    cx.reply.text(&names[0]);
    Ok(())
}

fn delete(cx: &mut Context, mut args: Args) -> Result {
    let name = lossy(args.bytes()?);
    change(cx, |libraries| match libraries.delete(&name) {
        true => Ok(()),
        false => Err("ERR Library not found".to_owned()),
    })?;
    cx.reply.ok();
    Ok(())
}

fn flush(cx: &mut Context, args: Args) -> Result {
    args.at_most(1)?;
    flush_mode(args, "ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
    cx.reply.ok();
    change(cx, |libraries| {
        *libraries = Libraries::default();
        Ok(())
    })
}

fn list(cx: &mut Context, mut args: Args) -> Result {
    let mut with_code = false;
    let mut pattern = None;
    while let Some(option) = args.optional() {
        match &*Keyword::of(option) {
            "withcode" if !with_code => with_code = true,
            "libraryname" if pattern.is_none() => {
                let missing = Error::fixed("ERR library name argument was not given");
                pattern = Some(args.optional().ok_or(missing)?);
            }
            _ => {
                return Err(Error::new(format!(
                    "ERR Unknown argument {}",
                    lossy(option)
                )));
            }
        }
    }
    let libraries = cx.server.scripts.libraries.lock();
    let pattern = pattern.unwrap_or(b"*");
    let is_wanted = |own: &&Library| glob::matches_ignoring_case(pattern, own.name.as_bytes());
    cx.reply.array(libraries.all().filter(is_wanted).count());
    for library in libraries.all().filter(is_wanted) {
        describe(cx.reply, library, with_code);
    }
    Ok(())
}

fn describe(reply: &mut Reply, library: &Library, with_code: bool) {
    reply.map(3 + usize::from(with_code));
    reply.field("library_name").text(&library.name);
    reply.field("engine").text("LUA");
    reply.field("functions").array(library.functions.len());
    for function in &library.functions {
        reply.map(3);
        reply.field("name").text(&function.name);
        let description = function.description.as_deref();
        reply.field("description").bulk_or_null(description);
        reply.text("flags");
        let flags = function.flags.names();
        reply.set(flags.len());
        flags.iter().for_each(|flag| reply.simple(flag));
    }
    if with_code {
        reply.field("library_code").bulk(&library.code);
    }
}

fn stats(cx: &mut Context, _: Args) -> Result {
    run::await_script(cx);
    let scripts = &cx.server.scripts;
    let reply = &mut *cx.reply;
    reply.map(2);
    reply.text("running_script");
    match &*scripts.busy.lock() {
        None => reply.null(),
        Some(script) => {
            let name = script
                .function
                .as_ref()
                .ok_or(Language::Eval.busy_error())?;
            reply.map(3);
            reply.field("name").text(name);
            reply.field("command").bulks(&script.argv);
            let ran_ms = unix_nanos() / 1_000_000 - script.started_ms;
            reply.field("duration_ms").integer(ran_ms);
        }
    }
    reply.field("engines").map(1);
    reply.field("LUA").map(2);
    reply
        .field("libraries_count")
        .count(scripts.gauges.libraries.load(Relaxed));
    reply
        .field("functions_count")
        .count(scripts.gauges.functions.load(Relaxed));
    Ok(())
}

fn dump(cx: &mut Context, _: Args) -> Result {
    let libraries = cx.server.scripts.libraries.lock();
    let payload = rdb::seal(rdb::VERSION, cx.config.rdbcompression, |out| {
        libraries.all().try_for_each(|library| {
            out.bytes(&[rdb::opcode::LIBRARY])?;
            out.string(&library.code)
        })
    });
    cx.reply.bulk(&payload);
    Ok(())
}

fn read_payload(payload: &[u8]) -> Result<Vec<Vec<u8>>> {
    let unsealed = rdb::unseal(payload);
    let (body, _) = unsealed.ok_or(Error::fixed(
        "ERR DUMP payload version or checksum are wrong",
    ))?;
    let mut input = rdb::Reader::new(body);
    let mut sources = Vec::new();
    while let Ok(opcode) = input.byte() {
        if opcode != rdb::opcode::LIBRARY {
            return Err(Error::fixed("ERR given type is not a function"));
        }
        let source = input.string();
        sources.push(source.map_err(|_| Error::fixed("ERR Failed loading library payload"))?);
    }
    Ok(sources)
}

fn restore(cx: &mut Context, mut args: Args) -> Result {
    args.at_most(2)?;
    let payload = args.bytes()?;
    let (flushes, rule) = match args.keyword().as_deref() {
        None | Some("append") => (false, OnConflict::Refuse),
        Some("replace") => (false, OnConflict::Replace),
        Some("flush") => (true, OnConflict::Refuse),
        Some(_) => {
            return Err(Error::fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    let sources = read_payload(payload)?;
    let sources: Vec<_> = sources.iter().map(Vec::as_slice).collect();
    let replays = cx.db.caller.replays;
    change(cx, |libraries| {
        if !flushes {
            // Unlike FUNCTION LOAD, this does not quote the name of a library that exists.
            let unquoted = |problem: String| match problem.starts_with("ERR Library '") {
                true => problem.replace('\'', ""),
                false => problem,
            };
            return libraries
                .load(&sources, rule, replays)
                .map(drop)
                .map_err(unquoted);
        }
        let mut fresh = Libraries::default();
        fresh.load(&sources, rule, replays)?;
        *libraries = fresh;
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let (flags, while_busy) = (NOSCRIPT | EXCLUSIVE, NOSCRIPT | ALLOW_BUSY | SELF_LOCKING);
    let mut rows = vec![Command::container(
        "function",
        [
            Command::new("function|load", -3, flags | WRITE | DENYOOM, load),
            Command::new("function|restore", -3, flags | WRITE | DENYOOM, restore),
            Command::new("function|delete", 3, flags | WRITE, delete),
            Command::new("function|flush", -2, flags | WRITE, flush),
            Command::new("function|list", -2, flags, list),
            Command::new("function|dump", 2, flags, dump),
            Command::new("function|stats", 2, while_busy, stats),
            Command::new("function|kill", 2, while_busy, |cx, _| {
                run::kill(cx, Language::Function)
            }),
        ],
    )];
    rows.extend(runners(
        ["fcall", "fcall_ro"],
        [fcall::<false>, fcall::<true>],
    ));
    rows
}
