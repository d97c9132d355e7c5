//! The commands that change what a Sentinel watches, and how.

use std::path::Path;

use super::arguments::{NO_SUCH_GROUP, sentinel, text};
use crate::command::configuration::user_lines;
use crate::command::prelude::*;
use crate::glob;
use crate::sentinel::machine::{Group, Machine, Obstacle, Own, Refusal, Who};
use crate::sentinel::{Sentinel, check_script};

/// Only the file may allow scripts to be set, or a client could run any program.
const FILE_ONLY: &str = "deny-scripts-reconfig";

fn unsaved(problem: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "ERR The change is in force, but the config file cannot be written: {problem}"
    ))
}

fn change<T>(cx: &Context, work: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
    let (outcome, saved) = sentinel(cx).change(work);
    outcome.and_then(|outcome| saved.map(|()| outcome).map_err(unsaved))
}

fn change_group(
    cx: &mut Context,
    name: &str,
    work: impl FnOnce(&mut Group, &mut Own) -> Result,
) -> Result {
    change(cx, |machine| {
        let group = machine.groups.get_mut(name).ok_or(NO_SUCH_GROUP)?;
        work(group, &mut machine.own)
    })?;
    cx.reply.ok();
    Ok(())
}

fn refuse(command: &str, option: &str, refusal: Refusal) -> Error {
    let option = option.escape_debug();
    Error::new(match refusal {
        Refusal::Unknown => {
            format!("ERR Unknown option or number of arguments for SENTINEL {command} '{option}'")
        }
        Refusal::Invalid(problem) => {
            format!("ERR Invalid argument for SENTINEL {command} '{option}': {problem}")
        }
    })
}

fn texts<'a>(args: &mut Args<'a>) -> Result<Vec<&'a str>> {
    (0..args.len()).map(|_| text(args)).collect()
}

pub fn monitor(cx: &mut Context, mut args: Args) -> Result {
    let words: [&str; 4] = texts(&mut args)?.try_into().or(Err(Error::SYNTAX))?;
    change(cx, |machine| {
        (machine.monitor(words)).map_err(|problem| Error::new(format!("ERR {problem}")))?;
        if let Some(group) = machine.groups.get_mut(words[0]) {
            Sentinel::resolve_primary(group);
        }
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

pub fn remove(cx: &mut Context, mut args: Args) -> Result {
    let name = text(&mut args)?;
    change(cx, |machine| {
        let group = machine.groups.remove(name).ok_or(NO_SUCH_GROUP)?;
        group.alert(&mut machine.own, "-monitor", Who::Primary);
        machine.own.has_changed = true;
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

pub fn reset(cx: &mut Context, mut args: Args) -> Result {
    let pattern = args.bytes()?;
    let count = change(cx, |machine| {
        let groups = machine.groups.values_mut();
        let named = Vec::from_iter(groups.filter(|it| glob::matches(pattern, it.name.as_bytes())));
        let count = named.len();
        (named.into_iter()).for_each(|group| group.reset(&mut machine.own));
        Ok(count)
    })?;
    cx.reply.count(count);
    Ok(())
}

pub fn failover(cx: &mut Context, mut args: Args) -> Result {
    change_group(cx, text(&mut args)?, |group, own| {
        group.force_failover(own).map_err(|obstacle| {
            Error::fixed(match obstacle {
                Obstacle::InProgress => "INPROG Failover already in progress",
                Obstacle::NoGoodReplica => "NOGOODSLAVE No suitable replica to promote",
            })
        })
    })
}

/// Applies every option or none.
pub fn set(cx: &mut Context, mut args: Args) -> Result {
    let (name, words, dir) = (text(&mut args)?, texts(&mut args)?, cx.config.dir.clone());
    change_group(cx, name, |group, own| {
        let (mut settings, mut rest, mut told) = (group.settings.clone(), &words[..], Vec::new());
        while let [option, after @ ..] = rest {
            let option = option.to_ascii_lowercase();
            let count = if option == "rename-command" { 2 } else { 1 };
            let values;
            (values, rest) = after.split_at(count.min(after.len()));
            (settings.set(&option, values))
                .and_then(|()| admit_script(own, &dir, &option, values[0]))
                .map_err(|refusal| refuse("SET", &option, refusal))?;
            told.push(match &*option {
                "auth-pass" | "rename-command" => format!("{option} ******"),
                _ => format!("{option} {}", values[0].escape_debug()),
            });
        }
        if !settings.connects_as(&group.settings) {
            group.reconnect(own);
        }
        (group.settings, own.has_changed) = (settings, true);
        for setting in told {
            let text = format!("{} {setting}", group.describe(own, Who::Primary));
            group.alert_that(own, "+set", text);
        }
        Ok(())
    })
}

fn admit_script(own: &Own, dir: &Path, option: &str, value: &str) -> Result<(), Refusal> {
    match option.ends_with("-script") {
        false => Ok(()),
        true if own.options.clients_may_set_scripts => {
            check_script(dir, value).map_err(Refusal::Invalid)
        }
        true => Err(Refusal::Invalid("deny-scripts-reconfig is on")),
    }
}

pub fn config(cx: &mut Context, mut args: Args) -> Result {
    match args.keyword().as_deref() {
        Some("get") => config_get(cx, args.rest()),
        Some("set") => config_set(cx, &texts(&mut args)?),
        _ => Err(Error::subcommand_syntax(args.all())),
    }
}

fn config_get(cx: &mut Context, patterns: &[&[u8]]) -> Result {
    let mut options = Vec::from(sentinel(cx).read(|machine| machine.own.options.all()));
    options.retain(|(name, _)| {
        let names = |pattern: &&[u8]| glob::matches_ignoring_case(pattern, name.as_bytes());
        *name != FILE_ONLY && patterns.iter().any(names)
    });
    cx.reply.map(options.len());
    for (name, value) in options {
        cx.reply.field(name).text(&value);
    }
    Ok(())
}

/// Applies every option or none.
fn config_set(cx: &mut Context, words: &[&str]) -> Result {
    change(cx, |Machine { own, groups }| {
        let mut options = own.options.clone();
        for pair in words.chunks(2) {
            let option = pair[0].to_ascii_lowercase();
            let value = pair.get(1).filter(|_| option != FILE_ONLY);
            (value.ok_or(Refusal::Unknown))
                .and_then(|value| options.set(&option, value))
                .map_err(|refusal| refuse("CONFIG SET", &option, refusal))?;
        }
        // The file could not be loaded again.
        let is_admitted = |it: &Group| options.admits(&options.shown(&it.primary.contact.place));
        if !groups.values().all(is_admitted) {
            let refusal = Refusal::Invalid("a primary is known by its host name");
            return Err(refuse("CONFIG SET", "resolve-hostnames", refusal));
        }
        if !options.connects_as(&own.options) {
            groups.values_mut().for_each(|group| group.reconnect(own));
        }
        (own.options, own.has_changed) = (options, true);
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

pub fn flushconfig(cx: &mut Context, _: Args) -> Result {
    let file = cx.config.file.as_deref();
    let file = file.filter(|_| cx.config.aclfile.as_os_str().is_empty());
    let users = file.map(|file| user_lines(cx, file)).unwrap_or_default();
    (sentinel(cx).save_with(&users))
        .map_err(|error| Error::new(format!("ERR Rewriting config file: {error}")))?;
    cx.reply.ok();
    Ok(())
}
