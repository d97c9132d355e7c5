//! Who may run a command. For an unrestricted user, [`admit`] comes to one comparison.

use super::acl::{DEFAULT_USER, Denial, Login, Reason, Refusal};
use super::client::Client;
use super::context::Context;
use super::shared::Shared;
use super::spec::{Command, NO_AUTH};
use crate::clients::Marks;
use crate::error::{Error, Result, lossy};

const PROTECTED: Error = Error::fixed(
    "DENIED This server is running in protected mode because protected mode is enabled and no \
     password is set for the default user. In this mode connections are only accepted from the \
     loopback interface and Unix sockets. To accept others, set a password with requirepass or an \
     ACL rule, or set protected-mode to no if the network is trusted.",
);

/// Decides on a new connection. An error is sent to it, and then it is closed.
pub fn greet(server: &Shared, client: &mut Client) -> Result {
    log_out(server, client);
    let is_exposed = client.login.authenticated && !client.peer.endpoints.is_local;
    match is_exposed && server.config().protected_mode {
        true => Err(PROTECTED),
        false => Ok(()),
    }
}

/// Returns the client to the state of a new connection.
pub fn reset(cx: &mut Context) {
    cx.client.peer.set_flag(Marks::MONITOR, false);
    log_out(cx.server, cx.client);
}

fn log_out(server: &Shared, client: &mut Client) {
    server.acl.read(|users| {
        let user = &users[DEFAULT_USER];
        client.peer.profile().user = lossy(DEFAULT_USER).into();
        client.login = Login::new(user.clone(), user.is_open(), server.acl.version());
    });
}

#[inline]
pub fn is_authenticated(cx: &Context) -> bool {
    cx.server.acl.lets_in(&cx.client.login)
}

pub fn authenticate(cx: &mut Context, name: &[u8], password: &[u8]) -> Result {
    let acl = &cx.server.acl;
    // The profile is set under the users' lock, so that deleting a user misses none of its clients.
    let login = acl.read(|users| {
        let user = users.get(name).filter(|user| user.accepts(password))?;
        cx.client.peer.profile().user = lossy(name).into();
        Some(Login::new(user.clone(), true, acl.version()))
    });
    let Some(login) = login else {
        log_refusal(cx, Refusal::new(Reason::Auth, context(cx), b"AUTH", name));
        return Err(Error::fixed(
            "WRONGPASS invalid username-password pair or user is disabled.",
        ));
    };
    cx.client.login = login;
    Ok(())
}

/// Runs before a command is queued or run, and again for each command of a transaction.
#[inline]
pub fn admit(cx: &mut Context, command: &'static Command, argv: &[&[u8]]) -> Result {
    match is_unchecked(cx) {
        true => Ok(()),
        false => check(cx, command, argv, context(cx)),
    }
}

#[inline]
pub fn admit_from_script(cx: &mut Context, command: &'static Command, argv: &[&[u8]]) -> Result {
    if is_unchecked(cx) {
        return Ok(());
    }
    check(cx, command, argv, "lua").map_err(|error| {
        let reason = error.text().trim_start_matches("NOPERM ");
        Error::new(format!("ERR ACL failure in script: {reason}"))
    })
}

/// Runs before a blocked command is tried again, by a stand-in for its client.
pub(super) fn admit_waiter(cx: &mut Context, command: &'static Command, argv: &[&[u8]]) -> Result {
    let acl = &cx.server.acl;
    if !acl.has_changed() {
        return Ok(());
    }
    let version = acl.version();
    let name = cx.client.peer.profile().user.clone();
    let user = acl.user(name.as_bytes()).ok_or(NOT_AUTHENTICATED)?;
    cx.client.login = Login::new(user, true, version);
    admit(cx, command, argv)
}

#[inline]
fn is_unchecked(cx: &Context) -> bool {
    cx.client.login.unchecked_version == cx.server.acl.version()
}

const NOT_AUTHENTICATED: Error = Error::fixed("NOAUTH Authentication required.");

fn check(cx: &mut Context, command: &Command, argv: &[&[u8]], context: &'static str) -> Result {
    let acl = &cx.server.acl;
    let login = &mut cx.client.login;
    let version = acl.version();
    if login.version != version {
        let current = login.user.as_ref().and_then(|user| acl.user(&user.name));
        *login = Login::new(
            current.ok_or(NOT_AUTHENTICATED)?,
            login.authenticated,
            version,
        );
    }
    if !is_authenticated(cx) && !command.flags.contains(NO_AUTH) {
        return Err(NOT_AUTHENTICATED);
    }
    let user = cx.client.login.user.as_ref().ok_or(NOT_AUTHENTICATED)?;
    let Err(denial) = user.check(command, argv) else {
        return Ok(());
    };
    let (reason, object) = denial.subject(command, argv);
    log_refusal(cx, Refusal::new(reason, context, object, &user.name));
    Err(Error::new(match denial {
        Denial::Command => format!("NOPERM {}", user.explain(denial, command, argv)),
        _ => format!("NOPERM No permissions to access a {}", reason.name()),
    }))
}

/// Whether the client may run `argv` on keys that only the data will name.
pub fn may_read_every_key(cx: &Context, argv: &[&[u8]]) -> bool {
    if cx.db.caller.replays {
        return true;
    }
    let (Some(user), Some(command)) = (&cx.client.login.user, cx.server.commands.look_up(argv))
    else {
        return false;
    };
    user.all_selectors()
        .any(|own| own.reads_every_key() && own.check(command, argv).is_ok())
}

fn context(cx: &Context) -> &'static str {
    match cx.client.transaction.is_some() || cx.client.latest_command == Some("exec") {
        true => "multi",
        false => "toplevel",
    }
}

#[cold]
fn log_refusal(cx: &Context, refusal: Refusal) {
    let peer = &cx.client.peer;
    let client = {
        let ends = &peer.endpoints;
        let profile = peer.profile();
        let db = cx.db.index();
        let command = cx.client.latest_command.unwrap_or("NULL");
        format!(
            "id={} addr={} laddr={} name={} db={db} cmd={command} user={}",
            peer.id, ends.remote, ends.local, profile.name, profile.user
        )
    };
    cx.server
        .acl
        .log
        .lock()
        .add(refusal, client, cx.db.now(), cx.config.acllog_max_len);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::TABLE;
    use crate::config::Config;
    use crate::engine::acl::load_users;
    use crate::memory::Arena;

    fn greet_a_remote_client(flags: &[&str]) -> Result {
        let flags: Vec<_> = flags.iter().map(|flag| flag.to_string()).collect();
        let config = Config::from_args(&flags).unwrap();
        let users = load_users(&config, &TABLE).unwrap();
        let server = Shared::new(config, &TABLE, users, Arena::create().unwrap());
        let mut client = Client::internal();
        assert!(!client.peer.endpoints.is_local);
        greet(&server, &mut client)
    }

    #[test]
    fn remote_clients_are_refused_while_anyone_could_be_the_default_user() {
        assert_eq!(greet_a_remote_client(&[]), Err(PROTECTED));
        assert_eq!(greet_a_remote_client(&["--requirepass", "secret"]), Ok(()));
        assert_eq!(greet_a_remote_client(&["--user", "default", "off"]), Ok(()));
        assert_eq!(greet_a_remote_client(&["--protected-mode", "no"]), Ok(()));
    }
}
