//! The ACL subcommands that change users, and what that does to their clients.

use std::path::PathBuf;
use std::sync::Arc;

use crate::clients::{Peer, Topic};
use crate::command::prelude::*;
use crate::engine::acl::{DEFAULT_USER, User, Users, Vocabulary, load_users};
use crate::text_file;

pub fn setuser(cx: &mut Context, mut args: Args) -> Result {
    let (name, rules) = (args.bytes()?, args.rest());
    let vocabulary = Vocabulary::new(cx.server.commands, cx.config);
    change(cx, |users| -> Result {
        let old = users.get(name).map(|user| User::clone(user));
        let user = old
            .unwrap_or_else(|| User::new(name, vocabulary))
            .with_rules(rules, vocabulary);
        let user = user.map_err(|error| Error::new(format!("ERR {}", error.reply())))?;
        users.insert(name.to_vec(), Arc::new(user));
        Ok(())
    })?;
    cx.reply.ok();
    Ok(())
}

pub fn deluser(cx: &mut Context, mut args: Args) -> Result {
    let names = args.rest();
    if names.contains(&DEFAULT_USER) {
        return Err(Error::fixed("ERR The 'default' user cannot be removed"));
    }
    let deleted = change(cx, |users| {
        names.iter().filter_map(|name| users.remove(*name)).count()
    });
    cx.reply.count(deleted);
    Ok(())
}

fn file(cx: &Context) -> Result<PathBuf> {
    cx.config.resolve(&cx.config.aclfile).ok_or(Error::fixed(
        "ERR This Redis instance is not configured to use an ACL file. Set aclfile, or use ACL \
         SETUSER and then CONFIG REWRITE to store users in the configuration file.",
    ))
}

pub fn load(cx: &mut Context, _: Args) -> Result {
    file(cx)?;
    let loaded = load_users(cx.config, cx.server.commands)
        .map_err(|error| Error::new(format!("ERR {error}. The users are unchanged.")))?;
    change(cx, |users| *users = loaded);
    cx.reply.ok();
    Ok(())
}

pub fn save(cx: &mut Context, _: Args) -> Result {
    text_file::replace(&file(cx)?, &cx.server.acl.lines()).map_err(|error| {
        Error::new(format!(
            "ERR There was an error trying to save the ACLs: {error}"
        ))
    })?;
    cx.reply.ok();
    Ok(())
}

/// Changes the users, and disconnects each client whose user is gone or has lost a channel that it
/// listens to.
fn change<T>(cx: &mut Context, work: impl FnOnce(&mut Users) -> T) -> T {
    let clients = &cx.server.clients;
    let mut disconnect = |peer: &Peer| match peer.id == cx.client.peer.id {
        true => cx.client.closing = true,
        false => peer.kill(),
    };
    cx.server.acl.change(|users| {
        let result = work(users);
        let user_of = |peer: &Peer| users.get(peer.profile().user.as_bytes());
        let peers = clients.all();
        let orphans = peers.iter().filter(|peer| user_of(peer).is_none());
        orphans.for_each(|peer| disconnect(peer));
        for (topic, name, peer) in clients.pubsub.subscriptions() {
            let mut selectors = user_of(&peer)
                .into_iter()
                .flat_map(|user| user.all_selectors());
            if !selectors.any(|own| own.allows_channel(&name, topic == Topic::Pattern)) {
                disconnect(&peer);
            }
        }
        result
    })
}
