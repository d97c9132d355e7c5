//! AUTH, and the ACL subcommands that look or test. Those that change users are in `change`.

mod change;

use super::prelude::*;
use crate::engine::acl::{DEFAULT_USER, Selector, category_named};
use crate::engine::gate;
use crate::tls;

const MOST_PASSWORD_BITS: i64 = 4096;

fn auth(cx: &mut Context, mut args: Args) -> Result {
    let (name, password) = match *args.rest() {
        [_] if cx.server.acl.is_open() => {
            return Err(Error::fixed(
                "ERR AUTH <password> called without any password configured for the default \
                 user. Are you sure your configuration is correct?",
            ));
        }
        [password] => (DEFAULT_USER, password),
        [name, password] => (name, password),
        _ => return Err(Error::SYNTAX),
    };
    gate::authenticate(cx, name, password)?;
    cx.reply.ok();
    Ok(())
}

fn whoami(cx: &mut Context, _: Args) -> Result {
    cx.reply.text(&cx.client.peer.profile().user);
    Ok(())
}

fn users(cx: &mut Context, _: Args) -> Result {
    cx.server.acl.read(|users| cx.reply.bulks(users.keys()));
    Ok(())
}

fn list(cx: &mut Context, _: Args) -> Result {
    cx.reply.bulks(cx.server.acl.lines());
    Ok(())
}

fn getuser(cx: &mut Context, mut args: Args) -> Result {
    let reply = &mut *cx.reply;
    let Some(user) = cx.server.acl.user(args.bytes()?) else {
        reply.null();
        return Ok(());
    };
    reply.map(6);
    reply.text("flags");
    let flags = user.flags();
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.text(flag));
    reply.field("passwords").bulks(&user.passwords);
    describe(reply, &user.root);
    reply.field("selectors").array(user.selectors.len());
    for selector in &user.selectors {
        reply.map(3);
        describe(reply, selector);
    }
    Ok(())
}

fn describe(reply: &mut Reply, selector: &Selector) {
    for (name, rules) in [
        ("commands", selector.command_rules()),
        ("keys", selector.key_rules()),
        ("channels", selector.channel_rules()),
    ] {
        reply.field(name).bulk(&rules.join(&b' '));
    }
}

fn cat(cx: &mut Context, mut args: Args) -> Result {
    let names: Vec<_> = match *args.rest() {
        [] => Category::all()
            .iter_names()
            .map(|(name, _)| name.to_lowercase())
            .collect(),
        [name] => {
            let unknown = || Error::new(format!("ERR Unknown category '{}'", lossy(name)));
            let category = category_named(name).ok_or_else(unknown)?;
            let members = cx
                .server
                .commands
                .all()
                .filter(|own| own.categories.contains(category));
            members.map(|command| command.name.to_owned()).collect()
        }
        _ => return Err(Error::subcommand_syntax(args.all())),
    };
    cx.reply.bulks(names);
    Ok(())
}

fn dryrun(cx: &mut Context, mut args: Args) -> Result {
    let (name, argv) = (args.bytes()?, args.rest());
    let missing = |what, name| Error::new(format!("ERR {what} '{}' not found", lossy(name)));
    let user = cx
        .server
        .acl
        .user(name)
        .ok_or_else(|| missing("User", name))?;
    let command = cx
        .server
        .commands
        .look_up(argv)
        .ok_or_else(|| missing("Command", argv[0]))?;
    if !command.accepts(argv.len()) {
        return Err(Error::arity(command.name));
    }
    match user.check(command, argv) {
        Ok(()) => cx.reply.ok(),
        Err(denial) => cx.reply.text(&user.explain(denial, command, argv)),
    }
    Ok(())
}

fn genpass(cx: &mut Context, mut args: Args) -> Result {
    args.at_most(1)?;
    let bits = args.optional().map_or(Ok(256), integer)?;
    if !(1..=MOST_PASSWORD_BITS).contains(&bits) {
        return Err(Error::new(format!(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a \
             positive number up to {MOST_PASSWORD_BITS}"
        )));
    }
    let digits = (bits as usize).div_ceil(4);
    let mut random = vec![0; digits.div_ceil(2)];
    let source = tls::crypto().secure_random;
    source
        .fill(&mut random)
        .map_err(|_| Error::fixed("ERR the system gave no random bytes"))?;
    cx.reply.text(&hex::encode(random)[..digits]);
    Ok(())
}

fn log(cx: &mut Context, mut args: Args) -> Result {
    args.at_most(1)?;
    let mut log = cx.server.acl.log.lock();
    let reply = &mut *cx.reply;
    if args.eat("reset") {
        log.entries.clear();
        reply.ok();
        return Ok(());
    }
    let count = args.optional().map_or(Ok(10), integer)?.max(0) as usize;
    reply.array(count.min(log.entries.len()));
    for entry in log.entries.iter().take(count) {
        let refusal = &entry.refusal;
        reply.map(10);
        reply.field("count").count(entry.count);
        reply.field("reason").text(refusal.reason.name());
        reply.field("context").text(refusal.context);
        reply.field("object").bulk(&refusal.object);
        reply.field("username").bulk(&refusal.user);
        let age_secs = (cx.db.now() - entry.updated_ms) as f64 / 1000.0;
        reply.field("age-seconds").double(age_secs);
        reply.field("client-info").text(&entry.client);
        reply.field("entry-id").count(entry.id);
        reply.field("timestamp-created").integer(entry.created_ms);
        reply
            .field("timestamp-last-updated")
            .integer(entry.updated_ms);
    }
    Ok(())
}

pub fn commands() -> Vec<Command> {
    let any = NOSCRIPT | LOADING | STALE;
    let admin = any | ADMIN;
    let subcommands = [
        Command::new("acl|cat", -2, any, cat),
        Command::new("acl|deluser", -3, admin, change::deluser),
        Command::new("acl|dryrun", -4, admin, dryrun),
        Command::new("acl|genpass", -2, any, genpass),
        Command::new("acl|getuser", 3, admin, getuser),
        Command::new("acl|list", 2, admin, list),
        Command::new("acl|load", 2, admin, change::load),
        Command::new("acl|log", -2, admin, log),
        Command::new("acl|save", 2, admin, change::save),
        Command::new("acl|setuser", -3, admin, change::setuser),
        Command::new("acl|users", 2, admin, users),
        Command::new("acl|whoami", 2, any, whoami),
    ];
    vec![
        Command::new("auth", -2, any | FAST | NO_AUTH | ALLOW_BUSY, auth)
            .category(Category::CONNECTION),
        Command::container("acl", subcommands),
    ]
}
